"""Streamed fits that users write for their own transformers and models."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

from sklearn.base import clone

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Stage
from oocml.engine.statistic import Statistic
from oocml.learners.base import Fit, FitContext, Gathering, PerRow, PlanContext, Summarizing
from oocml.learners.estimators import ByValue, with_nested
from oocml.learners.plan import FitPlan
from oocml.learners.registry import BY_CLASS
from oocml.learners.transformers.own_fit import are_alike, has_own_fit_transform
from oocml.sources.batches import duplicate
from oocml.warning_filters import caught_warnings

_Class = TypeVar("_Class", bound=type)
_TRIED_ROWS = slice(64)


def register_streaming_fit(transformer_class: type) -> Callable[[_Class], _Class]:
    """A decorator for a class that fits a transformer or a model from batches of rows.

    The class is made with a fresh copy of the estimator. Its `update(X, y)` gets every batch of
    training rows, in no fixed order, and its `finish()` sets the fitted attributes. It may also
    take `sample_weight` in `update`, have `merge(other)` to run on all cores and workers, and have
    `next_pass()` return true for another pass. `check_streaming_fit` tests it.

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
    ...     def merge(self, other):
    ...         self.total, self.count = self.total + other.total, self.count + other.count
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
        attributes = {
            "__module__": fit_class.__module__,  # so that it counts as the user's code
            "fit_class": fit_class,
            "takes_weights": "sample_weight" in inspect.signature(fit_class.update).parameters,
            "has_next_pass": hasattr(fit_class, "next_pass"),
        }
        base = _Merged if hasattr(fit_class, "merge") else _Sequential
        BY_CLASS[transformer_class] = type("Registered", (base,), attributes)
        return fit_class

    return register


class Registered(Fit):
    """A fit by the user's `fit_class`. Each registration makes a subclass."""

    fit_class: ClassVar[type]
    takes_weights: ClassVar[bool]
    has_next_pass: ClassVar[bool]
    can_pause = False
    takes_y = True

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        others = dict(context.params)
        weights = others.pop("sample_weight", None)
        if weights is not None and not cls.takes_weights:
            raise ValueError(
                f"{type(estimator).__name__} is given sample_weight, but "
                f"{cls.fit_class.__name__}.update does not take it. Add that parameter to update, "
                "or leave out the weights."
            )
        if not isinstance(weights, PerRow | None):
            raise ValueError(f"sample_weight needs a number for each row; got {weights!r:.80}.")
        plan = super().plan(estimator, replace(context, params=others))
        if not cls.has_next_pass:
            return plan
        return replace(plan, passes=[Stage.STATISTICS] * 2, depends_on="how often next_pass asks")


def registered_fits(estimator: Any) -> list[type[Registered]]:
    """The fits that the user has registered for this estimator, or for any inside it."""
    found = (BY_CLASS.get(base) for each in with_nested(estimator) for base in type(each).__mro__)
    return [fit for fit in found if isinstance(fit, type) and issubclass(fit, Registered)]


class _UserState:
    """An object of the user's class and the estimator that it sets, which are copied together."""

    def __init__(self, fit: Registered, context: FitContext) -> None:
        self.estimator, self.own = fit.estimator, fit.fit_class(fit.estimator)
        self.takes_weights, self.has_next_pass = fit.takes_weights, fit.has_next_pass
        self.weights_field = getattr(context.params.get("sample_weight"), "field", None)
        may_cross_fit = context.is_output_used and has_own_fit_transform(fit.estimator)
        self.unfitted = clone(fit.estimator) if may_cross_fit else None

    def update(self, batch: FoldBatch) -> None:
        """Hand the user's code a copy of the batch, since other fits read it too."""
        if self.unfitted is not None and _cross_fits(self.unfitted, batch.take(_TRIED_ROWS)):
            raise TypeError(
                f"{type(self.estimator).__name__}.fit_transform uses y to give the training rows "
                "other values than transform does. A registered fit cannot repeat that, so the "
                "model would learn from leaked targets. Leave this transformer unregistered."
            )
        weights = {"sample_weight": batch.floats(self.weights_field)} if self.takes_weights else {}
        self.own.update(duplicate(batch.X), None if batch.y is None else batch.y.copy(), **weights)

    def end_pass(self) -> bool:
        """Whether another pass follows. If none does, the estimator is now fitted."""
        if self.has_next_pass and self.own.next_pass():
            return True
        self.own.finish()
        self.own = None
        return False


def _cross_fits(unfitted: Any, batch: FoldBatch) -> bool:
    """Whether `fit_transform` differs from `transform` on these rows, and depends on their y."""
    with suppress(Exception), caught_warnings():  # it need not take so few rows
        if batch.y is not None:
            output = (fitted := clone(unfitted)).fit_transform(duplicate(batch.X), batch.y.copy())
            if not are_alike(output, fitted.transform(duplicate(batch.X)), 1e-5):
                other = clone(unfitted).fit_transform(duplicate(batch.X), batch.y[::-1].copy())
                return not are_alike(output, other, 1e-5)
    return False


class _UserStatistic(Statistic):
    """Copies `start` only when its first rows arrive, so the user never merges an empty object."""

    def __init__(self, start: ByValue) -> None:
        self.start = start
        self.state: Any = None

    def add(self, batch: FoldBatch) -> None:
        self.state = self.state or deepcopy(self.start.value)
        self.state.update(batch)

    def merge(self, other: Self) -> None:
        if self.state is None:
            self.state = deepcopy(other.state)
        elif other.state is not None:
            self.state.own.merge(other.state.own)


class _Merged(Registered, Summarizing):
    def statistic(self) -> partial[Any]:
        return self._starting_from(_UserState(self, self.context))

    def finish(self, statistic: _UserStatistic) -> partial[Any] | None:
        state = deepcopy(statistic.state)  # other fits may share the statistic
        if state.end_pass():
            self.merges_parts = False  # each fold now goes on from a state of its own
            return self._starting_from(state)
        self.estimator = state.estimator
        return None

    def _starting_from(self, state: _UserState) -> partial[Any]:
        """Equal states share a statistic. As a keyword, `start` is visible to the dispatcher."""
        return partial(_UserStatistic, start=ByValue.of(state))


class _Sequential(Registered, Gathering):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.state = _UserState(self, context)

    def consume(self, batch: FoldBatch) -> None:
        self.state.update(batch)

    def finish(self) -> None:
        if self.state.end_pass():
            self.ask(self.each_pass)
