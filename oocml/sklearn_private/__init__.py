"""Every use of scikit-learn's private API. Each has a test that fails if that API moves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.metrics import get_scorer
from sklearn.model_selection._split import _validate_shuffle_split


class ScorerParts(NamedTuple):
    metric: Callable[..., Any]
    sign: int
    options: dict[str, Any]
    methods: tuple[str, ...]  # the responses that it accepts, best first


def scorer_parts(scorer: Any) -> ScorerParts | None:
    """What was given to `make_scorer`; None for any other callable."""
    if type(scorer) is not type(get_scorer("accuracy")):
        return None
    methods = scorer._response_method
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    return ScorerParts(scorer._score_func, scorer._sign, dict(scorer._kwargs), methods)


def holdout_sizes(n: int, test_size: float | None, train_size: float | None) -> tuple[int, int]:
    """The numbers of training and test rows that `train_test_split` would give."""
    n_train, n_test = _validate_shuffle_split(n, test_size, train_size, default_test_size=0.25)
    return n_train, n_test


def check_parameters(estimator: Any) -> None:
    """Raise now what `fit` would raise about a parameter's value."""
    if type(estimator).__module__.startswith("sklearn.") and hasattr(
        estimator, "_parameter_constraints"
    ):
        estimator._validate_params()


def has_callbacks(estimator: Any) -> bool:
    """Whether the estimator has callbacks from scikit-learn's `set_callbacks`."""
    return "_skl_callbacks" in vars(estimator)


def fit_encoder_with_counts(
    encoder: Any, X: Any, n_rows: int, counts_of: Callable[[int, Any], Any]
) -> None:
    """Fit an encoder on its distinct values, but judge what is infrequent by the true counts."""
    original = encoder._fit_infrequent_category_mapping

    def with_true_counts(_rows: int, _counts: Any, missing_indices: Any) -> None:
        counts = [counts_of(number, each) for number, each in enumerate(encoder.categories_)]
        original(n_rows, counts, missing_indices)

    encoder._fit_infrequent_category_mapping = with_true_counts
    try:
        encoder.fit(X)
    finally:
        del encoder._fit_infrequent_category_mapping


class SGDState(NamedTuple):
    """What a linear model's next `partial_fit` starts from, with a row for each weight vector."""

    coef: Any
    intercept: Any
    mean_coef: Any  # the running averages, which mean nothing unless the model keeps them
    mean_intercept: Any


def sgd_state(model: Any) -> SGDState:
    width = model.coef_.shape[-1]
    if not model.average:
        coef = model.coef_.reshape(-1, width)
        return SGDState(coef, model.intercept_, coef, model.intercept_)
    coef, mean = (each.reshape(-1, width) for each in (model._standard_coef, model._average_coef))
    return SGDState(coef, model._standard_intercept, mean, model._average_intercept)


def set_sgd_state(model: Any, state: SGDState) -> None:
    """Store the outcome of a batch where `partial_fit` would, once `t_` is up to date."""
    shape, many = model.coef_.shape, len(state.coef) > 1
    intercept = state.intercept.astype(model.coef_.dtype if many else float)
    if not model.average:
        model.coef_[...], model.intercept_ = state.coef.reshape(shape), intercept
        return
    begun = model.average <= model.t_ - 1
    model._standard_coef[...] = state.coef.reshape(model._standard_coef.shape)
    model._average_coef[...] = state.mean_coef.reshape(model._average_coef.shape)
    if not hasattr(model, "classes_"):
        model._standard_intercept, model._average_intercept = intercept, state.mean_intercept.copy()
    else:
        # Once averaging has begun, a classifier loses its plain intercept, or with several classes
        # stores it over the average. This does the same, to give the same results.
        model._average_intercept[...] = state.mean_intercept
        if many:
            model.intercept_[...] = intercept
        elif not begun:
            model._standard_intercept = intercept
    model.coef_ = (model._average_coef if begun else model._standard_coef).reshape(shape)
    model.intercept_ = model._average_intercept if begun else model._standard_intercept
