"""Streamed fits that users write for their own transformers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from oocml.engine.batch import FoldBatch
from oocml.learners.base import Gathering
from oocml.learners.registry import BY_CLASS
from oocml.sources.batches import duplicate

_Class = TypeVar("_Class", bound=type)


def register_streaming_fit(transformer_class: type) -> Callable[[_Class], _Class]:
    """A decorator for a class that fits a transformer exactly, in one pass over the rows.

    The class is made once for each fold, with a fresh copy of the transformer. Its `update` gets
    every batch of training rows, in no fixed order; its `finish` sets the fitted attributes.

    >>> from sklearn.base import BaseEstimator, TransformerMixin
    >>> class Centre(TransformerMixin, BaseEstimator):
    ...     def fit(self, X, y=None):
    ...         self.mean_ = X.mean(axis=0)
    ...         return self
    ...     def transform(self, X):
    ...         return X - self.mean_
    >>> @register_streaming_fit(Centre)
    ... class CentreFit:
    ...     def __init__(self, transformer):
    ...         self.transformer, self.total, self.count = transformer, 0, 0
    ...     def update(self, X, y):
    ...         self.total, self.count = self.total + X.sum(axis=0), self.count + len(X)
    ...     def finish(self):
    ...         self.transformer.mean_ = self.total / self.count
    >>> loader = oocml.DataLoader(np.arange(9.0).reshape(-1, 1), batch_size=2)
    >>> oocml.Incremental(Centre()).fit(loader).estimator_.mean_
    array([4.])
    """
    if not isinstance(transformer_class, type):
        raise TypeError(f"A fit is registered for a class; got {transformer_class!r}.")

    def register(fit_class: _Class) -> _Class:
        if not (hasattr(fit_class, "update") and hasattr(fit_class, "finish")):
            raise TypeError(
                f"A streaming fit is a class with update(X, y) and finish(); got {fit_class!r}."
            )
        attributes = {"kind": fit_class, "__module__": fit_class.__module__}
        BY_CLASS[transformer_class] = type("Registered", (_Registered,), attributes)
        return fit_class

    return register


class _Registered(Gathering):
    takes_y = True
    kind: type

    def begin(self) -> None:
        super().begin()
        self.own: Any = self.kind(self.estimator)

    def consume(self, batch: FoldBatch) -> None:
        self.own.update(duplicate(batch.X), None if batch.y is None else batch.y.copy())

    def finish(self) -> None:
        self.own.finish()
        self.own = None
