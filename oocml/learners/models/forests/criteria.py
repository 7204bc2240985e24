"""What a tree's nodes record of their rows, found from sums that can be added up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from oocml.sklearn_private.trees import NodeSummaries
from oocml.sources.batches import Rows


@dataclass(frozen=True)
class Criterion:
    """A criterion of scikit-learn.

    A node's *totals* are a vector of its rows' number and their weight. For each output, there
    follows either each class's weight, or the weighted sums of y and of y² (y log y for Poisson).
    """

    name: str
    n_classes: int  # the most of any output, or 0 in regression

    def totals(self, y: NDArray[Any], weights: NDArray[Any], nodes: Rows, n: int) -> NDArray[Any]:
        """The totals of `n` nodes, given the node of each row."""
        sums = [np.bincount(nodes, each, n) for each in (None, weights)]
        for column in y.T:
            if self.n_classes:
                cells = nodes * self.n_classes + column.astype(int)
                sums.append(np.bincount(cells, weights, n * self.n_classes).reshape(n, -1))
            else:
                second = xlogy(column, column) if self.name == "poisson" else column**2
                sums += [np.bincount(nodes, weights * each, n) for each in (column, second)]
        return np.column_stack(sums)

    def summarize(self, totals: NDArray[Any]) -> NodeSummaries:
        count, weight = totals[:, 0], totals[:, 1]
        means = (totals[:, 2:] / weight[:, None]).reshape(len(totals), -1, self.n_classes or 2)
        first, second = means[..., 0], means[..., -1]
        if self.name == "gini":
            impurity = 1 - (means**2).sum(axis=2)
        elif self.n_classes:
            impurity = -xlogy(means, means).sum(axis=2) / np.log(2)
        else:
            impurity = second - (xlogy(first, first) if self.name == "poisson" else first**2)
        value = means if self.n_classes else means[..., :1]
        return NodeSummaries(count, weight, impurity.mean(axis=1), value)

    def deviations(self, y: NDArray[Any], value: NDArray[Any]) -> NDArray[Any]:
        """How far each row lies from the value of its node."""
        own = 1 - value[np.arange(len(value)), y.astype(int)] if self.n_classes else y - value.T
        found: NDArray[Any] = np.abs(own).sum(axis=1)
        return found
