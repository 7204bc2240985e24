"""The reader that scores one fitted model on one set of rows."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oocml.engine.dataset import Dataset
from oocml.engine.errors import with_rows
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Reader, Request, Shared, Stage
from oocml.engine.scan import Scan, is_fatal
from oocml.scoring.choosing import choose_tally
from oocml.scoring.fitted import Fitted, Responding
from oocml.scoring.lazy_model import LazyModel
from oocml.scoring.predictions import respond_to
from oocml.scoring.replay import Replay
from oocml.scoring.scorers import SummedScore, make_replay, resolve
from oocml.scoring.tallies import Tally, Whole, weights_of
from oocml.sklearn_private import ScorerParts
from oocml.sources.base import load
from oocml.sources.batches import Batch, is_pandas, to_numpy
from oocml.splitting.rowsets import RowSet
from oocml.views.view import ObsView


@dataclass(frozen=True)
class Scorers(Shared):
    """What every model of a run is scored by."""

    scorers: Mapping[str, Any]
    fields: frozenset[str]
    scratch: Any


class Scoring(Reader):
    """Leaves `scores`: for each name a number, or the error that its scorer raised."""

    def __init__(self, fitted: Fitted, rows: RowSet, scorers: Scorers) -> None:
        self.fitted, self.rows, self.scorers = fitted, rows, scorers
        self.scores: dict[str, Any] = dict.fromkeys(scorers.by_name)
        self.streamed: dict[str, ScorerParts | SummedScore] = {}
        self.called: dict[str, Callable[..., Any]] = {}
        for name, scorer in scorers.by_name.items():
            form = resolve(scorer, fitted.estimator)
            if isinstance(form, ScorerParts | SummedScore):
                self.streamed[name] = form
            else:
                self.called[name] = form
        self._begin()

    def _begin(self) -> None:
        self.tallies: dict[Hashable, tuple[str, Tally]] = {}
        self.routes: dict[str, tuple[Hashable, Replay]] = {}
        self.sums = {n: 0.0 for n, form in self.streamed.items() if isinstance(form, SummedScore)}
        self.errors: dict[Hashable, Exception] = {}
        stage = Stage.SCORING if self.streamed else Stage.PULL
        self.ask(Request(stage, self.rows, self.fitted.steps, self.scorers.fields))

    def _choose_tallies(self, batch: FoldBatch) -> None:
        estimator = self.fitted.estimator
        classes = getattr(estimator, "classes_", None)
        for name, form in self.streamed.items():
            if isinstance(form, ScorerParts):
                assert batch.y is not None
                try:
                    replay = make_replay(form, estimator, classes)
                except ValueError as error:
                    self.scores[name] = error
                    continue
                n_outputs = batch.y.size // len(batch.rows)
                key, make = choose_tally(replay, n_outputs, self.rows, self.scorers.scratch)
                if key not in self.tallies:
                    self.tallies[key] = replay.method, make()
                self.routes[name] = key, replay

    def _methods(self, batch: FoldBatch) -> Collection[str]:
        if not self.routes:
            self._choose_tallies(batch)
        return dict.fromkeys(method for method, _ in self.tallies.values())

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return self.fitted.working_bytes(self._methods(few_rows), few_rows.X)

    def consume(self, batch: FoldBatch) -> None:
        model, responses = self.fitted.model, self.fitted.responses(self._methods(batch), batch.X)
        for key, (method, tally) in self.tallies.items():
            try:
                if key not in self.errors:
                    tally.add(batch, responses[method])
            except ValueError as error:
                self.errors[key] = with_rows(error, batch)
        for name in self.sums:
            self.sums[name] += model.score(batch.X, batch.y, sample_weight=weights_of(batch))

    def end_pass(self) -> None:
        for name, (key, replay) in self.routes.items():
            score = partial(self.tallies[key][1].score, replay)
            self.scores[name] = self.errors.get(key) or _attempt(name, score, replay.parts.sign)
        for name, total in self.sums.items():
            self.scores[name] = total
        self.tallies, self.routes = {}, {}
        self.ask(Request(Stage.PULL, self.rows) if self.called else None)

    def pull(self, scan: Scan) -> None:
        data = scan.data.subset(self.rows.indices())
        X = ObsView(data.field("X"))
        for step in self.fitted.before:
            X = X.map(step)
        y, weights = (_in_memory(data, name) for name in ("y", "sample_weight"))
        arguments = (X,) if y is None else (X, y)
        extra = {} if weights is None else {"sample_weight": weights}

        def stream(estimator: Any, respond: Callable[[Any, Batch], Any], view: ObsView) -> Any:
            scan.passes += 1
            fitted = self.fitted
            if estimator is fitted.estimator and view is X:  # so that each step is measured
                return respond_to(Responding(**vars(fitted), function=respond), "", data)
            whole = Responding(estimator, (), estimator, False, function=respond)
            return respond_to(whole, "", Dataset(data.loader._over(view), {}))

        model = LazyModel(self.fitted.estimator, stream)
        for name, scorer in self.called.items():
            self.scores[name] = _attempt(name, partial(_call, scorer, model, arguments, extra))
        self.ask(None)

    def __getstate__(self) -> dict[str, Any]:
        if any(isinstance(tally, Whole) for _, tally in self.tallies.values()):
            return vars(Scoring(self.fitted, self.rows, self.scorers))  # scratch does not last
        return vars(self)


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
