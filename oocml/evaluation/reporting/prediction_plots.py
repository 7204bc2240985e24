"""Plots of a run's predictions. scikit-learn's displays draw them, from summaries of small size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.calibration import CalibrationDisplay

from oocml.arguments import check_choice
from oocml.evaluation.predictions.returned import PredictionTable
from oocml.evaluation.reporting.plots import panels, plain
from oocml.scoring.rank_counts import as_weighted_rows, bin_edges, rank_counts
from oocml.views.view import ObsView

KINDS = ("scores", "roc", "precision_recall", "calibration", "confusion", "residuals")
_MOST_LABELS = 12
_MOST_POINTS = 2000
_FINE_BINS, _CALIBRATION_BINS = 1 << 16, 10


def plot_predictions(
    kind: str, models: Mapping[str, PredictionTable | None], pos_label: Any, ax: Any
) -> Any:
    """Draw the models that have what this kind needs. A lone model's name is empty."""
    check_choice("kind", kind, KINDS)
    tables = {name: table for name, table in models.items() if table is not None}
    if not tables:
        raise ValueError(
            f"plot({kind!r}) draws predictions, and this result has none. Run it with "
            "return_predictions=True."
        )
    usable = {name: table for name, table in tables.items() if _has_input(kind, table)}
    if not usable:
        kinds = [k for k in KINDS if any(_has_input(k, table) for table in tables.values())]
        raise ValueError(
            f"plot({kind!r}) does not suit this model and target. Choose from {kinds}, or draw "
            "from the result's predictions."
        )
    if kind in ("confusion", "residuals"):
        return _side_by_side(kind, usable, ax)
    (ax,) = panels(ax, 1, 1, (5.2, 4.6))
    curves = [(name, t, label) for name, t in usable.items() for label in _classes(t, pos_label)]
    is_one_class = len(curves) == len(usable)
    for number, (name, table, label) in enumerate(curves):
        title = ", ".join(plain(each) for each in [name, label][: 2 - is_one_class] if each != "")
        draw = _calibration if kind == "calibration" else _ranking
        draw(kind, table, label, ax, f"C{number}", title)
    ax.set_title(f"Positive class: {plain(curves[0][2])}" if is_one_class else "Each class")
    place = {"roc": "lower right", "calibration": "upper left"}.get(kind, "best")
    ax.legend(loc=place, fontsize="small").set_visible(len(curves) <= _MOST_LABELS)
    return ax


def _has_input(kind: str, table: PredictionTable) -> bool:
    names = table.rows.column_names
    if kind == "scores" or not {"y", "prediction"} <= set(names):
        return kind == "scores"
    if table.classes is None:
        return kind == "residuals" and pa.types.is_floating(table.rows["prediction"].type)
    if kind == "calibration":
        return f"proba_{table.classes[-1]}" in names
    is_ranked = _score_column(table, table.classes[-1]) is not None
    return kind == "confusion" or (kind != "residuals" and is_ranked)


def _score_column(table: PredictionTable, label: Any) -> str | None:
    names = ("decision", f"decision_{label}", f"proba_{label}")
    return next((name for name in names if name in table.rows.column_names), None)


def _classes(table: PredictionTable, pos_label: Any) -> list[Any]:
    assert table.classes is not None
    if pos_label is None:
        return table.classes[len(table.classes) == 2 :]
    if pos_label not in table.classes:
        raise ValueError(f"pos_label is one of the classes {table.classes}; got {pos_label!r}.")
    return [table.classes[table.classes.index(pos_label)]]


def _weights(rows: Any) -> NDArray[Any] | None:
    return np.asarray(rows["sample_weight"]) if "sample_weight" in rows.column_names else None


def _are(rows: Any, label: Any) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(rows["y"], label))


def _ranked_folds(table: PredictionTable, label: Any) -> Iterator[tuple[NDArray[Any], ...]]:
    """A few thousand weighted rows with the curves of each fold that has both sides of a class."""
    assert table.classes is not None
    column = _score_column(table, label)
    is_reversed = column == "decision" and label == table.classes[0]
    for size, stop in zip(table.fold_sizes, np.cumsum(table.fold_sizes), strict=True):
        rows = table.rows.slice(stop - size, size)
        is_positive, scores = _are(rows, label), np.asarray(rows[column])
        scores = -scores if is_reversed else scores
        counts = rank_counts(is_positive, scores, _weights(rows), bin_edges(is_positive, scores))
        if counts.any(axis=1).all():
            yield as_weighted_rows(counts)


