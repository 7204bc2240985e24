"""Converts between a solver's points and the unscaled columns, so that no row is ever scaled."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from oocml.learners.models.optimum.derivatives import Derivatives
from oocml.learners.models.optimum.evaluation import Query
from oocml.learners.models.optimum.hessians import HessianForm, choose_form, is_cheap
from oocml.learners.models.optimum.losses import Array, Multinomial
from oocml.learners.models.optimum.objective import ConvexObjective, TrainingData

_FAR = 20  # standard deviations from zero


class Coordinates:
    """A point has a row for each output: the model's coefficients, then the intercept at `centre`.

    The columns are centred where the intercept is free to make up for it. Of wide sparse X, those
    that no training row has are left out.
    """

    def __init__(self, objective: ConvexObjective, data: TrainingData) -> None:
        first_pass, penalty, n_outputs = (
            data.first_pass,
            objective.penalty,
            objective.loss.n_outputs,
        )
        self.objective, self.weights = objective, first_pass.options.weights
        self.used, self.places = first_pass.used, first_pass.places
        sample, self.is_compiled = first_pass.sample, data.is_compiled
        mean, variance, _ = sample.moments
        self.is_far = bool((mean**2 > _FAR**2 * variance).any())
        offset, scale = self._in_use(data.offset), self._in_use(data.scale)
        is_sparse, n_features = sparse.issparse(sample.X), len(mean)
        self.shape = n_outputs, n_features + 1
        self.form = choose_form(
            n_outputs, n_features if self.used is None else len(self.used), data.max_bytes
        )
        self.has_cheap_hessian = self.form is HessianForm.FULL and is_cheap(sample.X, n_outputs)

        # Among many minima, scaling all columns alike finds the shortest, as scikit-learn does.
        has_many_minima = penalty.is_zero and (is_sparse or first_pass.options.n_rows <= n_features)
        self.seeks_shortest = has_many_minima and self.form is HessianForm.DIAGONAL
        if objective.bias and not penalty.on_intercept:
            # Each batch must handle every centred column.
            stays_sparse = is_sparse and not self.seeks_shortest
            self.centre = np.where(mean**2 > variance, mean, 0) if stays_sparse else mean
        else:  # a constant column must stay exactly zero after its scaler
            self.centre = np.where(np.isclose(offset, mean, 1e-14, 0), mean, offset)
        self.centred = (
            np.arange(0) if self.used is None else np.flatnonzero(self.used)[self.centre != 0]
        )
        self.units = np.append(np.ones(n_features) / scale, objective.bias)
        self.means = np.append(self.centre - offset, 0) * self.units

        # Single precision is twice as fast, but without a penalty collinear columns would drift.
        is_off_centre = ((mean - self.centre) ** 2 > 1e3 * variance).any()
        is_lenient = objective.tol >= 1e-5 and not (objective.is_relative or penalty.is_zero)
        sums_in_order = is_sparse and self.form is not HessianForm.DIAGONAL  # too coarse a Hessian
        is_single = is_lenient and not (sums_in_order or is_off_centre) and sample.is_single
        self.dtype = np.dtype(np.float32 if is_single else np.float64)
        self.rounding = 2.5e-7 if is_single else 2e-14

    def _in_use(self, values: Array | float) -> Array:
        array = np.asarray(values, float)
        return array[self.used] if array.ndim and self.used is not None else array

    def query(self, point: Array, *, with_hessian: bool, rate: float = 1.0) -> Query:
        unscaled = point * self.units
        return Query(
            self.objective.loss,
            self.objective.target,
            self.weights,
            coef=unscaled[:, :-1],
            intercept=unscaled[:, -1],
            centre=self.centre,
            used=self.used,
            places=self.places,
            centred=self.centred,
            is_far=self.is_far,
            dtype=self.dtype,
            form=self.form if with_hessian else None,
            rate=rate,
            is_compiled=self.is_compiled,
        )

    def derivatives(self, sums: Derivatives, total: float) -> tuple[float, Array, list[Array]]:
        """The mean loss, with its gradient and any Hessian by the entries of a point."""
        loss, gradient, hessian = sums.result()
        if hessian and self.form is HessianForm.DIAGONAL:
            hessian = [
                hessian[0] * self.units**2 / total,
                hessian[1] * self.units * (self.units[-1] / total),
            ]
            if self.seeks_shortest:
                hessian[0][:, :-1] = hessian[0][:, :-1].max(initial=0)
                hessian[1][:] = 0
        elif hessian:
            units = np.tile(self.units, len(hessian[0]) // len(self.units))
            by_class = [hessian[1] * units / total, hessian[2] / total] if hessian[1:] else []
            hessian = [hessian[0] * units * (units[:, None] / total), *by_class]
        return loss / total, gradient * self.units / total, hessian

    def coefficients(self, point: Array) -> tuple[Array, Array]:
        objective = self.objective
        coef, intercept = point[:, :-1], point[:, -1] * objective.bias - point @ self.means
        if isinstance(objective.loss, Multinomial):  # all classes may shift alike, so centre them
            intercept = intercept - intercept.mean()
            coef = coef if objective.penalty.l1 else coef - coef.mean(axis=0)
        if self.used is not None:
            in_use, coef = coef, np.zeros((len(coef), len(self.used)))
            coef[:, self.used] = in_use
        return coef, intercept if objective.bias else np.zeros(len(coef))
