"""One split that leaves every group whole."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from oocml.sources.base import Source, blocks
from oocml.sources.batches import Rows
from oocml.splitting.rowsets import Bits, Fold
from oocml.views.labels import Factorized, read_labels


def hold_out_groups(
    source: Source, n_train: int, n_test: int, classes: Factorized | None, rng: Any
) -> Fold:
    """Groups go to the test side until it has its rows, and then to the training side.

    They come in the order of `GroupShuffleSplit`, or last first if there is no `rng`.
    """
    groups = read_labels(source, "groups")
    if (n_groups := len(groups.values)) < 2:
        raise ValueError(
            "Holding out whole groups needs two of them, and the data has one. Leave out groups."
        )
    order = np.arange(n_groups)[::-1]
    if rng is not None:
        order = groups.values.argsort()[rng.permutation(n_groups)]
    if classes is not None:
        order = _stratified(order, groups, classes)
    ends = groups.counts[order].cumsum()
    count = min(int(ends.searchsorted(n_test)) + 1, n_groups - 1)
    stop = ends.searchsorted(ends[count - 1] + n_train) + 1
    is_training, is_test = np.zeros((2, n_groups), bool)
    is_test[order[:count]] = is_training[order[count:stop]] = True
    return Fold(Bits(is_training[groups.codes]), Bits(is_test[groups.codes]))


def _stratified(order: Rows, groups: Factorized, classes: Factorized) -> Rows:
    """An order in which each class is spread evenly. A group counts for its rarest class."""
    rarity = classes.counts.argsort(kind="stable").argsort()
    rarest = np.full(len(order), len(rarity))
    for rows in blocks(len(groups.codes)):
        np.minimum.at(rarest, groups.codes[rows], rarity[classes.codes[rows]])
    sizes = pd.Series(groups.counts[order])
    by_class = sizes.groupby(rarest[order])
    places = (by_class.cumsum() - sizes / 2) / by_class.transform("sum")
    return order[np.argsort(places.to_numpy(), kind="stable")]
