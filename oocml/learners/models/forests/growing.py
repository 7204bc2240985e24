"""What the readers that grow a forest's trees have in common."""

from __future__ import annotations

import math
from collections.abc import Generator
from contextlib import closing
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import assert_all_finite, check_array

from oocml.engine.learner import Request
from oocml.engine.pulling import Count, Passes
from oocml.learners.base import FitContext, params_of
from oocml.learners.estimators import replacing
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.in_memory.tables import load_targets, with_all_categories
from oocml.learners.models.forests.bootstrap import Bootstrap, class_weight_of, with_class_weights
from oocml.learners.models.forests.room import available_bytes, check_room_for_trees
from oocml.learners.models.forests.votes import Votes
from oocml.sklearn_private.trees import encode_categories, grow_on_categories
from oocml.sources.batches import Batch, is_sparse, n_rows, take, to_numpy
from oocml.sources.threads import usable_cores


class Growing(InMemoryFit):
    """Grows the trees with the given `numbers`. Each `pull` ends with one, so that it is saved."""

    n_done = 0
    tested: tuple[Request, ...] = ()  # if any, each tree adds to their `votes` and is dropped
    votes: Votes | None = None
    available = math.inf  # the memory of the process that the trees go to

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.numbers, fold = range(estimator.n_estimators), context.fold
        self.n_forests = fold.run.n_folds - fold.number[0] if fold.is_fold else 1  # still to come
        self.classes: list[NDArray[Any]] = []  # each output's classes among the training rows
        if is_classifier(estimator):
            targets, counts = fold.targets, fold.targets.counts(fold.rows)
            self.classes = [c[n > 0] for c, n in zip(targets.per_output, counts, strict=True)]

    def grow(self, passes: Passes) -> Generator[None, None, None]:
        """Grow the trees that are left, and yield after each."""
        raise NotImplementedError

    def pull(self, passes: Passes) -> None:
        resources = passes.resources
        try:
            next(resources.once(self, lambda: resources.enter_context(closing(self.grow(passes)))))
            self.n_done += 1
        except StopIteration:
            self.ask(None)

    def keep(self, tree: Any) -> None:
        """Put the next tree in the forest. The first shows whether there is room for all."""
        if not self.n_done:
            n_trees = self.estimator.n_estimators - self.numbers.start
            check_room_for_trees(tree.tree_, n_trees * max(1, self.n_forests), self.available)
            check_room_for_trees(tree.tree_, len(self.numbers), available_bytes())
        self.estimator.estimators_[self.numbers[self.n_done]] = tree

    def work_done(self) -> Count:
        return Count(self.n_done, len(self.numbers), "trees")

    def n_threads(self, passes: Passes) -> int:
        n_jobs: int = self.estimator.n_jobs or passes.n_threads
        return n_jobs if n_jobs > 0 else max(1, usable_cores() + 1 + n_jobs)

    def load_weights(self, passes: Passes) -> NDArray[Any] | None:
        """The weights of all training rows, including those of their classes, if there are any."""
        if not (self.params or class_weight_of(self.estimator)):
            return None
        table = load_targets(passes, self.asked)
        if (weights := params_of(self.params, table).get("sample_weight")) is not None:
            weights = to_numpy(weights).astype(np.float64).ravel()
        if self.classes:
            weights = with_class_weights(self.estimator, to_numpy(table["y"]), weights)
        if weights is not None and not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise ValueError(
                "A forest needs finite weights, of which none is negative and some are positive; "
                f"got weights from {weights.min():g} to {weights.max():g}. Correct them."
            )
        found: NDArray[Any] | None = weights
        return found

    def start_forest(self, passes: Passes) -> Bootstrap:
        """Fit on a few stand-in rows, to give the forest its attributes and each tree its seed."""
        if not hasattr(forest := self.estimator, "estimators_"):
            head = passes.head(self.asked)
            self._fit_stand_in(take(head.X, slice(1)), head.y)
            if has_categories(forest):
                columns = np.flatnonzero(forest.is_categorical_)
                find = partial(with_all_categories, passes, self.asked, head.X, columns)
                self._fit_stand_in(passes.resources.once("categories", find), head.y)
        return Bootstrap(forest, self.asked.rows.size, self.load_weights(passes))

    def _fit_stand_in(self, examples: Batch, targets: Any) -> None:
        n = max(n_rows(examples), len(padding := self.padding))
        y = np.ones((n, targets[:1].size))
        if len(padding):
            y = np.column_stack([np.resize(each, n) for each in self.classes])
        forest, X = self.estimator, take(examples, np.arange(n) % n_rows(examples))
        quick = {"max_samples": forest.max_samples and 1, "n_jobs": None, "verbose": 0}
        with replacing(forest, class_weight=None, warm_start=False, **quick):
            forest.fit(X, y[:, 0] if y.shape[1] == 1 else y)

    @property
    def padding(self) -> NDArray[Any]:
        """The y of rows without weight, which show every class to a tree that lacks some.

        Each class comes twice, since scikit-learn warns of a y whose values are mostly distinct.
        """
        if not self.classes:
            return np.empty((0, getattr(self.estimator, "n_outputs_", 1)))
        n = 2 * max(map(len, self.classes))
        return np.column_stack([np.arange(n) % len(each) for each in self.classes])

    def convert_X(self, X: Batch) -> Batch:
        """X as the trees take it: as float32, with codes for categories."""
        X = encode_categories(self.estimator, X) if has_categories(self.estimator) else X
        finite = True if is_sparse(X) else "allow-nan"
        return check_array(X, "csr", dtype=np.float32, ensure_all_finite=finite, input_name="X")

    def convert_y(self, y: Batch) -> NDArray[np.float64]:
        """y as the trees take it: with a column for each output, and codes for classes."""
        y = to_numpy(y).reshape(n_rows(y), -1)
        if self.classes:
            y = np.column_stack([c.searchsorted(y[:, n]) for n, c in enumerate(self.classes)])
        assert_all_finite(converted := np.asarray(y, np.float64), input_name="y")
        return converted


def has_categories(forest: Any) -> bool:
    return getattr(forest, "is_categorical_", None) is not None


def least_rows(tree: Any, n_rows: int) -> dict[str, int]:
    """A tree's limits as counts. A fraction refers to all training rows, not to those loaded."""
    limits = {name: getattr(tree, name) for name in ("min_samples_leaf", "min_samples_split")}
    return {
        name: int(limit) if isinstance(limit, Integral) else max(least, math.ceil(limit * n_rows))
        for least, (name, limit) in enumerate(limits.items(), 1)
    }


def fit_tree(forest: Any, tree: Any, X: Batch, y: NDArray[Any], weights: NDArray[Any]) -> None:
    """Fit one of the forest's trees on converted rows."""
    if has_categories(forest):
        grow_on_categories(forest, tree, X, y, weights.astype(float))
    else:
        tree.fit(X, y, sample_weight=weights)
