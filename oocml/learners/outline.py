"""How an estimator will be fitted, worked out before anything is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from oocml.engine.dataset import Dataset
from oocml.learners.base import Fit, join_path, takes_weights
from oocml.learners.compiled.choice import compiles, is_covered
from oocml.learners.models.sgd import LinearTraining
from oocml.learners.registry import choose
from oocml.scoring.scorers import last_step
from oocml.sklearn_private import check_parameters


@dataclass(frozen=True)
class Outline:
    path: str
    estimator: Any
    fit: type[Fit]
    passes: int
    parts: list[Outline]
    warnings: list[str]
    epochs: int  # that it is given

    @property
    def inner_folds(self) -> int:
        of_parts = max((part.inner_folds for part in self.parts), default=1)
        return self.fit.inner_folds(self.estimator) * of_parts

    @property
    def final(self) -> Outline:
        return self.parts[-1].final if self.parts and not self.fit.is_wrapper else self

    def walk(self) -> list[Outline]:
        return [self, *(each for part in self.parts for each in part.walk())]


def outline(
    estimator: Any,
    epochs: int,
    params: Mapping[str, Any],
    *,
    weighted: bool,
    is_large: bool = False,
    last: bool = True,
    path: str = "",
) -> Outline:
    """Raises whatever can be known to fail without data."""
    fit = choose(estimator, last)
    check_parameters(estimator)
    epochs = fit.epochs_inside(estimator) or epochs
    parts = [
        outline(
            part,
            epochs,
            fit.params_of_part(name, params),
            weighted=weighted and last,
            is_large=is_large,
            last=is_last,
            path=join_path(path, name),
        )
        for name, part, is_last in fit.parts(estimator, last)
    ]
    for number, part in enumerate(parts[1:] if is_large and fit.is_sequence else (), 1):
        if part.fit.needs_no_pass_after(parts[number - 1].estimator, part.estimator):
            parts[number] = replace(part, passes=0)
    if last and weighted and takes_weights(estimator):
        params = fit.with_weights(params)
    warnings = [*fit.review(estimator, params), *fit.review_epochs(estimator, epochs)]
    passes = fit.passes(estimator, epochs, [part.passes for part in parts])
    return Outline(path, estimator, fit, passes, parts, warnings, epochs)


def accelerates(estimator: Any, data: Dataset, accelerate: bool | str) -> bool:
    """Whether the kernel trains this model, or the one that ends this Pipeline."""
    model = last_step(estimator)
    is_linear = is_covered(model) and choose(model, last=True) is LinearTraining
    return is_linear and compiles(data, accelerate)
