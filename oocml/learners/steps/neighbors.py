"""The search for nearest neighbours as a step, which models with the same rows and metric share."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils.validation import validate_data

from oocml.engine.learner import RowSize, Step
from oocml.learners.estimators import is_native, with_nested
from oocml.scoring.fitted import Fitted
from oocml.sklearn_private import neighbors
from oocml.sources.batches import Batch, take

# These give distances that are finite and not negative, and learn nothing from the rows.
_METRICS = """chebyshev cityblock cosine euclidean hamming haversine jaccard l1 l2 manhattan
    minkowski sqeuclidean"""
_BLOCK_VALUES = 1 << 19
_DISTANCES_MIB = 4


def is_searchable(model: Any) -> bool:
    """Whether a `NeighborSearch` finds what the model would. A subclass may search otherwise."""
    return (
        type(model) in (KNeighborsClassifier, KNeighborsRegressor)
        and model.n_neighbors is not None
        and model.metric in _METRICS.split()
    )


class NeighborSearch(Step):
    """Finds as many neighbours as any of its models needs, and passes them on beside X."""

    name, row_size = "a search for neighbours", RowSize.PREDICTED

    def __init__(self, model: Any) -> None:
        self.model, self.graphs = model, dict[int, NeighborGraph]()

    def for_voter(self, model: Any, before: tuple[Step, ...]) -> Fitted:
        """A model with these training rows, which only takes the vote of what this step finds."""
        count = model.n_neighbors
        graph = self.graphs.setdefault(count, NeighborGraph(self.model, count))
        return Fitted(model, (*before, self, graph), neighbors.on_graphs(model), False, before)

    def __call__(self, X: Batch) -> Batch:
        X = _checked(self.model, X)
        count = max((n for n in self.graphs if n <= self.model.n_samples_fit_), default=1)
        return X, *_nearest(self.model, X, count)


class NeighborGraph(Step):
    """Keeps the nearest `count` of the neighbours that were found, as a sparse graph."""

    name, row_size = "a graph of neighbours", RowSize.PREDICTED

    def __init__(self, model: Any, count: int) -> None:
        self.model, self.count = model, count

    def __call__(self, found: Batch) -> Batch:
        (X, distances, indices), count = found, self.count
        if count > distances.shape[1]:  # a worker may have the search as it was in an earlier pass
            distances, indices = _nearest(self.model, X, count)
        elif count < distances.shape[1]:
            # Which of two equally near rows is kept depends on the count, so those search again.
            tied = np.flatnonzero(distances[:, count - 1] == distances[:, count])
            distances, indices = distances[:, :count].copy(), indices[:, :count].copy()
            if len(tied):
                distances[tied], indices[tied] = _nearest(self.model, X[tied], count)
        entries = distances.ravel(), indices.ravel(), np.arange(len(indices) + 1) * count
        return sparse.csr_array(entries, (len(indices), self.model.n_samples_fit_))


def searching_in_blocks(model: Any) -> Any:
    """The model, or a stand-in in which no search for neighbours copies all training rows."""
    is_estimator = is_native(model) and hasattr(model, "get_params")
    return (
        _stand_in(model) if is_estimator and any(map(is_searchable, with_nested(model))) else model
    )


def _stand_in(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_stand_in, value))
    if not (is_native(value) and (hasattr(value, "predict") or hasattr(value, "predict_proba"))):
        return value
    stand_in = copy.copy(value)
    if is_searchable(value):
        stand_in.kneighbors = partial(_kneighbors, value)
    else:
        vars(stand_in).update({name: _stand_in(each) for name, each in vars(value).items()})
    return stand_in


def _kneighbors(model: Any, X: Batch, return_distance: bool = True) -> Any:
    found = _nearest(model, _checked(model, X), model.n_neighbors)
    return found if return_distance else found[1]


def _checked(model: Any, X: Batch) -> Any:
    return validate_data(model, X, accept_sparse="csr", order="C", reset=False)


def _nearest(model: Any, X: Any, count: int) -> tuple[Any, Any]:
    """The distances and the numbers of each row's nearest training rows, by scikit-learn's search.

    Where that would copy all training rows, as for the cosine, it gets a block of them at a time.
    """
    rows, searcher = neighbors.training_rows(model), copy.copy(model)
    if count > (n_rows := rows.shape[0]):
        raise ValueError(f"n_neighbors={count} exceeds the {n_rows:,} training rows. Lower it.")
    vars(searcher).pop("feature_names_in_", None)  # X is an array by now
    if neighbors.searches_in_place(model, X):
        distances, indices = searcher.kneighbors(X, count)
        return _first(distances, indices, count)
    size = max(count, _BLOCK_VALUES * n_rows // max(1, rows.size))
    best = np.empty((X.shape[0], 0), np.float32), np.empty((X.shape[0], 0), int)
    with config_context(working_memory=max(_DISTANCES_MIB, 8 * size / 2**20), assume_finite=True):
        for start in range(0, n_rows, size):
            neighbors.set_training_rows(searcher, block := take(rows, slice(start, start + size)))
            distances, indices = searcher.kneighbors(X, min(count, block.shape[0]))
            best = _first(np.c_[best[0], distances], np.c_[best[1], indices + start], count)
    return best


def _first(distances: Any, indices: Any, count: int) -> tuple[Any, Any]:
    order = np.lexsort((indices, distances))[:, :count]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)
