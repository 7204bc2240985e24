"""Nearest neighbours. The model is its training rows, which lie in a mapped file in scratch.

That file has no name, and lasts as long as the model's array does. So a model that the user keeps
works after the run, and its pickle holds the rows themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner
from oocml.engine.statistic import Statistic
from oocml.engine.storage.scratch_arrays import mapped_rows
from oocml.engine.storage.spill import Spill, check_spill
from oocml.learners.base import Fit, FitContext, PlanContext, StepReport, Summarizing, weights_field
from oocml.learners.estimators import ByValue
from oocml.learners.in_memory.tables import places_of
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.neighbors import NeighborSearch, is_searchable
from oocml.scoring.fitted import Fitted
from oocml.sizes import format_bytes
from oocml.sklearn_private.neighbors import has_tree, set_training_rows
from oocml.sources.batches import Batch, concat, is_sparse, take
from oocml.sources.staging.scratch import Scratch
from oocml.warning_filters import caught_warnings

# For each training row: its target, and its norm or its place in a tree, whose nodes add a byte for
# each column.
_HELD_BYTES = 18


class StoredRows(Statistic):
    """The rows of X in scratch, with their numbers and targets in memory."""

    uses_scratch = True
    example: Batch = None

    def __init__(self, scratch: Scratch) -> None:
        self.added: list[Any] = []
        self.merged, self.dtypes = Spill(scratch), set[Any]()
        self.targets: list[tuple[Any, Any]] = []

    def add(self, batch: FoldBatch) -> None:
        self.example = take(batch.X, np.arange(1))
        self.added.append(check_array(batch.plain_X, "csr", input_name="X"))
        self.targets.append((batch.rows.copy(), np.array(batch.y)))

    def merge(self, other: Self) -> None:
        self.example = other.example if self.example is None else self.example
        self.merged.join(other.merged)
        self.merged.extend(other.added)
        self.dtypes |= other.dtypes | {X.dtype for X in other.added}
        self.targets += other.targets


class Indexing(Summarizing):
    """Gives a model its training rows, in the splitter's order, by its own `fit`."""

    merges_parts, takes_y = False, True

    def statistic(self) -> partial[StoredRows]:
        return partial(StoredRows, self.context.fold.scratch)

    def finish(self, stored: StoredRows) -> None:
        model, fold, first = self.estimator, self.context.fold, stored.merged[0]
        rows, y = concat(stored.targets)
        dtype = np.result_type(*stored.dtypes)
        if _gets_tree(model, first.shape[1], is_sparse(first)):
            dtype = np.dtype(float)  # or the tree would copy the rows into memory
        X = mapped_rows(stored.merged, dtype, fold.scratch)
        if not np.array_equal(rows, wanted := fold.rows.indices()):
            order = places_of(wanted, rows)
            pieces = (X[each] for each in np.array_split(order, len(stored.merged)))
            X, y = mapped_rows(pieces, dtype, fold.scratch), y[order]
        assert_all_finite(y, input_name="y")
        with config_context(assume_finite=True):  # each batch was checked
            model.fit(sparse.csr_array(X.shape) if is_sparse(X) else X, y)
        if is_sparse(X):
            set_training_rows(model, X)
        validate_data(model, stored.example, y, skip_check_array=True)
        self.search = NeighborSearch(model)


class Neighbors(Fit):
    """Candidates that differ only in how the neighbours vote share the rows and the search."""

    way = Way.EXACT
    can_pause = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        weights_field(estimator, context.params)
        common = _without_vote(estimator)
        key = Indexing, context.before, ByValue.of(common.get_params()).digest
        self.indexing = context.fold.shared(key, Indexing, common, context)
        self.waiting = [self.indexing]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return is_searchable(estimator)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        weights_field(estimator, context.params)
        name, run, size = type(estimator).__name__, context.run, context.size
        rows = f"all {size.n_rows:,}" if size else "all"
        cost = (
            f"{name} measures the distance from each row that it predicts to {rows} training "
            "rows, so its time is quadratic: twice the rows take four times as long."
        )
        held = _HELD_BYTES
        if run and size and size.n_features:
            if not size.may_widen and _gets_tree(estimator, size.n_features, size.is_sparse):
                held += size.n_features
                cost = (
                    f"{name} searches a tree of {rows} training rows for each row that it "
                    "predicts. That is quick for few columns, and nears quadratic time for many."
                )
            needed = int(size.row_bytes * size.n_rows)
            cost += f" Each fold keeps roughly {format_bytes(needed)} in scratch."
            if not size.rows_vary:
                check_spill(run.data.loader.scratch, [needed] * 2 * run.n_folds, "the folds' rows")
        return FitPlan(estimator, cls.way, needs_size=True, bytes_per_row=held, cost=cost)

    def proceed(self) -> Sequence[Learner]:
        own = vars(self.estimator)
        own.update({**vars(self.indexing.estimator), **own})
        self.seconds = self.indexing.seconds
        return ()

    def fitted(self) -> Fitted:
        return self.indexing.search.for_voter(self.estimator, self.before.prediction)

    def report(self, path: str = "") -> list[StepReport]:
        model = self.estimator
        held = _HELD_BYTES + model.n_features_in_ * has_tree(model)
        return [row._replace(bytes_per_row=held) for row in super().report(path)]


def _without_vote(model: Any) -> Any:
    return clone(model).set_params(n_neighbors=1, weights="uniform", n_jobs=None)


def _gets_tree(model: Any, n_features: int, is_sparse: bool) -> bool:
    if is_sparse:
        return False
    with caught_warnings():
        return has_tree(_without_vote(model).fit(np.zeros((4, n_features)), np.zeros(4)))
