"""scikit-learn's histogram boosting, which grows its trees on bins in a mapped file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Request, Stage
from oocml.engine.pulling import Passes
from oocml.engine.storage.scratch_arrays import empty_columns
from oocml.engine.storage.spill import Spill
from oocml.learners.base import PlanContext, params_of
from oocml.learners.in_memory.tables import load_targets, places_of, with_all_categories
from oocml.learners.models.boosting.fit import AfterRound, Boosting, trees_in_round
from oocml.learners.models.boosting.pages import page_bytes, pages
from oocml.learners.models.boosting.responses import SharedTrees
from oocml.learners.plan import FitPlan
from oocml.learners.sizes import Size
from oocml.sklearn_private.histogram import (
    BIN_SAMPLE_ROWS,
    BinnedFit,
    first_rounds,
    link_of,
    sums_of_rounds,
)
from oocml.sources.batches import Batch, Rows
from oocml.sources.staging.scratch import Scratch
from oocml.splitting.rowsets import from_indices

_BIN_OPTIONS = (
    "categorical_features",
    "class_weight",
    "early_stopping",
    "max_bins",
    "random_state",
    "validation_fraction",
)


class HistogramBoosting(Boosting):
    count_parameter = "max_iter"

    @classmethod
    def first_rounds(cls, model: Any, n_rounds: int) -> Any:
        return first_rounds(model, n_rounds)

    def share_trees(self, counts: Sequence[int]) -> SharedTrees:
        return _HistogramTrees(self.estimator, counts, link_of(self.estimator))

    def can_go_on(self) -> bool:
        return bool(self.estimator.max_features == 1)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, size, listed = (
            super().plan(estimator, context),
            context.size,
            estimator.categorical_features,
        )
        # A further pass finds all the categories. A DataFrame may declare them by its types.
        by_types = isinstance(listed, str) and (size is None or size.is_frame)
        has_categories = by_types or not isinstance(listed, str | None)
        depends_on = "whether X has categories" if has_categories else ""
        return replace(plan, passes=[Stage.PULL] * 2, depends_on=depends_on)

    @classmethod
    def scratch_per_row(cls, size: Size, memory: int) -> float:
        sample = 16 * min(1, BIN_SAMPLE_ROWS / size.n_rows)
        return size.n_values * max(2, sample)  # in stored order, and in training order

    @classmethod
    def held_per_row(cls, size: Size, n_classes: int) -> int:
        return 80 + 16 * trees_in_round(n_classes)

    def bin_options(self) -> Any:
        return [getattr(self.estimator, name, None) for name in _BIN_OPTIONS]

    def train(
        self, passes: Passes, head: FoldBatch, held_out: Spill, after_round: AfterRound | None
    ) -> None:
        once = passes.resources.once
        rows = once("rows", lambda: _TrainingRows(passes, self.asked, self.scratch))
        validation = (batch.X for batch in held_out) if held_out else None
        fit = BinnedFit(self.estimator, rows, once, after_round, validation)
        examples = once("examples", lambda: self._with_all_categories(passes, fit, head.X))
        targets = once("targets", lambda: load_targets(passes, self.asked))
        weights = params_of(self.params, targets).get("sample_weight")
        fit.run(examples, targets["y"], weights, self.earlier)

    def _with_all_categories(self, passes: Passes, fit: BinnedFit, examples: Batch) -> Batch:
        columns = fit.categorical_columns(examples)
        most = len(columns) * 256  # scikit-learn refuses more categories than this
        return with_all_categories(passes, self.asked, examples, columns, most)


class _HistogramTrees(SharedTrees):
    def sums(self, X: Batch) -> Sequence[NDArray[Any]]:
        return list(sums_of_rounds(self.model, X, self.counts))


class _TrainingRows:
    """A fold's rows for `BinnedFit`, which knows them by their places in the splitter's order."""

    def __init__(self, passes: Passes, request: Request, scratch: Scratch) -> None:
        self.passes, self.scratch = passes, scratch
        self.request = replace(request, fields=frozenset({"X"}))

    def read(
        self, convert: Callable[[Batch], NDArray[Any]], positions: Rows | None = None
    ) -> Callable[[Rows], NDArray[Any]]:
        every = self.request.rows
        rows = (
            every
            if positions is None
            else from_indices(every.n, np.unique(every.indices()[positions]))
        )
        matrix, arrived, end = None, np.empty(rows.size, np.int64), 0
        batches = self.passes.batches(replace(self.request, rows=rows))
        with closing(pages(batches, page_bytes(self.passes))) as read:
            for page in read:
                values = convert(page["X"])
                if matrix is None:
                    matrix = empty_columns((rows.size, values.shape[1]), values.dtype, self.scratch)
                span = slice(end, end := end + len(values))
                matrix[span], arrived[span] = values, page[""]
        assert matrix is not None
        return partial(self._select, matrix, arrived)

    def _select(self, matrix: NDArray[Any], arrived: Rows, positions: Rows) -> NDArray[Any]:
        if np.array_equal(wanted := self.request.rows.indices()[positions], arrived):
            return matrix
        places = places_of(wanted, arrived)
        chosen = empty_columns((len(places), matrix.shape[1]), matrix.dtype, self.scratch)
        for source, target in zip(
            matrix.T, chosen.T, strict=True
        ):  # so that files are read in order
            source.take(places, out=target, mode="clip")
        return chosen
