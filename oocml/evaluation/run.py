"""What every entry point does: from the user's arguments to one scan."""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, TypedDict

import numpy as np
from sklearn.base import is_classifier

from oocml.arguments import check_choice, check_count, draw_seed
from oocml.engine.backends import configured_workers
from oocml.engine.checkpoints import Checkpoint
from oocml.engine.dataset import Dataset
from oocml.engine.dispatch import DispatchedScan
from oocml.engine.learner import Learner
from oocml.engine.progress import Progress
from oocml.engine.scan import Scan, plan_for
from oocml.evaluation.narrowing import narrow
from oocml.evaluation.review import Review, WarnOnce
from oocml.evaluation.sizing import sizes_of
from oocml.learners.base import FitContext, PerRow
from oocml.learners.compiled.choice import check_accelerate
from oocml.learners.fold import RunContext, TrainingFold, training_folds
from oocml.learners.models.callbacks import check_callbacks, hand_back
from oocml.learners.models.options import AutoEpochs
from oocml.learners.outline import Outline, accelerates
from oocml.learners.registry import check_estimator, choose
from oocml.learners.targets import Targets
from oocml.loading.loader import DataLoader, with_data
from oocml.scoring.scorers import Wrapper, layers
from oocml.sources.containers import as_source
from oocml.sources.indexes import with_index_as_column
from oocml.sources.libraries import check_aligned
from oocml.sources.record import ROLES
from oocml.sources.spec import abridge
from oocml.sources.threads import usable_cores
from oocml.splitting.folds import draw_folds, goes_by_clock
from oocml.splitting.purging import runs_forward
from oocml.splitting.rowsets import Fold, RowSet, Span
from oocml.views.columns import split_named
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


def as_loader(X: Any, seed: int = 0) -> DataLoader:
    return X if isinstance(X, DataLoader) else DataLoader(X, random_state=seed)


