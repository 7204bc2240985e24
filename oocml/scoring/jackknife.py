"""A score with each block of its rows left out in turn, from which its interval follows.

The score of a block alone would not do: it is undefined where the block lacks a class, and it has
another scale if the metric is a total or the blocks differ in size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.scoring.holdout_blocks import N_BLOCKS, HoldoutBlocks
from oocml.scoring.metric import BoundMetric
from oocml.scoring.rank_counts import area_under_roc, average_precision, bin_edges, rank_counts
from oocml.scoring.tallies import Largest, Ranking, Tally, Whole, take_column
from oocml.sources.batches import Rows, concat, take, to_numpy
from oocml.warning_filters import caught_warnings

_FROM_COUNTS = {"roc_auc_score": area_under_roc, "average_precision_score": average_precision}
_MANY_ROWS = 100_000


class Jackknife(Tally):
    """Wraps a tally. Unless that keeps every prediction, there is also a tally for each block."""

    def __init__(self, make: Callable[[], Tally], blocks: HoldoutBlocks) -> None:
        self.make, self.blocks, self.tally = make, blocks, make()
        self.uses_scratch = self.tally.uses_scratch
        self.sizes = np.zeros(N_BLOCKS, np.int64)
        self.by_block: dict[int, Tally] = defaultdict(make)
        # Batches wait here, since a call of a metric on a twentieth of one is mostly overhead.
        self.held: list[tuple[Any, ...]] = []
        self.held_bytes = 0
        self.counts: NDArray[Any] | None = None  # by block, class and rank, once a metric asks

    def add(self, batch: FoldBatch) -> None:
        self.tally.add(batch)
        numbers = self.blocks.number_of(batch.rows)
        self.sizes += np.bincount(numbers, minlength=N_BLOCKS)
        if not isinstance(self.tally, Whole):
            response, y = to_numpy(batch.X), to_numpy(batch.y)
            weights = {} if batch.weights is None else {"sample_weight": batch.weights}
            self.held.append((numbers, response, y, weights))
            self.held_bytes += response.nbytes + y.nbytes + 8 * len(y) * len(weights)

    def merge(self, other: Self) -> None:
        self.tally.merge(other.tally)
        self.sizes += other.sizes
        for number, tally in other.by_block.items():
            self.by_block[number].merge(tally)
        self.held, self.held_bytes = self.held + other.held, self.held_bytes + other.held_bytes
        if self.held_bytes > self.blocks.held_bytes:
            self._sort_held()

    def _sort_held(self) -> None:
        if not self.held:
            return
        numbers, *columns = concat(self.held)
        self.held, self.held_bytes = [], 0
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            places = np.flatnonzero(numbers == number)
            self.by_block[number].add(FoldBatch(places, *(take(each, places) for each in columns)))

    def score(self, metric: BoundMetric) -> float:
        return self.tally.score(metric)

    def left_out(self, metric: BoundMetric, score: float) -> list[float]:
        """The metric without each block that has rows, given its `score` on all of them."""
        numbers, tally = np.flatnonzero(self.sizes), self.tally
        if len(numbers) < 2 or isinstance(tally, Largest):  # a maximum has no such interval
            return []
        with caught_warnings():
            if not isinstance(tally, Whole):
                self._sort_held()
                scores = _for_each(numbers, partial(self._merged_without, metric))
            elif (counts := self._rank_counts(metric)) is not None:
                from_counts = _FROM_COUNTS[str(metric.name)]
                scores = _for_each(numbers, lambda n: from_counts(np.delete(counts, n, 0).sum(0)))
            else:
                scores = self._from_predictions(tally, metric, score)
            if _is_total(score - scores, score):  # scale it to the size of the whole test set
                scores /= 1 - self.sizes[numbers] / self.sizes.sum()
        return list(map(float, scores))

    def _merged_without(self, metric: BoundMetric, left_out: int) -> float:
        merged = self.make()
        for number in sorted(self.by_block.keys() - {left_out}):
            merged.merge(self.by_block[number])
        return merged.score(metric)

    def _rank_counts(self, metric: BoundMetric) -> NDArray[Any] | None:
        """Each block's counts by rank, if the metric needs no more than those."""
        is_plain = metric.name in _FROM_COUNTS and metric.scorer.options.keys() <= {"pos_label"}
        if not (is_plain and isinstance(self.tally, Ranking)):
            return None
        if self.counts is None and (ranked := self.tally.ranked(metric)):
            rows, is_positive, scores, weights = ranked
            numbers, edges = self.blocks.number_of(rows), bin_edges(is_positive, scores)
            self.counts = np.array(
                [
                    rank_counts(is_positive[own], scores[own], take_column(weights, own), edges)
                    for own in (np.flatnonzero(numbers == number) for number in range(N_BLOCKS))
                ]
            )
        is_for_first = metric.option("pos_label", 1) == metric.classes[0]
        if self.counts is not None and is_for_first and metric.name == "average_precision_score":
            return self.counts[:, ::-1, ::-1]
        return self.counts

    def _from_predictions(self, tally: Whole, metric: BoundMetric, score: float) -> NDArray[Any]:
        columns = tally.gather()
        numbers, present = self.blocks.number_of(tally.gathered_rows), np.flatnonzero(self.sizes)

        def score_of(places: Rows) -> float:
            return metric.unsigned(*(take_column(column, places) for column in columns))

        if len(numbers) >= _MANY_ROWS:
            own = _for_each(present, lambda number: score_of(np.flatnonzero(numbers == number)))
            weights = np.bincount(numbers, columns[2])[present]
            if (scores := _if_linear(own, weights / weights.sum(), score)) is not None:
                return scores
        return _for_each(present, lambda number: score_of(np.flatnonzero(numbers != number)))


def _for_each(numbers: Iterable[int], score: Callable[[int], float]) -> NDArray[np.float64]:
    """The score for each block, or NaN where the metric rejects those rows."""
    scores = []
    for number in numbers:
        try:
            scores.append(float(to_numpy(score(number)).item()))
        except Exception:  # a user's metric may fail in any way without the rows that it expects
            scores.append(np.nan)
    return np.array(scores)


def _is_total(parts: NDArray[Any], score: float) -> bool:
    return bool(np.isclose(parts.sum(), score, rtol=1e-4, atol=0))


def _if_linear(own: NDArray[Any], shares: NDArray[Any], score: float) -> NDArray[Any] | None:
    """The scores without each block, if the score is the sum or nearly the mean of their `own`.

    On many rows most metrics are, and this spares them scoring nearly all rows for each block.
    """
    if _is_total(own, score):
        return np.asarray(score - own)
    mean = shares @ own
    without: NDArray[Any] = score + (mean - own) * shares / (1 - shares)
    standard_error = np.sqrt((len(own) - 1) * without.var())
    return without if abs(mean - score) <= standard_error / 2 else None
