"""What must be known of the target before training: its classes, and where they lie."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.multioutput import MultiOutputClassifier
from sklearn.preprocessing import StandardScaler

from oocml.engine.dataset import Dataset
from oocml.loading.mixing import Strata
from oocml.sources.base import blocks, load, scan
from oocml.sources.batches import Rows, is_record, to_numpy
from oocml.splitting.rowsets import RowSet
from oocml.views.labels import check_discrete, check_present

_TAIL_LEVELS = 12


class Targets:
    """Reads y alone. The set of classes is the one thing that is taken from all rows."""

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @cached_property
    def n_outputs(self) -> int:
        if "y" not in self.data:
            raise ValueError('This model needs y. Pass y, or open the data with y="...".')
        return self.data.n_outputs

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

    def strata(self, *, are_classes: bool) -> Strata | None:
        """What the shuffle must spread over an epoch; None if y is neither classes nor numbers."""
        if are_classes and self.n_outputs == 1:
            labels = self.data.population.labels
            return Strata(lambda rows: labels.codes[rows, None], np.zeros(len(labels.values)))
        spec = self.data.field("y").spec
        is_table = not is_record(spec) and None not in spec.shape
        return self._tails() if is_table and getattr(spec.dtype, "kind", "O") in "biuf" else None

    def _tails(self) -> Strata:
        """Values that lie 4 to 8 standard deviations from the mean, 8 to 16, and so on.

        A tail matters if it holds a twentieth of its output's variance.
        """
        y, scaler = self.data.field("y"), StandardScaler()
        for _, table in self._tables():
            scaler.partial_fit(np.nan_to_num(table.astype(float), posinf=0, neginf=0))

        def codes_of(rows: Rows) -> Rows:
            table = to_numpy(load(y, rows)).reshape(len(rows), -1)
            distance = (table - scaler.mean_) / scaler.scale_
            level = (np.frexp(distance)[1] - 2).clip(0, _TAIL_LEVELS - 1)
            first = 2 * _TAIL_LEVELS * np.arange(self.n_outputs)
            codes: Rows = first + 2 * level + (distance < 0)
            return codes

        least_rows = self.data.n / 20 / (1.5 * 2.0 ** np.arange(1, _TAIL_LEVELS + 1)) ** 2
        least_rows[0] = np.inf
        return Strata(codes_of, np.tile(least_rows.repeat(2), self.n_outputs))