class Run:
    """Use in this order: `review`, `folds`, `contexts`, `execute`."""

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
        for name in options.keys() - RunOptions.__annotations__.keys():
            near = difflib.get_close_matches(name, RunOptions.__annotations__, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else _HINTS.get(name, "")
            hint = hint or f"The options of a run are {', '.join(RunOptions.__annotations__)}."
            raise TypeError(f"There is no argument {name!r}. {hint}")
        self.checkpoint, random_state = options.get("checkpoint"), options.get("random_state", 0)
        if self.checkpoint is not None and random_state is None:  # the first run has drawn one
            with Checkpoint(self.checkpoint) as checkpoint:
                random_state = (checkpoint.saved or {}).get("random_state")
        self.seed = draw_seed(random_state)
        self.n_jobs = options.get("n_jobs", -1)
        self.n_threads = _threads(self.n_jobs)
        self.accelerate = options.get("accelerate", "auto")
        self.progress = options.get("progress", "auto")
        check_choice("accelerate", self.accelerate, ("auto", True, False))
        check_accelerate(self.accelerate)
        check_choice("progress", self.progress, ("auto", True, False))
        params = {**(params or {})}
        groups = params.pop("groups", None) if groups is None else groups
        time = params.pop("time", None) if time is None else time
        X, (y, groups, time) = with_index_as_column(X, [y, groups, time])
        check_aligned([X, y, groups, time])  # before X is staged
        loader = as_loader(X, self.seed)
        given, self.params = _sort_params(params, loader.n_obs)
        given.update(
            {k: v for k, v in (("y", y), ("groups", groups), ("time", time)) if v is not None}
        )
        check_aligned([loader, *(each for each in given.values() if not isinstance(each, Real))])
        given = {name: _for_each_row(name, each, loader.n_obs) for name, each in given.items()}
        self.given_source = as_source(loader)  # with the columns that roles name
        source, given = split_named(as_source(loader), given)
        if source is not as_source(loader):
            loader = with_data(loader, source)
        self.data = Dataset(loader, given)
        self.targets = Targets(self.data)
        epochs = options.get("epochs", "auto")
        self.epochs = (
            AutoEpochs(self.data.n)
            if epochs == "auto"
            else check_count("epochs", epochs, also='"auto"')
        )
        self.passes = 0
        self.row_sets: list[RowSet] = []  # both sides of every fold
        self.callbacks = check_callbacks(options.get("callbacks"))
        self.forward = loader.shuffle is False  # whether the rows' order is one of time
        self.by_clock: bool | None = None
        self.warn = WarnOnce()
        self.review = Review(self.targets, self.epochs, self.params, self.warn)

    def folds(self, cv: Any, estimator: Any, purge: bool) -> list[Fold]:
        check_estimator(estimator)
        check_choice("purge", purge, (True, False))
        data, stratify = self.data, is_classifier(estimator) and self.targets.n_outputs == 1
        folds = draw_folds(
            cv, data.in_loader, data.population, stratify=stratify, purge=purge, seed=self.seed
        )
        # A lone forward fold may be a plain holdout; several, or their splitter, mean time.
        timed = len(folds) > 1 or getattr(cv, "shuffle", None) is False
        self.forward = self.forward or (timed and runs_forward(folds))
        self.by_clock = goes_by_clock(cv, data.population, folds)
        self.row_sets = [side for fold in folds for side in fold]
        return folds

    def contexts(
        self,
        training: Sequence[RowSet],
        estimator: Any,
        numbers: Iterable[int] | None = None,
        *,
        beside: Sequence[Outline] = (),
    ) -> list[FitContext]:
        """Plan the reads for models that train on these sets of rows at once.

        Those `beside` the estimator are no mere candidates: each of them must have room.
        """
        parts = self.review(estimator)
        if not self.callbacks:  # which may score with any column
            narrow(self.data, self.review.models)
        elif parts.final.fit.method in ("exact", "optimum", "in memory", "sampled"):
            self.warn(
                f"Callbacks follow epochs, and {type(parts.final.estimator).__name__} has none, so "
                "they are not called for it. Leave them out."
            )
        self.accelerated = accelerates(estimator, self.data, self.accelerate)
        n_inner = max(plan.inner_folds for plan in (parts, *beside))
        self.plan = plan_for(self.data, [*training] * n_inner)
        n_rows = max(rows.size for rows in training)
        for plan in beside:
            self._check_sizes([plan], n_rows)
        self._check_sizes(
            [parts, *(p for p in self.review.plans if p.estimator is not estimator)], n_rows
        )
        shuffles = any(fit.may_shuffle for fit in self.review.fits)
        if shuffles and self.data.loader.shuffle is not False:
            if self.plan.shuffles_blocks and "y" in self.data:
                self._spread_targets(is_classifier(estimator))
            if problem := self.plan.slow_shuffle():
                self.warn(problem)
        numbers = list(range(len(training)) if numbers is None else numbers)
        if is_classifier(estimator):
            self._warn_of_absent_classes(numbers, training)
        self.context = RunContext(
            self.data,
            self.targets,
            self.plan.budget,
            self.epochs,
            self.seed,
            len(training),
            self.accelerate,
            self.warn,
            self.callbacks,
            choose,
            self.by_clock,
        )
        folds = training_folds(self.context, training, numbers, forward=self.forward)
        return [FitContext(fold, params=self.params) for fold in folds]

    def all_rows(self, context: FitContext) -> FitContext:
        """The context of a final fit, outside the folds."""
        rows = Span(self.data.n)
        fold = TrainingFold(context.fold.run, rows, (0,), forward=self.forward, is_fold=False)
        fold.partition = context.fold.partition
        return replace(context, fold=fold)

    def _check_sizes(self, candidates: Sequence[Outline], n_rows: int) -> None:
        """Refuse a run in which no candidate has room for its training rows."""
        refusals, budget = [], self.plan.budget
        for plan in candidates:
            self.sizes = sizes_of(plan, self.data, budget, n_rows)
            try:
                for part in plan.walk():
                    if size := self.sizes.get(part.path) if part.fit.depends_on_size else None:
                        part.fit.check_size(
                            part.estimator, size, budget.memory, self.data.loader.scratch
                        )
            except (ValueError, TypeError) as refusal:
                refusals.append(refusal)
            else:
                return
        raise refusals[0]

    def _spread_targets(self, are_classes: bool) -> None:
        strata = self.targets.strata(are_classes=are_classes)
        if strata is None or not len(poor := self.plan.spread(strata)):
            return
        which = "The extreme values of y"
        if are_classes and self.targets.n_outputs == 1:
            labels = self.data.population.classes.values[poor].tolist()
            which = f"The classes {abridge([repr(label) for label in labels], 5)}"
        self.warn(
            f"{which} cannot be mixed well: their rows lie together in chunks that cannot be cut, "
            "so they reach only a part of each epoch. Raise memory, or write a shuffled copy with "
            "oocml.save(view, path, shuffle=True)."
        )

    def _warn_of_absent_classes(self, numbers: Sequence[int], training: Sequence[RowSet]) -> None:
        self.targets.count_ahead(training)
        lacking = [
            f"fold {number} lacks {abridge([repr(label) for label in absent], 5)}"
            for number, rows in zip(numbers, training, strict=True)
            if (absent := self.targets.absent(rows))
        ]
        if lacking:
            self.warn(
                f"A model cannot learn a class that its training rows lack: {abridge(lacking, 5)}. "
                "If the data is sorted by label, use a stratified or shuffled splitter."
            )

    def hand_back(self, estimator: Any, copies: Sequence[Sequence[Any]]) -> None:
        wrappers = [each for each in layers(estimator) if isinstance(each, Wrapper)]
        inner = [callback for each in reversed(wrappers) for callback in each.callbacks or ()]
        hand_back([*inner, *self.callbacks], copies)

    def apply(self, reader: Learner) -> None:
        """Run a model that is already fitted over the data."""
        self.plan = plan_for(self.data, [Span(self.data.n)])
        self.execute(reader)

    def execute(self, learner: Learner, *, checkpoint: Checkpoint | None = None) -> None:
        progress = Progress(self.progress)
        scan = Scan(self.data, self.plan, n_threads=self.n_threads, progress=progress)
        if workers := configured_workers(self.n_jobs, self.data.loader.scratch):
            options: Any = {"n_threads": self.n_threads, "progress": progress}
            scan = DispatchedScan(self.data, self.plan, workers, self.row_sets, **options)
        with restored_filters():
            scan.run(learner, checkpoint)
        self.passes += scan.passes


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


def _sort_params(params: Mapping[str, Any], n: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields among the fit parameters, and the parameters with those fields referred to."""
    fields, rest = {}, {}
    for name, value in params.items():
        if value is None and name in ROLES:
            continue
        shape = getattr(value, "shape", None) or (len(value) if isinstance(value, list) else -1,)
        if name in ROLES[2:]:
            fields[name] = list(value) if isinstance(value, tuple) else value
        elif name.endswith("__sample_weight") or (shape[0] == n and not name.endswith("classes")):
            fields[name], rest[name] = value, PerRow(name)
        else:
            rest[name] = value
    return fields, rest
