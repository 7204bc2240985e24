"""Copying models' state into the kernel's arrays and back. Between calls, the models hold it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import LazyRows
from oocml.learners.compiled import kernel
from oocml.learners.compiled.compiler import flat, private_array
from oocml.learners.compiled.scaling import Scaled
from oocml.sklearn_private import SGDState, set_sgd_state, sgd_state
from oocml.sources.batches import Batch

_LOSSES = {
    "log_loss": kernel.LOG,
    "hinge": kernel.HINGE,
    "perceptron": kernel.HINGE,
    "squared_hinge": kernel.SQUARED_HINGE,
    "modified_huber": kernel.MODIFIED_HUBER,
    "squared_error": kernel.SQUARED,
    "huber": kernel.HUBER,
    "epsilon_insensitive": kernel.TUBE,
    "squared_epsilon_insensitive": kernel.SQUARED_TUBE,
}
_SCHEDULES = {
    "constant": kernel.CONSTANT,
    "adaptive": kernel.CONSTANT,  # only `fit` adapts it, between epochs
    "optimal": kernel.OPTIMAL,
    "invscaling": kernel.INVERSE_SCALING,
}
_SEED_BOUND = 2**31 - 1
_SPARSE_INTERCEPT_RATE = 0.01
_CACHE_BYTES = 64 << 10  # for the weights of the lanes that advance side by side
_MOST_TOGETHER = 16


class Options(NamedTuple):
    """The parameters of a model on which its training depends."""

    loss: str
    epsilon: float
    penalty: str | None
    alpha: float
    l1_ratio: float | None
    learning_rate: str
    eta0: float
    power_t: float
    average: int
    fit_intercept: bool
    shuffle: bool
    random_state: int


_options_of = attrgetter(*Options._fields)


def advance(
    models: Sequence[Any],
    X: Batch,
    y: NDArray[Any],
    weights: NDArray[Any],
    batch_size: int,
) -> list[bool]:
    """Do to each model what its `partial_fit` would, and tell for each whether that went well.

    The models have had a first batch. y holds a classifier's labels as places in `classes_`, and
    all arrays have the models' precision. One that meets NaN or overflows is left as it was.
    There may be several whole batches, if no model averages or has more than two classes.
    """
    is_sparse = not isinstance(X, np.ndarray | LazyRows)
    states = [sgd_state(model) for model in models]
    rules = [_lanes_of(model, is_sparse) for model in models]
    lanes = _stack([np.frombuffer(b"".join(rules), np.uint8)]).view(kernel.LANE)
    W = _stack([state.coef for state in states])
    sizes = [len(state.coef) for state in states]
    lanes["t"] = np.repeat([model.t_ for model in models], sizes)
    lanes["intercept"] = np.concatenate([state.intercept for state in states])
    means = l1_applied = np.empty((0, 0), W.dtype)
    if any(model.average for model in models):
        means = _stack([state.mean_coef for state in states])
        lanes["mean_intercept"] = np.concatenate([state.mean_intercept for state in states])
    if lanes["truncates"].any():
        l1_applied = _stack([np.zeros_like(W)])
    n_together = max(1, min(len(W), _MOST_TOGETHER, _CACHE_BYTES // W[0].nbytes))
    orders = np.empty((n_together, min(batch_size, len(y))), np.uint32)
    if isinstance(X, Scaled) and len(W) > len(models):  # each class takes rows in its own order
        X = X.make()
    staged = private_array((2 * n_together * W.shape[1] * isinstance(X, Scaled),), W.dtype)
    kernel.descend(*_rows_of(X), y, weights, lanes, W, means, l1_applied, orders, staged)

    intercepts, mean_intercepts = lanes["intercept"], lanes["mean_intercept"]
    errors = lanes["error"].tolist()
    went_well, stop = [], 0
    for model, size in zip(models, sizes, strict=True):
        own = slice(stop, stop := stop + size)
        went_well.append(not any(errors[own]))
        if went_well[-1]:
            model.t_ += len(y)
            set_sgd_state(
                model, SGDState(W[own], intercepts[own], means[own], mean_intercepts[own])
            )
    return went_well


def _stack(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=private_array(shape, parts[0].dtype))


def _rows_of(X: Batch) -> tuple[Any, Any, Any, Any, Any, Any]:
    """The kernel's first six arguments, which describe X and its scaling."""
    if isinstance(X, Scaled):
        return flat(X.array), None, None, X.positions, *X.mean_and_scale()
    X, places = (X.array, X.positions) if isinstance(X, LazyRows) else (X, np.arange(X.shape[0]))
    nothing = np.empty(0, X.dtype)
    if type(X) is np.ndarray:
        return flat(X), None, None, places, nothing, nothing
    return flat(X.data), flat(X.indices), flat(X.indptr), places, nothing, nothing


