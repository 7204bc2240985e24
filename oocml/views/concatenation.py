"""Views laid end to end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocml.moved import renaming
from oocml.sources.base import Layout, Link, Mask, Places, Source
from oocml.sources.batches import Batch, Rows, deal, gather
from oocml.sources.containers import as_source
from oocml.sources.spec import Spec, abridge, departure
from oocml.views.view import ObsView, derived_view


def concat(views: Iterable[Any]) -> ObsView:
    """One view of the rows of several, in order. All must have the same `spec`.

    >>> concat([np.array([1, 2]), np.array([3])])[::-1].load()
    array([3, 2, 1])
    """
    from oocml.sources.arrays.svmlight import check_one_first_index  # it imports SciPy

    if hasattr(views, "shape"):
        raise TypeError("concat takes a list of views, as in concat([first, second]); got one.")
    views = [ObsView(view) for view in views]
    if not views:
        raise ValueError("concat needs at least one view; got none.")
    joined = Concatenated([as_source(view) for view in views])
    check_one_first_index(joined.children)
    if joined.has_header:
        _ = joined.spec  # refuse a mismatch now, where that costs no read
    return derived_view(joined, *views)


class Concatenated(Source):
    """Several sources laid end to end."""

    children: tuple[Source, ...] = ()
    __setstate__ = renaming(parts="children")

    def __init__(self, children: Sequence[Source]) -> None:
        self.children = tuple(children)
        self.edges = np.cumsum([0, *map(len, children)])

    def __len__(self) -> int:
        return int(self.edges[-1])

    def read(self, rows: Rows) -> Batch:
        _ = self.spec
        return gather([child.read for child in self.children], self.edges, rows)

    def items(self, rows: Rows) -> list[Batch]:
        return list(gather([child.items for child in self.children], self.edges, rows))

    @cached_property
    def spec(self) -> Spec:
        filled = [(number, child) for number, child in enumerate(self.children) if len(child)]
        spec = (filled[0][1] if filled else self.children[0]).spec
        for number, child in filled[1:]:
            if problem := departure(spec, child.spec):
                raise ValueError(
                    f"Views to concatenate must have one spec, but in view {number} {problem}. "
                    "Convert it with view.map."
                )
        return spec

    @property
    def structure(self) -> Spec:
        return self.children[0].structure

    @cached_property
    def layout(self) -> Layout:
        layouts = [child.layout for child in self.children]
        return Layout(
            row_bytes=max(layout.row_bytes for layout in layouts),
            n_chunks=sum(layout.n_chunks for layout in layouts),
            chunk_rows=max(layout.chunk_rows for layout in layouts),
            run_bytes=max(layout.run_bytes for layout in layouts),
            built_bytes=max(layout.built_bytes for layout in layouts),
            direction=int(all(layout.direction == 1 for layout in layouts)),
            by_item=all(layout.by_item for layout in layouts),
        )

    @cached_property
    def _first_chunks(self) -> Rows:
        return np.cumsum([0, *(child.layout.n_chunks for child in self.children)])

    def place_of(self, rows: Rows) -> Places:
        chunks = np.empty(len(rows))
        for number, places, within in deal(self.edges, rows):
            chunks[places] = self._first_chunks[number] + self.children[number].place_of(within)
        return chunks

    def only(self, wanted: Collection[Hashable]) -> Source:
        children = [child.only(wanted) for child in self.children]
        # Children that cannot all drop the same fields would no longer join.
        shapes = {
            (type(s := child.structure), len(s) if isinstance(s, dict) else 0) for child in children
        }
        return Concatenated(children) if len(shapes) == 1 else self

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        children = [child.with_columns(names) for child in self.children]
        # Children that cannot all drop the same columns would no longer join.
        differ = any(
            departure(children[0].spec, child.spec) for child in children[1:] if len(child)
        )
        return self if differ else Concatenated(children)

    def rearranging(self, replace: Callable[[Source], Source]) -> Source:
        return Concatenated([replace(child) for child in self.children])

    def behind(self, rows: Rows) -> Iterator[Link]:
        for number, places, within in deal(self.edges, rows):
            yield Link(self.children[number], within, partial(_scatter, places, len(rows)))

    def __repr__(self) -> str:
        return f"concat([{abridge(self.children, 3)}])"


def _scatter(places: Rows, n: int, flags: Mask) -> Mask:
    scattered = np.zeros(n, bool)
    scattered[places] = flags
    return scattered
