"""Forests whose trees each draw few rows. A pass loads the rows of as many trees as fit."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oocml.engine.learner import Stage
from oocml.engine.pulling import Passes
from oocml.learners.base import PlanContext
from oocml.learners.estimators import replacing
from oocml.learners.in_memory.tables import load_table
from oocml.learners.models.forests.bootstrap import Bootstrap, count_draws
from oocml.learners.models.forests.growing import Growing, fit_tree, least_rows
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.sizes import format_bytes
from oocml.sources.batches import Batch, Rows, concat, is_sparse, take
from oocml.sources.threads import in_threads
from oocml.splitting.rowsets import from_indices

Draw = Callable[[int], Rows]  # the positions among the training rows for the tree of this number
# Takes some rows and their positions, and returns what grows the tree of a number from them.
Prepare = Callable[[dict[str, Batch], Rows], Callable[[int], Any]]


class SampledTrees(Growing):
    """The trees that scikit-learn would grow in memory, from the rows that it would draw."""

    way = Way.SAMPLED

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(estimator.bootstrap and estimator.max_samples)

    @classmethod
    def n_draws(cls, estimator: Any, n_rows: int) -> int:
        return count_draws(estimator.max_samples, n_rows)

    @classmethod
    def size_of_tree(cls, estimator: Any, size: Size) -> Size:
        return replace(size, n_rows=min(size.n_rows, cls.n_draws(estimator, size.n_rows)))

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int) -> None:
        if (tree := cls.size_of_tree(estimator, size)).surely_exceeds(memory):
            raise ValueError(
                f"The rows of one tree must fit in memory={format_bytes(memory)!r}, and "
                f"max_samples={estimator.max_samples!r} draws {tree.n_rows:,}, which need about "
                f"{format_bytes(tree.needed_bytes)}. Use max_samples="
                f"{max(1, int(0.9 * size.rows_within(memory))):_} or less, or raise memory to "
                f"{format_bytes(1.1 * tree.needed_bytes)}."
            )

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, run, size = super().plan(estimator, context), context.run, context.size
        n_passes = 1
        if run and size and (held := size.rows_within(run.budget.memory)) < size.n_rows:
            # A pass serves more draws than the rows that it holds, since some are drawn twice.
            draws_in_pass = -size.n_rows * math.log1p(-held / size.n_rows)
            n_trees = max(1, draws_in_pass // cls.n_draws(estimator, size.n_rows))
            n_passes = math.ceil(int(estimator.n_estimators) / n_trees)
        return replace(plan, passes=[Stage.PULL] * n_passes, depends_on="the rows that trees draw")

    def group(self) -> None:
        return None

    def grow(self, passes: Passes) -> Generator[None, None, None]:
        bootstrap = self.start_forest(passes)
        yield from self.grow_in_groups(passes, bootstrap.draw, partial(self._prepare, bootstrap))

    def grow_in_groups(self, passes: Passes, draw: Draw, prepare: Prepare) -> Iterator[None]:
        rows = self.asked.rows
        size = Size.of(passes.head(self.asked), rows.size)
        self.check_size(self.estimator, size, self.memory)
        left = self.numbers[self.n_done :]
        for numbers, positions in _groups(left, draw, size.rows_within(self.memory)):
            drawn = replace(self.asked, rows=from_indices(rows.n, rows.at(positions)))
            grow_tree = prepare(load_table(passes, drawn), positions)
            for tree in in_threads(grow_tree, numbers, count=self.n_threads(passes)):
                self.keep(tree)
                yield
            del grow_tree

    def _prepare(
        self, bootstrap: Bootstrap, table: dict[str, Batch], positions: Rows
    ) -> Callable[[int], Any]:
        forest, padding = self.estimator, self.padding
        X, y = self.convert_X(table.pop("X")), np.r_[self.convert_y(table["y"]), padding]
        X = concat([X, take(X, np.zeros(len(padding), int))]) if len(padding) else X
        X = X.tocsc().sorted_indices() if is_sparse(X) else X

        def grow_tree(number: int) -> Any:
            tree, n = copy.copy(forest.estimators_[number]), len(positions)
            counts = np.bincount(positions.searchsorted(bootstrap.draw(number)), minlength=n)
            weights = np.pad(bootstrap.weights(counts, positions, y[:n]), (0, len(padding)))
            with replacing(tree, **least_rows(tree, bootstrap.n_rows)):
                fit_tree(forest, tree, X, y, weights)
            return tree

        return grow_tree


def _groups(numbers: range, draw: Draw, most_rows: int) -> Iterator[tuple[range, Rows]]:
    """Yield groups of trees whose rows fit in memory, each with the positions of those rows."""
    start, drawn = numbers.start, np.arange(0)
    for number in numbers:
        own = np.unique(draw(number))
        if len(joined := np.union1d(drawn, own)) > most_rows and number > start:
            yield range(start, number), drawn
            start, joined = number, own
        drawn = joined
    if numbers:
        yield range(start, numbers.stop), drawn