def _lanes_of(model: Any, is_sparse: bool) -> bytes:
    class_weights: tuple[float, ...] = ()
    if hasattr(model, "classes_"):
        class_weights = (1.0,) * len(model.classes_)
        if model.class_weight:
            class_weights = tuple(model.class_weight.get(label, 1.0) for label in model.classes_)
    return _fresh_lanes(_options_of(model), class_weights, is_sparse)


@lru_cache(maxsize=4096)
def _fresh_lanes(values: Any, class_weights: tuple[float, ...], is_sparse: bool) -> bytes:
    plain: Any = (each.item() if isinstance(each, np.generic) else each for each in values)
    options, n_classes = Options(*plain), len(class_weights)
    lanes = np.zeros(n_classes if n_classes > 2 else 1, kernel.LANE)
    margin = {"hinge": 1.0, "perceptron": 0.0}.get(options.loss, options.epsilon)
    l1 = {"l1": 1.0, "elasticnet": options.l1_ratio}.get(options.penalty or "")
    settings = {
        "loss": _LOSSES[options.loss],
        "margin": margin,
        "schedule": _SCHEDULES[options.learning_rate],
        "eta0": options.eta0,
        "power_t": options.power_t,
        "t0": _start_of_schedule(options, margin) if options.learning_rate == "optimal" else 0,
        "alpha": options.alpha,
        "truncates": l1 is not None,
        "l1": l1 or 0,
        "l2": 1 - (l1 or 0) if options.penalty else 0,
        "average_from": options.average,
        "intercept_rate": options.fit_intercept * (_SPARSE_INTERCEPT_RATE if is_sparse else 1),
        "seed": _seeds(options.random_state, n_classes) if options.shuffle else kernel.UNSHUFFLED,
        "positive": np.arange(n_classes) if n_classes > 2 else 1 if n_classes else -1,
        "positive_weight": class_weights[-len(lanes) :] or 1,
        "negative_weight": class_weights[0] if n_classes == 2 else 1,
        "scale": 1,
        "mean_b": 1,
    }
    for name, value in settings.items():
        lanes[name] = value
    return lanes.tobytes()


def _start_of_schedule(options: Options, margin: float) -> float:
    """The step number at which the "optimal" rate starts, from the size of a typical weight."""
    typical = math.sqrt(1 / math.sqrt(options.alpha))
    slope = kernel.slope(_LOSSES[options.loss], margin, 1.0, -typical)
    return 1 / (typical / max(1.0, slope) * options.alpha)


def _seeds(random_state: int, n_classes: int) -> list[int]:
    """The seed of each lane's shuffle, which scikit-learn draws afresh for every batch."""
    draws = np.random.RandomState(random_state)
    if n_classes > 2:
        return [_seeds(int(each), 2)[0] for each in draws.randint(_SEED_BOUND, size=n_classes)]
    if n_classes:
        draws.randint(1, _SEED_BOUND)  # a classifier's first draw goes to something else
    return [draws.randint(_SEED_BOUND)]
