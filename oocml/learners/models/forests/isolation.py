"""`IsolationForest`, whose trees draw a few hundred rows each."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_array

from oocml.engine.learner import Request, Stage, Step
from oocml.engine.pulling import Passes
from oocml.engine.statistic import Accumulator
from oocml.learners.base import FitContext, PlanContext
from oocml.learners.estimators import replacing
from oocml.learners.models.forests.sampled import SampledTrees
from oocml.learners.plan import FitPlan
from oocml.sklearn_private.trees import isolation_draw, record_isolation_draws, record_path_lengths
from oocml.sources.base import blocks
from oocml.sources.batches import Batch, Rows, is_sparse, take
from oocml.statistics.columns import Accepts
from oocml.statistics.quantiles import Quantiles, Sketches

_AUTO_DRAWS = 256


class IsolationTrees(SampledTrees):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.allowance = context.fold.allowance

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return True

    @classmethod
    def n_draws(cls, estimator: Any, n_rows: int) -> int:
        wanted = _AUTO_DRAWS if estimator.max_samples == "auto" else estimator.max_samples
        return min(int(wanted), n_rows) if isinstance(wanted, Integral) else int(wanted * n_rows)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, for_offset = super().plan(estimator, context), estimator.contamination != "auto"
        return replace(plan, passes=[*plan.passes, *[Stage.PULL] * 2 * for_offset])

    def grow(self, passes: Passes) -> Generator[None, None, None]:
        forest, n_rows = self.estimator, self.asked.rows.size
        if not hasattr(forest, "estimators_"):  # this gives each tree its seed and its features
            if isinstance(random := forest.random_state, np.random.RandomState):
                for rows in blocks(n_rows - 1):  # `fit` first draws a number for each row
                    random.uniform(size=len(rows))
            with replacing(forest, max_samples=1, contamination="auto", n_jobs=None, verbose=0):
                forest.fit(take(passes.head(self.asked).X, slice(1)))
        forest.max_samples_ = self.n_draws(forest, n_rows)
        forest.estimator_.max_depth = math.ceil(math.log2(max(forest.max_samples_, 2)))
        record_isolation_draws(forest, n_rows, forest.max_samples_, self.load_weights(passes))
        yield from self.grow_in_groups(passes, partial(isolation_draw, forest), self._prepare_rows)
        record_path_lengths(forest)
        if forest.contamination != "auto":
            forest.offset_ = self._quantile_of_scores(passes, forest.contamination)

    def keep(self, tree: Any) -> None:
        self.estimator.estimators_[self.n_done] = tree

    def _prepare_rows(self, table: dict[str, Batch], positions: Rows) -> Callable[[int], Any]:
        forest = self.estimator
        X = check_array(table.pop("X"), "csr", dtype=np.float32, ensure_all_finite=False)

        def grow_tree(number: int) -> Any:
            drawn, counts = np.unique(isolation_draw(forest, number), return_counts=True)
            own, features = X[positions.searchsorted(drawn)], forest.estimators_features_[number]
            own = own[:, features] if len(features) < X.shape[1] else own
            tree = copy.copy(forest.estimators_[number])
            tree.max_depth = forest.estimator_.max_depth
            # The splits are random, so y need only tell the rows apart.
            y = np.random.default_rng(number).random(len(drawn))
            return tree.fit(own.tocsc() if is_sparse(own) else own, y, counts, check_input=False)

        return grow_tree

    def _quantile_of_scores(self, passes: Passes, level: float) -> float:
        quantiles, rows = Quantiles([level]), self.asked.rows
        request = Request(Stage.STATISTICS, rows, (*self.asked.steps, _Scores(self.estimator)))
        while True:
            make = partial(Sketches, Accepts(), self.allowance, quantiles.pivots, rows.size)
            passes.run_within(reader := Accumulator(make, request))
            if (found := quantiles.narrow(reader.statistic)) is not None:
                return float(found.item())


class _Scores(Step):
    name = "IsolationForest.score_samples"

    def __init__(self, forest: Any) -> None:
        self.forest = forest

    def __call__(self, X: Batch) -> Batch:
        return self.forest.score_samples(X)[:, None]
