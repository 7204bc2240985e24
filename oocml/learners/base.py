"""What every way of fitting an estimator has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

from sklearn.pipeline import Pipeline

from oocml.engine.learner import Learner, Reader, Request, Shared, Sharing, Stage, Step, TargetStep
from oocml.engine.metadata import WEIGHTS, Metadata
from oocml.engine.statistic import S, Summary
from oocml.learners.estimators import ByValue
from oocml.learners.fold import RunContext, TrainingFold
from oocml.learners.plan import FitPlan, Way
from oocml.learners.routing import fit_routes
from oocml.learners.sizes import Size
from oocml.learners.steps.transform import Steps, Transform, as_fitted
from oocml.scoring.fitted import Fitted
from oocml.scoring.scorers import takes
from oocml.sklearn_private import check_parameters
from oocml.sources.batches import Batch
from oocml.splitting.rowsets import RowSet


@dataclass(frozen=True)
class PerRow:
    """A fit parameter with a value for each row, read as this field of the data."""

    field: str


def fields_of(params: Mapping[str, Any]) -> set[str]:
    return {value.field for value in params.values() if isinstance(value, PerRow)}


def params_of(params: Mapping[str, Any], fields: Mapping[str, Batch]) -> dict[str, Any]:
    return {k: fields[v.field] if isinstance(v, PerRow) else v for k, v in params.items()}


def weights_field(estimator: Any, params: Mapping[str, Any]) -> str | None:
    """The field that holds the rows' weights, for a fit that takes no other parameter."""
    name, weights = type(estimator).__name__, params.get("sample_weight")
    if others := [key for key in params if key != "sample_weight"]:
        raise ValueError(
            f"The streamed fit of {name} takes no {', '.join(others)}. Remove it from params."
        )
    if weights is None:
        return None
    if not takes(estimator.fit, "sample_weight"):
        raise ValueError(
            f"{name}.fit does not take sample_weight. Leave it out, or use another model."
        )
    if not isinstance(weights, PerRow):
        raise ValueError(f"sample_weight needs a number for each row; got {weights!r:.80}.")
    return weights.field


