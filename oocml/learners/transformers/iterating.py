"""What the fits of `TruncatedSVD` and `PCA` share, where X is too wide for a covariance matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.extmath import svd_flip

from oocml.engine.learner import Learner, Stage
from oocml.engine.statistic import Summary
from oocml.learners.base import Fit, FitContext, StepReport
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.learners.transformers.stateless import Peek
from oocml.learners.transformers.subspaces import ConvergingIteration, PowerIteration
from oocml.statistics.columns import as_matrix
from oocml.statistics.projections import Directions, GramProduct

_USUAL_PASSES = 20


class Iterating(Fit):
    """Finds the leading singular vectors of X, with a pass for each product with XᵀX.

    Beside those, a subclass takes one pass for moments. Each method returns the next statistic.
    """

    way: ClassVar[Way] = Way.EXACT
    mean: Any = None  # this is subtracted from X
    iteration: PowerIteration | ConvergingIteration | None = None

    def __init__(self, estimator: Any, context: FitContext, peek: Peek) -> None:
        super().__init__(estimator, context)
        self.context, self.size, self.dtype = context, peek.size, as_matrix(peek.X).dtype
        self.n_iter = self.n_power_iterations(estimator, peek.size)

    @classmethod
    def n_power_iterations(cls, estimator: Any, size: Size) -> int | None:
        """Those of its own `fit`; None if that uses a solver which runs until it converges."""
        raise NotImplementedError

    @classmethod
    def plan_for(cls, estimator: Any, size: Size) -> FitPlan:
        if (n_iter := cls.n_power_iterations(estimator, size)) is None:
            passes = [Stage.STATISTICS] * _USUAL_PASSES
            return FitPlan(estimator, Way.OPTIMUM, passes, "how fast the components converge")
        passes = [Stage.STATISTICS] * (n_iter + 2 + (size.n_rows < size.n_features))
        return FitPlan(estimator, cls.way, passes, "the number of features" * size.may_widen)

    def report(self, path: str = "") -> list[StepReport]:
        way = self.plan_for(self.estimator, self.size).way
        return [row._replace(fit=way.value) for row in super().report(path)]

    def proceed(self) -> Sequence[Learner]:
        if not self.waiting:
            make: partial[Any] | None = self.start()
        else:
            (summary,) = self.waiting
            assert isinstance(summary, Summary)
            self.seconds, found = self.seconds + summary.seconds, summary.result
            is_product = isinstance(found, GramProduct)
            make = self._take_product(found.product) if is_product else self.take_moments(found)
        if make is None:
            return ()
        return [self.context.summarize(make, in_parts=False, comes_again=True)]

    def start(self) -> partial[Any]:
        return self.start_iteration()

    def take_moments(self, moments: Any) -> partial[Any] | None:
        raise NotImplementedError

    def take_vectors(self, squares: Any) -> partial[Any] | None:
        """Called once `components_` is set, with the squares of their singular values."""
        raise NotImplementedError

    def start_iteration(self) -> partial[GramProduct]:
        """Draw the start that `randomized_svd` draws, which lies on the shorter side of X."""
        estimator, n, width = self.estimator, self.size.n_rows, self.size.n_features
        is_transposed = self.n_iter is not None and n < width
        shape = n if is_transposed else width, estimator.n_components + estimator.n_oversamples
        start = check_random_state(estimator.random_state).normal(size=shape).astype(self.dtype)
        if not is_transposed:
            return self._iterate_from(start)
        rows, places = np.unique(self.context.fold.rows.indices(), return_index=True)
        return partial(GramProduct, Directions(start[places], self.mean, rows))

    def _iterate_from(self, start: Any) -> partial[GramProduct]:
        if self.n_iter is None:
            self.iteration = ConvergingIteration(start, self.estimator.n_components)
        else:
            is_transposed = self.size.n_rows < self.size.n_features
            self.iteration = PowerIteration(start, self.n_iter, is_transposed=is_transposed)
        return partial(GramProduct, Directions(self.iteration.basis, self.mean))

    def _take_product(self, product: Any) -> partial[Any] | None:
        if self.iteration is None:
            return self._iterate_from(product)
        if (found := self.iteration.take(product)) is None:
            return partial(GramProduct, Directions(self.iteration.basis, self.mean))
        self.iteration, count = None, min(self.estimator.n_components, self.size.n_rows)
        # In this order, each batch is multiplied by the components without a copy of them.
        vectors = np.ascontiguousarray(found.vectors[:, :count])
        _, self.estimator.components_ = svd_flip(None, vectors.T, u_based_decision=False)
        return self.take_vectors(found.values[:count])
