"""What `partial_fit` does with an estimator's options, and what to tell the user of it."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Iterator
from typing import Any, Self

from sklearn.cluster import Birch, MiniBatchKMeans
from sklearn.decomposition import IncrementalPCA, MiniBatchDictionaryLearning, MiniBatchNMF
from sklearn.neural_network import BernoulliRBM, MLPClassifier, MLPRegressor

from oocml.arguments import check_count
from oocml.learners.estimators import is_native, with_nested
from oocml.sources.batches import Batch

_ONE_STEP = (BernoulliRBM, MiniBatchDictionaryLearning, MiniBatchKMeans, MiniBatchNMF)
_AIM_ROWS, _MOST_EPOCHS = 1_000_000, 50


class AutoEpochs(int):
    """The number of epochs that "auto" stands for: one over large data, and more over small.

    A model with a stopping rule of its own follows that, and only halving goes by this number.
    """

    n_rows: int

    def __new__(cls, n_rows: int) -> Self:
        epochs = super().__new__(cls, min(_MOST_EPOCHS, math.ceil(_AIM_ROWS / n_rows)))
        epochs.n_rows = n_rows
        return epochs

    def __getnewargs__(self) -> tuple[int]:
        return (self.n_rows,)


def is_skorch(estimator: Any, kind: str = "NeuralNet") -> bool:
    library = sys.modules.get("skorch")
    return library is not None and isinstance(estimator, getattr(library, kind))


def is_network(estimator: Any) -> bool:
    """Whether it is a torch estimator or a skorch net, whose steps and epochs oocml must count."""
    return is_skorch(estimator) or hasattr(type(estimator), "_stated_epochs")


def stated_epochs(estimator: Any) -> int | None:
    """The number of epochs that a torch estimator or a skorch net has as a parameter."""
    if is_skorch(estimator):
        return check_count("max_epochs", estimator.max_epochs)
    return getattr(estimator, "_stated_epochs", None)


def epochs_for(estimator: Any, asked: int) -> int:
    """The epochs that the call asks for or, if it leaves them open, those that the model states."""
    if not isinstance(asked, AutoEpochs):
        return asked
    return max(filter(None, map(stated_epochs, with_nested(estimator))), default=asked)


def takes_one_pass(estimator: Any) -> bool:
    """Whether it sums over rows, so that a second epoch would only count each of them twice."""
    return any(
        isinstance(each, IncrementalPCA | Birch)
        or any(base.__module__ == "sklearn.naive_bayes" for base in type(each).__mro__)
        for each in with_nested(estimator)
    )


def rows_in_a_step(estimator: Any) -> int | None:
    """The model's own batch size, if its `partial_fit` takes one step however large the batch."""
    if not isinstance(estimator, _ONE_STEP):
        return None
    return int(max(estimator.batch_size, getattr(estimator, "n_clusters", 1)))


def rows_to_start(estimator: Any, X: Batch) -> int:
    """The fewest rows of a first batch. Fewer would give fewer components than `fit` finds."""
    if not isinstance(estimator, IncrementalPCA) or hasattr(estimator, "components_"):
        return 1
    return int(estimator.n_components or X.shape[-1])


def check_options(estimator: Any) -> None:
    outer = type(estimator).__name__
    for each in filter(is_network, with_nested(estimator)[1:]):
        counts_steps = getattr(each, "scheduler", None) or getattr(each, "accumulate", 1) != 1
        if is_native(estimator) and (counts_steps or each.batch_size != "auto"):
            raise ValueError(
                f"The batch_size, accumulate and scheduler of a {type(each).__name__} cannot hold "
                f"inside {outer}. Use it without the wrapper, or in OneVsRestClassifier."
            )
    for each in filter(is_native, with_nested(estimator)[1:]):
        name = type(each).__name__
        if getattr(each, "class_weight", None) == "balanced":
            raise ValueError(
                f'class_weight="balanced" cannot be streamed inside {outer}. '
                f"Give {name} a dict of weights, or use it without the wrapper."
            )
        if getattr(each, "early_stopping", None) is True:
            raise ValueError(
                f"{name}(early_stopping=True) cannot be streamed inside {outer}. Turn it off, and "
                "pass callbacks=[oocml.callbacks.EarlyStopping()]."
            )


def review_fixed_epochs(estimator: Any) -> Iterator[str]:
    """Yield warnings about options that a fixed number of epochs overrides, or refuse them."""
    remedy = 'With epochs="auto", a model of scikit-learn follows it.'
    for each in filter(is_native, with_nested(estimator)):
        name, options = type(each).__name__, each.get_params(deep=False)
        if options.get("early_stopping") is True:
            raise ValueError(
                f"{name}(early_stopping=True) does not work with a set number of epochs. {remedy} "
                "Or turn it off, and pass callbacks=[oocml.callbacks.EarlyStopping()]."
            )
        default = inspect.signature(type(each)).parameters.get("max_iter")
        if default is not None and options["max_iter"] != default.default:
            yield (
                f"{name}(max_iter={options['max_iter']}) has no effect with a set number of "
                f"epochs. {remedy}"
            )
        is_mlp = isinstance(each, MLPClassifier | MLPRegressor)
        if options.get("learning_rate") == "adaptive" and (not is_mlp or each.solver == "sgd"):
            effect = "falls after batches instead of epochs" if is_mlp else "never changes"
            yield (
                f'With a set number of epochs the rate of {name}(learning_rate="adaptive") '
                f"{effect}. {remedy}"
            )
