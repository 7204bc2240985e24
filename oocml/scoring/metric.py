"""Calling a scikit-learn scorer on predictions that were already made."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.metrics import make_scorer
from sklearn.utils import Tags

from oocml.engine.batch import FoldBatch
from oocml.engine.metadata import WEIGHTS
from oocml.sklearn_private import ScorerParts
from oocml.sources.batches import Batch

METADATA = "__metadata"  # the field of a tally's batch that holds the metric's further arguments


def as_scored(batch: FoldBatch, response: Batch, fields: Mapping[str, str] | None) -> FoldBatch:
    """The batch that a tally takes, for a metric with these `fields` for its parameters."""
    if fields is None:
        return batch.with_features(response)
    arguments = {name: batch.fields[field] for name, field in fields.items()}
    own = {"y": batch.fields.get("y"), WEIGHTS: arguments.pop(WEIGHTS, None)}
    own |= {METADATA: arguments} if arguments else {}
    return FoldBatch(batch.rows, response, batch.y, own, batch.cut_from)


@dataclass(frozen=True)
class BoundMetric:
    """A scorer's metric, bound to the method, tags and classes of one model."""

    scorer: ScorerParts
    method: str
    tags: Tags
    classes: Any
    # The field that each parameter reads. None stands for the data's weights alone, if it has any.
    fields: Mapping[str, str] | None = None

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

    def unsigned(self, y: Any, response: Any, weights: Any = None, metadata: Any = None) -> float:
        """The metric's value, which is not negated for a loss as a scorer's would be."""
        options = {**self.scorer.options, **(metadata or {})}
        scorer = make_scorer(self.scorer.metric, response_method=self.method, **options)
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
