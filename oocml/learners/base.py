"""What every way of fitting an estimator has in common."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from oocml.engine.learner import Learner, Reader, Request, Shared, Stage, Step
from oocml.learners.steps.rowwise import looks_across_rows
from oocml.learners.steps.distinct import by_distinct_values
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch, duplicate, is_sparse

if TYPE_CHECKING:
    from oocml.learners.fold import TrainingFold


@dataclass(frozen=True)
class PerRow:
    """A fit parameter with a value for each row, read as this field of the data."""

    field: str


@dataclass
class ModelMemory(Shared):
    """The memory for a search's models. One that does not fit waits for a later group."""

    limit: int
    used: int = 0

    def admit(self, size: int) -> bool:
        if self.used and self.used + size > self.limit:
            return False
        self.used += size
        return True


class NoRoomForModel(Exception):
    """A model has given up its place, to be trained again when there is room."""


@dataclass
class Pace(Shared):
    """What a model's owner and its training tell each other."""

    share: Fraction | None = None  # pause after this share of all the training
    candidate: int | None = None
    room: ModelMemory | None = None
    rows_trained: int = 0
    model_bytes: int = 0
    diverged: bool = False  # a callback stopped it for that, and none restored it
    callbacks: Sequence[Any] = ()  # the model's own copies


@dataclass(frozen=True)
class FitContext:
    """Where in a pipeline an estimator stands."""

    steps: tuple[Step, ...] = ()  # fitted, and applied to X before it
    params: Mapping[str, Any] = field(default_factory=dict)
    last: bool = True  # the model that ends the whole pipeline
    pace: Pace = field(default_factory=Pace)
    epochs: int | None = None  # in place of the run's
    callbacks: tuple[Any, ...] = ()  # before the run's


def fields_of(params: Mapping[str, Any]) -> set[str]:
    return {value.field for value in params.values() if isinstance(value, PerRow)}


def params_of(params: Mapping[str, Any], fields: Mapping[str, Batch]) -> dict[str, Any]:
    return {k: fields[v.field] if isinstance(v, PerRow) else v for k, v in params.items()}


def is_native(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.")


def writes_to_input(estimator: Any) -> bool:
    """Whether an estimator may change X in place, which would corrupt a shared batch."""
    if not is_native(estimator) or isinstance(estimator, FunctionTransformer):
        return True
    return any(
        (name.rpartition("__")[2] == "copy" and value is False)
        or (hasattr(value, "fit") and writes_to_input(value))
        for name, value in estimator.get_params().items()
    )


def as_fitted(model: Any, before: tuple[Step, ...] = ()) -> Fitted:
    return Fitted(model, before, model, writes_to_input(model), before)


class Transform(Step):
    def __init__(self, transformer: Any) -> None:
        self.transformer, self.runner = transformer, by_distinct_values(transformer)
        self.name = self.__name__ = type(transformer).__name__
        self.copies = writes_to_input(transformer)
        self.n_calls = 0

    def __call__(self, X: Batch) -> Batch:
        output = self._transform(X)
        self.n_calls += 1
        # The user's own code is tried at calls 1, 2, 4, 8 and so on, which costs next to nothing.
        is_tried = self.copies and self.n_calls.bit_count() == 1
        if is_tried and looks_across_rows(self._transform, X, output):
            warnings.warn(
                f"A step must treat each row alone, but what {self.name} gives for a row depends "
                "on the rest of its batch, so the scores will not be those in memory. For lags use "
                "sliding_window; for categories, an encoder; for statistics, a fitted transformer.",
                stacklevel=1,
            )
        return output

    def _transform(self, X: Batch) -> Batch:
        X = self.runner.transform(duplicate(X) if self.copies else X)
        return X.tocsr() if is_sparse(X) else X


def step_by_step(estimator: Any) -> Fitted:
    """A fitted estimator with a Pipeline's steps apart, so that the output of each is measured."""
    model, steps = estimator, []
    while type(model) is Pipeline and hasattr(model.steps[-1][1], "fit"):
        steps += [Transform(step) for _, step in model.steps[:-1] if hasattr(step, "transform")]
        model = model.steps[-1][1]
    return Fitted(estimator, tuple(steps), model, writes_to_input(model))


class Fit(Learner):
    """Fits one estimator, which it owns, on one fold's training rows."""

    method: ClassVar[str]  # for people: how it is fitted
    shares_passes: ClassVar[bool] = True  # with other folds
    estimator: Any

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        self.estimator, self.before = estimator, place.steps

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        """Whether it covers this estimator's options."""
        return True

    @classmethod
    def epochs_inside(cls, estimator: Any) -> int | None:
        """The epochs that the estimator itself sets for its parts."""
        return None

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        """The passes over the features that it usually takes."""
        return 1

    @classmethod
    def parts(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        """The estimators inside that are fitted separately: name, estimator, and whether last."""
        return []

    @classmethod
    def params_of_part(cls, name: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        prefix = f"{name}__"
        return {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        """Refuse what cannot work, and yield a warning for what may surprise."""
        if params:
            raise ValueError(
                f"The streamed fit of {type(estimator).__name__} takes no fit parameters; got "
                f"{', '.join(params)}. Remove them from params."
            )
        yield from ()

    @classmethod
    def with_weights(cls, params: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its fit parameters when it ends a pipeline and the data has weights."""
        return {"sample_weight": PerRow("sample_weight"), **params}

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """Once done: all the steps from the data to this transformer's output."""
        return (*self.before, Transform(self.estimator))

    def fitted(self) -> Fitted:
        return as_fitted(self.estimator, self.before)

    def time_spent(self) -> float:
        return 0.0


class Gathering(Reader, Fit):
    """A fit that gathers statistics of X, in any order, and then sets the transformer from them."""

    method = "exact"
    takes_y = False

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        Fit.__init__(self, estimator, fold, place)
        self.params = place.params
        self.n_rows, self.allowance, self.scratch = fold.rows.size, fold.allowance, fold.scratch
        fields = {"X", *fields_of(place.params), *(["y"] if self.takes_y and fold.has_y else [])}
        self.each_pass = Request(Stage.STATISTICS, fold.rows, place.steps, frozenset(fields))
        self.begin()

    def begin(self) -> None:
        """Start from nothing."""
        self.ask(self.each_pass)

    def end_pass(self) -> None:
        self.ask(None)
        self.finish()

    def finish(self) -> None:
        """Set the transformer, or ask for another pass."""

    def time_spent(self) -> float:
        return self.seconds
