"""Views with equally many rows of each class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oocml.sources.batches import Rows
from oocml.sources.containers import as_source
from oocml.views.labels import read_labels
from oocml.views.selection import Selected
from oocml.views.view import ObsView


class Resampled(Selected):
    """A selection that cross-validation must be able to recognise, however it is sliced."""

    def __repr__(self) -> str:
        name = "oversample" if len(self) >= len(self.base) else "undersample"
        return f"{name}({self.base!r})"


def oversample(view: Any, *, random_state: int | None = 0) -> ObsView:
    """Repeat rows of the rarer classes until each is as frequent as the commonest.

    This reads `y` alone. Cross-validation refuses the result, as copies of a row would fall on
    both sides of a split: use `class_weight` there.

    >>> oversample((np.arange(4), np.array([0, 0, 0, 1])))["y"].load()
    array([0, 0, 0, 1, 1, 1])
    """
    return _balance(ObsView(view), max, random_state)


def undersample(view: Any, *, random_state: int | None = 0) -> ObsView:
    """Drop random rows of the commoner classes until each is as frequent as the rarest.

    This reads `y` alone. Cross-validation refuses the result, as its test rows would not have
    the real class frequencies: use `class_weight` there.

    >>> undersample((np.arange(4), np.array([0, 0, 0, 1])))["y"].load()
    array([0, 1])
    """
    return _balance(ObsView(view), min, random_state)


def _balance(view: ObsView, choose: Callable[[Rows], int], random_state: int | None) -> ObsView:
    if not len(view):
        raise ValueError("Balancing classes needs at least one row; the view is empty.")
    labels = read_labels(as_source(view["y"]))
    target = choose(labels.counts)
    rng = np.random.default_rng(random_state)
    chosen = []
    for rows in np.split(np.argsort(labels.codes, kind="stable"), np.cumsum(labels.counts)[:-1]):
        copies, extra = divmod(target, len(rows))
        chosen += [np.tile(rows, copies), rng.choice(rows, extra, replace=False)]
    return ObsView(Resampled(as_source(view), np.sort(np.concatenate(chosen))))
