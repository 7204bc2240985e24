"""The results of cross-validation and of learning curves."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from oocml.evaluation.reporting import plots
from oocml.evaluation.reporting.display import page
from oocml.evaluation.reporting.intervals import METHOD, spread_of
from oocml.evaluation.reporting.steps import in_words


class CrossValidation(dict[str, Any]):
    """A dict with the keys of `cross_validate`. Its attributes include `epochs` (with "auto", the
    most that a fold took), `passes` over X, and `steps`, a table of how each step was fitted.
    """

    steps: pd.DataFrame | None = None  # None in a result that an earlier release pickled
    segments: pd.DataFrame | None = None  # with `by`, each segment's row count `n` and its scores

    def __init__(
        self,
        values: dict[str, Any],
        *,
        epochs: int,
        passes: int,
        accelerated: bool,
        ratio: float,
        callbacks: list[Any],
        steps: pd.DataFrame,
    ) -> None:
        super().__init__(values)
        self.steps = steps
        self.epochs, self.passes, self._ratio = epochs, passes, ratio
        self.callbacks, self.accelerated = callbacks, accelerated

    def _scores(self) -> dict[str, Any]:
        return {key: each for key, each in self.items() if key.startswith(("test_", "train_"))}

    def summary(self) -> pd.DataFrame:
        """Each score's `mean` and `std` over the folds, and a 95% interval from `low` to `high`.

        The interval is a t interval with Nadeau and Bengio's correction for overlapping training
        sets; `attrs["method"]` of the table states it.

        >>> X, y = make_classification(300, random_state=0)
        >>> oocml.cross_validate_ooc(SGDClassifier(), X, y, epochs=2).summary().columns.tolist()
        ['mean', 'std', 'low', 'high']
        """
        scores = self._scores()
        table = pd.DataFrame(spread_of(np.array([*scores.values()]), self._ratio), list(scores))
        table.attrs["method"] = METHOD
        return table

    def plot(self, *, ax: Any = None) -> Any:
        """Draw each fold's scores with their mean and interval. Returns matplotlib's axes."""
        return plots.fold_scores(self._scores(), self.summary(), ax)

    def _repr_html_(self) -> str:
        title = f"{len(self['fit_time'])} folds, epochs={self.epochs}, {self.passes} passes"
        shown = page(title, self.summary(), [METHOD, *in_words(self.steps)])
        return shown + ("" if self.segments is None else page("Segments", self.segments, []))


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
