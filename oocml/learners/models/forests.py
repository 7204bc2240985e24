"""Forests with `max_samples`: each tree draws from all training rows, and many share a pass."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.parallel import Parallel, delayed

from oocml.engine.learner import Stage
from oocml.engine.pulling import Passes
from oocml.learners.base import FitContext, PlanContext, params_of
from oocml.learners.estimators import replacing
from oocml.learners.in_memory.tables import load_table, load_targets, with_all_categories
from oocml.learners.models.own_forests import InMemoryForest
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.sizes import format_bytes
from oocml.sklearn_private import encode_categories, grow_on_categories, record_forest_draws
from oocml.sklearn_private.versions import FORESTS_DRAW_BY_WEIGHT
from oocml.sources.batches import Batch, Rows, concat, is_sparse, n_rows, take, to_numpy
from oocml.splitting.rowsets import from_indices


class Bootstrap:
    """The positions among the training rows that scikit-learn draws for each tree."""

    def __init__(self, max_samples: float, n_rows: int, weights: NDArray[Any] | None) -> None:
        self.factors = None if FORESTS_DRAW_BY_WEIGHT else weights
        weights = weights if FORESTS_DRAW_BY_WEIGHT else None
        self.n_rows, self.weights = n_rows, weights
        self.n_draws = _n_draws(max_samples, n_rows if weights is None else weights.sum())
        if weights is not None:
            self.cumulative = np.cumsum(weights / weights.sum())
            self.cumulative /= self.cumulative[-1]

    def draw(self, tree: Any) -> Rows:
        random = np.random.RandomState(tree.random_state)
        if self.weights is None:
            return random.randint(0, self.n_rows, self.n_draws)
        return self.cumulative.searchsorted(random.random_sample(self.n_draws), side="right")

    def groups(self, trees: list[Any], most_rows: int) -> Iterator[tuple[list[Any], Rows]]:
        """Yield groups of trees whose rows fit in memory, each with the positions of those rows."""
        if self.n_rows <= most_rows:
            yield trees, np.arange(self.n_rows)
            return
        start, drawn = 0, np.arange(0)
        for number, tree in enumerate(trees):
            own = np.unique(self.draw(tree))
            if len(joined := np.union1d(drawn, own)) > most_rows and number > start:
                yield trees[start:number], drawn
                start, joined = number, own
            drawn = joined
        yield trees[start:], drawn


def _n_draws(max_samples: float, total: float) -> int:
    if isinstance(max_samples, Integral):
        return int(max_samples)
    return max(
        1, int(max_samples * total) if FORESTS_DRAW_BY_WEIGHT else round(max_samples * total)
    )


class Forest(InMemoryForest):
    way = Way.SAMPLED

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.classes: list[NDArray[Any]] = []  # each output's classes among the training rows
        if is_classifier(estimator):
            targets = context.fold.targets
            counts = targets.counts(context.fold.rows)
            self.classes = [c[n > 0] for c, n in zip(targets.per_output, counts, strict=True)]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(estimator.bootstrap and estimator.max_samples)

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int) -> None:
        n_draws = _n_draws(estimator.max_samples, size.n_rows)
        tree = replace(size, n_rows=min(size.n_rows, n_draws))
        if tree.surely_exceeds(memory):
            raise ValueError(
                f"The rows of one tree must fit in memory={format_bytes(memory)!r}, and "
                f"max_samples={estimator.max_samples!r} draws {n_draws:,}, which need about "
                f"{format_bytes(tree.needed_bytes)}. Use max_samples="
                f"{max(1, int(0.9 * size.rows_within(memory))):_} or less, or raise memory to "
                f"{format_bytes(1.1 * tree.needed_bytes)}."
            )

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, run, size = super().plan(estimator, context), context.run, context.size
        if run and size and size.surely_fits(run.budget.memory):
            return plan
        n_passes = 1
        if run and size and (held := size.rows_within(run.budget.memory)) < size.n_rows:
            # A pass serves more draws than the rows that it holds, since some are drawn twice.
            draws_in_pass = -size.n_rows * math.log1p(-held / size.n_rows)
            n_trees = max(1, draws_in_pass // _n_draws(estimator.max_samples, size.n_rows))
            n_passes = math.ceil(int(estimator.n_estimators) / n_trees)
        return replace(plan, passes=[Stage.PULL] * n_passes, depends_on="the rows that trees draw")

    def group(self) -> None:
        return None

    def pull(self, passes: Passes) -> None:
        forest, rows, head = self.estimator, self.asked.rows, passes.head(self.asked)
        bootstrap = Bootstrap(forest.max_samples, rows.size, self._weights(passes))
        size = Size.of(head, rows.size)
        self.check_size(forest, size, self.memory)
        self._make_trees(take(head.X, slice(1)), head.y)
        if self._has_categories:
            columns = np.flatnonzero(forest.is_categorical_)
            self._make_trees(with_all_categories(passes, self.asked, head.X, columns), head.y)
        threads = Parallel(forest.n_jobs or passes.n_threads, backend="threading")
        for trees, positions in bootstrap.groups(forest.estimators_, size.rows_within(self.memory)):
            drawn = replace(self.asked, rows=from_indices(rows.n, rows.at(positions)))
            X, y = self._as_trees_take(load_table(passes, drawn))
            threads(delayed(self._grow)(tree, X, y, bootstrap, positions) for tree in trees)
            del X, y
        record_forest_draws(forest, rows.size, bootstrap.n_draws, bootstrap.weights)
        self.ask(None)

    def _weights(self, passes: Passes) -> NDArray[Any] | None:
        """Each training row's chance to be drawn, unless all have the same."""
        by_class = getattr(self.estimator, "class_weight", None)
        by_class = None if by_class == "balanced_subsample" else by_class
        if by_class is None and not self.params:
            return None
        table = load_targets(passes, self.asked)
        y, weights = to_numpy(table["y"]), _sample_weight(params_of(self.params, table))
        if by_class == "balanced" and FORESTS_DRAW_BY_WEIGHT:
            by_class = [
                dict(
                    zip(
                        c,
                        compute_class_weight(by_class, classes=c, y=labels, sample_weight=weights),
                        strict=True,
                    )
                )
                for c, labels in zip(self.classes, y.reshape(len(y), -1).T, strict=True)
            ]
            by_class = by_class if len(by_class) > 1 else by_class[0]
        if by_class is None:
            return weights
        found: NDArray[Any] = compute_sample_weight(by_class, y) * (
            1 if weights is None else weights
        )
        return found

    @property
    def _has_categories(self) -> bool:
        return getattr(self.estimator, "is_categorical_", None) is not None

    def _make_trees(self, examples: Batch, targets: Any) -> None:
        """Fit on a few stand-in rows, to give the forest its attributes and each tree its seed."""
        n = max(n_rows(examples), 2 * max(map(len, self.classes), default=1))
        y = np.ones((n, targets[:1].size))
        if self.classes:
            y = np.column_stack([np.resize(each, n) for each in self.classes])
        forest, X = self.estimator, take(examples, np.arange(n) % n_rows(examples))
        with replacing(forest, max_samples=1, class_weight=None, n_jobs=None, warm_start=False):
            forest.fit(X, y[:, 0] if y.shape[1] == 1 else y)

    def _as_trees_take(self, table: dict[str, Batch]) -> tuple[Batch, NDArray[Any]]:
        """Convert X to float32 and classes to codes. Added rows show each tree every class."""
        X = table.pop("X")
        X = encode_categories(self.estimator, X) if self._has_categories else X
        X = check_array(X, "csr", dtype=np.float32, ensure_all_finite=False)
        y = to_numpy(table["y"]).reshape(X.shape[0], -1)
        if self.classes:
            n = max(map(len, self.classes))
            columns = zip(self.classes, y.T, strict=True)
            y = np.column_stack(
                [np.r_[c.searchsorted(own), np.arange(n) % len(c)] for c, own in columns]
            )
            X = concat([X, take(X, np.zeros(n, int))])
        if is_sparse(X):
            X = X.tocsc()
            X.sort_indices()
        return X, y.astype(np.float64)

    def _grow(self, tree: Any, X: Batch, y: NDArray[Any], bootstrap: Bootstrap, held: Rows) -> None:
        drawn = held.searchsorted(bootstrap.draw(tree))
        weights: NDArray[Any] = np.bincount(drawn, minlength=len(y))
        if bootstrap.factors is not None:
            weights = weights * np.pad(bootstrap.factors[held], (0, len(y) - len(held)))
        if getattr(self.estimator, "class_weight", None) == "balanced_subsample":
            weights = weights * compute_sample_weight("balanced", y, indices=drawn)
        # A fraction refers to all the training rows, not only to those that are loaded.
        counts = {
            name: max(least, math.ceil(share * bootstrap.n_rows))
            for name, least in (("min_samples_leaf", 1), ("min_samples_split", 2))
            if not isinstance(share := getattr(tree, name), Integral)
        }
        with replacing(tree, **counts):
            if self._has_categories:
                grow_on_categories(self.estimator, tree, X, y, weights.astype(float))
            else:
                tree.fit(X, y, sample_weight=weights)


def _sample_weight(params: Mapping[str, Any]) -> NDArray[Any] | None:
    weights = params.get("sample_weight")
    return None if weights is None else to_numpy(weights).astype(np.float64).ravel()
