"""`KMeans`, by Lloyd's steps over all rows."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Request, Stage
from oocml.engine.statistic import Statistic
from oocml.learners.base import FitContext
from oocml.learners.estimators import replacing
from oocml.learners.models.clusters.fit import Clustering
from oocml.learners.models.clusters.labelling import Labelling
from oocml.learners.models.clusters.sample import StartingSample
from oocml.learners.models.exact.checks import check_weight
from oocml.sources.batches import concat, is_sparse, take, to_numpy
from oocml.statistics.clusters import Centres, Floats, sums_by_label
from oocml.statistics.columns import Accepts, Matrix, as_matrix
from oocml.statistics.moments import Moments
from oocml.statistics.weights import weights_or_ones
from oocml.warning_filters import caught_warnings

_LEAST_STARTS, _TRIALS = 3, 16  # both are cheap on a sample, and make a poor minimum rare
_STEPS_ON_SAMPLE = 30  # further ones would mostly fit its noise


class ClusterSums(Statistic):
    """The weight and the weighted sum of the rows that are nearest to each centre."""

    totals: Any = 0.0
    sums: Any = 0.0
    n_rows, inertia = 0, 0.0
    farthest: Any = None  # the distances, labels, weights and rows that empty clusters would get

    def __init__(self, centres: Centres, weights: str | None) -> None:
        self.centres, self.weights = centres, weights

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return self.centres.working_bytes(few_rows.X)

    def add(self, batch: FoldBatch) -> None:
        centres, weights = self.centres, weights_or_ones(batch, self.weights)
        X, n_clusters = centres.relative(as_matrix(batch.plain_X)), len(centres.points)
        squares = centres.squared_distances(X, labels := centres.nearest(X))
        self.n_rows += len(labels)
        sums = sums_by_label(X, labels, n_clusters, weights)
        totals = np.bincount(labels, weights, n_clusters)
        self._update(totals, sums, squares @ weights, (squares, labels, weights, X))

    def merge(self, other: Self) -> None:
        if other.n_rows:
            self.n_rows += other.n_rows
            self._update(other.totals, other.sums, other.inertia, other.farthest)

    def _update(self, totals: Any, sums: Matrix, inertia: Any, rows: Any) -> None:
        self.totals, self.sums = self.totals + totals, self.sums + sums
        self.inertia += inertia
        rows = rows if self.farthest is None else concat([self.farthest, rows])
        count = min(len(totals), len(rows[0]))
        self.farthest = take(rows, np.argpartition(-rows[0], count - 1)[:count])

    def means(self) -> tuple[Floats, Floats]:
        """The next centres and their weights. As in scikit-learn, a far row fills an empty one."""
        totals, sums = self.totals.copy(), to_numpy(self.sums).copy()
        squares, labels, weights, X = self.farthest
        empty = np.flatnonzero(totals == 0) if squares.any() else ()
        for cluster, place in zip(empty, np.argsort(-squares), strict=False):
            sums[cluster] = weights[place] * to_numpy(X[[place]])[0]
            sums[labels[place]] -= sums[cluster]
            totals[cluster] = weights[place]
            totals[labels[place]] -= weights[place]
        for number, total in enumerate(totals):
            sums[number] = sums[number] / total if total > 0 else sums[totals.argmax()]
        return sums.astype(X.dtype), totals

    def importance(self, X: Matrix, weights: Floats) -> Floats:
        """Prefer rows that are far from their centre or in a small cluster, as a coreset does.

        A uniform sample would miss them, although a few of them may hold much of the inertia.
        """
        X = self.centres.relative(X)
        squares = self.centres.squared_distances(X, labels := self.centres.nearest(X))
        # The farthest rows are drawn in any case, and would leave no share to the next farthest.
        inertia = max(self.inertia - self.farthest[0] @ self.farthest[2], 1e-6 * self.inertia)
        of_inertia = squares / (inertia or 1)
        of_cluster = 1 / np.where(self.totals, self.totals, 1)[labels] / len(self.totals)
        found: Floats = (1 + self.n_rows * weights * (of_inertia + of_cluster)) / 3
        return found


class Lloyd(Clustering):
    """From given centres, it takes scikit-learn's steps and stops where that does.

    Otherwise a uniform sample gives rough centres, which show the rows that matter most, and a
    sample of those gives the start. It stops once a step gains less than `tol` of the inertia.
    """

    usual_passes = (*[Stage.STATISTICS] * 10, Stage.SCORING)
    sums: ClusterSums | None = None  # those of the last step
    has_started = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.is_given = not (isinstance(estimator.init, str) or callable(estimator.init))
        if self.is_given:
            self.waiting = [self.gather(partial(Moments, Accepts(nan=False)))]
        else:
            self.waiting = [self.draw_sample(estimator.n_clusters, is_pilot=True)]

    def after(self, found: Any) -> Learner | None:
        if isinstance(found, Moments):
            return self._start_as_given(found)
        if isinstance(found, StartingSample):
            return self._start_from(found)
        if isinstance(found, ClusterSums):
            check_weight(found.totals.sum())
            if self.has_started:
                return self._step(found)
            return self.draw_sample(self.estimator.n_clusters, found.importance)
        self._finish(found)
        return None

    def _start_as_given(self, moments: Moments) -> Learner:
        model, example = self.estimator, moments.example
        self.least_shift = model.tol * moments.variance.mean()
        self.origin = 0.0 if is_sparse(example) else moments.mean.astype(moments.dtype)
        with caught_warnings():  # stand-in rows, on which it checks `init` and sets its attributes
            count = min(model.n_clusters, self.context.fold.rows.size)
            model.fit(take(example, np.zeros(count, int)))
        return self._first_step(to_numpy(model.init).astype(moments.dtype))

    def _start_from(self, sample: StartingSample) -> Learner | None:
        if sample.size.is_pilot and not sample.is_whole:
            self.origin = sample.rough_centres.origin
            return self.gather(partial(ClusterSums, sample.rough_centres, self.weights))
        self.fit_on(sample)
        return None if sample.is_whole else self._first_step(self.estimator.cluster_centers_)

    def find_start(self, X: Matrix, weights: Floats) -> None:
        model, init, n_init = self.estimator, self.estimator.init, self.estimator.n_init
        n_init = (1 if init == "k-means++" else 10) if n_init == "auto" else n_init
        init = partial(_seeds, weights) if init == "k-means++" else init
        options = {"n_init": max(n_init, _LEAST_STARTS), "max_iter": _STEPS_ON_SAMPLE}
        with replacing(model, init=init, copy_x=False, **options):
            model.fit(X, sample_weight=weights)

    def _first_step(self, points: Floats) -> Learner:
        self.estimator.n_iter_, self.has_started = 0, True
        centres = Centres(points - self.origin, self.origin)
        return self.gather(partial(ClusterSums, centres, self.weights))

    def _step(self, sums: ClusterSums) -> Learner:
        model, last, self.sums = self.estimator, self.sums, sums
        points, totals = sums.means()
        shifts = np.square(points - sums.centres.points).sum(axis=1)
        model.n_iter_ += 1
        if self.is_given:
            is_small = shifts.sum() <= self.least_shift
        else:
            is_small = shifts @ totals <= model.tol * sums.inertia
        keeps_rows = last is not None and np.array_equal(to_numpy(last.sums), to_numpy(sums.sums))
        if is_small or keeps_rows or model.n_iter_ == model.max_iter:
            return self._label(points)
        return self.gather(partial(ClusterSums, Centres(points, self.origin), self.weights))

    def _label(self, points: Floats) -> Learner:
        model, context, self.sums = self.estimator, self.context, None
        model.cluster_centers_ = points + self.origin
        fields, weights = context.fields - {"y"}, context.params.get("sample_weight")
        request = Request(Stage.SCORING, context.fold.rows, self.before.training, fields)
        return Labelling(model, request, weights, context.may_be_kept, self.origin)

    def _finish(self, labelling: Labelling) -> None:
        labelling.set_attributes(self.estimator)
        if not labelling.is_used.all():
            self.context.fold.run.warn(
                f"KMeans found only {labelling.is_used.sum()} distinct clusters for n_clusters="
                f"{self.estimator.n_clusters}, perhaps since few rows differ. Lower n_clusters.",
                ConvergenceWarning,
            )


def _seeds(weights: Floats, X: Matrix, n_clusters: int, random_state: Any) -> Any:
    """k-means++, with more trials for each centre than all rows could afford."""
    options = {"sample_weight": weights, "random_state": random_state, "n_local_trials": _TRIALS}
    return kmeans_plusplus(X, n_clusters, **options)[0]
