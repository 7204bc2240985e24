"""The results of cross-validation and of learning curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from oocml.engine.learner import grouped
from oocml.evaluation.predictions.returned import PredictionTable
from oocml.evaluation.reporting import plots
from oocml.evaluation.reporting.display import folds_in_words, page
from oocml.evaluation.reporting.intervals import Scores
from oocml.evaluation.reporting.prediction_plots import plot_predictions
from oocml.evaluation.reporting.steps import in_words
from oocml.views.view import ObsView


class CrossValidation(dict[str, Any]):
    """A dict with the keys of `cross_validate`. Its attributes include `epochs` (with "auto", the
    most that a fold took), `passes` over X, and `steps`, a table of how each step was fitted.
    """

    steps: pd.DataFrame | None = None  # None in a result that an earlier release pickled
    segments: pd.DataFrame | None = None  # with `by`, each segment's row count `n` and its scores
    _table: PredictionTable | None = None
    _blocks: str | None = None
    _left_out: Mapping[str, Sequence[float]] = {}

    def __init__(
        self,
        values: dict[str, Any],
        *,
        epochs: int,
        passes: int,
        accelerated: bool,
        ratio: float,
        blocks: str | None,
        left_out: Mapping[str, Sequence[float]],
        callbacks: list[Any],
        steps: pd.DataFrame,
    ) -> None:
        super().__init__(values)
        self.steps = steps
        self.epochs, self.passes = epochs, passes
        self._ratio, self._blocks, self._left_out = ratio, blocks, left_out
        self.callbacks, self.accelerated = callbacks, accelerated

    @property
    def predictions(self) -> ObsView | None:
        """With `return_predictions=True`, a lazy table with a row for each test row of each fold.

        >>> X, y = make_classification(300, random_state=0)
        >>> model = SGDClassifier(loss="log_loss")
        >>> result = oocml.cross_validate_ooc(model, X, y, epochs=2, return_predictions=True)
        >>> result.predictions.columns
        ['row', 'fold', 'y', 'prediction', 'proba_0', 'proba_1']
        """
        return None if self._table is None else ObsView(self._table.rows)

    @property
    def _score_keys(self) -> list[str]:
        return [key for key in self if key.startswith(("test_", "train_"))]

    def summary(self) -> pd.DataFrame:
        """Each score's `mean` and `std` over the folds, and a 95% interval from `low` to `high`.

        For a single split, the interval comes from blocks of its test rows, and `std` is the
        standard error. `attrs["method"]` of the table states the method and what it leaves out.

        >>> X, y = make_classification(300, random_state=0)
        >>> oocml.cross_validate_ooc(SGDClassifier(), X, y, epochs=2).summary().columns.tolist()
        ['mean', 'std', 'low', 'high']
        """
        scores = scores_of([(self, key) for key in self._score_keys])
        table = pd.DataFrame(scores.spread(), self._score_keys)
        table.attrs["method"] = scores.method
        return table

    def plot(self, kind: str = "scores", *, pos_label: Any = None, ax: Any = None) -> Any:
        """Draw the scores with their intervals, or the predictions. Returns matplotlib's axes.

        The other kinds are "roc", "precision_recall", "calibration", "confusion" and "residuals".
        They need `return_predictions=True`. The curves are those of the class `pos_label`: by
        default the greater of two classes, or each of several.
        """
        if kind != "scores":
            return plot_predictions(kind, {"": self._table}, pos_label, ax)
        # Each metric has a scale of its own, and so a panel unless the axes are given.
        by_metric = grouped(self._score_keys, lambda key: ax is None and key.partition("_")[2])
        height = 0.6 + 0.45 * max(map(len, by_metric.values()))
        panels = plots.panels(ax, len(by_metric), 1, (6.4, height))
        for keys, panel in zip(by_metric.values(), panels, strict=True):
            plots.intervals(keys, scores_of([(self, key) for key in keys]), panel)
        return plots.legend_above(panels[0])

    def _repr_html_(self) -> str:
        folds, table = folds_in_words(len(self["fit_time"])), self.summary()
        title = f"{folds.capitalize()}, epochs={self.epochs}, {self.passes} passes"
        shown = page(title, table, [table.attrs["method"], *in_words(self.steps)])
        return shown + ("" if self.segments is None else page("Segments", self.segments, []))


def scores_of(entries: Sequence[tuple[CrossValidation, str]]) -> Scores:
    """The scores under these keys of these results, which come from one run."""
    first, by_fold = entries[0][0], [result[key] for result, key in entries]
    left_out = [result._left_out.get(key, ()) for result, key in entries]
    return Scores.of(by_fold, left_out, first._ratio, first._blocks)


class LearningCurve(tuple[Any, ...]):
    """The sizes, the training scores and the test scores, and the times if they were asked for."""

    steps: pd.DataFrame | None = None  # how each step was fitted

    def summary(self) -> pd.DataFrame:
        """The mean and standard deviation over the folds, for each number of training rows."""
        columns = {
            f"{statistic}_{side}_score": getattr(scores, statistic)(axis=1)
            for side, scores in (("train", self[1]), ("test", self[2]))
            for statistic in ("mean", "std")
        }
        return pd.DataFrame(columns, pd.Index(self[0], name="training rows"))

    def plot(self, *, ax: Any = None) -> Any:
        """Draw both scores against the training rows. Returns matplotlib's axes."""
        return plots.learning_curve(self[0], {"train": self[1], "test": self[2]}, ax)

    def _repr_html_(self) -> str:
        return page(
            f"Learning curve, {self[1].shape[1]} folds", self.summary(), in_words(self.steps)
        )
