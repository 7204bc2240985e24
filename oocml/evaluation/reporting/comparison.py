"""The result of comparing several models on the same folds."""

from __future__ import annotations

from typing import Any

import pandas as pd

from oocml.evaluation.reporting import plots
from oocml.evaluation.reporting.display import folds_in_words, number, page
from oocml.evaluation.reporting.intervals import Scores
from oocml.evaluation.reporting.prediction_plots import plot_predictions
from oocml.evaluation.reporting.results import CrossValidation, scores_of
from oocml.views.view import ObsView

_COLUMNS = (
    "difference is a model's score less that of the best, on the same rows. low and high bound it; "
    "if they hold 0, these rows do not tell the two apart."
)


class Comparison(dict[str, CrossValidation]):
    """A dict of each model's result by name. `passes` counts the passes that they shared."""

    @property
    def passes(self) -> int:
        return next(iter(self.values())).passes

    @property
    def segments(self) -> pd.DataFrame | None:
        """With `by`: each segment's rows `n`, and a column for each score and model."""
        tables = {name: each.segments for name, each in self.items() if each.segments is not None}
        if not tables:
            return None
        scores = pd.concat({n: table.drop(columns="n") for n, table in tables.items()}, axis=1)
        scores = scores.swaplevel(axis=1).sort_index(axis=1, level=0, sort_remaining=False)
        scores.insert(0, ("n", ""), next(iter(tables.values()))["n"])
        return scores

    @property
    def predictions(self) -> dict[str, ObsView | None] | None:
        """With `return_predictions=True`, each model's table of predictions by name."""
        tables = {name: each.predictions for name, each in self.items()}
        return tables if any(each is not None for each in tables.values()) else None

    def _metrics(self, metric: str | None) -> list[str]:
        """The metric that is named, or all of them."""
        metrics = [key[5:] for key in next(iter(self.values())) if key.startswith("test_")]
        if metric is not None and metric not in metrics:
            raise ValueError(f"metric is one of {metrics}; got {metric!r}.")
        return metrics if metric is None else [metric]

    def _ranked(self, metric: str) -> tuple[pd.Series, Scores]:
        """Each model's rank by name, and the scores, both with the best first."""
        means = pd.Series([each[f"test_{metric}"].mean() for each in self.values()], list(self))
        ranks = means.rank(method="min", ascending=False, na_option="bottom").astype(int)
        ranks = ranks.sort_values(kind="stable")
        return ranks, scores_of([(self[name], f"test_{metric}") for name in ranks.index])

    def summary(self, *, metric: str | None = None) -> pd.DataFrame:
        """A row for each model, best first, by the first metric unless another is named.

        It has the score's `mean` and `std`, the paired `difference` from the best with a 95%
        interval from `low` to `high`, the `seconds` taken, and how the model was `fitted`. With
        several metrics, it also has the mean of each, such as `test_roc_auc`.
        """
        metric, every = self._metrics(metric)[0], self._metrics(None)
        ranks, scores = self._ranked(metric)
        own, paired = scores.spread(), scores.minus(0).spread()
        results = [self[name] for name in ranks.index]
        keys = [f"test_{name}" for name in every if len(every) > 1]
        columns = {
            "rank": ranks.to_numpy(),
            "mean": own["mean"],
            "std": own["std"],
            "difference": paired["mean"],
            "low": paired["low"],
            "high": paired["high"],
            **{key: [each[key].mean() for each in results] for key in keys},
            "seconds": [(each["fit_time"] + each["score_time"]).sum() for each in results],
            "fitted": [_ways(each.steps) for each in results],
        }
        table = pd.DataFrame(columns, pd.Index(list(ranks.index), name="model"))
        table.columns.name = None if metric == "score" else f"by {metric}"
        table.attrs["method"] = f"{_COLUMNS} {scores.method}"
        return table

    def plot(
        self,
        kind: str = "scores",
        *,
        metric: str | None = None,
        pos_label: Any = None,
        ax: Any = None,
    ) -> Any:
        """Draw all models in one figure. The kinds are those of each model's own `plot`.

        "scores" has a row for each metric, unless one is named, with the scores beside their paired
        differences from the best. It returns matplotlib's axes of the first differences. Given an
        `ax`, it draws those alone, and writes the scores in the margin.
        """
        if kind != "scores":
            tables = {name: each._table for name, each in self.items()}
            return plot_predictions(kind, tables, pos_label, ax)
        metrics = self._metrics(metric)
        if ax is not None:
            ranks, scores = self._ranked(metrics[0])
            _plot_differences(metrics[0], list(ranks.index), scores, ax)
            means = scores.spread()["mean"]
            margin = ax.secondary_yaxis("right", ylabel=plots.plain(metrics[0]))
            margin.set_yticks(range(len(self)), list(map(number, means)))
            return plots.legend_above(ax)
        panels = plots.panels(None, len(metrics), 2, (4.6, 0.7 + 0.4 * len(self)))
        for name, left, right in zip(metrics, panels[::2], panels[1::2], strict=True):
            ranks, scores = self._ranked(name)
            _plot_differences(name, list(ranks.index), scores, right)
            plots.intervals(list(ranks.index), scores, left)
            left.set_xlabel(plots.plain(name))
        return plots.legend_above(panels[1])

    def _repr_html_(self) -> str:
        metrics, segments = self._metrics(None), self.segments
        folds = folds_in_words(len(next(iter(self.values()))["fit_time"]))
        titles = [f"{len(self)} models by {metrics[0]}, {folds}, {self.passes} passes"]
        titles += [f"By {name}" for name in metrics[1:]]
        tables = [self.summary(metric=name).rename_axis(columns=None) for name in metrics]
        method = max((table.attrs["method"] for table in tables), key=len)  # it has every remark
        shown = ""
        for title, table in zip(titles, tables, strict=True):
            columns = [*table.columns[:6], *(() if shown else ("seconds", "fitted"))]
            shown += page(title, table[columns], [method] if table is tables[-1] else [])
        return shown + ("" if segments is None else page("Segments", segments, []))


def _plot_differences(metric: str, names: list[str], scores: Scores, ax: Any) -> None:
    plots.intervals(names, scores.minus(0), ax)
    ax.axvline(0, color="0.7", linewidth=1, zorder=0)
    ax.set_xlabel(f"{plots.plain(metric)} minus that of {plots.plain(names[0])}")


def _ways(steps: Any) -> str:
    """The ways of fitting as text. Exact and stateless steps count only if no other is there."""
    ways = list(dict.fromkeys(steps["fit"]))
    return ", ".join([way for way in ways if way not in ("exact", "stateless")] or ways[-1:])
