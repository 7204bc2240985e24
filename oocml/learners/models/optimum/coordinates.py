"""Between a solver's points and the columns as they are read, so that no row is ever scaled."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from oocml.learners.models.optimum.bfgs import BFGS
from oocml.learners.models.optimum.derivatives import Derivatives, Query
from oocml.learners.models.optimum.hessians import Form, choose_form
from oocml.learners.models.optimum.losses import Array, Multinomial
from oocml.learners.models.optimum.objective import Objective, TrainingData


class Coordinates:
    """A point has a row for each output: the model's coefficients, then the intercept at `centre`.

    The columns are centred where the intercept is free to make up for it.
    """

    def __init__(self, objective: Objective, data: TrainingData) -> None:
        self.objective, penalty = objective, objective.penalty
        sample, is_sparse = data.sample, sparse.issparse(data.sample.X)
        mean, variance, deviation = sample.moments
        self.shape = objective.loss.n_outputs, len(mean) + 1
        self.form = choose_form(self.shape[0], len(mean), data.max_bytes)
        # Of many minima, steps that scale all columns alike find the shortest, like scikit-learn.
        self.seeks_shortest = not (penalty.l1 or penalty.l2) and (
            self.form is Form.DIAGONAL and (is_sparse or data.n_rows <= len(mean))
        )
        if objective.bias and not penalty.on_intercept:
            stays_sparse = is_sparse and not self.seeks_shortest
            self.centre = np.where(mean**2 > variance, mean, 0) if stays_sparse else mean
        else:  # a constant column must stay exactly zero after its scaler
            self.centre = np.where(np.isclose(data.offset, mean, 1e-14, 0), mean, data.offset)
        self.centred = np.flatnonzero(self.centre)
        self.units = np.append(np.ones(len(mean)) / data.scale, objective.bias)
        self.means = np.append(self.centre - data.offset, 0) * self.units
        # The usual size of a column's deviations; for a rare level that is 1, not its spread.
        sizes = np.divide(variance, deviation, out=np.ones(len(mean)), where=deviation > 0)
        self.scales = np.append(sizes, 1) * np.abs(self.units) / objective.loss.reach

        is_far = ((mean - self.centre) ** 2 > 1e3 * variance).any()
        is_single = sample.X.dtype == np.float32 and not (is_sparse or is_far)
        is_single = is_single and objective.tol >= 1e-5 and not objective.is_relative
        self.dtype, self.rounding = (np.float32, 2.5e-7) if is_single else (np.float64, 2e-14)

    def bfgs(self) -> BFGS:
        return BFGS(self.objective.penalty, self.rounding, self.scales)

    def query(self, point: Array, *, with_hessian: bool, rate: float = 1.0) -> Query:
        weights = point * self.units
        return Query(
            self.objective.loss,
            self.objective.target,
            coef=weights[:, :-1],
            intercept=weights[:, -1],
            centre=self.centre,
            centred=self.centred,
            dtype=self.dtype,
            form=self.form if with_hessian else None,
            rate=rate,
        )

    def derivatives(self, sums: Derivatives, total: float) -> tuple[float, Array, list[Array]]:
        """The mean loss, with its gradient and any Hessian by the entries of a point."""
        loss, gradient, hessian = sums.result()
        if hessian and self.form is Form.DIAGONAL:
            hessian = [hessian[0] * self.units**2 / total]
            if self.seeks_shortest:
                hessian[0][:, :-1] = hessian[0][:, :-1].max()
        elif hessian:
            units = np.tile(self.units, len(hessian[0]) // len(self.units))
            hessian = [hessian[0] * units * (units[:, None] / total), *hessian[1:]]
        return loss / total, gradient * self.units / total, hessian

    def coefficients(self, point: Array) -> tuple[Array, Array]:
        objective = self.objective
        coef, intercept = point[:, :-1], point[:, -1] * objective.bias - point @ self.means
        if isinstance(objective.loss, Multinomial):  # of all equal models, scikit-learn's
            intercept = intercept - intercept.mean()
            coef = coef if objective.penalty.l1 else coef - coef.mean(axis=0)
        return coef, intercept if objective.bias else np.zeros(len(coef))
