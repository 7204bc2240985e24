"""What every way of fitting an estimator has in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

from oocml.engine.learner import Learner, Reader, Request, Shared, Sharing, Stage, Step, TargetStep
from oocml.engine.statistic import S, Summary
from oocml.learners.compiled.choice import is_large
from oocml.learners.estimators import ByValue
from oocml.learners.fold import TrainingFold
from oocml.learners.sizes import Size
from oocml.learners.steps.transform import Steps, Transform, as_fitted
from oocml.scoring.fitted import Fitted
from oocml.scoring.scorers import takes
from oocml.sources.batches import Batch
from oocml.sources.staging.scratch import Scratch


@dataclass(frozen=True)
class PerRow:
    """A fit parameter with a value for each row, read as this field of the data."""

    field: str


def fields_of(params: Mapping[str, Any]) -> set[str]:
    return {value.field for value in params.values() if isinstance(value, PerRow)}


def params_of(params: Mapping[str, Any], fields: Mapping[str, Batch]) -> dict[str, Any]:
    return {k: fields[v.field] if isinstance(v, PerRow) else v for k, v in params.items()}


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
    """A model has given up its memory, to be trained again when there is room."""


@dataclass(frozen=True)
class FitContext:
    """Where an estimator stands: on which fold, after which steps, and with which options."""

    fold: TrainingFold
    before: Steps = field(default_factory=Steps)
    params: Mapping[str, Any] = field(default_factory=dict)
    last: bool = True  # the model that ends the whole pipeline, to which the next three apply
    share: Fraction | None = None  # pause after this share of all the training
    candidate: int | None = None
    memory: ModelMemory | None = None
    epochs: int | None = None  # in place of the run's
    callbacks: tuple[Any, ...] = ()  # before the run's
    first_epoch: int = 0  # the shuffle with which a model that has trained before goes on
    in_last_step: bool = True  # if not, a model inside a transformer: no weights, no callbacks

    @property
    def fields(self) -> frozenset[str]:
        """X, y if there is one, and those that the fit parameters name."""
        return frozenset({"X", *fields_of(self.params), *(["y"] if self.fold.has_y else [])})

    def fit(self, estimator: Any) -> Fit:
        """The fit of an estimator, which is handed over. An equal transformer's is reused."""
        kind: type[Fit] = self.fold.run.choose(estimator, self.last)
        if self.last:
            is_weighted = self.fold.weighted and self.in_last_step and takes_weights(estimator)
            params = kind.with_weights(self.params) if is_weighted else self.params
            return kind(estimator, replace(self, params=params))
        key = self.before, self.epochs, ByValue.of((estimator, self.params)).digest
        if key not in self.fold.fits:
            self.fold.fits[key] = kind(estimator, replace(self, share=None, memory=None))
        found: Fit = self.fold.fits[key]
        return found

    def with_target(self, step: TargetStep) -> FitContext:
        return replace(self, fold=self.fold.with_target(step), before=self.before.then(step))

    def start(self, estimator: Any) -> Fit:
        """The fit of a fresh, seeded copy."""
        return self.fit(self.fold.seeded(estimator))

    def summarize(
        self,
        make: partial[S],
        fields: Iterable[str] = ("X",),
        *,
        in_parts: bool = True,
        comes_again: bool = False,
    ) -> Summary[S]:
        """A statistic of the training rows; from parts that all folds share, if they get one X."""
        steps = self.before.training
        in_parts = in_parts and all(step.sharing is not Sharing.NOTHING for step in steps)
        parts = self.fold.parts if in_parts else [self.fold.rows]
        request = Request(
            Stage.STATISTICS, parts[0], steps, frozenset(fields), comes_again=comes_again
        )
        return Summary(make, (replace(request, rows=part) for part in parts))


def takes_weights(last: Any) -> bool:
    """Whether the data's weights reach this last step. A mere transformer need not take them."""
    return (
        hasattr(last, "predict")
        or not hasattr(last, "transform")
        or takes(last.fit, "sample_weight")
    )


class StepReport(NamedTuple):
    """How one step was fitted."""

    step: str
    estimator: str
    fit: str
    bytes_per_row: int = 0  # that its library holds beside the budget
    epochs: int = 0  # if it trains by epochs


def join_path(path: str, name: str) -> str:
    return f"{path}__{name}" if path else name