def _ranking(kind: str, table: PredictionTable, label: Any, ax: Any, color: str, name: str) -> None:
    """Draw a curve for each fold, since the scores of different models need not be comparable."""
    is_roc, lines, areas = kind == "roc", [], []
    display = metrics.RocCurveDisplay if is_roc else metrics.PrecisionRecallDisplay
    for y, scores, weights in _ranked_folds(table, label):
        drawn = display.from_predictions(y, scores, sample_weight=weights, ax=ax)
        lines.append(drawn.line_)
        areas.append(drawn.roc_auc if is_roc else drawn.average_precision)
    for line in lines:
        line.set(color=color, label=None, linewidth=1.5 if len(lines) == 1 else 0.8)
    if lines:
        area = f"{'AUC' if is_roc else 'AP'} = {np.mean(areas):.3f}"
        lines[0].set_label(f"{name} ({area})" if name else area)
    names = ("False positive rate", "True positive rate") if is_roc else ("Recall", "Precision")
    ax.set(xlabel=names[0], ylabel=names[1])


def _calibration(
    _: str, table: PredictionTable, label: Any, ax: Any, color: str, name: str
) -> None:
    """The bins hold equal shares of the variance, so that a rare class gets useful ones too."""
    sums = np.zeros((4, _FINE_BINS + 1))
    for rows in table.rows.to_batches():
        chances, weights = np.asarray(rows[f"proba_{label}"], float), _weights(rows)
        bins = (chances * _FINE_BINS).astype(np.int64)
        terms = (np.ones(len(bins)), _are(rows, label), chances, chances * (1 - chances) + 1e-9)
        for total, term in zip(sums, terms, strict=True):
            total += np.bincount(bins, term if weights is None else term * weights, len(total))
    middles = (sums[3].cumsum() - sums[3] / 2) / sums[3].sum()
    wide = np.minimum(middles * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    weight, observed, predicted = (np.bincount(wide, total) for total in sums[:3])
    shares, means = (each[weight > 0] / weight[weight > 0] for each in (observed, predicted))
    drawn = CalibrationDisplay(shares, means, means).plot(ax=ax, name=name or "model")
    drawn.line_.set(color=color, markersize=4)
    most = max(line.get_xydata().max() for line in ax.lines if line.get_marker() == "s")
    ax.set(xlim=(-0.02 * most, 1.05 * most), ylim=(-0.02 * most, 1.05 * most))


def _side_by_side(kind: str, tables: Mapping[str, PredictionTable], ax: Any) -> Any:
    """Draw a panel for each model. Returns the axes, in a list if there are several."""
    n_columns = min(3, len(tables))
    axes = panels(ax, -(-len(tables) // n_columns), n_columns, (4.0, 3.5))
    if len(axes) < len(tables):
        raise ValueError(
            f"plot({kind!r}) has a panel for each of {len(tables)} models, but ax holds "
            f"{len(axes)}. Pass that many axes, or none."
        )
    for (name, table), panel in zip(tables.items(), axes, strict=False):
        (_confusion if kind == "confusion" else _residuals)(table, panel)
        panel.set_title(plain(name))
    for unused in axes[len(tables) :] if ax is None else ():
        unused.remove()
    return axes[0] if len(tables) == 1 else axes[: len(tables)]


def _confusion(table: PredictionTable, ax: Any) -> None:
    assert table.classes is not None
    n, counts = len(table.classes), np.zeros(1, int)
    for rows in table.rows.to_batches():
        true, predicted = (
            np.asarray(pc.index_in(rows[name], pa.array(table.classes).cast(rows[name].type)))
            for name in ("y", "prediction")
        )
        counts = counts + np.bincount(true * n + predicted, _weights(rows), n * n)
    labels = [plain(label, 16) for label in table.classes]
    metrics.ConfusionMatrixDisplay(counts.reshape(n, n), display_labels=labels).plot(
        ax=ax,
        cmap="Blues",
        colorbar=n > _MOST_LABELS,
        include_values=n <= _MOST_LABELS,
        values_format="," if counts.dtype.kind == "i" else ".4g",
        xticks_rotation="horizontal" if n <= 4 else "vertical",
    )


def _residuals(table: PredictionTable, ax: Any) -> None:
    n = len(table.rows)
    chosen = np.random.default_rng(0).choice(n, min(n, _MOST_POINTS), replace=False)
    sample = ObsView(table.rows.select(["y", "prediction"]))[np.sort(chosen)].load()
    display = metrics.PredictionErrorDisplay(y_true=sample["y"], y_pred=sample["prediction"])
    display.plot(ax, scatter_kwargs={"s": 6, "alpha": 0.4, "linewidths": 0})
    if n > _MOST_POINTS:
        ax.set_xlabel(f"Predicted values ({_MOST_POINTS:,} random rows of {n:,})")
