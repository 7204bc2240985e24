"""What a loss takes as y, and the weight of each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oocml.learners.models.optimum.losses import Array


@dataclass(frozen=True)
class TargetColumn:
    """One column of y, less `centre` and in units of `spread`."""

    column: int = 0
    centre: float = 0.0
    spread: float = 1.0

    def encode(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        column = y.reshape(len(y), -1)[None, :, self.column].astype(float)
        return (column - self.centre) / self.spread, weights


@dataclass(frozen=True)
class TargetClasses:
    """Classes as -1 and 1 if one of them is `positive`, and otherwise one-hot."""

    classes: tuple[Any, ...]  # sorted
    class_weights: tuple[float, ...] | None = None
    positive: int | None = None

    def encode(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        y = y.reshape(-1)
        if self.class_weights is not None:
            by_class = np.array(self.class_weights)[np.searchsorted(self.classes, y)]
            weights = by_class if weights is None else weights * by_class
        if self.positive is not None:
            return 2 * (y == self.classes[self.positive])[None].view(np.int8) - 1, weights
        return np.searchsorted(self.classes, y) == np.arange(len(self.classes))[:, None], weights


Target: TypeAlias = TargetColumn | TargetClasses
