"""What every entry point does: it checks its arguments, plans one scan and carries it out."""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from sklearn.base import is_classifier

from oocml.arguments import check_choice, check_count, draw_seed
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Learner
from oocml.engine.progress import Progress
from oocml.engine.resuming.checkpoints import Checkpoint
from oocml.engine.scanning.scan import Scan, plan_for
from oocml.engine.workers.backends import configured_workers
from oocml.engine.workers.dispatch import DispatchedScan
from oocml.evaluation.running import routing
from oocml.evaluation.running.narrowing import narrow
from oocml.evaluation.running.review import Review, WarnOnce
from oocml.evaluation.running.sizing import sizes_of
from oocml.learners.base import FitContext
from oocml.learners.compiled.choice import check_accelerate
from oocml.learners.fold import RunContext, TrainingFold
from oocml.learners.models.callbacks import check_callbacks, hand_back
from oocml.learners.models.options import AutoEpochs
from oocml.learners.plan import FitPlan, Way
from oocml.learners.registry import check_estimator, choose
from oocml.learners.targets import Targets
from oocml.loading.loader import DataLoader, with_data
from oocml.loading.plan import Plan
from oocml.scoring.scorers import Wrapper, layers
from oocml.scoring.scoring import Scorers
from oocml.sources.containers import as_source
from oocml.sources.indexes import with_index_as_column
from oocml.sources.libraries import check_aligned
from oocml.sources.spec import abridge
from oocml.sources.threads import usable_cores
from oocml.splitting.folds import draw_folds, goes_by_clock
from oocml.splitting.parts import cut_into_parts
from oocml.splitting.purging import runs_forward
from oocml.splitting.rowsets import Fold, RowSet, Span
from oocml.views.named_columns import split_named
from oocml.warning_filters import restored_filters


class RunOptions(TypedDict, total=False):
    epochs: int | Literal["auto"]
    random_state: Any
    n_jobs: int | None
    callbacks: Any
    accelerate: bool | Literal["auto"]
    progress: bool | Literal["auto"]
    checkpoint: str | os.PathLike[str] | None


_HINTS = {
    **dict.fromkeys(inspect.signature(DataLoader).parameters, "Loading is set on the DataLoader."),
    "verbose": "Use progress=True.",
}


