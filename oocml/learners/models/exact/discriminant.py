"""`LinearDiscriminantAnalysis`, from the cross-products of X and a column for each class."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.base import clone
from sklearn.covariance import shrunk_covariance

from oocml.learners.models.exact.least_squares import (
    ROUNDING,
    Factored,
    LeastSquares,
    is_ill_conditioned,
    square_root,
)
from oocml.learners.models.exact.linear import copy_fitted
from oocml.sklearn_private.versions import DISCRIMINANT_ROWS_LOST_PER_CLASS
from oocml.statistics.scatter import Floats


def fit_discriminant(estimator: Any, problem: LeastSquares, classes: Any) -> None:
    """Run the estimator's own `fit` on stand-in rows with the same class means and covariance."""
    counts, shifts, within = _class_statistics(problem)
    n, d = problem.n_rows, problem.n_features
    _check_counts(estimator, counts, classes)
    means = problem.mean[:d] + shifts
    priors = counts / n if estimator.priors is None else estimator.priors

    # The largest class carries all the scatter. Each other class is two rows at its mean.
    root = _root_within(problem) if isinstance(problem, Factored) else square_root(within)[0]
    largest, within = counts.argmax(), root.T @ root
    root = np.pad(root, [(0, d - len(root)), (0, 0)])
    others = np.delete(np.arange(len(classes)), largest).repeat(2)
    codes = np.concatenate([np.full(2 * d, largest), others])
    if estimator.solver == "svd":
        lost = DISCRIMINANT_ROWS_LOST_PER_CLASS * len(classes)
        root *= np.sqrt((len(codes) - lost) / (n - lost) / 2)
        # This solver's answer shifts with X, so a large mean is taken out here and added back.
        X, origin = shifts[codes] - shifts[largest], means[largest]
    else:
        root *= np.sqrt(d / counts[largest])
        X, origin = means[codes], np.zeros(d)
    X[: 2 * d] += np.vstack([root, -root])
    with np.errstate(divide="ignore"):  # a class without rows has the logarithm of 0
        model = clone(estimator).set_params(priors=priors).fit(X, classes[codes])

    model.means_, model.intercept_ = means, model.intercept_ - model.coef_ @ origin
    if estimator.solver == "svd":
        model.xbar_ += origin
        if estimator.store_covariance:
            model.covariance_ = within / n
    elif estimator.solver == "eigen":  # its directions depend on the total covariance too
        total = shrunk_covariance(problem.scatter[:d] / n, estimator.shrinkage or 0)
        values, vectors = linalg.eigh(total - model.covariance_, model.covariance_)
        kept = len(model.explained_variance_ratio_)
        model.explained_variance_ratio_ = values[::-1][:kept] / values.sum()
        model.scalings_ = vectors[:, ::-1]
    copy_fitted(model, estimator)


def has_lost_digits(estimator: Any, problem: LeastSquares) -> bool:
    """Whether the scatter within classes, found by subtraction, has too few correct digits."""
    within, total = _class_statistics(problem)[2], problem.scatter.diagonal()
    if estimator.solver == "svd":
        negligible = estimator.tol**2 * within.diagonal()
    else:
        negligible = 1e-7 * (estimator.shrinkage or 0) * within.diagonal().mean()
    return is_ill_conditioned(*square_root(within), total, negligible)


def _root_within(problem: Factored) -> Floats:
    """A square root of the scatter within the classes, computed from the QR factor."""
    X, signs = np.hsplit(problem.root, [problem.n_features])
    between = problem.basis_of(signs, np.linalg.norm(signs, axis=0))
    within, norms = X - between @ (between.T @ X), np.linalg.norm(X, axis=0)
    varies = np.linalg.norm(within, axis=0) > problem.rounding * norms
    return np.asarray(problem.basis_of(within, norms).T @ within * varies)


def _class_statistics(problem: LeastSquares) -> tuple[Floats, Floats, Floats]:
    """Each class's count and its mean less the overall mean, and the scatter within the classes."""
    total, products = np.vsplit(problem.scatter, [problem.n_features])
    signs = problem.mean[problem.n_features :]
    if len(signs) == 1:  # the first of two classes has no column
        signs, products = signs * [-1, 1], products * [[-1], [1]]
    counts = np.rint(problem.n_rows * (signs + 1) / 2)
    shifts = products / 2 / counts[:, None].clip(1)
    within = total - shifts.T @ (counts[:, None] * shifts)
    varies = within.diagonal() > ROUNDING * total.diagonal()
    return counts, shifts, within * np.outer(varies, varies)


def _check_counts(estimator: Any, counts: Floats, classes: Any) -> None:
    if counts.max() < 2:
        raise ValueError(
            "A discriminant analysis needs more training rows than classes; got "
            f"{counts.sum():.0f} of each. Give it more rows."
        )
    if estimator.priors is not None and not counts.all():
        raise ValueError(
            "With priors, every class needs training rows, but a fold has none of "
            f"{classes[counts == 0].tolist()}. Use stratified folds, or priors=None."
        )
