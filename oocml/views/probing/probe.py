"""Refusing a function whose output for a row depends on the other rows of its batch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from oocml.sources.batches import (
    Batch,
    Rows,
    concat,
    is_pandas,
    leaves,
    map_leaves,
    n_rows,
    nbytes,
    take,
)
from oocml.sources.row_size import bytes_per_row
from oocml.sources.spec import spec_of
from oocml.views.probing.cells import Cells, missing_cells
from oocml.views.probing.generators import GeneratorStates

Function = Callable[[Batch], Batch]

_WINDOW_ROWS, _WINDOW_BYTES = 4096, 4 << 20  # limits on the input that is tried again
_SAMPLE_ROWS, _SAMPLE_BYTES = 32, 1 << 20  # limits on the output that is compared
_SEARCHED_BYTES = 1 << 16  # how much output is searched for an unusual row
_REPEATS = 10  # a function that is random only at times must show it within so many calls
_LEAST_COUNTED_ROWS = 4


class _IsRandom(Exception):
    """The same batch gave two outputs, so no comparison tells anything."""


class RowProbe:
    """Calls a function, and at times checks that a row's output does not depend on its batch.

    It does so at calls 1, 2, 4, 8 and so on, and when a column first has a missing value.
    """

    def __init__(self, name: str) -> None:
        self.name, self.n_calls = name, 0
        self.is_random = self.is_refused = False
        self.columns_with_gaps: set[Hashable] = set()
        self.first_row: Batch = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "first_row": None}

    def call(self, fn: Function, batch: Batch) -> Batch:
        if self.is_refused:
            raise self._refusal()
        if self.is_random or not _is_batch(batch) or not n_rows(batch):
            return fn(batch)
        self.n_calls += 1
        gaps = {k: row for k, row in missing_cells(batch) if k not in self.columns_with_gaps}
        if not gaps and self.n_calls.bit_count() > 1:
            return fn(batch)
        window = _window(batch, around=min(gaps.values(), default=0))
        gaps = {column: row - window.start for column, row in gaps.items() if row in window}
        self.columns_with_gaps.update(gaps)
        given = take(batch, np.asarray(window))  # a copy, as the function may change its input
        output, states = fn(batch), GeneratorStates(fn)
        # The function may reject the trial rows or give incomparable output; that is no error.
        with suppress(Exception), np.errstate(all="ignore"):
            try:
                if n_rows(output) == n_rows(batch):
                    expected = take(output, slice(window.start, window.stop))
                    if self._fails(fn, given, expected, list(gaps.values())):
                        self.is_refused = True
            except _IsRandom:
                self.is_random = True
        states.restore(was_random=self.is_random)
        if self.is_refused:
            raise self._refusal()
        return output

    def _fails(self, fn: Function, given: Batch, expected: Batch, gaps: list[int]) -> bool:
        first = self.first_row
        if first is None:
            self.first_row, few = take(given, np.array([0])), np.arange(min(4, n_rows(given)))
            if not Cells(fn(_copy(given, few))).equals(Cells(fn(_copy(given, few)))):
                raise _IsRandom
        if n_rows(given) > 1 and _Experiment(fn, given, expected, gaps).shows_dependence():
            return True
        # In a sorted file, the rows of any one batch may be too much alike to show it.
        if first is None:
            return False
        if spec_of(first) != spec_of(last := take(given, slice(-1, None))):
            return _uses_codes(fn, first, given, expected)
        pair = concat([first, last])
        return _Experiment(fn, pair, fn(_copy(pair, np.arange(2))), []).shows_dependence()

    def _refusal(self) -> ValueError:
        return ValueError(
            "A step, a map or a filter gets one batch at a time, so it must treat each row alone, "
            f"but what {self.name} gives for a row depends on the other rows of its batch. Compute "
            "lags, ranks, fills and the statistics of groups beforehand, in polars or DuckDB, and "
            "pass that query as the data. To scale columns or to number categories, put a scaler "
            "or an encoder in a Pipeline."
        )


def _uses_codes(fn: Function, first: Batch, given: Batch, expected: Batch) -> bool:
    """Whether the output changes with the list of categories, where each batch has its own."""
    joined = concat([first, given])
    if not is_pandas(joined) or "category" not in map(str, np.ravel(joined.dtypes)):
        return False
    apart = Cells(concat([fn(_copy(first, np.arange(1))), expected]))
    return apart.differs(Cells(fn(joined.reset_index(drop=True))), like=apart)


def _is_batch(value: Any) -> bool:
    """Whether a value is a batch. A step in a nested Pipeline may get anything."""
    return all(getattr(leaf, "shape", ()) or isinstance(leaf, list) for leaf in leaves(value))


def _window(batch: Batch, around: int) -> range:
    n, row_bytes = n_rows(batch), max(1, bytes_per_row(take(batch, slice(8))))
    size = min(n, _WINDOW_ROWS, max(2, int(_WINDOW_BYTES / row_bytes)))
    start = min(max(0, around - size // 2), n - size)
    return range(start, start + size)


def _copy(batch: Batch, rows: Rows, labels: Rows | None = None) -> Batch:
    """Copy rows, optionally with other rows' index labels, since a join needs distinct ones."""

    def chosen(leaf: Any) -> Any:
        if not is_pandas(leaf):
            return take(leaf, rows)
        return take(leaf, rows).set_axis(leaf.index[rows if labels is None else labels])

    return map_leaves(chosen, batch)


