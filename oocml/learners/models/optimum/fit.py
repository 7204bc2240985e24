"""Fitting a convex model: a first pass for a sample, then passes until each solver ends."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils.validation import validate_data

from oocml.engine.learner import Learner, Stage
from oocml.engine.statistic import Summary
from oocml.learners.base import Fit, FitContext, NoRoomForModel, PlanContext, weights_field
from oocml.learners.compiled.choice import compiles
from oocml.learners.models.optimum.derivatives import Derivatives
from oocml.learners.models.optimum.first_pass import FirstPass, FirstPassOptions
from oocml.learners.models.optimum.hessians import HessianForm
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.objective import ConvexObjective, TrainingData
from oocml.learners.models.optimum.problem import Problem
from oocml.learners.models.optimum.storage import WIDEST_MATRIX, as_matrix
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.codes import keeping_codes
from oocml.learners.steps.tables import leading_to
from oocml.warning_filters import caught_warnings

_SCALERS = (MaxAbsScaler, MinMaxScaler, StandardScaler)
_LEAST_MATRIX_BYTES = 1 << 19
_MANY_ENTRIES = 30_000_000  # of sparse X; fewer would not repay loading numba
_SMALL_SUMS = 1 << 17  # sums with at most this many numbers can be held for each part of a fold


class Optimum(Fit):
    """Fits a linear model by minimising the convex objectives that a subclass gives it."""

    way = Way.OPTIMUM
    can_pause = False
    usual_passes: ClassVar[int] = 5
    takes_several_targets: ClassVar[bool] = False
    scaling: Fit | None = None

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        fold, self.weights = context.fold, weights_field(estimator, context.params)
        before, self.scaler = context.before.without_scaler()
        before = keeping_codes(before, WIDEST_MATRIX)
        self.context = replace(context, before=before)
        if not self.takes_several_targets:
            fold.targets.check_one_output(type(estimator).__name__, "Fit a model for each.")
        with caught_warnings():  # to refuse bad options before a pass
            self._fit_stand_in(clone(estimator), np.zeros((1, 1)))
        self.problems: list[Problem] = []
        self.summaries: list[Summary[Derivatives]] = []
        self.bytes_held = 0
        # The candidates on a fold share the first pass, and so hold one sample between them.
        options = self.first_pass_options()
        self.first_pass_key, make = (options, before), partial(FirstPass, options)
        self.first_pass: Summary[FirstPass] | None = fold.shared(
            self.first_pass_key, self.context.summarize, make, context.fields, comes_again=True
        )
        self.waiting = [self.first_pass]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        weights_field(estimator, context.params)
        passes = [Stage.STATISTICS] * cls.usual_passes
        return FitPlan(estimator, cls.way, passes, "how fast the solver converges")

    def after(self, scaling: Fit) -> Optimum:
        """Put a scaler between the steps and the model. It is fitted during the first pass."""
        self.scaling, self.waiting = scaling, [scaling, *self.waiting]
        return self

    def first_pass_options(self) -> FirstPassOptions:
        fold = self.context.fold
        is_shared = len(fold.parts) > 1 and not self.context.before.training
        max_bytes = fold.allowance * (2 if is_shared else 1)
        return FirstPassOptions(fold.rough_size, max_bytes, fold.run.seed, self.weights)

    def stand_in_y(self) -> Array:
        """A few valid targets, which show the estimator's own `fit` the form of y."""
        return np.ones(2)

    def objectives(self, totals: Array) -> list[ConvexObjective]:
        """The objectives to minimise. `totals` sums the weights, by class for a classifier."""
        raise NotImplementedError

    def make_problems(self, data: TrainingData) -> list[Problem]:
        return [Problem(objective, data) for objective in self.objectives(data.first_pass.totals)]

    def coefficients(self) -> tuple[Array, Array]:
        coefs, intercepts = zip(*(each.coefficients() for each in self.problems), strict=True)
        return np.vstack(coefs), np.concatenate(intercepts)

    def proceed(self) -> Sequence[Learner]:
        began = time.perf_counter()
        if self.first_pass is not None:
            self._start(self.first_pass)
        for problem, summary in zip(self._unsolved(), self.summaries, strict=False):
            self.seconds += summary.seconds
            problem.tell(summary.result)
        self.summaries = [self._summary(problem) for problem in self._unsolved()]
        if not self.summaries:
            self.finish()
            self.bytes_held = sum(problem.solver.point.nbytes for problem in self.problems)
            self.problems = []
        self.seconds += time.perf_counter() - began
        return self.summaries

    def finish(self) -> None:
        """Give the estimator its attributes, in the shapes and types that its own `fit` does."""
        model, (coef, intercept) = self.estimator, self.coefficients()
        example = self.scaler(self.example) if self.scaler else self.example
        self._fit_stand_in(model, as_matrix(example))
        validate_data(model, example, skip_check_array=True)
        model.coef_ = coef.reshape(*model.coef_.shape[:-1], -1).astype(model.coef_.dtype)
        model.intercept_ = like(model.intercept_, intercept)
        if getattr(model, "n_iter_", None) is not None:
            model.n_iter_ = like(model.n_iter_, [each.n_passes for each in self.problems])
        if unconverged := [each for each in self.problems if not each.converged]:
            self.context.fold.run.warn(
                f"{type(model).__name__} did not converge in {unconverged[0].n_passes} "
                "passes over the data. Raise max_iter or tol, or strengthen the penalty.",
                ConvergenceWarning,
            )

    @property
    def model_bytes(self) -> int:
        return self.bytes_held

    def _start(self, summary: Summary[FirstPass]) -> None:
        first_pass, fold, memory = summary.result, self.context.fold, self.context.memory
        self.first_pass, self.seconds, self.example = None, summary.seconds, first_pass.example
        fold.learners.pop(self.first_pass_key, None)
        if not first_pass.totals.any():
            raise ValueError("Every training row has a sample_weight of 0. Give some a weight.")
        if self.scaling is not None:
            steps = self.scaling.steps
            self.before, (_, self.scaler) = (
                leading_to(self.estimator, steps),
                steps.without_scaler(),
            )
        offset, scale = (self.scaler and self.scaler.affine()) or (0.0, 1.0)
        max_bytes = max(_LEAST_MATRIX_BYTES, fold.run.budget.memory // 16)
        X = first_pass.sample.X
        offset = np.asarray(offset, X.dtype)  # the scaler will subtract it in this precision
        is_long = sparse.issparse(X) and X.nnz / X.shape[0] * fold.rows.size >= _MANY_ENTRIES
        is_long |= sparse.issparse(X) and fold.run.accelerate is True
        is_compiled = is_long and compiles(fold.run.data, fold.run.accelerate)
        data = TrainingData(first_pass, max_bytes, offset, scale, is_compiled)
        problems = self.make_problems(data)
        self.bytes_held = sum(problem.nbytes for problem in problems)
        if memory is not None and not memory.admit(self.bytes_held):
            raise NoRoomForModel
        self.problems = problems

    def _unsolved(self) -> list[Problem]:
        return [problem for problem in self.problems if not problem.done]

    def _summary(self, problem: Problem) -> Summary[Derivatives]:
        context, query = self.context, problem.query()
        # Parts save the folds from repeating steps and copies, but each needs sums of its own.
        size = query.coef.size * (
            1 if query.form in (None, HessianForm.DIAGONAL) else query.coef.size
        )
        in_parts = size <= _SMALL_SUMS or bool(context.before.training)
        return context.summarize(
            partial(Derivatives, query), context.fields, in_parts=in_parts, comes_again=True
        )

    def _fit_stand_in(self, model: Any, example: Any) -> None:
        """Fit on made-up rows, so that scikit-learn checks the options and sets attributes."""
        y = self.stand_in_y()
        X = np.arange(len(y), dtype=example.dtype)[:, None] % 2
        with warnings.catch_warnings():
            for category in (ConvergenceWarning, RuntimeWarning):
                warnings.simplefilter("ignore", category)
            model.fit(sparse.csr_matrix(X) if sparse.issparse(example) else X, y)


def shares_first_pass(kind: type[Fit], scaler: Any) -> bool:
    """Whether this kind of fit can start before the step that precedes it has been fitted."""
    is_affine = type(scaler) in _SCALERS and not getattr(scaler, "clip", False)
    return is_affine and issubclass(kind, Optimum)


def like(template: Any, values: Any) -> Any:
    """The values in the shape and type of the template. A smaller template gets their maximum."""
    if np.size(template) != np.size(values):
        values = np.full(np.size(template), np.max(values))
    array = np.reshape(values, np.shape(template)).astype(np.asarray(template).dtype)
    if isinstance(template, np.ndarray | np.generic):
        return array[()]
    return array.tolist()
