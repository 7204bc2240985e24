"""`OneHotEncoder` and `OrdinalEncoder`."""

from __future__ import annotations

from functools import partial

from oocml.learners.base import Summarizing
from oocml.sklearn_private import fit_encoder_with_counts
from oocml.statistics.counts import CategoryCounts


class CategoryEncoding(Summarizing):
    """Fits on each column's distinct values, with their true counts for the infrequent ones."""

    only_counts = True

    def statistic(self) -> partial[CategoryCounts]:
        return partial(CategoryCounts)

    def finish(self, counts: CategoryCounts) -> None:
        n_rows = self.context.fold.rows.size
        fit_encoder_with_counts(self.estimator, counts.distinct_rows(), n_rows, counts.of)
