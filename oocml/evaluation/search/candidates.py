"""From parameter settings to estimators, with those that cannot work found before any read."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import clone

from oocml.engine.scanning.errors import is_fatal
from oocml.evaluation.running.review import Review
from oocml.learners.plan import FitPlan
from oocml.scoring.scoring import Scorers


def build(estimator: Any, params: Mapping[str, Any]) -> Any:
    """A copy with these parameters. Whole steps are swapped before their options are set."""
    copy = clone(estimator)
    for name in sorted(params, key=lambda name: name.count("__")):
        try:
            copy.set_params(**{name: clone(params[name], safe=False)})
        except (ValueError, AttributeError) as error:
            if name in (known := copy.get_params()):
                raise
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.4)
            near = [each for each in known if each.endswith(f"__{name}")][-1:] or near
            raise ValueError(
                f"{type(copy).__name__} has no parameter {name!r}. "
                + (f"Did you mean {near[0]!r}?" if near else "Its get_params() lists them.")
            ) from error
    return copy


def screen(
    estimators: Sequence[Any], review: Review, scorers: Scorers, tolerant: bool
) -> tuple[list[FitPlan | Exception], FitPlan]:
    """Each candidate's plan or its error, and the first plan that can also be scored."""

    def attempt(estimator: Any, scorers: Scorers | None) -> FitPlan | Exception:
        try:
            return review(estimator, scorers)
        except Exception as error:
            if not tolerant or is_fatal(error):
                raise
            return error

    plans = [attempt(each, None if tolerant else scorers) for each in estimators]
    errors = []
    for plan in plans:
        scored = attempt(plan.estimator, scorers) if isinstance(plan, FitPlan) else plan
        if isinstance(scored, FitPlan):
            return plans, scored
        errors.append(scored)
    raise errors[0]