class _Experiment:
    """A batch whose output is known, and the selections of its rows that are tried again."""

    def __init__(self, fn: Function, batch: Batch, output: Batch, gaps: list[int]) -> None:
        self.fn, self.batch, self.output, self.n = fn, batch, output, n_rows(batch)
        row_bytes = max(1, nbytes(take(output, slice(1))))
        size = min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes)
        step = 1 if self.n < 4 else max(2, self.n // max(2, size))
        self.evenly_spaced = np.arange(self.n)[::-step][::-1]
        self.sample = np.union1d(self.evenly_spaced, np.array(gaps[:size], np.int64))
        self.sampled = Cells(take(output, self.sample))
        unusual = Cells(take(output, slice(2 + _SEARCHED_BYTES // row_bytes))).most_unusual_row()
        self.lone_rows = list(dict.fromkeys([unusual, self.n // 2, self.n - 1, *gaps[:1]]))

    def shows_dependence(self) -> bool:
        if not self._differs_in_small_batches():
            return False
        self.output = self._call(np.arange(self.n))  # the first output may come from a larger batch
        self._check_repeats(1)
        selections = (*np.reshape(self.lone_rows, (-1, 1)), self.sample)
        tests: list[Callable[[], bool]] = [partial(self._differs_in_place, s) for s in selections]
        for test in [*tests, self._counts_rows]:
            if all(test() for _ in range(_REPEATS)):
                self._check_repeats(_REPEATS)
                return True
        return False

    def _differs_in_place(self, kept: Rows) -> bool:
        """Whether these rows change when copies of them take the places of all others.

        Positions and the batch size stay the same, so rounding and seeded noise do too.
        """
        places = np.arange(self.n)
        return self._differs(kept, kept.take(kept.searchsorted(places), mode="clip"), places, kept)

    def _differs_in_small_batches(self) -> bool:
        backwards = self.sample[::-1]
        if self._differs(backwards, backwards, backwards, np.arange(len(backwards))):
            return True
        # The number of copies varies, so that it cannot always be the size of the row's group.
        labels = (np.arange(row, row + 2 + k % 2) % self.n for k, row in enumerate(self.lone_rows))
        return any(
            self._differs(each[:1], np.full_like(each, each[0]), each, [0])
            for each in (each[: self.n] for each in labels)
        )

    def _counts_rows(self) -> bool:
        """Whether the output depends on the size of the batch or on a row's number."""
        if len(rows := self.evenly_spaced) < _LEAST_COUNTED_ROWS:
            return False
        return Cells(take(self.output, rows)).differs_evenly(Cells(self._call(rows)))

    def _differs(self, wanted: Any, rows: Rows, labels: Rows, places: Any) -> bool:
        """Whether the `wanted` rows have another output at these places in a batch of `rows`."""
        with suppress(Exception):
            found = Cells(take(self._call(rows, labels), np.asarray(places)))
            return Cells(take(self.output, np.asarray(wanted))).differs(found, like=self.sampled)
        return False

    def _check_repeats(self, times: int) -> None:
        expected = Cells(take(self.output, self.sample))
        for _ in range(times):
            if not expected.equals(Cells(take(self._call(np.arange(self.n)), self.sample))):
                raise _IsRandom

    def _call(self, rows: Rows, labels: Rows | None = None) -> Batch:
        output = self.fn(_copy(self.batch, rows, labels))
        if any(n_rows(leaf) != len(rows) for leaf in leaves(output)):
            raise ValueError("The output has another number of rows, so they cannot be matched.")
        return output
