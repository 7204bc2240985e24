"""Least squares fits many permutations at once, as the columns of one y."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from oocml.engine.dataset import Dataset
from oocml.engine.learner import Together
from oocml.engine.scanning.memory import RUN
from oocml.learners.base import Fit
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.permutations import Permuted
from oocml.loading.budget import Budget
from oocml.scoring.fitted import Fitted
from oocml.statistics.moments import Moments

# Each column of y gets the model that it would get alone.
_BY_COLUMN = (ElasticNet, Lasso, LinearRegression, Ridge)
# A tag does not tell whether a step uses y, since a selector's says that it can do without.
_UNSUPERVISED = tuple(
    f"sklearn.{name}"
    for name in (
        "compose",
        "decomposition",
        "feature_extraction",
        "frozen",
        "impute",
        "pipeline",
        "preprocessing",
    )
)
# Steps that sample or hold their rows are left out, since a wider y would leave them fewer.
_BEFORE_THEM = (Way.EXACT, Way.STATELESS, Way.FROZEN, Way.IN_SEQUENCE, Way.SIDE_BY_SIDE)


def most_columns(model: FitPlan, data: Dataset, budget: Budget) -> int:
    """How many permutations one fit can take as the columns of its y. It is 1 for most models."""
    final, y = model.final, data.field("y").spec
    if not (
        type(final.estimator) in _BY_COLUMN
        and final.way is Way.EXACT
        and np.ndim(getattr(final.estimator, "alpha", 0)) == 0
        and all(each is final or _ignores_y(each) for each in model.walk())
        and y.shape == ()
    ):
        return 1
    # Four threads may each hold several batches of that y.
    batch_rows = min(data.loader.batch_size or 1, data.n)  # many folds do not lower it for sums
    column_bytes = 4 * RUN * batch_rows * getattr(y.dtype, "itemsize", 8)
    return max(1, budget.working_bytes // column_bytes)


def _ignores_y(step: FitPlan) -> bool:
    is_known = type(step.estimator).__module__.startswith(_UNSUPERVISED)
    return is_known and step.way in _BEFORE_THEM and not isinstance(step.estimator, TargetEncoder)


class JointFit(Together):
    def __init__(self, fit: Fit) -> None:
        super().__init__([fit])
        self.fit = fit

    @cached_property
    def fitted(self) -> Fitted:
        return self.fit.fitted()


class ColumnFit(Fit):
    """The model for one column of a joint fit's y, which is the y that `step` gives."""

    way = Way.EXACT
    can_pause = False

    def __init__(self, joint: JointFit, column: int, step: Permuted) -> None:
        self.joint, self.column, self.own_y = joint, column, step
        self.waiting = [joint]

    @property
    def inner(self) -> Fit:
        return self.joint.fit

    def fitted(self) -> Fitted:
        joint, column = self.joint.fitted, self.column
        model = copy.copy(joint.model)
        model.coef_ = model.coef_[column]
        model.intercept_ = model.intercept_[column] if model.fit_intercept else 0.0
        self.estimator = _ending_in(model, joint.estimator)
        return replace(
            joint,
            estimator=self.estimator,
            model=model,
            # This y comes after the other steps, so that the columns share their work.
            steps=(*(step for step in joint.steps if not isinstance(step, Permuted)), self.own_y),
            error_moments={rows: _of_column(m, column) for rows, m in joint.error_moments.items()},
        )


def _ending_in(model: Any, estimator: Any) -> Any:
    if not isinstance(estimator, Pipeline):
        return model
    pipeline, (*earlier, (name, last)) = copy.copy(estimator), estimator.steps
    pipeline.steps = [*earlier, (name, _ending_in(model, last))]
    return pipeline


def _of_column(moments: Moments, column: int) -> Moments:
    """From the moments of all targets and then of all their errors, those of one target."""
    own, places = Moments(), [column, len(moments.mean) // 2 + column]
    own.update(moments.count[places], moments.mean[places], moments.squares[places])
    return own
