"""One fold's training rows, and what every fit on them may ask for."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from oocml.engine.dataset import Dataset
from oocml.engine.learner import Learner, Sharing, TargetStep
from oocml.engine.statistic import Accumulator
from oocml.learners.estimators import ByValue
from oocml.learners.targets import Targets
from oocml.loading.budget import Budget
from oocml.sources.batches import Rows
from oocml.splitting.folds import draw_folds, is_number
from oocml.splitting.parts import cut_into_parts
from oocml.splitting.population import Population
from oocml.splitting.purging import runs_forward
from oocml.splitting.rowsets import Fold, Others, RowSet
from oocml.splitting.subsets import Nesting, Within, with_share
from oocml.splitting.validation import hold_out
from oocml.splitting.walk_forward import WalkForward

_LEAST_SUBSET_ROWS = 50

_Learner = TypeVar("_Learner", bound=Learner)
_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class RunContext:
    """What all folds of a run have in common."""

    data: Dataset
    targets: Targets
    budget: Budget
    epochs: int
    seed: int
    n_folds: int
    accelerate: bool | str
    warn: Callable[..., None]
    callbacks: tuple[Any, ...]
    choose: Callable[[Any, bool], Any]  # the class of an estimator's fit, as the last step or not
    by_clock: bool | None = None  # whether the folds went by time rather than by groups
    n_workers: int = 1  # work may be divided by it, but no result may depend on it
    # The accumulators of the folds' parts are kept, since a final fit on all rows can merge them.
    accumulators: dict[Hashable, Accumulator[Any]] = field(default_factory=dict, init=False)
    _with_target: dict[TargetStep, RunContext] = field(default_factory=dict, init=False)

    def with_target(self, step: TargetStep) -> RunContext:
        """The run as a meta-estimator's member sees it, with the y that this step gives."""
        if (found := self._with_target.get(step)) is None:
            data = self.data.with_target(step.convert_y)
            found = replace(self, data=data, targets=Targets(data))
            self._with_target.update({} if step.sharing is Sharing.NOTHING else {step: found})
        return found


