"""Full trees on rows that do not fit. One pass copies the rows to scratch, for all the trees."""

from __future__ import annotations

import threading
from collections.abc import Generator, Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.learner import Request
from oocml.engine.pulling import Passes
from oocml.learners.base import FitContext, PlanContext, StepReport
from oocml.learners.in_memory.remedies import not_partitioned
from oocml.learners.models.forests.bootstrap import Bootstrap
from oocml.learners.models.forests.growing import Growing
from oocml.learners.models.forests.parts import Part, RowTable, stored_bytes, thread_share
from oocml.learners.models.forests.tree import PartitionedTree
from oocml.learners.models.forests.votes import Votes
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.sources.batches import Rows, is_increasing
from oocml.sources.staging.scratch import (
    Scratch,
    ScratchFile,
    check_room,
    free_bytes,
    scratch_folder,
)
from oocml.sources.threads import in_threads

_BYTES_PER_ROW = 20  # its number while it is stored, and the times that a tree has drawn it
_COPIES_FOR_TREE = 2  # the parts of a tree, and the parts of those, of all training rows


class PartitionedTrees(Growing):
    way = Way.PARTITIONED

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.scratch = context.fold.scratch

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not not_partitioned(estimator)

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int) -> None:
        """Rows of any size will do."""

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        if (run := context.run) and (size := context.size):
            row_bytes = stored_bytes(size, run.targets.n_outputs)
            _check_scratch(run.data.loader.scratch, row_bytes, run.data.n, size.n_rows)
        plan, depends_on = super().plan(estimator, context), "whether the forest is kept"
        return replace(plan, depends_on=depends_on, bytes_per_row=_BYTES_PER_ROW)

    def report(self, path: str = "") -> list[StepReport]:
        return [row._replace(bytes_per_row=_BYTES_PER_ROW) for row in super().report(path)]

    def group(self) -> Hashable:
        categories: Any = getattr(self.estimator, "categorical_features", None)
        return self.asked, self.tested, bool(self.classes), tuple(np.ravel(categories).tolist())

    def grow(self, passes: Passes) -> Generator[None, None, None]:
        forest, n_rows = self.estimator, self.asked.rows.size
        size, n_tested = Size.of(passes.head(self.asked), n_rows), _count_rows(self.tested)
        row_bytes, once = stored_bytes(size, passes.data.n_outputs), passes.resources.once
        once("room", partial(_check_scratch, self.scratch, row_bytes, n_rows + n_tested, n_rows))
        bootstrap = self.start_forest(passes)
        table, positions = once("rows", partial(self._store_training, passes, size))
        if forest.criterion == "poisson":
            _check_counts(table.y)
        test = None
        if self.tested:
            test, rows = once("tested", partial(self._store, passes, size, self.tested))
            order = slice(None) if is_increasing(rows) else np.argsort(rows)
            self.votes = self.votes or Votes.empty(rows[order], self._largest(table), self.scratch)
        stop = threading.Event()

        def grow_tree(number: int) -> Any:
            rows = self._rows_of_tree(table, positions, bootstrap, number)
            tree = PartitionedTree(forest, number, self.padding, stop).fit(rows)
            return tree if test is None else self._vote(tree, test, order)

        numbers, count = self.numbers[self.n_done :], self._most_threads(passes, row_bytes)
        with closing(in_threads(grow_tree, numbers, stop, count=count)) as results:
            for result in results:
                if self.votes is None:
                    self.keep(result)
                else:
                    self.votes.add(*result)
                del result
                yield

    def _largest(self, table: RowTable) -> NDArray[Any]:
        """A bound on the size of each entry in the value of a leaf."""
        if self.classes:
            return np.ones((len(self.classes), max(map(len, self.classes))))
        largest: NDArray[Any] = np.maximum(table.y.max(axis=0), -table.y.min(axis=0))
        return largest[:, None]

    def _most_threads(self, passes: Passes, row_bytes: float) -> int:
        """Each thread needs its share of the memory, and scratch for the parts of its tree."""
        for_tree = _COPIES_FOR_TREE * row_bytes * self.asked.rows.size
        in_scratch = max(1, int(free_bytes(scratch_folder(self.scratch)) / for_tree))
        return min(self.n_threads(passes), self.memory // thread_share(self.memory), in_scratch)

    def _store(
        self, passes: Passes, size: Size, requests: Sequence[Request]
    ) -> tuple[RowTable, Rows]:
        """Copy rows to scratch. Returns them, and their numbers in the order that they came in."""
        folder = scratch_folder(self.scratch)
        table = RowTable(
            _count_rows(requests), self.estimator.n_features_in_, size.is_sparse, folder
        )
        arrived = ScratchFile(folder)
        for request in requests:
            with closing(passes.batches(request)) as batches:
                for batch in batches:
                    n = len(batch.rows)
                    y = self.convert_y(batch.y) if "y" in request.fields else np.empty((n, 0))
                    table.add(self.convert_X(batch.X), y, np.ones(n))
                    arrived.append_array(batch.rows, np.int64)
        return table, arrived.as_array(np.int64)

    def _store_training(self, passes: Passes, size: Size) -> tuple[RowTable, Rows | slice]:
        """Returns the rows, and their positions in the splitter's order, by which trees draw."""
        table, arrived = self._store(passes, size, [self.asked])
        if np.array_equal(arrived, wanted := self.asked.rows.indices()):
            return table, slice(None)
        positions = np.empty(len(table), np.int64)
        positions[np.argsort(arrived, kind="stable")] = np.argsort(wanted, kind="stable")
        return table, positions

    def _rows_of_tree(
        self, table: RowTable, positions: Rows | slice, bootstrap: Bootstrap, number: int
    ) -> Part:
        counts = bootstrap.counts(number)[positions]
        weights = bootstrap.weights(counts, positions, table.y)
        return Part.whole(table, thread_share(self.memory), weights)

    def _vote(self, tree: Any, test: RowTable, order: Rows | slice) -> tuple[NDArray[Any], Rows]:
        leaves = np.empty(len(test), np.min_scalar_type(tree.tree_.node_count))
        for places, _, _ in Part.whole(test, thread_share(self.memory)).pieces():
            leaves[places] = tree.tree_.apply(test.X.find(places))
        return tree.tree_.value.copy(), leaves[order]


def _count_rows(requests: Sequence[Request]) -> int:
    return sum(request.rows.size for request in requests)


def _check_counts(y: NDArray[Any]) -> None:
    if y.min() < 0 or y.max() == 0:
        raise ValueError(
            'criterion="poisson" needs a y that is never negative and somewhere positive; got '
            f"values from {y.min():g} to {y.max():g}. Use another criterion."
        )


def _check_scratch(scratch: Scratch, row_bytes: float, n_stored: int, n_training: int) -> None:
    needed = row_bytes * (n_stored + _COPIES_FOR_TREE * n_training)
    check_room(scratch_folder(scratch), int(needed), "a forest's rows and the parts of one tree")