@dataclass
class ModelMemory(Shared):
    """The memory for a search's models. A model that does not fit waits for a later group."""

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
    """What a fit is given: its fold, the fitted steps before it, and its options."""

    fold: TrainingFold
    before: Steps = field(default_factory=Steps)
    params: Mapping[str, Any] = field(default_factory=dict)
    last: bool = True  # only the model that ends the whole pipeline pauses and has callbacks
    share: Fraction | None = None  # pause after this share of all the training
    candidate: int | None = None
    memory: ModelMemory | None = None
    epochs: int | None = None  # if set, this replaces the run's epochs
    callbacks: tuple[Any, ...] = ()  # these are called before the run's
    first_epoch: int = 0  # the epoch whose shuffle an already trained model continues with
    in_last_step: bool = True  # a model inside a transformer gets no weights and no callbacks
    metadata: Metadata = field(default_factory=Metadata)  # of this, a fit takes what it asks for
    tested: tuple[Any, Sequence[RowSet]] | None = None  # see `start`
    returns_output: bool = False  # the caller wants the training rows' output, as a next step does

    @property
    def fields(self) -> frozenset[str]:
        """The fields that the fit reads: X, y if there is one, and those of per-row parameters."""
        return frozenset({"X", *fields_of(self.params), *(["y"] if self.fold.has_y else [])})

    @property
    def is_output_used(self) -> bool:
        return self.returns_output or not self.last

    @property
    def may_be_kept(self) -> bool:
        """A search drops the models of its folds, so those need no attribute for each row."""
        return self.candidate is None or not self.fold.is_fold

    def fit(self, estimator: Any) -> Fit:
        """Make the fit for this estimator. Equal transformers on a fold share one fit."""
        kind: type[Fit] = self.fold.run.choose(estimator, self.last)
        is_weighted = self.fold.weighted and self.last and self.in_last_step
        params = _own_params(estimator, kind, self, weighted=is_weighted)
        metadata = self.metadata if kind.way.has_members else Metadata()
        context = replace(self, params=params, metadata=metadata)
        if self.last:
            return kind(estimator, context)
        key = self.before, self.epochs, ByValue.of((estimator, params, metadata)).digest
        return self.fold.shared(key, kind, estimator, replace(context, share=None, memory=None))

    def with_target(self, step: TargetStep) -> FitContext:
        return replace(self, fold=self.fold.with_target(step), before=self.before.then(step))

    def start(self, estimator: Any, tested: Sequence[RowSet] = ()) -> Fit:
        """Make the fit for a fresh, seeded copy of the estimator.

        With `tested`, the caller will only ask `fitted()` for the responses to those rows.
        """
        model = seeded = self.fold.seeded(estimator)
        while type(model) is Pipeline:
            model = model.steps[-1][1]
        return replace(self, tested=(model, tested) if tested else None).fit(seeded)

    def rows_tested(self, model: Any) -> Sequence[RowSet]:
        """The only rows that this very model will predict, or none if it must predict any."""
        return self.tested[1] if self.tested and self.tested[0] is model else ()

    def summarize(
        self,
        make: partial[S],
        fields: Iterable[str] = ("X",),
        *,
        in_parts: bool = True,
        comes_again: bool = False,
    ) -> Summary[S]:
        """Ask for a statistic of the training rows. Folds that see the same X share its parts."""
        steps = self.before.training
        in_parts = in_parts and all(step.sharing is not Sharing.NOTHING for step in steps)
        parts = self.fold.parts if in_parts else [self.fold.rows]
        request = Request(
            Stage.STATISTICS, parts[0], steps, frozenset(fields), comes_again=comes_again
        )
        return Summary(make, (replace(request, rows=part) for part in parts))


@dataclass(frozen=True)
class PlanContext:
    """What is known of an estimator's place in a run before any pass.

    An estimator is planned twice: without `run`, so that it is refused before anything is read, and
    again once the reads are planned and a few rows are measured.
    """

    choose: Callable[[Any, bool], type[Fit]]
    epochs: int = 1
    params: Mapping[str, Any] = field(default_factory=dict)
    weighted: bool = False
    run: RunContext | None = None
    sizes: Mapping[str, Size] = field(default_factory=dict)  # of each step's input, by its path
    last: bool = True
    path: str = ""
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def size(self) -> Size | None:
        return self.sizes.get(self.path)

    def plan(self, estimator: Any) -> FitPlan:
        kind = self.choose(estimator, self.last)
        check_parameters(estimator)
        params = _own_params(estimator, kind, self, weighted=self.weighted and self.last)
        plan = kind.plan(estimator, replace(self, params=params))
        return replace(plan, path=self.path, can_pause=kind.can_pause)

    def plan_member(
        self, name: str, estimator: Any, params: Mapping[str, Any], *, last: bool = True
    ) -> FitPlan:
        path, weighted = join_path(self.path, name), self.weighted and self.last
        return replace(self, params=params, weighted=weighted, last=last, path=path).plan(estimator)


def _own_params(
    estimator: Any, kind: type[Fit], context: FitContext | PlanContext, *, weighted: bool
) -> Mapping[str, Any]:
    """The fit parameters, with the metadata that the estimator gets unless its members take it."""
    if kind.way.has_members:
        return context.params
    offered = Metadata({WEIGHTS: WEIGHTS} if weighted else {}) | context.metadata
    own = offered.along(fit_routes(estimator, kind.way, list(offered), is_last=weighted))
    per_row = {name: PerRow(field) for name, field in own.fields.items()}
    return {**per_row, **own.constants, **context.params}


class StepReport(NamedTuple):
    """How one step was fitted."""

    step: str
    estimator: str
    fit: str  # the value of a `Way`
    bytes_per_row: int = 0  # what its library holds beside the budget
    epochs: int = 0
    n_rows: int = 0  # the size of its sample, if it has one


