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
    """The training and test rows that `train_test_split` would give, without drawing them."""
    n_train, n_test = _validate_shuffle_split(n, test_size, train_size, default_test_size=0.25)
    return n_train, n_test


def check_parameters(estimator: Any) -> None:
    """Raise now what `fit` would raise about a parameter's value."""
    if type(estimator).__module__.startswith("sklearn.") and hasattr(
        estimator, "_parameter_constraints"
    ):
        estimator._validate_params()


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
