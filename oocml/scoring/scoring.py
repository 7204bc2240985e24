"""The reader that scores one fitted model on one set of rows."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Request, Shared, Stage, TargetStep
from oocml.engine.metadata import WEIGHTS, Metadata
from oocml.engine.pulling import Passes, Puller
from oocml.engine.scanning.errors import is_fatal, with_rows
from oocml.engine.statistic import Accumulator, Statistic
from oocml.loading.loader import with_data
from oocml.scoring.choosing import choose_tally
from oocml.scoring.fitted import Fitted, Responding
from oocml.scoring.lazy_model import LazyModel
from oocml.scoring.metric import BoundMetric, as_scored
from oocml.scoring.predictions import Predicting, Predictions
from oocml.scoring.routing import scorer_routes
from oocml.scoring.scorers import OwnScore, SummedScore, bind_metric, name_scorers, resolve
from oocml.scoring.tallies import Spread, Tally
from oocml.sklearn_private import ScorerParts
from oocml.sources.base import load
from oocml.sources.batches import Batch, is_pandas, to_numpy
from oocml.sources.record import ROLES
from oocml.splitting.rowsets import RowSet, Span
from oocml.views.view import ObsView


@dataclass(frozen=True)
class Scorers(Shared):
    """What every model of a run is scored by."""

    by_name: Mapping[str, Any]
    fields: frozenset[str]
    n_outputs: int
    scratch: Any
    offered: Metadata

    @classmethod
    def of(cls, data: Dataset, scoring: Any) -> Scorers:
        fields = frozenset(name for name in ROLES[:3] if name in data)
        scorers = name_scorers(scoring)
        return cls(scorers, fields, data.n_outputs, data.loader.scratch, data.metadata)

    def metadata(self, name: str, estimator: Any) -> Metadata | None:
        """What this scorer gets; None if that is the data's weights alone, if it has any."""
        routes = scorer_routes(self.by_name[name], estimator, list(self.offered))
        is_usual = routes == ({WEIGHTS: WEIGHTS} if WEIGHTS in self.fields else {})
        return None if is_usual else self.offered.along(routes)

    def metadata_fields(self, estimator: Any) -> frozenset[str]:
        routed = (self.metadata(name, estimator) for name in self.by_name)
        return frozenset(field for each in routed if each for field in each.fields.values())


class Tallies(Statistic):
    """One model's tallies: for each key, the method and fields that it gets and how to make it."""

    def __init__(
        self, fitted: Fitted, kinds: Mapping[Hashable, tuple[str, Any, Any]], is_summed: bool
    ) -> None:
        self.fitted, self.is_summed = fitted, is_summed
        self.methods = {key: method for key, (method, _, _) in kinds.items()}
        self.fields = {key: fields for key, (_, fields, _) in kinds.items()}
        self.by_key: dict[Hashable, Tally] = {key: make() for key, (_, _, make) in kinds.items()}
        self.errors: dict[Hashable, Exception] = {}
        self.total = 0.0  # the sum of the model's own score, if that `is_summed` over rows
        self.uses_scratch = any(tally.uses_scratch for tally in self.by_key.values())

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return self.fitted.working_bytes(set(self.methods.values()), few_rows.X)

    def add(self, batch: FoldBatch) -> None:
        responses = self.fitted.responses(dict.fromkeys(self.methods.values()), batch.X)
        for key, tally in self.by_key.items():
            try:
                tally.add(as_scored(batch, responses[self.methods[key]], self.fields[key]))
            except ValueError as error:
                self.errors.setdefault(key, with_rows(error, batch))
        if self.is_summed:
            self.total += self.fitted.model.score(batch.X, batch.y, sample_weight=batch.weights)

    def merge(self, other: Self) -> None:
        self.errors, self.total = other.errors | self.errors, self.total + other.total
        for key, tally in self.by_key.items():
            if key not in self.errors:
                tally.merge(other.by_key[key])


