"""Which of the training rows each tree of a random forest gets, and with what weights."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from oocml.sklearn_private.trees import record_forest_draws
from oocml.sklearn_private.versions import FORESTS_DRAW_BY_WEIGHT
from oocml.sources.batches import Rows

_DRAWS_AT_ONCE = 1 << 16


def count_draws(max_samples: float | None, n_rows: int, total_weight: float | None = None) -> int:
    if max_samples is None:
        return n_rows
    if isinstance(max_samples, Integral):
        return int(max_samples)
    share = max_samples * (total_weight or n_rows)
    return max(1, int(share) if FORESTS_DRAW_BY_WEIGHT else round(share))


def class_weight_of(forest: Any) -> Any:
    """The class weights that all trees have in common, or None."""
    by_class = getattr(forest, "class_weight", None)
    if by_class == "balanced_subsample":
        return None if forest.bootstrap else "balanced"
    return by_class


def with_class_weights(forest: Any, y: NDArray[Any], weights: NDArray[Any] | None) -> Any:
    """Each row's weight times that of its class."""
    by_class = class_weight_of(forest)
    if by_class == "balanced" and FORESTS_DRAW_BY_WEIGHT:
        by_class = [_balanced(labels, weights) for labels in y.reshape(len(y), -1).T]
        by_class = by_class if len(by_class) > 1 else by_class[0]
    if by_class is None:
        return weights
    return compute_sample_weight(by_class, y) * (1 if weights is None else weights)


def _balanced(y: NDArray[Any], weights: NDArray[Any] | None) -> dict[Any, float]:
    classes = np.unique(y)
    found = compute_class_weight("balanced", classes=classes, y=y, sample_weight=weights)
    return dict(zip(classes, found, strict=True))


class Bootstrap:
    """Repeats scikit-learn's draws, as positions among the training rows in the splitter's order.

    A row's weight is either its chance to be drawn, or a factor on the times that it was drawn.
    """

    def __init__(self, forest: Any, n_rows: int, weights: NDArray[Any] | None) -> None:
        self.forest, self.n_rows = forest, n_rows
        by_weight = forest.bootstrap and FORESTS_DRAW_BY_WEIGHT
        chances, self.factors = weights if by_weight else None, None if by_weight else weights
        total = None if chances is None else chances.sum()
        self.n_draws, self.cumulative = count_draws(forest.max_samples, n_rows, total), None
        if chances is not None:
            self.cumulative = np.cumsum(chances / total)
            self.cumulative /= self.cumulative[-1]
        record_forest_draws(forest, n_rows, self.n_draws, chances)

    def draw(self, number: int) -> Rows:
        """The positions that one tree draws, with repeats."""
        return np.concatenate(list(self._draws(number)))

    def counts(self, number: int) -> NDArray[np.uint32]:
        """How often one tree has each of the training rows."""
        if not self.forest.bootstrap:
            return np.ones(self.n_rows, np.uint32)
        counts = np.zeros(self.n_rows, np.uint32)
        for drawn in self._draws(number):
            np.add.at(counts, drawn, np.uint32(1))
        return counts

    def _draws(self, number: int) -> Iterator[Rows]:
        random = np.random.RandomState(self.forest.estimators_[number].random_state)
        for start in range(0, self.n_draws, _DRAWS_AT_ONCE):
            size = min(_DRAWS_AT_ONCE, self.n_draws - start)
            if self.cumulative is None:
                yield random.randint(0, self.n_rows, size)
            else:
                yield self.cumulative.searchsorted(random.random_sample(size), side="right")

    def weights(
        self, counts: NDArray[Any], positions: Rows | slice, y: NDArray[Any]
    ) -> NDArray[Any]:
        """A tree's weights for the rows at these positions, which include all that it has drawn."""
        weights = counts if self.factors is None else counts * self.factors[positions]
        by_class = getattr(self.forest, "class_weight", None)
        if not (by_class == "balanced_subsample" and self.forest.bootstrap):
            return weights
        balance: Any = 1.0
        for codes in y.T.astype(int):
            drawn = np.bincount(codes, counts)
            balance *= (drawn.sum() / (np.count_nonzero(drawn) * np.maximum(drawn, 1)))[codes]
        balanced: NDArray[Any] = weights * balance
        return balanced