class TrainingFold:
    def __init__(
        self,
        run: RunContext,
        rows: RowSet,
        number: tuple[int, ...],
        *,
        parts: Sequence[RowSet] = (),
        forward: bool = False,
        is_fold: bool = True,
    ) -> None:
        self.run, self.rows, self.number, self.is_fold = run, rows, number, is_fold
        self.parts = parts or [rows]  # these are disjoint, and other folds share them
        # If each row is tested once, this has every fold's test rows, with this fold's last.
        self.partition = [*parts, rows.excluded] if parts and isinstance(rows, Others) else []
        self.forward = forward  # whether the rows are in order of time
        data, budget = run.data, run.budget
        self.targets, self.epochs, self.scratch = run.targets, run.epochs, data.loader.scratch
        self.has_y, self.weighted = "y" in data, "sample_weight" in data
        self.least_rows = budget.batch_size if data.loader.drop_last else 1
        self.allowance = budget.memory // 5 // budget.n_streams  # for a sample or a sketch
        self.rough_size = float(f"{rows.size:.2g}")  # equal among folds, so that they share work
        # The candidates on this fold share the following.
        self.learners: dict[Hashable, Learner] = {}
        self._splits: dict[tuple[ByValue, bool, bool], list[tuple[TrainingFold, RowSet]]] = {}
        self._with_target: dict[TargetStep, TrainingFold] = {}
        self._held_out: dict[tuple[float, bool], Fold] = {}

    def shared(
        self,
        key: Hashable,
        make: Callable[_Arguments, _Learner],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Learner:
        """Get or make the learner under this key, which all candidates on the fold share."""
        if key not in self.learners:
            self.learners[key] = make(*args, **kwargs)
        return cast(_Learner, self.learners[key])

    def release_shared(self) -> None:
        """Free what the candidates shared, once all of them are scored."""
        self.learners, self._splits, self._with_target = {}, {}, {}

    def seed_for(self, purpose: str) -> int:
        entropy = [self.run.seed, zlib.crc32(purpose.encode()), *self.number]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)

    def seeded(self, estimator: Any) -> Any:
        """A fresh copy in which each `random_state=None` has a seed of its own."""
        copy = clone(estimator)
        params = copy.get_params()
        frozen = tuple(f"{k}__" for k, v in params.items() if isinstance(v, FrozenEstimator))
        if isinstance(copy, FrozenEstimator):
            return copy
        return copy.set_params(
            **{
                name: self.seed_for(name)
                for name, value in params.items()
                if name.rpartition("__")[2] == "random_state"
                and value is None
                and not name.startswith(frozen)
            }
        )

    @cached_property
    def class_counts(self) -> Rows:
        return self.targets.counts(self.rows)[0]

    @cached_property
    def balanced_weights(self) -> dict[Any, float]:
        return self.targets.balanced_weights(self.rows)

    def hold_out(self, fraction: float, is_classifier: bool) -> Fold:
        """Split off validation rows. All candidates get the same ones, so they share batches."""
        if (key := (fraction, is_classifier)) not in self._held_out:
            data = self.run.data
            self._held_out[key] = hold_out(
                self.rows,
                fraction,
                data.in_loader,
                self._population(data),
                forward=self.forward,
                stratify=is_classifier and self.targets.n_outputs == 1,
                seed=self.seed_for("validation"),
            )
        return self._held_out[key]

    def with_target(self, step: TargetStep) -> TrainingFold:
        if step not in self._with_target:
            run = self.run.with_target(step)
            fold = self._with_target[step] = self._like(run, self.rows, self.parts)
            fold.partition = self.partition
        return self._with_target[step]

    @property
    def classes(self) -> NDArray[Any]:
        """The classes among the training rows. y must have one column."""
        classes: NDArray[Any] = self.targets.per_output[0][self.class_counts > 0]
        return classes

    def subset(self, share: float) -> TrainingFold:
        """A fold on a random share of the rows. A larger share includes every smaller one."""
        share = max(share, _LEAST_SUBSET_ROWS / self.rows.size)
        if share >= 1:
            return self
        rows, *parts = (with_share(each, share, self.run.seed) for each in (self.rows, *self.parts))
        parts = [part for part in parts if part.size]
        return TrainingFold(self.run, rows, self.number, parts=parts, forward=self.forward)

    def without(self, rows: RowSet) -> TrainingFold:
        return self._like(self.run, Within(self.rows, rows, inverted=True), ())

    def _like(self, run: RunContext, rows: RowSet, parts: Sequence[RowSet]) -> TrainingFold:
        fold = TrainingFold(run, rows, self.number, parts=parts, forward=self.forward)
        fold.epochs, fold.is_fold = self.epochs, self.is_fold
        return fold

    @property
    def has_groups_or_time(self) -> bool:
        population = self.run.data.population
        return population.groups is not None or population.has_clock

    def walks_forward(self, cv: Any) -> bool:
        """Whether the inner folds of `cv` go by time, and so never test the earliest rows."""
        if is_number(cv):
            return self._population(self.run.data).follows_clock()
        return isinstance(cv, WalkForward)

    def _population(self, data: Dataset, cv: Any = None) -> Population:
        data.population.by_clock = self.run.by_clock
        return data.population_for(cv)

    def split(
        self, cv: Any, *, stratify: bool, purge: bool = True
    ) -> list[tuple[TrainingFold, RowSet]]:
        """Inner folds and their test rows, as `cv` would draw them from these rows alone."""
        if (key := (ByValue.of(cv), stratify, purge)) not in self._splits:
            self._splits[key] = self._split(cv, stratify, purge)
        return list(self._splits[key])

    def positions(self, cv: Any, *, stratify: bool, purge: bool = True) -> list[Fold]:
        """The inner folds of `cv`, as positions among this fold's rows."""
        data = self.run.data.subset(self.rows.indices())
        draw = partial(
            draw_folds,
            source=data.in_loader,
            population=self._population(data, cv),
            stratify=stratify and self.targets.n_outputs == 1,
            purge=purge,
            seed=self.run.seed,
        )
        if not (is_number(cv) and self.has_groups_or_time):
            return draw(cv)
        # The training rows may have fewer groups or times than the model asks folds.
        for count in range(5 if cv is None else cv, 2, -1):
            with suppress(ValueError):
                return draw(count)
        try:
            return draw(min(2, 5 if cv is None else cv))
        except ValueError as error:
            error.add_note(
                f"These are a model's inner folds, drawn from {self.rows.size:,} training rows. "
                "To ignore their groups and time, give that model cv=KFold()."
            )
            raise

    def _split(self, cv: Any, stratify: bool, purge: bool) -> list[tuple[TrainingFold, RowSet]]:
        folds = self.positions(cv, stratify=stratify, purge=purge)
        nesting = Nesting(self.rows)
        cuts, forward = cut_into_parts([fold.train for fold in folds]), runs_forward(folds)
        inner = []
        for number, (train, test) in enumerate(folds):
            parts = [nesting.of(part) for part in cuts.get(train, ())]
            fold = TrainingFold(
                self.run, nesting.of(train), (*self.number, number), parts=parts, forward=forward
            )
            inner.append((fold, nesting.of(test)))
        return inner
