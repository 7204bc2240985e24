"""Statistics that are gathered once for each part of the data, and combined for each fold."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone

from oocml.engine.learner import Reader, Step, wanted_by
from oocml.learners.base import Fit, Gathering, FitContext, is_native
from oocml.learners.compiled.choice import takes_shortcuts
from oocml.sources.base import blocks
from oocml.splitting.rowsets import Numbered, Others, RowSet, Span

if TYPE_CHECKING:
    from oocml.learners.fold import TrainingFold

_PART: tuple[int, ...] = ()  # in place of a fold's number


class Mergeable(Gathering):
    """A fit of one pass, whose statistics of several sets of rows follow from those of each."""

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        super().__init__(estimator, fold, place)
        self.is_part = fold.number == _PART
        if self.is_part:  # the budget has room for the part-filled batches of folds alone
            self.ask(replace(self.each_pass, whole_batches=False))

    @classmethod
    def can_merge(cls, estimator: Any) -> bool:
        return True

    @abstractmethod
    def absorb(self, other: Self) -> None:
        """Take in the statistics of other rows, and leave those as they are. `finish` follows."""

    def end_pass(self) -> None:
        self.ask(None)
        if not self.is_part:
            self.finish()


class Merged(Fit):
    """One fold's transformer, from the statistics of its parts, which other folds use as well."""

    method = "exact"

    def __init__(self, estimator: Any, parts: Sequence[TrainingFold], place: FitContext) -> None:
        super().__init__(estimator, parts[0], place)
        self.fits: list[Any] = [part.fit(clone(estimator), place) for part in parts]
        self.whole: Mergeable | None = None

    def wants(self) -> list[Reader]:
        if self.whole is None:
            if readers := wanted_by(self.fits):
                return readers
            first, *others = self.fits
            kept = (first.each_pass, first.before)
            whole = copy.deepcopy(first, {id(each): each for each in kept})
            for other in others:
                whole.absorb(other)
                whole.n_rows += other.n_rows
                whole.seconds += other.seconds
            whole.finish()
            self.whole, self.estimator, self.fits = whole, whole.estimator, []
        return []

    @property
    def steps(self) -> tuple[Step, ...]:
        assert self.whole is not None
        return self.whole.steps

    def time_spent(self) -> float:
        return self.whole.seconds if self.whole else 0.0


def start_fit(strategy: type[Fit], estimator: Any, fold: TrainingFold, place: FitContext) -> Fit:
    """A transformer's fit: from parts, if it gets the same X in every fold."""
    setting = fold.setting
    if (
        issubclass(strategy, Mergeable)
        and strategy.can_merge(estimator)
        and is_native(estimator)
        and all(step.in_all_folds for step in place.steps)
        and not place.params
        and takes_shortcuts(setting.data, setting.accelerate)
    ):
        if not setting.parts:
            cuts = cut_into_parts(setting.training)
            fitters = {
                rows: type(fold)(setting, rows, _PART) for rows in set().union(*cuts.values())
            }
            for rows in setting.training:
                setting.parts[rows] = [fitters[part] for part in cuts.get(rows, ())]
        if parts := setting.parts.get(fold.rows):
            return Merged(estimator, parts, place)
    return strategy(estimator, fold, place)


def cut_into_parts(training: Sequence[RowSet]) -> dict[RowSet, list[RowSet]]:
    """Each set as a union of disjoint parts, of which there are no more than sets; or nothing.

    This finds them for the folds of any partition, and for spans that grow from one start.
    """
    if len(training) < 3:
        return {}
    spans = [rows for rows in training if isinstance(rows, Span)]
    edges = sorted({edge for span in spans for edge in (span.start, span.stop)})
    if len(edges) - 1 <= len(spans) == len(training):
        cuts = [Span(spans[0].n, *pair) for pair in pairwise(edges)]
        return {s: [cut for cut in cuts if s.start <= cut.start < s.stop] for s in spans}
    parts = {rows: rows.excluded if isinstance(rows, Others) else Others(rows) for rows in training}
    if not (len(parts) == len(training) and _is_partition(list(parts.values()))):
        return {}
    return {rows: [parts[other] for other in training if other is not rows] for rows in training}


def _is_partition(parts: Sequence[RowSet]) -> bool:
    """A repeated row, on either side of a fold, makes a part's size wrong, and so fails here."""
    n = parts[0].n
    if sum(part.size for part in parts) != n or any(part.size <= 0 for part in parts):
        return False
    numbered = [part for part in parts if isinstance(part, Numbered)]
    numbers = {part.number for part in numbered if part.number_of is numbered[0].number_of}
    if len(numbers) == len(parts):
        return True
    for rows in blocks(n):
        counts = np.zeros(len(rows), np.int64)
        for part in parts:
            counts += part.count(rows)
        if (counts != 1).any():
            return False
    return True
