"""One tree on more rows than fit in memory, after Gieseke and Igel (2018).

A *top tree* is grown on a sample of a node's rows, and routes all of them into parts in scratch.
A part that fits gets a full tree, and a larger one gets a top tree of its own. scikit-learn grows
all of these. They are joined into one tree, whose nodes record all the rows that reach them.
"""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oocml.learners.models.forests.criteria import Criterion
from oocml.learners.models.forests.growing import fit_tree, least_rows
from oocml.learners.models.forests.parts import Part, RowTable, Selection, differs_from
from oocml.sklearn_private.trees import NodeSummaries, Tree, graft, prune, single_leaf

_EPSILON = np.finfo(float).eps
_LEAST_SHARE = 1 / 4  # of a sample, for a split to be chosen from it
# A split may respect the least size of a leaf in the sample, but not among all rows. The next
# attempt then multiplies that size by the next margin.
_MARGINS = (1, 1.25, 2, 8, 64)


class OpenNode(NamedTuple):
    """A node that is still to be split, or to be made a leaf."""

    part: Part
    summary: NodeSummaries  # of this node alone
    depth: int

    @property
    def n_rows(self) -> int:
        return int(self.summary.n_node_samples[0])

    @property
    def weight(self) -> float:
        return float(self.summary.weighted_n_node_samples[0])


