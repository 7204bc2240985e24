"""`GaussianMixture`, by steps of expectation and maximisation over all rows."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.utils.validation import validate_data

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Stage
from oocml.engine.statistic import Statistic
from oocml.learners.base import FitContext
from oocml.learners.models.clusters.fit import Clustering
from oocml.learners.transformers.stateless import Peek
from oocml.sklearn_private.mixture import responsibilities, set_mixture, start_mixture
from oocml.statistics.clusters import Floats
from oocml.statistics.columns import Matrix, checked_floats
from oocml.statistics.moments import Covariance, Moments

_NEGLIGIBLE = 1e-30  # a responsibility that changes no digit of a covariance


class ComponentMoments(Statistic):
    """The moments of the rows, weighted by each component's responsibility for them."""

    def __init__(self, mixture: Any) -> None:
        self.mixture, self.log_likelihood = mixture, 0.0
        self.moments = Moments()  # its arrays have a row for each component
        count = {"full": mixture.n_components, "tied": 1}.get(mixture.covariance_type, 0)
        self.scatters = [Covariance() for _ in range(count)]

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return float(8 * (4 * self.mixture.n_components + 3 * self.mixture.n_features_in_))

    def add(self, batch: FoldBatch) -> None:
        X = checked_floats(batch.plain_X, nan=False)
        likelihoods, shares = responsibilities(self.mixture, X)
        self.log_likelihood += likelihoods.sum(dtype=float)
        shares, origin = shares.astype(float), X.mean(axis=0, dtype=float)
        counts, deviations = shares.sum(axis=0)[:, None], X - origin
        means = shares.T @ deviations / np.where(counts, counts, 1)
        squares = shares.T @ np.square(deviations, out=deviations) - counts * means**2
        self.moments.update(counts, origin + means, squares.clip(0))
        if self.mixture.covariance_type == "tied":
            self.scatters[0].add_matrix(X)
            return
        for scatter, own in zip(self.scatters, shares.T, strict=False):
            if len(rows := np.flatnonzero(own > _NEGLIGIBLE)):
                scatter.add_matrix(X[rows], own[rows])

    def merge(self, other: Self) -> None:
        self.log_likelihood += other.log_likelihood
        self.moments.merge(other.moments)
        for own, others in zip(self.scatters, other.scatters, strict=True):
            own.merge(others)

    def parameters(self, dtype: Any) -> tuple[Floats, Floats, Floats]:
        """The weights, means and covariances that make the rows most likely."""
        moments, kind, added = self.moments, self.mixture.covariance_type, self.mixture.reg_covar
        counts = moments.count + 10 * np.finfo(dtype).eps  # as in scikit-learn
        if kind == "full":
            zeros = np.zeros(2 * moments.mean.shape[1:])  # for a component without rows
            covariances = np.array([zeros + each.squares for each in self.scatters])
            covariances = covariances / counts[..., None] + added * np.eye(len(zeros))
        elif kind == "tied":
            (whole,) = self.scatters
            between = (moments.mean - whole.mean) * np.sqrt(moments.count)
            covariances = (whole.squares - between.T @ between) / counts.sum()
            covariances += added * np.eye(len(covariances))
        else:
            covariances = moments.squares / counts + added
            covariances = covariances.mean(axis=1) if kind == "spherical" else covariances
        return counts[:, 0] / counts.sum(), moments.mean * moments.count / counts, covariances


class ExpectationMaximization(Clustering):
    usual_passes = (Stage.STATISTICS,) * 4

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        starts = estimator.weights_init, estimator.means_init, estimator.precisions_init
        is_given = all(each is not None for each in starts)
        if is_given and context.fold.rows.size > estimator.n_components:
            self.waiting = [Peek(None, context)]
        else:
            self.waiting = [self.draw_sample(estimator.n_components)]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return type(estimator) is GaussianMixture  # a subclass may have steps of its own

    def find_start(self, X: Matrix, weights: Floats) -> None:
        # The covariances of few rows are nearly singular, which single precision does not survive.
        model = self.estimator.fit(X.astype(float))
        set_mixture(model, model.weights_, model.means_, model.covariances_, X.dtype)

    def after(self, found: Any) -> Learner | None:
        model = self.estimator
        if isinstance(found, ComponentMoments):
            return self._step(found)
        if isinstance(found, Peek):
            X = validate_data(model, found.X, dtype=[np.float64, np.float32])
            start_mixture(model, X)
            return self._first_step(X.dtype)
        self.fit_on(found)
        return None if found.is_whole else self._first_step(found.dtype)

    def _first_step(self, dtype: Any) -> Learner | None:
        model, self.dtype = self.estimator, dtype
        model.n_iter_, model.converged_ = 0, False
        model.lower_bound_, model.lower_bounds_ = -np.inf, []
        return self._expectation() if model.max_iter else None

    def _expectation(self) -> Learner:
        return self.gather(partial(ComponentMoments, copy.copy(self.estimator)))

    def _step(self, moments: ComponentMoments) -> Learner | None:
        model, fold = self.estimator, self.context.fold
        set_mixture(model, *moments.parameters(self.dtype), self.dtype)
        bound = moments.log_likelihood / fold.rows.size
        model.converged_ = bool(abs(bound - model.lower_bound_) < model.tol)
        model.lower_bound_, model.lower_bounds_ = bound, [*model.lower_bounds_, bound]
        model.n_iter_ += 1
        if model.converged_:
            return None
        if model.n_iter_ < model.max_iter:
            return self._expectation()
        fold.run.warn(
            f"GaussianMixture did not converge in {model.max_iter} passes over the data. Raise "
            "max_iter or tol.",
            ConvergenceWarning,
        )
        return None