class Scoring(Accumulator[Tallies], Puller):
    """Scores a model. When done, `scores` holds each scorer's number, or the error it raised."""

    def __init__(self, fitted: Fitted, rows: RowSet, scorers: Scorers) -> None:
        self.fitted, self.rows, self.is_thread_safe = fitted, rows, not fitted.writes_to_input
        self.scores: dict[str, Any] = dict.fromkeys(scorers.by_name)
        self.metrics: dict[str, tuple[Hashable, BoundMetric]] = {}
        self.summed: list[str] = []
        self.called: dict[str, tuple[Callable[..., Any], Metadata | None]] = {}
        kinds: dict[Hashable, tuple[str, Any, Any]] = {}
        classes = getattr(fitted.estimator, "classes_", None)
        for name, scorer in scorers.by_name.items():
            form = resolve(scorer, fitted.estimator)
            metadata = scorers.metadata(name, fitted.estimator)
            if isinstance(form, SummedScore) and metadata is None:
                self.summed.append(name)
            elif not isinstance(form, ScorerParts):
                self.called[name] = form if callable(form) else OwnScore(), metadata
            else:
                try:
                    metric = bind_metric(form, fitted.estimator, classes, metadata)
                except ValueError as error:
                    self.scores[name] = error
                    continue
                shared, make = choose_tally(metric, scorers.n_outputs, rows, scorers.scratch)
                # Keys must compare by value, since tallies come back from workers as copies.
                key = shared if shared and metadata is None else ("scorer", name)
                kinds[key], self.metrics[name] = (metric.method, metric.fields, make), (key, metric)
        stage = Stage.SCORING if kinds or self.summed else Stage.PULL
        fields = scorers.fields | scorers.metadata_fields(fitted.estimator)
        request = Request(stage, rows, fitted.steps, fields)
        super().__init__(partial(Tallies, fitted, kinds, bool(self.summed)), request)
        if list(kinds) == ["spread"] and not self.summed and rows in fitted.error_moments:
            spread = self.statistic.by_key["spread"] = Spread()
            spread.n_rows, spread.moments = rows.size, fitted.error_moments[rows]
            self.end_pass()

    def end_pass(self) -> None:
        tallies, self.statistic = self.statistic, self.make()
        for name, (key, metric) in self.metrics.items():
            score = partial(tallies.by_key[key].score, metric)
            self.scores[name] = tallies.errors.get(key) or _attempt(name, score, metric.scorer.sign)
        self.scores.update(dict.fromkeys(self.summed, tallies.total))
        self.ask(Request(Stage.PULL, self.rows) if self.called else None)

    def pull(self, passes: Passes) -> None:
        data = passes.data.subset(indices := self.rows.indices())
        X = ObsView(data.field("X"))
        for step in self.fitted.before:
            X = X.map(step)
        y = _in_memory(data, "y")
        for step in self.fitted.steps:
            if isinstance(step, TargetStep):  # within a meta-estimator
                y = step.apply(FoldBatch(indices, None, y, {})).y
        arguments = (X,) if y is None else (X, y)

        def stream(estimator: Any, respond: Callable[[Any, Batch], Any], view: ObsView) -> Any:
            if estimator is self.fitted.estimator and view is X:  # so that each step is measured
                fitted, rows = Responding(**vars(self.fitted), function=respond), data
            else:
                fitted = Responding(estimator, (), estimator, False, function=respond)
                rows = Dataset(with_data(data.loader, view), {})
            predictions = Predictions(rows.n)
            passes.run_within(Predicting(fitted, "", Span(rows.n), predictions), rows)
            return predictions.in_memory()

        model = LazyModel(self.fitted.estimator, stream, passes.plan.budget.memory)
        for name, (scorer, metadata) in self.called.items():
            given = data.metadata.along({WEIGHTS: WEIGHTS}) if metadata is None else metadata
            extra = {to: _in_memory(data, field) for to, field in given.fields.items()}
            extra |= given.constants
            self.scores[name] = _attempt(name, partial(_call, scorer, model, arguments, extra))
        self.ask(None)


def _call(scorer: Any, model: LazyModel, arguments: tuple[Any, ...], extra: dict[str, Any]) -> Any:
    if len(arguments) == 1:  # without y, scikit-learn passes none; many scorers still name it
        try:
            inspect.signature(scorer).bind(model, *arguments, **extra)
        except TypeError:
            arguments += (None,)
    return scorer(model, *arguments, **extra)


def _in_memory(data: Dataset, name: str) -> Any:
    if name not in data:
        return None
    values = load(data.field(name), np.arange(data.n))
    return values if is_pandas(values) else to_numpy(values)


def _attempt(name: str, score: Callable[[], Any], sign: int = 1) -> Any:
    try:
        value = score()
        if isinstance(value, Mapping):
            return {key: _as_number(key, each) for key, each in value.items()}
        return sign * _as_number(name, value)
    except Exception as error:
        if is_fatal(error):
            raise
        return error


def _as_number(name: str, value: Any) -> float:
    if not (isinstance(value, numbers.Real) or getattr(value, "shape", None) in ((), (1,))):
        raise ValueError(f"A scorer must return a number, but {name!r} returned {value!r:.80}.")
    return float(to_numpy(value).item())
