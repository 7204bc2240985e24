"""The result of a cross-validation."""

from __future__ import annotations

from typing import Any


class CrossValidation(dict[str, Any]):
    """scikit-learn's keys, and as attributes the `epochs` trained and the `passes` over X."""

    def __init__(self, values: dict[str, Any], *, epochs: int, passes: int) -> None:
        super().__init__(values)
        self.epochs, self.passes = epochs, passes
