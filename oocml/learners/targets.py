"""The classes of a classifier's target, which `partial_fit` must be told before it starts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.multioutput import MultiOutputClassifier

from oocml.engine.dataset import Dataset
from oocml.sources.base import blocks, scan
from oocml.sources.batches import Rows, to_numpy
from oocml.splitting.rowsets import RowSet
from oocml.views.labels import check_discrete, check_present


class Targets:
    """Reads y alone. The set of classes is the one thing that is taken from all rows."""

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @cached_property
    def n_outputs(self) -> int:
        if "y" not in self.data:
            raise ValueError('This model needs y. Pass y, or open the data with y="...".')
        return int(np.prod([size or 1 for size in self.data.field("y").spec.shape]))

    def _tables(self) -> Iterator[tuple[Rows, NDArray[Any]]]:
        for rows, batch in scan(self.data.field("y")):
            yield rows, to_numpy(batch).reshape(len(rows), -1)

    @cached_property
    def per_output(self) -> list[NDArray[Any]]:
        if self.n_outputs == 1:
            return [np.sort(self.data.population.labels.values)]
        found: list[Any] = []
        for rows, table in self._tables():
            check_present(table, rows, "y")
            check_discrete(table)
            found = [np.union1d(*pair) for pair in zip(found or table.T, table.T, strict=True)]
        return found

    def classes_for(self, classifier: Any) -> Any:
        """The `classes` argument in the form that this classifier takes."""
        if isinstance(classifier, MultiOutputClassifier):
            return self.per_output
        return self.per_output[0] if self.n_outputs == 1 else np.arange(self.n_outputs)

    def counts(self, within: RowSet) -> list[Rows]:
        """For each output, the rows of each class among some rows."""
        counts = [np.zeros(len(classes), np.int64) for classes in self.per_output]
        if self.n_outputs == 1:
            labels = self.data.population.labels
            for rows in blocks(self.data.n):
                codes = labels.codes[rows[0] : rows[-1] + 1][within.places(rows)]
                counts[0] += np.bincount(codes, minlength=len(labels.values))
            return [counts[0][labels.values.argsort()]]
        for rows, table in self._tables():
            columns = table[within.places(rows)].T
            for total, classes, column in zip(counts, self.per_output, columns, strict=True):
                total += np.bincount(np.searchsorted(classes, column), minlength=len(classes))
        return counts

    def absent(self, within: RowSet) -> list[Any]:
        pairs = zip(self.per_output, self.counts(within), strict=True)
        return [label for classes, counts in pairs for label in classes[counts == 0].tolist()]

    def balanced_weights(self, within: RowSet) -> dict[Any, float]:
        counts = self.counts(within)[0]
        weights = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
        weights[counts == 0] = 1
        return dict(zip(self.per_output[0].tolist(), weights.tolist(), strict=True))
