"""A forest's own `fit`. Candidates that differ only in their number of trees share the trees."""

from __future__ import annotations

from typing import Any

from oocml.learners.base import FitContext
from oocml.learners.counted import Counted
from oocml.learners.estimators import replacing
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.sklearn_private import has_callbacks
from oocml.sources.batches import Batch


class InMemoryForest(Counted, InMemoryFit):
    count_parameter = "n_estimators"

    def __init__(self, estimator: Any, context: FitContext) -> None:
        InMemoryFit.__init__(self, estimator, context)
        Counted.__init__(self, estimator, context)
        self.each_fit = self.asked

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not has_callbacks(estimator)

    def take_first(self, larger: Any) -> None:
        first = {"n_estimators": self.count, "estimators_": larger.estimators_[: self.count]}
        vars(self.estimator).update(vars(larger) | first)

    def restart(self) -> None:
        self.ask(self.each_fit)

    def fit_table(self, estimator: Any, table: dict[str, Batch], method: str = "fit") -> Any:
        # A warm start would warn of "balanced" class weights.
        if self.earlier is None or isinstance(getattr(estimator, "class_weight", None), str):
            return super().fit_table(estimator, table, method)
        estimator.estimators_ = list(self.earlier.estimators_)
        with replacing(estimator, warm_start=True):
            return super().fit_table(estimator, table, method)
