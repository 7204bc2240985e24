"""All that a splitter may know of the data: its length, labels, groups and times."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.multiclass import type_of_target

from oocml.sources.base import Source, load
from oocml.sources.batches import Rows, to_numpy
from oocml.splitting.clock import has_clock
from oocml.splitting.series import count_series, series_labels
from oocml.views.labels import Factorized, read_labels

# Up to this many rows, a byte is kept for each where that saves reading a field again.
MOST_HELD_ROWS = 1 << 24


@dataclass
class Population:
    n: int
    y: Source | None = None
    groups: Source | None = None
    time: Source | None = None
    source: Source | None = None  # for the series and the times of windows
    # Whether an outer splitter went by time rather than by groups; None if it did neither.
    by_clock: bool | None = None

    @property
    def has_clock(self) -> bool:
        return self.source is not None and has_clock(self.source, self.time)

    def follows_clock(self) -> bool:
        """Whether a split for which the user has named no splitter goes by time."""
        if not self.has_clock or self.groups is None:
            return self.has_clock
        if self.by_clock is None:
            raise ValueError(
                "The data has both groups and a time, and a split can respect only one. To test on "
                "later times, pass cv=oocml.WalkForward() or Holdout(shuffle=False). To test on "
                "new groups, pass cv=GroupKFold() or Holdout(shuffle=True). Where there is no cv "
                "to pass, as for validation rows, leave out groups or time."
            )
        return self.by_clock

    @property
    def is_large(self) -> bool:
        return self.n > MOST_HELD_ROWS

    def grouped(self) -> Population:
        """This population, with each series of windows as a group if it has no other groups."""
        if self.groups is not None or self.source is None or count_series(self.source) < 2:
            return self
        return replace(self, groups=series_labels(self.source))

    @cached_property
    def labels(self) -> Factorized:
        """The classes with every row's code, which only stratifying needs."""
        return self._read_labels(with_codes=True)

    @cached_property
    def classes(self) -> Factorized:
        """The classes and their counts. For large data, the rows' codes are left out."""
        is_held = not self.is_large or "labels" in vars(self)
        return self.labels if is_held else self._read_labels(with_codes=False)

    def class_codes(self, rows: Rows) -> NDArray[Any]:
        """The position of each row's class in `classes.values`."""
        if len(self.classes.codes):
            return self.classes.codes.take(rows)
        assert self.y is not None
        y = to_numpy(load(self.y, rows)).reshape(-1)
        return np.asarray(pd.Index(self.classes.values).get_indexer(y))

    def _read_labels(self, *, with_codes: bool) -> Factorized:
        if self.y is None:
            raise ValueError('This needs class labels. Pass y, or open the data with y="...".')
        labels = read_labels(self.y, discrete=True, with_codes=with_codes)
        if type_of_target(labels.values) not in ("binary", "multiclass"):
            raise ValueError(
                "Unknown label type: "
                f"class labels must be all integers or all strings; got {labels.values[:5]!r}. "
                "Convert them with view.map."
            )
        return labels