def check_options(options: Mapping[str, Any]) -> None:
    for name in options.keys() - RunOptions.__annotations__.keys():
        near = difflib.get_close_matches(name, RunOptions.__annotations__, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else _HINTS.get(name, "")
        hint = hint or f"The options of a run are {', '.join(RunOptions.__annotations__)}."
        raise TypeError(f"There is no argument {name!r}. {hint}")


@dataclass(frozen=True)
class Settings:
    """The `RunOptions` that need no data, checked and with their defaults."""

    seed: int
    n_jobs: int | None
    n_threads: int
    callbacks: tuple[Any, ...]
    accelerate: bool | str
    progress: Any
    checkpoint: str | os.PathLike[str] | None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Settings:
        check_options(options)
        folder, random_state = options.get("checkpoint"), options.get("random_state", 0)
        if folder is not None and random_state is None:  # reuse the seed that the first run drew
            with Checkpoint(folder) as checkpoint:
                random_state = (checkpoint.saved or {}).get("random_state")
        seed, n_jobs = draw_seed(random_state), options.get("n_jobs", -1)
        accelerate, progress = options.get("accelerate", "auto"), options.get("progress", "auto")
        check_choice("accelerate", accelerate, ("auto", True, False))
        check_accelerate(accelerate)
        check_choice("progress", progress, ("auto", True, False))
        callbacks = check_callbacks(options.get("callbacks"))
        return cls(seed, n_jobs, _threads(n_jobs), callbacks, accelerate, progress, folder)


class Split(NamedTuple):
    folds: Sequence[Fold] = ()  # none for a fit on all rows
    forward: bool = False  # whether the folds follow the order of time
    by_clock: bool | None = None  # whether they went by time rather than by groups


@dataclass(frozen=True)
class RunPlan:
    """All that is settled before the first pass. `explain` prints it, and a scan carries it out."""

    models: Sequence[FitPlan]
    scorers: Scorers | None
    folds: Sequence[Fold]
    reads: Plan
    contexts: Sequence[FitContext]  # one for each set of training rows

    def on_all_rows(self) -> FitContext:
        """The context of a final fit, outside the folds."""
        first = self.contexts[0].fold
        rows = Span(first.run.data.n)
        fold = TrainingFold(first.run, rows, (0,), forward=first.forward, is_fold=False)
        fold.partition = first.partition
        return replace(self.contexts[0], fold=fold)


class Run:
    """One call's data and options. Each phase is a method, which returns what the next needs."""

    _cv: Any = None

    def __init__(
        self,
        X: Any,
        y: Any,
        groups: Any,
        params: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        *,
        time: Any = None,
    ) -> None:
        self.settings = Settings.of(options)
        params = {**(params or {})}
        groups = params.pop("groups", None) if groups is None else groups
        time = params.pop("time", None) if time is None else time
        X, (y, groups, time) = with_index_as_column(X, [y, groups, time])
        check_aligned([X, y, groups, time])  # before X is staged
        loader = X if isinstance(X, DataLoader) else DataLoader(X, random_state=self.settings.seed)
        given, self.params = routing.sort_params(params, as_source(loader))
        given.update(
            {k: v for k, v in (("y", y), ("groups", groups), ("time", time)) if v is not None}
        )
        check_aligned([loader, *(each for each in given.values() if not isinstance(each, Real))])
        given = {name: _for_each_row(name, each, loader.n_obs) for name, each in given.items()}
        self.given_source = as_source(loader)  # it still has the columns named for roles
        source, given = split_named(as_source(loader), given)
        if source is not as_source(loader):
            loader = with_data(loader, source)
        self.data = Dataset(loader, given, routing.as_metadata(self.params))
        epochs = options.get("epochs", "auto")
        self.epochs = (
            AutoEpochs(self.data.n)
            if epochs == "auto"
            else check_count("epochs", epochs, also='"auto"')
        )
        self.targets, self.warn = Targets(self.data), WarnOnce()
        self.review = Review(self.targets, self.epochs, routing.addressed(self.params), self.warn)

    def split(self, cv: Any, estimator: Any, purge: bool) -> Split:
        check_estimator(estimator)
        check_choice("purge", purge, (True, False))
        data, stratify = self.data, is_classifier(estimator) and self.targets.n_outputs == 1
        source, seed = data.in_loader, self.settings.seed
        self._cv, population = cv, data.population_for(cv)
        folds = draw_folds(cv, source, population, stratify=stratify, purge=purge, seed=seed)
        # One forward fold may be a plain holdout. Several, or `shuffle=False`, mean time order.
        timed = len(folds) > 1 or getattr(cv, "shuffle", None) is False
        return Split(folds, timed and runs_forward(folds), goes_by_clock(cv, population, folds))

    def plan(
        self,
        models: Sequence[FitPlan],
        split: Split = Split(),  # noqa: B008
        scorers: Scorers | None = None,
        *,
        training: Sequence[tuple[int, RowSet]] = (),
        candidates: Sequence[FitPlan] = (),
        measures_all: bool = False,
    ) -> RunPlan:
        """Plan the reads for reviewed models that train on all folds at once.

        Each of the `models` must fit in the budget, but a search needs only one of its `candidates`
        that does. `training` replaces the folds' training rows, each set with its fold's number.
        Steps that can choose their way during the run are measured only with `measures_all`.
        """
        data, settings, final = self.data, self.settings, models[0].final
        training = training or [*enumerate([f.train for f in split.folds] or [Span(data.n)])]
        row_sets, everyone = [rows for _, rows in training], [*models, *candidates]
        self._route(everyone, scorers)
        if not settings.callbacks:  # a callback may score with any column
            narrow(data, [(each.estimator, scorers) for each in everyone])
        elif final.way in (Way.EXACT, Way.OPTIMUM, Way.IN_MEMORY, Way.PARTITIONED, Way.SAMPLED):
            self.warn(
                f"Callbacks follow epochs, and {type(final.estimator).__name__} has none, so "
                "they are not called for it. Leave them out."
            )
        reads = plan_for(data, row_sets * max(each.fits_at_once for each in models))
        workers = configured_workers(settings.n_jobs, data.loader.scratch)
        context = RunContext(
            data,
            self.targets,
            reads.budget,
            self.epochs,
            settings.seed,
            len(training),
            settings.accelerate,
            self.warn,
            settings.callbacks,
            choose,
            split.by_clock,
            max(1, workers.count) if workers else 1,
        )
        n_rows = max(rows.size for rows in row_sets)
        sized = [self._sized([m, *candidates], context, n_rows, measures_all) for m in models]
        are_classes = is_classifier(models[0].estimator)
        # The candidates of a nested search are not known yet, and may train by epochs.
        if any(each.way in (Way.EPOCHS, Way.SEARCH) for m in everyone for each in m.walk()):
            self._prepare_shuffle(reads, are_classes)
        if are_classes:
            self._warn_of_absent_classes(training)
        cuts, forward = cut_into_parts(row_sets), split.forward or data.loader.shuffle is False
        folds = (
            TrainingFold(context, rows, (number,), parts=cuts.get(rows, ()), forward=forward)
            for number, rows in training
        )
        contexts = [
            FitContext(fold, params=self.review.params, metadata=data.metadata) for fold in folds
        ]
        return RunPlan(sized, scorers, split.folds, reads, contexts)

    def _route(self, models: Sequence[FitPlan], scorers: Scorers | None) -> None:
        """Settle which parameters the models must take, now that all that may take one is known."""
        offered, own = self.data.metadata, scorers.by_name.values() if scorers else ()
        taken = routing.taken_by_scorers(models, own, self.settings.callbacks, offered)
        taken |= routing.taken_by_splitters(models, self._cv)
        params = routing.fit_parameters(self.params, offered, taken, models)
        if params.keys() != self.review.params.keys():
            self.review = replace(self.review, params=params)
            for model in models:
                self.review.context.plan(model.estimator)

    def _sized(
        self, candidates: Sequence[FitPlan], run: RunContext, n_rows: int, measures_all: bool
    ) -> FitPlan:
        """The first candidate that has room for its rows, planned again with their size."""

        def is_wanted(step: FitPlan) -> bool:
            return step.needs_size or (measures_all and step.other_way is not None)

        refusals = []
        for plan in candidates:
            sizes = sizes_of(plan, is_wanted, self.data, run.budget, n_rows)
            try:
                return replace(self.review.context, run=run, sizes=sizes).plan(plan.estimator)
            except (ValueError, TypeError) as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _prepare_shuffle(self, reads: Plan, are_classes: bool) -> None:
        """Spread the rare values of y over each epoch, and warn where that is poor or slow."""
        if self.data.loader.shuffle is False:
            return
        may_spread = reads.shuffles_blocks and "y" in self.data
        strata = self.targets.strata(are_classes=are_classes) if may_spread else None
        if strata is not None and len(poor := reads.spread(strata)):
            which = "The extreme values of y"
            if are_classes and self.targets.n_outputs == 1:
                labels = self.data.population.classes.values[poor].tolist()
                which = f"The classes {abridge([repr(label) for label in labels], 5)}"
            self.warn(
                f"{which} cannot be mixed well: their rows lie together in chunks that cannot be "
                "cut, so they reach only a part of each epoch. Raise memory, or write a shuffled "
                "copy with oocml.save(view, path, shuffle=True)."
            )
        if problem := reads.slow_shuffle():
            self.warn(problem)

    def _warn_of_absent_classes(self, training: Sequence[tuple[int, RowSet]]) -> None:
        self.targets.count_ahead([rows for _, rows in training])
        lacking = [
            f"fold {number} lacks {abridge([repr(label) for label in absent], 5)}"
            for number, rows in training
            if (absent := self.targets.absent(rows))
        ]
        if lacking:
            self.warn(
                f"A model cannot learn a class that its training rows lack: {abridge(lacking, 5)}. "
                "If the data is sorted by label, use a stratified or shuffled splitter."
            )

    def hand_back(self, estimator: Any, copies: Sequence[Sequence[Any]]) -> None:
        """Let the user's callbacks collect what their copies have recorded."""
        wrappers = [each for each in layers(estimator) if isinstance(each, Wrapper)]
        inner = [callback for each in reversed(wrappers) for callback in each.callbacks or ()]
        hand_back([*inner, *self.settings.callbacks], copies)

    def apply(self, learner: Learner) -> None:
        """Run a model that is already fitted over the data."""
        self.execute(learner, plan_for(self.data, [Span(self.data.n)]))

    def execute(
        self,
        learner: Learner,
        reads: Plan,
        folds: Sequence[Fold] = (),
        checkpoint: Checkpoint | None = None,
    ) -> int:
        """Run the learner to its end, and return the number of passes that it took."""
        progress = Progress(self.settings.progress)
        options: Any = {"n_threads": self.settings.n_threads, "progress": progress}
        if workers := configured_workers(self.settings.n_jobs, self.data.loader.scratch):
            sides = [side for fold in folds for side in fold]
            scan: Scan = DispatchedScan(self.data, reads, workers, sides, **options)
        else:
            scan = Scan(self.data, reads, **options)
        with restored_filters():
            scan.run(learner, checkpoint)
        return scan.passes


def _threads(n_jobs: Any) -> int:
    if isinstance(n_jobs, int) and n_jobs < 0:
        return max(1, usable_cores() + 1 + n_jobs)
    return 1 if n_jobs is None else check_count("n_jobs", n_jobs, also="-1 for all cores")


def _for_each_row(name: str, values: Any, n: int) -> Any:
    if isinstance(values, Mapping):
        raise TypeError(
            f"{name} needs a value for each row, in an array, a list or a Series; got a dict with "
            f"the keys {abridge([repr(key) for key in values], 5)}. For several outputs, pass a "
            "DataFrame."
        )
    is_one_weight = name.endswith("sample_weight") and isinstance(values, Real)
    return np.broadcast_to(float(values), n) if is_one_weight else values
