"""`SelectFromModel`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oocml.learners.base import Fit
from oocml.learners.estimators import AlreadyFitted, replacing
from oocml.learners.wrappers.base import Wrapping
from oocml.learners.wrappers.targets import trains_as_one


class ModelSelecting(Wrapping):
    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not (estimator.prefit or trains_as_one(estimator))

    def start(self) -> Sequence[Fit]:
        return [self.member("estimator", self.estimator.estimator)]

    def finish(self) -> None:
        selector, model = self.estimator, self.fits[0][1].estimator
        with replacing(selector, estimator=AlreadyFitted(model)):
            selector.fit(self.head.X)
        selector.estimator_ = model
