"""What the fits from cross-products have in common."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from oocml.engine.learner import Learner
from oocml.learners.base import Fit, FitContext, PlanContext, weights_field
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.models.exact.checks import check_options, check_weight
from oocml.learners.models.exact.least_squares import LeastSquares
from oocml.learners.models.exact.linear import negligible_scatter
from oocml.learners.models.exact.products import FoldProducts, matrix_bytes, most_matrix_bytes
from oocml.learners.models.exact.subsets import fold_products
from oocml.learners.plan import FitPlan, Way
from oocml.sizes import format_bytes
from oocml.splitting.folds import count_folds
from oocml.splitting.rowsets import RowSet
from oocml.statistics.columns import as_matrix
from oocml.statistics.cross_products import TargetCoding

_IN_DTYPE_OF_X = ("coef_", "intercept_", "means_", "scalings_", "xbar_")


class FromProducts(Fit):
    """Fits a model from cross-products. A scaler before it is applied to the sums, not to X."""

    way = Way.EXACT
    can_pause = False
    when_wide: ClassVar[type[Fit]] = InMemoryFit  # for X with too many features for the matrices
    needs_factor: bool | None = None  # None until the cross-products are gathered

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context = context
        steps, self.scaler = context.before.without_scaler()
        self.products = self.products_for(estimator, replace(context, before=steps))
        self.target_shape: tuple[int, ...] = context.fold.run.data.field("y").spec.shape
        self.wide: Fit | None = None
        self.waiting = [self.products.peek]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        weights_field(estimator, context.params)
        check_options(estimator)
        run, size, cv = context.run, context.size, cls.inner_cv(estimator)
        if run and size:
            classes = run.targets.classes_for(estimator) if is_classifier(estimator) else ()
            n_inner = 0 if cv is None else count_folds(cv)
            if matrix_bytes(run, size.n_features, len(classes), n_inner) > most_matrix_bytes(run):
                return cls.when_wide.plan(estimator, context)
            if not size.may_widen:
                return FitPlan(estimator, cls.way, depends_on="the conditioning of least squares")
        depends_on = "the width and the conditioning of least squares"
        return FitPlan(estimator, cls.way, depends_on=depends_on, other_way=cls.when_wide.way)

    @classmethod
    def coding(cls, estimator: Any, context: FitContext) -> TargetCoding:
        return TargetCoding(weights_field(estimator, context.params))

    @classmethod
    def inner_cv(cls, estimator: Any) -> Any:
        return None

    @classmethod
    def products_for(cls, estimator: Any, context: FitContext) -> FoldProducts:
        return fold_products(context, cls.coding(estimator, context), cls.inner_cv(estimator))

    def solve(self, problem: LeastSquares) -> Sequence[Learner]:
        """Set the fitted attributes, or return learners to wait for before being called again."""
        raise NotImplementedError

    def has_lost_digits(self, problem: LeastSquares) -> bool:
        """Whether these cross-products are too ill-conditioned for the estimator."""
        model, is_scored = self.estimator, bool(self.products.inner)
        negligible = negligible_scatter(model, problem)
        return problem.has_lost_digits(model.fit_intercept, negligible, scored=is_scored)

    def proceed(self) -> Sequence[Learner]:
        if self.wide is not None:
            self.estimator = self.wide.estimator  # a worker sends back another object
            return ()
        if self.products.is_too_wide:
            self.wide = self._fit_without_matrix()
            return [self.wide]
        if not self.products.is_done:
            return [self.products]
        began, rows = time.perf_counter(), self.context.fold.rows
        if self.needs_factor is None:
            training = [rows, *(train.rows for train, _ in self.products.inner)]
            self.needs_factor = any(self.has_lost_digits(self.problem(each)) for each in training)
            if self.needs_factor:
                return [self.products.factoring]
        if not (waiting := self.solve(self.problem(rows))):
            self._describe_features()
        self.seconds += time.perf_counter() - began
        return waiting

    def problem(self, rows: RowSet) -> LeastSquares:
        of_rows = self.products.factored if self.needs_factor else self.products.problem
        problem = replace(of_rows(rows), target_shape=self.target_shape)
        check_weight(problem.weight)
        return problem.scaled(*self.affine)

    def inner_problems(self) -> Iterator[tuple[LeastSquares, LeastSquares]]:
        for train, test in self.products.inner:
            yield self.problem(train.rows), self.problem(test)

    @property
    def affine(self) -> tuple[Any, Any]:
        offset, scale = (self.scaler and self.scaler.affine()) or (0.0, 1.0)
        # The scaler rounds its offset to the dtype of X, which far from 0 shifts every row.
        return np.asarray(offset, as_matrix(self.products.example(self.scaler)).dtype), scale

    @property
    def inner(self) -> Fit | None:
        return self.wide

    def time_spent(self) -> float:
        return self.wide.time_spent() if self.wide else self.seconds + self.products.time_spent()

    def _describe_features(self) -> None:
        """Give the estimator the names and the dtype of the X that its own `fit` would get."""
        X = self.products.example(self.scaler)
        validate_data(self.estimator, X, skip_check_array=True)
        for name in _IN_DTYPE_OF_X:
            if isinstance(value := getattr(self.estimator, name, None), np.ndarray | np.generic):
                setattr(self.estimator, name, value.astype(as_matrix(X).dtype))

    def _fit_without_matrix(self) -> Fit:
        fold, peek = self.context.fold, self.products.peek
        if self.when_wide is InMemoryFit and peek.size.needed_bytes > fold.run.budget.memory:
            raise ValueError(
                f"{type(self.estimator).__name__} needs several features × features matrices, "
                f"and X has {self.products.n_features:,} features. Raise memory to "
                f"{format_bytes(1.05 * self.products.bytes_needed)}, or use Ridge, "
                "RidgeClassifier, Lasso or ElasticNet, which can do without."
            )
        return self.when_wide(self.estimator, self.context)
