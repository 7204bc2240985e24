"""What `partial_fit` does with an estimator's options, and what to tell the user of it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.cluster import Birch, MiniBatchKMeans
from sklearn.decomposition import IncrementalPCA, MiniBatchDictionaryLearning, MiniBatchNMF
from sklearn.linear_model import SGDRegressor
from sklearn.neural_network import BernoulliRBM, MLPClassifier, MLPRegressor

from oocml.learners.estimators import has_own_fit, is_native, with_nested

_ONE_STEP = (BernoulliRBM, MiniBatchDictionaryLearning, MiniBatchKMeans, MiniBatchNMF)


def takes_one_pass(estimator: Any) -> bool:
    """Whether it sums over rows, so that a second epoch would only count each of them twice."""
    return any(
        isinstance(each, IncrementalPCA | Birch)
        or any(base.__module__ == "sklearn.naive_bayes" for base in type(each).__mro__)
        for each in with_nested(estimator)
    )


def rows_in_a_step(estimator: Any) -> int | None:
    """For a model whose `partial_fit` is one step however large the batch: its own batch size."""
    if not isinstance(estimator, _ONE_STEP):
        return None
    return int(max(estimator.batch_size, getattr(estimator, "n_clusters", 1)))


def converges_slowly(estimator: Any) -> bool:
    """Whether its `fit` often takes several times the epochs that "auto" gives to small data."""
    return isinstance(estimator, MLPClassifier | MLPRegressor | SGDRegressor)


def review_options(estimator: Any) -> Iterator[str]:
    if has_own_fit(estimator):
        yield (
            f"{type(estimator).__name__} has a fit of its own, but a stream calls the partial_fit "
            "that it inherits. Override that too."
        )
    for each in filter(is_native, with_nested(estimator)):
        name, options = type(each).__name__, each.get_params(deep=False)
        if options.get("early_stopping") is True:
            raise ValueError(
                f"{name}(early_stopping=True) does not work with partial_fit. Turn it off, and "
                "pass callbacks=[oocml.callbacks.EarlyStopping()]."
            )
        if options.get("class_weight") == "balanced" and each is not estimator:
            raise ValueError(
                f'class_weight="balanced" cannot be streamed inside {type(estimator).__name__}. '
                f"Give {name} a dict of weights, or use it without the wrapper."
            )
        default = inspect.signature(type(each)).parameters.get("max_iter")
        if default is not None and options["max_iter"] != default.default:
            yield (
                f"{name}(max_iter={options['max_iter']}) has no effect on partial_fit. Set the "
                "number of passes with epochs."
            )
        is_mlp = isinstance(each, MLPClassifier | MLPRegressor)
        if options.get("learning_rate") == "adaptive" and (not is_mlp or each.solver == "sgd"):
            effect = "falls after batches instead of epochs" if is_mlp else "never changes"
            yield (
                f'With partial_fit the rate of {name}(learning_rate="adaptive") {effect}. Use '
                'learning_rate="invscaling" or "constant".'
            )