def join_path(path: str, name: str) -> str:
    return f"{path}__{name}" if path else name


class Fit(Learner):
    """Fits one estimator, which it owns, on one fold's training rows."""

    way: ClassVar[Way]
    can_pause: ClassVar[bool] = True  # whether halving can `resume` it, or must fit it anew
    estimator: Any
    seconds = 0.0
    diverged = False  # a callback stopped it because it diverged, and none restored the model

    def __init__(self, estimator: Any, context: FitContext) -> None:
        self.estimator, self.before = estimator, context.before

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        """Whether this fit honours all of the estimator's options."""
        return True

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        """Say how the estimator will be fitted, and refuse what cannot work."""
        if context.params:
            raise ValueError(
                f"The streamed fit of {type(estimator).__name__} takes no fit parameters; got "
                f"{', '.join(context.params)}. Remove them from params."
            )
        return FitPlan(estimator, cls.way)

    @property
    def inner(self) -> Fit | None:
        """The fit to which this one delegates, such as that of a Pipeline's last step."""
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
        """The copies of the callbacks that watched this model."""
        return ()

    def resume(self, share: Fraction | None) -> None:
        """Continue a paused fit up to this share of all its training, or to the end if None."""
        if self.inner is not None:
            self.inner.resume(share)
            self.waiting, self.is_done = [self.inner], False

    @cached_property
    def step(self) -> Step:
        return Transform(self.estimator)

    @property
    def steps(self) -> Steps:
        """The steps from the data to this transformer's output. The fit must be done."""
        return self.before.then(self.step)

    def fitted(self) -> Fitted:
        return as_fitted(self.estimator, self.before.prediction)

    def time_spent(self) -> float:
        return self.seconds if self.inner is None else self.inner.time_spent()

    def report(self, path: str = "") -> list[StepReport]:
        """Say how this estimator and its members were fitted. The fit must be done."""
        if self.inner is not None:
            return self.inner.report(path)
        name = type(self.estimator).__name__
        return [StepReport(path or name.lower(), name, self.way.value)]


class Summarizing(Fit):
    """Fits an estimator from a statistic of the training rows, or from several in succession."""

    way = Way.EXACT
    merges_parts = True
    takes_y = False
    only_counts = False  # sums of whole numbers are the same in any order of merging

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context = context
        self.summary: Summary[Any] | None = None

    def statistic(self) -> partial[Any]:
        """The kind and the arguments of the statistic to gather."""
        raise NotImplementedError

    def finish(self, statistic: Any) -> partial[Any] | None:
        """Set the fitted attributes, or return the statistic to gather in another pass."""
        raise NotImplementedError

    def proceed(self) -> Sequence[Learner]:
        summary, self.summary, run = self.summary, None, self.context.fold.run
        self.seconds += summary.seconds if summary else 0
        if (make := self.finish(summary.result) if summary else self.statistic()) is None:
            return ()
        in_parts = self.merges_parts and (self.only_counts or run.shares_sums)
        fields = self.context.fields if self.takes_y else self.context.fields - {"y"}
        self.summary = self.context.summarize(make, fields, in_parts=in_parts)
        return [self.summary]


class Gathering(Reader, Fit):
    """Fits an estimator from batches that it takes one after another, on one thread."""

    way = Way.EXACT
    takes_y = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        Fit.__init__(self, estimator, context)
        fold, self.params = context.fold, context.params
        fields = context.fields if self.takes_y else context.fields - {"y"}
        self.each_pass = Request(Stage.STATISTICS, fold.rows, self.before.training, fields)
        self.begin()

    def begin(self) -> None:
        """Set up the empty state, and ask for the first pass."""
        self.ask(self.each_pass)

    def end_pass(self) -> None:
        self.ask(None)
        self.finish()

    def finish(self) -> None:
        """Set the fitted attributes, or ask for another pass."""
