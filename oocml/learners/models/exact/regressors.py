"""The fits of `LinearRegression`, `Ridge`, `Lasso`, `ElasticNet` and their CV estimators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from oocml.engine.learner import Learner, Stage
from oocml.engine.statistic import Summary
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.models.exact import ridge_cv
from oocml.learners.models.exact.elastic_net_cv import fit_elastic_net_cv
from oocml.learners.models.exact.fit import FromProducts
from oocml.learners.models.exact.least_squares import LeastSquares
from oocml.learners.models.exact.linear import fit_linear
from oocml.learners.models.optimum.least_squares import WideRegression
from oocml.learners.models.responses import FittedLinear
from oocml.learners.plan import FitPlan, Way
from oocml.scoring.fitted import Fitted


class ExactRegressor(FromProducts):
    when_wide: ClassVar[type[Fit]] = WideRegression

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        # A Gram matrix given as `precompute` describes other rows than the fold's.
        return not np.ndim(getattr(estimator, "precompute", False))

    def solve(self, problem: LeastSquares) -> Sequence[Learner]:
        fit_linear(self.estimator, problem)
        return ()

    def fitted(self) -> Fitted:
        fitted, products = FittedLinear(**vars(super().fitted())), self.products
        scorers_weights = "sample_weight" if self.context.fold.weighted else None
        is_as_scored = products.coding.weights == scorers_weights and len(set(self.before)) == 1
        if self.wide or products.coding.classes or not is_as_scored:
            return fitted
        offset, scale = self.affine
        coef = np.atleast_2d(self.estimator.coef_).astype(float) / scale
        intercept = self.estimator.intercept_ - (coef * offset).sum(axis=1)
        found = {
            rows: products.problem(rows).error_moments(coef, intercept)
            for rows in products.outer_rows
        }
        return replace(fitted, error_moments={k: v for k, v in found.items() if v is not None})


class ExactElasticNetCV(ExactRegressor):
    when_wide = InMemoryFit

    def __init__(self, estimator: Any, context: FitContext) -> None:
        context.fold.targets.check_one_output(type(estimator).__name__, "Fit one for each.")
        super().__init__(estimator, context)
        self.target_shape = ()

    @classmethod
    def inner_cv(cls, estimator: Any) -> Any:
        return 5 if estimator.cv is None else estimator.cv

    def solve(self, problem: LeastSquares) -> Sequence[Learner]:
        fit_elastic_net_cv(self.estimator, problem, self.inner_problems())
        return ()


class ExactRidgeCV(ExactRegressor):
    when_wide = InMemoryFit
    errors: Summary[ridge_cv.LeaveOneOutErrors] | None = None

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return estimator.scoring in (None, *ridge_cv.SCORINGS) and not estimator.store_cv_results

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = super().plan(estimator, context)
        leaves_one_out = estimator.cv is None and plan.way is Way.EXACT
        return replace(plan, passes=[Stage.STATISTICS] * 2) if leaves_one_out else plan

    @classmethod
    def inner_cv(cls, estimator: Any) -> Any:
        return estimator.cv

    def solve(self, problem: LeastSquares) -> Sequence[Learner]:
        model, context = self.estimator, self.context
        if model.cv is not None:
            ridge_cv.choose_by_folds(model, problem, self.inner_problems())
        elif self.errors is None:
            path = ridge_cv.RidgePath(problem, model.alphas, model.fit_intercept)
            make = partial(ridge_cv.LeaveOneOutErrors, path, self.products.coding)
            self.errors = context.summarize(make, context.fields, in_parts=False)
            return [self.errors]
        else:
            ridge_cv.choose_by_leave_one_out(model, problem, self.errors.result.sums)
            self.seconds, self.errors = self.seconds + self.errors.seconds, None
        return ()
