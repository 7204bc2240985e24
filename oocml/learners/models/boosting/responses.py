"""A booster's responses, from sums of its trees that are already known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.learner import RowSize, Step
from oocml.scoring.lazy_model import RESPONSES
from oocml.sources.batches import Batch


@dataclass(frozen=True)
class FromOutput:
    """Responds as a booster's estimator does, given predictions or probabilities in place of X."""

    classes: NDArray[Any]  # empty for a regressor
    is_multilabel: bool = False

    def predict(self, output: NDArray[Any]) -> Any:
        if not len(self.classes):
            return output
        if self.is_multilabel:
            return (output > 0.5).astype(int)
        return self.classes.take(output > 0.5 if output.ndim == 1 else output.argmax(axis=1))

    def predict_proba(self, output: NDArray[Any]) -> Any:
        return np.array([1 - output, output]).T if output.ndim == 1 else output

    def decision_function(self, output: NDArray[Any]) -> Any:
        limits = np.finfo(output.dtype)
        chances = output.clip(limits.tiny, 1 - limits.epsneg)
        return np.log(chances / (1 - chances) if output.ndim == 1 else chances)


class SharedTrees(Step):
    """Walks the largest model's trees once, for all candidates that took their models from it.

    It gives X and, for each of `counts`, the sums of that many rounds to the last bit.
    """

    name, row_size = "the shared trees", RowSize.PREDICTED

    def __init__(self, model: Any, counts: Sequence[int], link: Callable[[Any], Any]) -> None:
        self.model, self.counts, self.link = model, counts, link

    def sums(self, X: Batch) -> Sequence[NDArray[Any]]:
        """For each count, a matrix with a column for each tree of a round."""
        raise NotImplementedError

    def __call__(self, X: Batch) -> Batch:
        return X, *(each[:, 0] if each.shape[1] == 1 else each for each in self.sums(X))


class FromSharedTrees:
    """Responds for one candidate to the output of `SharedTrees`."""

    def __init__(self, model: Any, trees: SharedTrees, count: int) -> None:
        self.model, self.link, self.place = model, trees.link, 1 + trees.counts.index(count)
        self.classes_ = getattr(model, "classes_", np.arange(0))

    def __getattr__(self, method: str) -> Any:
        if method not in RESPONSES:
            raise AttributeError(method)
        return partial(self._respond, method)

    def _respond(self, method: str, batch: Batch, **options: Any) -> Any:
        if options or not hasattr(FromOutput, method):  # a callable scorer may ask for anything
            return getattr(self.model, method)(batch[0], **options)
        sums = batch[self.place]
        if method == "decision_function":
            return sums
        return getattr(FromOutput(self.classes_), method)(self.link(sums))