class PartitionedTree:
    """Grows the forest's tree of this number. Setting `stop` interrupts it."""

    def __init__(
        self, forest: Any, number: int, padding: NDArray[Any], stop: threading.Event
    ) -> None:
        self.forest, self.tree = forest, copy.copy(forest.estimators_[number])
        self.padding, self.stop = padding, stop
        self.criterion = Criterion(self.tree.criterion, int(padding.max(initial=-1)) + 1)
        self.random = np.random.default_rng(self.tree.random_state)

    def fit(self, rows: Part) -> Any:
        tree = self.tree
        totals: Any = sum(
            self.criterion.totals(y, weights, np.zeros(len(y), int), 1)
            for _, y, weights in rows.pieces()
        )
        root = OpenNode(rows, self.criterion.summarize(totals), 0)
        # These limits hold for the whole tree, while scikit-learn would relate them to each part.
        self.least_in_leaf, self.least_to_split = least_rows(tree, len(rows.table)).values()
        self.least_weight = tree.min_weight_fraction_leaf * root.weight
        self.least_decrease = tree.min_impurity_decrease * root.weight
        tree.tree_ = self._grow(root)
        prune(tree)
        return tree

    def _grow(self, node: OpenNode) -> Tree:
        if self._is_leaf(node):
            return single_leaf(self.tree.tree_, node.summary)
        if node.n_rows <= node.part.capacity:
            return self._fit(node, _joined(node.part.pieces()), self.least_to_split)
        for margin in _MARGINS:
            if (top := self._top_tree(node, margin)).node_count == 1:
                break
            if (routed := self._route(node, top)) is not None:
                summaries, below = routed
                return graft(top, summaries, {n: self._grow(each) for n, each in below.items()})
        return single_leaf(self.tree.tree_, node.summary)

    def _is_leaf(self, node: OpenNode) -> bool:
        return bool(
            node.depth == self.tree.max_depth
            or node.n_rows < max(self.least_to_split, 2 * self.least_in_leaf)
            or node.weight < 2 * self.least_weight
            or node.summary.impurity[0] <= _EPSILON
        )

    def _fit(self, node: OpenNode, rows: Selection, least_to_split: int, margin: float = 1) -> Tree:
        """Let scikit-learn grow a tree on all of a node's rows, or on a sample of them."""
        self._check_stop()
        tree, n_added, share = copy.copy(self.tree), len(self.padding), len(rows.y) / node.n_rows
        vars(tree).update(
            max_depth=tree.max_depth and tree.max_depth - node.depth,
            min_samples_split=max(2, least_to_split),
            min_samples_leaf=math.ceil(min(1, margin * share) * self.least_in_leaf),
            min_weight_fraction_leaf=min(0.5, margin * self.least_weight / node.weight),
            min_impurity_decrease=self.least_decrease / node.weight,
            ccp_alpha=0.0,
            random_state=int(self.random.integers(2**31)) if node.depth else tree.random_state,
        )
        X = node.part.load(np.pad(rows.places, (0, n_added), "edge"))
        y, weights = np.r_[rows.y, self.padding], np.pad(rows.weights, (0, n_added))
        fit_tree(self.forest, tree, X, y, weights)
        return tree.tree_

    def _top_tree(self, node: OpenNode, margin: float) -> Tree:
        part = node.part
        if node.n_rows <= part.sample_size:
            return self._fit(node, _joined(part.pieces()), part.capacity)
        sample = self._sample(node)
        top = self._fit(node, sample, int(_LEAST_SHARE * len(sample.y)), margin)
        if top.node_count == 1 and len((rare := self._rare_rows(part, sample)).y):
            top = self._fit(node, _joined([sample, rare]), len(sample.y), margin)
        return top

    def _sample(self, node: OpenNode) -> Selection:
        """Draw half of a sample evenly, and half by each row's share of the node's impurity.

        So even a rare class is in it. The weights are divided by the chances, to undo the bias.
        """
        part, value = node.part, node.summary.value[0]

        def impurities(rows: Selection) -> Any:
            return rows.weights * self.criterion.deviations(rows.y, value)

        total, drawn = sum(impurities(rows).sum() for rows in part.pieces()) or 1.0, []
        for rows in part.pieces():
            chances = (part.sample_size / 2 * (1 / node.n_rows + impurities(rows) / total)).clip(
                0, 1
            )
            rows = rows._replace(weights=rows.weights / chances)
            drawn.append(rows.take(self.random.random(len(chances)) < chances))
        return _joined(drawn)

    def _rare_rows(self, part: Part, sample: Selection) -> Selection:
        """If all rows of the sample have the same X, find the few of the part that have another."""
        row, found = part.table.X.find(sample.places[:1]), []
        for rows in part.pieces():
            found.append(rows.take(differs_from(row, part.table.X.find(rows.places))))
            if np.isin(found[-1].places, sample.places).any():
                return sample.take(np.arange(0))
        return _joined(found)

    def _route(self, node: OpenNode, top: Tree) -> tuple[NodeSummaries, dict[int, OpenNode]] | None:
        """Sort the rows by the leaves of a top tree, and return the nodes to go on from.

        A split that the tree's limits forbid is undone. If that is the first, this returns None.
        """
        old, n = node.part.table, top.node_count
        table = RowTable(node.n_rows, old.n_features, old.is_sparse, old.folder)
        totals: Any = 0
        edges = []  # for each piece, where the rows of each node start
        for rows in node.part.pieces():
            self._check_stop()
            leaves = top.apply(X := old.X.find(rows.places))
            totals = totals + self.criterion.totals(rows.y, rows.weights, leaves, n)
            order = np.argsort(leaves, kind="stable")
            edges.append(len(table) + leaves[order].searchsorted(np.arange(n + 1)))
            table.add(X[order], rows.y[order], rows.weights[order])
        # A node is followed by all that lie below it, up to its end.
        left, right, ends = top.children_left, top.children_right, np.arange(1, n + 1)
        for number in np.flatnonzero(left >= 0)[::-1]:
            totals[number] = totals[left[number]] + totals[right[number]]
            ends[number] = ends[right[number]]
        summaries, starts = self.criterion.summarize(totals), np.transpose(edges)
        is_kept, depths = self._are_allowed(top, summaries), top.compute_node_depths() - 1
        below, number = {}, 0
        while number < n:
            if not is_kept[number]:
                part = Part(table, starts[number], starts[ends[number]], node.part.memory)
                summary = NodeSummaries(*(each[number : number + 1] for each in summaries))
                below[number] = OpenNode(part, summary, node.depth + int(depths[number]))
            number = number + 1 if is_kept[number] else int(ends[number])
        return (summaries, below) if is_kept[0] else None

    def _are_allowed(self, top: Tree, summaries: NodeSummaries) -> NDArray[np.bool_]:
        """Whether each node has a split that scikit-learn would have accepted on all its rows."""
        count, weight, impurity, _ = summaries
        children = np.stack([top.children_left, top.children_right])
        decrease = weight * impurity - (weight * impurity)[children].sum(axis=0)
        allowed: NDArray[np.bool_] = (
            (top.children_left >= 0)
            & (count >= self.least_to_split)
            & (count[children].min(axis=0) >= self.least_in_leaf)
            & (weight[children].min(axis=0) >= self.least_weight)
            & (decrease.clip(0) >= self.least_decrease)
        )
        return allowed

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise CancelledError


def _joined(pieces: Iterable[Selection]) -> Selection:
    return Selection(*map(np.concatenate, zip(*pieces, strict=True)))