class Fit(Learner):
    """Fits one estimator, which it owns, on one fold's training rows."""

    method: ClassVar[str]  # for people: how it is fitted
    covers_subclasses: ClassVar[bool] = False  # even those with a `fit` of their own
    can_pause: ClassVar[bool] = True  # if not, halving fits it anew on growing subsets
    rounds_parameter: ClassVar[str] = ""  # or, if it has one, with a growing share of this
    is_sequence: ClassVar[bool] = False  # each of its parts takes the output of the one before
    is_wrapper: ClassVar[bool] = False  # none of its parts stands for it
    parts_without_X: ClassVar[tuple[str, ...]] = ()  # by name; they get some other input
    may_shuffle: ClassVar[bool] = False  # whether the order of the rows can matter to it
    has_own_threads: ClassVar[bool] = False  # so folds take turns, each with passes of its own
    depends_on_size: ClassVar[bool] = False  # so a few rows are measured before the first pass
    estimator: Any

    bytes_per_row = 0
    diverged = False  # a callback stopped it for that, and none restored it

    def __init__(self, estimator: Any, context: FitContext) -> None:
        self.estimator, self.before = estimator, context.before

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        """Whether it covers this estimator's options."""
        return True

    @classmethod
    def epochs_inside(cls, estimator: Any) -> int | None:
        """The epochs that the estimator itself sets for its parts."""
        return None

    @classmethod
    def inner_folds(cls, estimator: Any) -> int:
        """The folds into which it splits its rows for parts that train at once."""
        return 1

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        """The passes over the features that it usually takes."""
        return 1

    @classmethod
    def needs_no_pass_after(cls, previous: Any, estimator: Any) -> bool:
        """Whether, on large data, the fit of the step before it finds all that it needs."""
        return False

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
    def review_epochs(cls, estimator: Any, epochs: int) -> Iterator[str]:
        """The part of `review` that depends on the epochs that it is given."""
        yield from ()

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int, scratch: Scratch) -> None:
        """Refuse training rows that it has no room for."""

    @classmethod
    def method_at(cls, size: Size | None, memory: int) -> str:
        """The `method` for rows of this size, which may be unknown."""
        return cls.method

    @classmethod
    def passes_at(cls, estimator: Any, size: Size, memory: int) -> int:
        """Its `passes`, if it `depends_on_size` and that is known."""
        return cls.passes(estimator, 1, [])

    @classmethod
    def held_per_row(cls, estimator: Any, size: Size, n_classes: int, memory: int) -> int:
        """About how many bytes its library holds for each training row, beside the budget."""
        return 0

    @classmethod
    def with_weights(cls, params: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its fit parameters when it ends a pipeline and the data has weights."""
        return {"sample_weight": PerRow("sample_weight"), **params}

    @classmethod
    def fit_of_step_before(cls, step: Any, estimator: Any, context: FitContext) -> Fit | None:
        """The fit of the step before it in a pipeline, if that can come from its own passes."""
        return None

    @property
    def inner(self) -> Fit | None:
        """The fit of its last step, if that is a part of it."""
        return None

    @property
    def final(self) -> Fit:
        return self if self.inner is None else self.inner.final

    @property
    def rows_trained(self) -> int:
        return 0

    @property
    def model_bytes(self) -> int:
        return 0

    @property
    def callbacks(self) -> Sequence[Any]:
        """The model's own copies."""
        return ()

    def resume(self, share: Fraction | None) -> None:
        """After a pause: train up to this share of the whole, or to the end."""
        if self.inner is not None:
            self.inner.resume(share)
            self.waiting, self.is_done = [self.inner], False

    @cached_property
    def step(self) -> Step:
        return Transform(self.estimator)

    @property
    def steps(self) -> Steps:
        """Once done: all the steps from the data to this transformer's output."""
        return self.before.then(self.step)

    def fitted(self) -> Fitted:
        return as_fitted(self.estimator, self.before.prediction)

    def time_spent(self) -> float:
        return 0.0

    def report(self, path: str = "") -> list[StepReport]:
        """Once done: how it and its parts were fitted."""
        if self.inner is not None:
            return self.inner.report(path)
        name = type(self.estimator).__name__
        return [StepReport(path or name.lower(), name, self.method, self.bytes_per_row)]


class Summarizing(Fit):
    """Sets a transformer from a statistic of X, or from one after another."""

    method = "exact"
    merges_parts = True
    takes_y = False
    only_counts = False  # so the order of merging cannot matter

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context, self.seconds = context, 0.0
        self.summary: Summary[Any] | None = None

    def statistic(self) -> partial[Any]:
        """The kind and the arguments of the statistic to gather."""
        raise NotImplementedError

    def finish(self, statistic: Any) -> partial[Any] | None:
        """Set the transformer, or return the statistic of another pass."""
        raise NotImplementedError

    def proceed(self) -> Sequence[Learner]:
        summary, self.summary, run = self.summary, None, self.context.fold.run
        self.seconds += summary.seconds if summary else 0
        if (make := self.finish(summary.result) if summary else self.statistic()) is None:
            return ()
        # On small data the order of the sums stays that of a hand-written loop.
        in_parts = self.merges_parts and (self.only_counts or is_large(run.data, run.accelerate))
        fields = self.context.fields if self.takes_y else self.context.fields - {"y"}
        self.summary = self.context.summarize(make, fields, in_parts=in_parts)
        return [self.summary]

    def time_spent(self) -> float:
        return self.seconds


class Gathering(Reader, Fit):
    """Sets a transformer from batches that it takes one after another, on one thread."""

    method = "exact"
    takes_y = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        Fit.__init__(self, estimator, context)
        fold, self.params = context.fold, context.params
        self.n_rows, self.allowance, self.scratch = fold.rows.size, fold.allowance, fold.scratch
        fields = context.fields if self.takes_y else context.fields - {"y"}
        self.each_pass = Request(Stage.STATISTICS, fold.rows, self.before.training, fields)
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
