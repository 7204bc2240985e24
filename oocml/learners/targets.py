"""What must be known of the target before training: its classes, and where they lie."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.multioutput import MultiOutputClassifier

from oocml.engine.dataset import Dataset
from oocml.loading.mixing import Strata
from oocml.loading.strata import tails_of
from oocml.sources.base import blocks, scan
from oocml.sources.batches import Rows, to_numpy
from oocml.splitting.locating import Locator
from oocml.splitting.rowsets import Others, RowSet, Span
from oocml.views.labels import check_discrete, check_present


class Targets:
    """Facts about y, found without reading X. The classes are those of all rows, not of a fold."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._counted: dict[RowSet, list[Rows]] = {}

    @cached_property
    def n_outputs(self) -> int:
        if "y" not in self.data:
            raise ValueError('This model needs y. Pass y, or open the data with y="...".')
        return self.data.n_outputs

    def check_one_output(self, name: str, remedy: str) -> None:
        if self.n_outputs != 1:
            raise ValueError(f"{name} takes one column of y; got {self.n_outputs}. {remedy}")

    def _tables(self) -> Iterator[tuple[Rows, NDArray[Any]]]:
        for rows, batch in scan(self.data.field("y")):
            yield rows, to_numpy(batch).reshape(len(rows), -1)

    @cached_property
    def per_output(self) -> list[NDArray[Any]]:
        if self.n_outputs == 1:
            return [np.sort(self.data.population.classes.values)]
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
        """Count the given rows of each class, separately for each output."""
        return self._counted.get(within) or self._count([within])[within]

    def count_ahead(self, row_sets: Sequence[RowSet]) -> None:
        """Find the `counts` of all these in one reading of y."""
        self._counted |= self._count([rows for rows in row_sets if rows not in self._counted])

    def _count(self, row_sets: Sequence[RowSet]) -> dict[RowSet, list[Rows]]:
        if self.n_outputs == 1:
            order = self.data.population.classes.values.argsort()
            return {rows: [each[order]] for rows, each in self._count_classes(row_sets).items()}
        found = {each: [np.zeros(len(c), np.int64) for c in self.per_output] for each in row_sets}
        for rows, table in self._tables() if found else ():
            for within, counts in found.items():
                columns = table[within.places(rows)].T
                for total, classes, column in zip(counts, self.per_output, columns, strict=True):
                    total += np.bincount(np.searchsorted(classes, column), minlength=len(classes))
        return found

    def _count_classes(self, row_sets: Sequence[RowSet]) -> dict[RowSet, Rows]:
        population, totals = self.data.population, self.data.population.classes.counts
        is_all = {each: isinstance(each, Span) and each.size == each.n for each in row_sets}
        # A fold's training rows are counted by its test rows, which are fewer.
        counted = {e: e.excluded if isinstance(e, Others) else e for e in row_sets if not is_all[e]}
        found = {each: totals * (is_all[each] or isinstance(each, Others)) for each in row_sets}
        for rows in blocks(self.data.n if counted else 0):
            codes, locator = population.class_codes(rows), Locator(rows)
            for each, members in counted.items():
                counts = np.bincount(codes[locator.places(members)], minlength=len(totals))
                found[each] += counts if members is each else -counts
        return found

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
            population = self.data.population
            least_rows = np.zeros(len(population.classes.values))
            return Strata(lambda rows: population.class_codes(rows)[:, None], least_rows)
        return tails_of(self.data.field("y"))
