"""What can be told of an estimator, or done with it, without fitting it."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

from oocml.scoring.scorers import takes

_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.", "imblearn.", "oocml.")


def is_native(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.")


def writes_to_input(estimator: Any) -> bool:
    """Whether an estimator may change X in place, which would corrupt a shared batch."""
    if not is_native(estimator) or isinstance(estimator, FunctionTransformer):
        return True
    return any(
        (name.rpartition("__")[2] in ("copy", "copy_X", "copy_x") and value is False)
        or (hasattr(value, "fit") and writes_to_input(value))
        for name, value in estimator.get_params().items()
    )


def with_nested(estimator: Any) -> list[Any]:
    nested = estimator.get_params().values()
    return [estimator, *(v for v in nested if hasattr(v, "get_params") and not isinstance(v, type))]


def has_own_fit(estimator: Any) -> bool:
    """Whether the user's subclass has a `fit`, and no `partial_fit` to go with it."""
    for base in type(estimator).__mro__:
        if base.__module__.startswith(_LIBRARIES) or "partial_fit" in vars(base):
            return False
        if "fit" in vars(base):
            return True
    return False


def is_sampler(step: Any) -> bool:
    """Whether a step adds or removes training rows, as imbalanced-learn's samplers do."""
    return hasattr(step, "fit_resample")


def check_partial_fit_params(estimator: Any, params: Mapping[str, Any]) -> None:
    for name in params:
        forwards = (
            is_native(estimator) and name not in inspect.signature(estimator.partial_fit).parameters
        )
        routed = forwards and get_config()["enable_metadata_routing"]
        if not takes(estimator.partial_fit, name) or (forwards and not routed):
            raise ValueError(
                f"{type(estimator).__name__}.partial_fit does not take {name}. Leave it out, "
                "or choose a model that takes it."
            )


@dataclass(frozen=True)
class ByValue:
    """A value that equals any other with the same pickle, such as a clone of an estimator."""

    value: Any = field(compare=False)
    digest: Hashable

    @classmethod
    def of(cls, value: Any) -> ByValue:
        try:
            return cls(value, hashlib.sha256(cloudpickle.dumps(value)).digest())
        except Exception:  # a value that cannot be pickled equals no other
            return cls(value, object())


class AlreadyFitted(FrozenEstimator):
    def fit(self, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> AlreadyFitted:
        return self  # skips the check that it is fitted, which a stateless step may fail


@contextmanager
def replacing(estimator: Any, /, **params: Any) -> Iterator[Any]:
    """Set parameters of the estimator within a `with` block, and restore them afterwards."""
    own = {name: getattr(estimator, name) for name in params}
    vars(estimator).update(params)
    try:
        yield estimator
    finally:
        vars(estimator).update(own)
