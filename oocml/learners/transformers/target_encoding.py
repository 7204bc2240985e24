"""`TargetEncoder`: training rows get out-of-fold encodings, and all others the full ones."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import OrdinalEncoder

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Request, Stage, Step
from oocml.engine.statistic import Accumulator
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.estimators import replacing
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.training_rows import ForTrainingRows
from oocml.learners.steps.transform import Steps, Transform
from oocml.sources.base import blocks
from oocml.sources.batches import Batch, Rows, is_frame, is_polars, n_rows, take
from oocml.splitting.folds import check_tested_once, untested
from oocml.splitting.rowsets import RowSet
from oocml.splitting.splitters import KFold, StratifiedKFold
from oocml.statistics.category_targets import CategoryTargets, TargetValues
from oocml.statistics.counts import CategoryCounts
from oocml.statistics.scatter import Floats

_MOST_UNENCODED = 0.04  # forward folds may leave this share of the rows without an encoding
_FEW_CELLS = 1 << 15  # so many encodings are computed at once, or kept for each inner fold


class Slots(Step):
    """Each value's place in one table of all the features' categories.

    A feature's slots are one for a missing value, one for an unknown one, and then its categories.
    """

    name = "TargetEncoder"

    def __init__(self, distinct_rows: Batch) -> None:
        encoder = OrdinalEncoder(
            dtype=np.float64,
            handle_unknown="use_encoded_value",
            unknown_value=-1,
            encoded_missing_value=-2,
        )
        self.encode = Transform(encoder.set_output(transform="default").fit(distinct_rows))
        self.categories = encoder.categories_
        sizes = [len(each) + 2 for each in self.categories]
        self.count, self.firsts = sum(sizes), np.cumsum([2, *sizes[:-1]])
        self.of_categories = [
            first
            + np.array(
                [
                    -2 if isinstance(v, float | np.floating) and v != v else n
                    for n, v in enumerate(each)
                ]
            )
            for first, each in zip(self.firsts, self.categories, strict=True)
        ]

    def apply(self, batch: FoldBatch) -> FoldBatch:
        return batch.with_features(self.encode.apply(batch).X.astype(np.int64) + self.firsts)


class Encodings:
    """Computes the encodings of slots on demand. Many classes' counts take less room than those."""

    def __init__(self, sums: CategoryTargets, encoder: Any) -> None:
        self.table, self.origin = sums.table, sums.origin
        self.target_type, self.smooth = encoder.target_type_, encoder.smooth
        count, total, squares = self._moments(self.table.sum(axis=0, dtype=float))
        self.mean = total / count
        self.variance = squares / count - self.mean**2

    def _moments(self, rows: Floats) -> tuple[Floats, ...]:
        """The count, and each target's sum and sum of squares, for rows of the table."""
        if self.target_type == "continuous":
            return rows[..., :1], rows[..., 1:2], rows[..., 2:]
        counts = rows.sum(axis=-1, keepdims=True)
        if self.target_type == "multiclass":
            return counts, rows, rows
        codes = np.arange(rows.shape[-1], dtype=float)[:, None]
        return counts, rows @ codes, rows @ codes**2

    def __getitem__(self, slots: Rows) -> Floats:
        """The encodings of these slots, with a last axis for the targets."""
        counts, sums, squares = self._moments(self.table[slots].astype(float))
        with np.errstate(divide="ignore", invalid="ignore"):
            smooth = self.smooth
            if smooth == "auto":  # the variance within the category, against that of all rows
                smooth = (squares / counts - (sums / counts) ** 2).clip(0) / self.variance
            encodings = (sums + smooth * self.mean) / (counts + smooth)
        return np.asarray(np.where(np.isfinite(encodings), encodings, self.mean) + self.origin)

    def by_target(self, slots: Rows) -> Floats:
        found = np.empty((len(self.mean), len(slots)))
        for block in blocks(len(slots), max(1, _FEW_CELLS // len(self.mean))):
            found[:, block] = self[slots[block]].T
        return found

    def for_lookup(self) -> Encodings | Floats:
        """A table of all encodings, unless it would be large and larger than the counts."""
        n_slots, n_targets = len(self.table), len(self.mean)
        is_small = n_targets == 1 or n_slots * n_targets <= _FEW_CELLS
        return self[np.arange(n_slots)] if is_small else self


class Encode(Transform):
    """The encoder's `transform`, which itself would go through all categories for each batch."""

    def __init__(
        self, encoder: Any, slots: Slots, encodings: Encodings | Floats, example: Batch
    ) -> None:
        super().__init__(encoder)
        self.slots, self.encodings, self.example = slots, encodings, encoder.transform(example)

    def apply(self, batch: FoldBatch) -> FoldBatch:
        if is_polars(self.example):
            return super().apply(batch)
        return self.as_output(batch, self.encodings[self.slots.apply(batch).X])

    def as_output(self, batch: FoldBatch, encoded: Floats) -> FoldBatch:
        X = encoded.reshape(len(encoded), -1)
        if not is_frame(self.example):
            return batch.with_features(X)
        index = batch.X.index if is_frame(batch.X) else None
        return batch.with_features(pd.DataFrame(X, index, self.example.columns))


class CrossFitted(ForTrainingRows):
    def __init__(self, encode: Encode, folds: Sequence[tuple[RowSet, Encodings | Floats]]) -> None:
        super().__init__(encode)
        self.encode, self.folds = encode, folds

    def apply(self, batch: FoldBatch) -> FoldBatch:
        slots = self.encode.slots.apply(batch).X
        encoded = np.empty((len(slots), self.encode.example.shape[1])).reshape(*slots.shape, -1)
        for test, encodings in self.folds:
            tested = test.has(batch.rows)
            encoded[tested] = encodings[slots[tested]]
        return self.encode.as_output(batch, encoded)


class TargetEncoding(Fit):
    """One pass finds the categories, and one sums y over the test rows of each inner fold."""

    way = Way.EXACT
    can_pause = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        remedy = "Put it inside a MultiOutput estimator."
        context.fold.targets.check_one_output("TargetEncoder", remedy)
        self.context = context
        self.categories = context.summarize(partial(CategoryCounts))
        are_wanted = estimator.target_type != "continuous"
        self.labels = context.summarize(partial(TargetValues, are_wanted), ["X", "y"])
        self.parts_summed: dict[RowSet, Accumulator[CategoryTargets]] = {}
        self.waiting = [self.categories, self.labels]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return isinstance(estimator.categories, str)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return replace(super().plan(estimator, context), passes=[Stage.STATISTICS] * 2)

    def proceed(self) -> Sequence[Learner]:
        if self.parts_summed:
            self._set_encodings()
            return ()
        self._set_categories()
        encoder, fold = self.estimator, self.context.fold
        cv, stratify = self._splitter(), encoder.target_type_ != "continuous"
        inner = fold.split(cv, stratify=stratify, purge=False)
        if fold.walks_forward(cv):
            # The earliest rows are split again, so that few are left with nothing before them.
            with suppress(ValueError):  # they have too few distinct times
                while (earliest := inner[0][0]).rows.size > _MOST_UNENCODED * fold.rows.size:
                    inner = earliest.split(cv, stratify=False) + inner
        self.splits = [(train.parts, test) for train, test in inner]
        tests = [test for _, test in inner]
        if fold.walks_forward(cv):
            self.splits.append(([], untested(tests, fold.rows)))
        else:
            check_tested_once(tests, fold.rows, "TargetEncoder")
        targets = tuple(encoder.classes_.tolist()) if stratify else ()
        origin = 0.0 if targets else float(np.ravel(encoder.target_mean_)[0])
        self.make = partial(CategoryTargets, self.slots.count, targets, origin)
        steps = (*self.before.training, self.slots)
        for parts, test in self.splits:
            for part in {*parts, test} - self.parts_summed.keys():
                request = Request(Stage.STATISTICS, part, steps, frozenset({"X", "y"}))
                self.parts_summed[part] = Accumulator(self.make, request)
        return list(self.parts_summed.values())

    def _set_categories(self) -> None:
        """Find the categories and the classes by the encoder's own `fit` on stand-in rows."""
        distinct, labels = self.categories.result.distinct_rows(), self.labels.result
        assert labels.values is not None
        rows = np.arange(max(n_rows(distinct), 2 * len(labels.values)))
        X, kind = take(distinct, rows % n_rows(distinct)), self.estimator.target_type
        with replacing(
            self.estimator,
            target_type="continuous" if kind == "auto" and labels.is_continuous else kind,
        ):
            self.estimator.fit(X, labels.values[rows % len(labels.values)])
        self.slots, self.example = Slots(distinct), take(distinct, slice(1))
        self.estimator.categories_ = self.slots.categories  # equal, and held only once
        del self.estimator.encodings_  # those of the stand-in rows would only take room

    def _splitter(self) -> Any:
        encoder = self.estimator
        if not isinstance(encoder.cv, Integral) or self.context.fold.has_groups_or_time:
            return encoder.cv
        # scikit-learn 1.9 deprecates these two parameters, and then shuffles without a seed.
        shuffle, seed = getattr(encoder, "shuffle", True), getattr(encoder, "random_state", None)
        if seed is None or isinstance(seed, str):
            seed = self.context.fold.seed_for("TargetEncoder")
        kind = KFold if encoder.target_type_ == "continuous" else StratifiedKFold
        return (
            kind(int(encoder.cv), shuffle=True, random_state=seed)
            if shuffle
            else kind(int(encoder.cv))
        )

    def _set_encodings(self) -> None:
        encoder, folds = self.estimator, self.splits
        full = self._encodings([test for _, test in folds])
        means = full.mean + full.origin
        encoder.target_mean_ = means if encoder.target_type_ == "multiclass" else means[0]
        encoder.encodings_ = [
            row for own in self.slots.of_categories for row in full.by_target(own)
        ]
        self.encodings = full.for_lookup()
        self.by_fold = [
            (test, self._encodings(parts).for_lookup() if parts else self._means_alone(test))
            for parts, test in folds
        ]
        accumulators: list[Any] = [self.categories, self.labels, *self.parts_summed.values()]
        self.seconds, self.parts_summed = sum(each.seconds for each in accumulators), {}

    def _means_alone(self, rows: RowSet) -> Floats:
        """The encodings of these rows if all their categories were new."""
        found = self._encodings([rows])
        return np.broadcast_to(found.mean + found.origin, (self.slots.count, len(found.mean)))

    def _encodings(self, parts: Sequence[RowSet]) -> Encodings:
        sums = self.make()
        for part in parts:
            sums.merge(self.parts_summed[part].statistic)
        return Encodings(sums, self.estimator)

    @cached_property
    def step(self) -> Encode:
        return Encode(self.estimator, self.slots, self.encodings, self.example)

    @cached_property
    def steps(self) -> Steps:
        training = CrossFitted(self.step, self.by_fold)
        return Steps((*self.before.training, training), (*self.before.prediction, self.step))
