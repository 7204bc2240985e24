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
class BoundMetric:
    """A scorer's metric, bound to the method, tags and classes of one model."""

    scorer: ScorerParts
    method: str
    tags: Tags
    classes: Any

    @property
    def name(self) -> str | None:
        """The metric's name, if it is one of scikit-learn's own."""
        metric = self.scorer.metric
        native = getattr(metric, "__module__", "").startswith("sklearn.metrics")
        return metric.__name__ if native else None

    def option(self, name: str, default: Any) -> Any:
        return self.scorer.options.get(name, default)

    def altered(self, function: Callable[..., Any] | None = None, **options: Any) -> BoundMetric:
        options = {**self.scorer.options, **options}
        return replace(
            self,
            scorer=self.scorer._replace(metric=function or self.scorer.metric, options=options),
        )

    def unsigned(self, y: Any, response: Any, weights: Any = None) -> float:
        """The metric's value, which is not negated for a loss as a scorer's would be."""
        scorer = make_scorer(self.scorer.metric, response_method=self.method, **self.scorer.options)
        extra = {} if weights is None else {"sample_weight": weights}
        value: float = scorer(_StoredPredictions(self, response), None, y, **extra)
        return value


class _StoredPredictions(BaseEstimator):
    """Stands in for the model, so that the scorer picks the columns of its response as usual."""

    def __init__(self, metric: BoundMetric, response: Any) -> None:
        def respond(_: None) -> Any:
            return response

        respond.__name__ = metric.method
        setattr(self, metric.method, respond)
        self.tags, self.classes_ = metric.tags, metric.classes

    def __sklearn_tags__(self) -> Tags:
        return self.tags
