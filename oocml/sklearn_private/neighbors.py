"""The training rows of a nearest-neighbours model, and how it searches them."""

from __future__ import annotations

import copy
from typing import Any

from scipy import sparse
from sklearn.metrics._pairwise_distances_reduction import ArgKmin


def training_rows(model: Any) -> Any:
    return model._fit_X


def set_training_rows(model: Any, X: Any) -> None:
    """Replace the rows of a model that has no tree. `fit` would copy sparse ones."""
    model._fit_X, model.n_samples_fit_ = X, X.shape[0]


def has_tree(model: Any) -> bool:
    return model._tree is not None


def searches_in_place(model: Any, X: Any) -> bool:
    """Whether `kneighbors` needs neither a copy of the training rows nor a matrix of distances."""
    is_dense = not sparse.issparse(model._fit_X)
    return has_tree(model) or (
        is_dense and ArgKmin.is_usable_for(X, model._fit_X, model.effective_metric_)
    )


def on_graphs(model: Any) -> Any:
    """A copy that predicts from a sparse graph of distances, with no search of its own."""
    model = copy.copy(model)
    model.metric = model.effective_metric_ = "precomputed"
    model._fit_method, model._tree, model._fit_X = "brute", None, None
    return model
