"""Calling a scikit-learn scorer on predictions that were already made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.metrics import make_scorer
from sklearn.utils import Tags

from oocml.sklearn_private import ScorerParts


@dataclass(frozen=True)
class Replay:
    """A metric, with what a scorer must know of the model to pick and sign its response."""

    parts: ScorerParts
    method: str
    tags: Tags
    classes: Any

    @property
    def name(self) -> str | None:
        """The metric's name, if it is one of scikit-learn's own."""
        metric = self.parts.metric
        native = getattr(metric, "__module__", "").startswith("sklearn.metrics")
        return metric.__name__ if native else None

    def option(self, name: str, default: Any) -> Any:
        return self.parts.options.get(name, default)

    def altered(self, metric: Callable[..., Any] | None = None, **options: Any) -> Replay:
        options = {**self.parts.options, **options}
        return replace(
            self, parts=self.parts._replace(metric=metric or self.parts.metric, options=options)
        )

    def unsigned(self, y: Any, response: Any, weights: Any = None) -> float:
        scorer = make_scorer(self.parts.metric, response_method=self.method, **self.parts.options)
        extra = {} if weights is None else {"sample_weight": weights}
        value: float = scorer(_StandIn(self, response), None, y, **extra)
        return value


class _StandIn(BaseEstimator):
    def __init__(self, replay: Replay, response: Any) -> None:
        def respond(_: None) -> Any:
            return response

        respond.__name__ = replay.method
        setattr(self, replay.method, respond)
        self.tags, self.classes_ = replay.tags, replay.classes

    def __sklearn_tags__(self) -> Tags:
        return self.tags
