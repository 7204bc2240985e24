"""The private parts of scikit-learn's trees and forests. `Tree` is the class of a `tree_`."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble._bagging import _generate_bagging_indices
from sklearn.ensemble._iforest import _average_path_length

Tree: TypeAlias = Any


class NodeSummaries(NamedTuple):
    """What some nodes know of their rows, by the names that a `Tree` gives it."""

    n_node_samples: NDArray[Any]
    weighted_n_node_samples: NDArray[Any]
    impurity: NDArray[Any]
    value: NDArray[Any]


def record_forest_draws(forest: Any, n_rows: int, n_draws: int, weights: Any) -> None:
    """Set the attributes that `estimators_samples_` needs to repeat each tree's draw."""
    forest._n_samples, forest._n_samples_bootstrap, forest._sample_weight = n_rows, n_draws, weights


def encode_categories(forest: Any, X: Any) -> Any:
    """Encode X for the trees of a fitted forest with categorical features."""
    return forest._preprocess_X(X, reset=False)


def grow_on_categories(forest: Any, tree: Any, X: Any, y: Any, weights: Any) -> None:
    """Fit a tree on rows from `encode_categories`, which its own `fit` would encode again."""
    missing = tree._compute_missing_values_in_feature_mask(X)
    tree._fit(X, y, weights, False, missing, categorical_counts=forest._categorical_counts)


def prune(tree: Any) -> None:
    """Apply a decision tree's `ccp_alpha` to its `tree_`."""
    tree._prune_tree()


def tree_bytes(tree: Tree) -> int:
    return sum(array.nbytes for array in _arrays(tree))


def single_leaf(like: Tree, summary: NodeSummaries) -> Tree:
    """A tree without a split, for the features and the classes of another."""
    nodes = _arrays(like)[0][-1:].copy()  # the last node of any tree is a leaf
    _describe(nodes, summary)
    return _tree(like, nodes, summary.value, 0)


def graft(top: Tree, summaries: NodeSummaries, subtrees: dict[int, Tree]) -> Tree:
    """Join trees into one, in which each of `subtrees` replaces a node of `top` and all below it.

    Every path of `top` must lead to a subtree. `subtrees` is emptied, to free their memory.
    """
    own, nodes, values, deepest = _arrays(top)[0].copy(), [], [], 0
    _describe(own, summaries)
    # As in scikit-learn, a node is followed by all on its left, and then by all on its right.
    waiting: list[tuple[int, int, Any]] = [(0, 0, None)]
    count = 0
    while waiting:
        number, depth, right_of = waiting.pop()
        if right_of is not None:
            right_of["right_child"] = count
        if number in subtrees:
            deepest = max(deepest, depth + subtrees[number].max_depth)
            piece, value = _arrays(subtrees.pop(number))
            for side in (piece["left_child"], piece["right_child"]):
                side[side >= 0] += count
        else:
            piece, value = own[number : number + 1], summaries.value[number : number + 1]
            waiting.append((int(piece["right_child"][0]), depth + 1, piece))
            waiting.append((int(piece["left_child"][0]), depth + 1, None))
            piece["left_child"] = count + 1
        nodes.append(piece)
        values.append(value)
        count += len(piece)
    # The type is stated, since NumPy would drop the padding between its fields.
    joined = np.concatenate(nodes, out=np.zeros(count, own.dtype)), np.concatenate(values)
    del nodes, values
    return _tree(top, *joined, deepest)


def _arrays(tree: Tree) -> tuple[NDArray[Any], NDArray[Any]]:
    state = tree.__getstate__()
    return state["nodes"], state["values"]


def _describe(nodes: NDArray[Any], summaries: NodeSummaries) -> None:
    for name in summaries._fields[:-1]:
        nodes[name] = getattr(summaries, name)


def _tree(like: Tree, nodes: NDArray[Any], values: NDArray[Any], max_depth: int) -> Tree:
    kind, arguments, _ = like.__reduce__()
    state = {"max_depth": max_depth, "node_count": len(nodes), "nodes": nodes}
    (tree := kind(*arguments)).__setstate__({**state, "values": np.ascontiguousarray(values)})
    return tree


def record_isolation_draws(forest: Any, n_rows: int, n_draws: int, weights: Any) -> None:
    """Tell a fitted `IsolationForest` from how many rows its trees draw, and how many they take."""
    forest._n_samples, forest._max_samples, forest._sample_weight = n_rows, n_draws, weights


def isolation_draw(forest: Any, number: int) -> NDArray[Any]:
    """The entry of `estimators_samples_` for one tree."""
    sizes = forest.n_features_in_, forest._n_samples, forest._max_features, forest._max_samples
    drawn: NDArray[Any] = _generate_bagging_indices(
        forest._seeds[number], False, forest.bootstrap, *sizes, forest._sample_weight
    )[1]
    return drawn


def record_path_lengths(forest: Any) -> None:
    """Set the tables by which an `IsolationForest` scores, from its trees."""
    trees = [each.tree_ for each in forest.estimators_]
    forest._average_path_length_per_tree = [_average_path_length(t.n_node_samples) for t in trees]
    forest._decision_path_lengths = [tree.compute_node_depths() for tree in trees]
