"""Imputing and encoding text by its distinct values.

scikit-learn turns every cell into a Python string and looks at each, under the GIL. These
transformers treat each column alone, so it is enough to give them each distinct value once.
"""

from __future__ import annotations

import copy
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from oocml.learners.steps.tokens import by_shared_tokens
from oocml.sources.batches import Batch, is_frame, is_pandas, is_sparse

_LEAST_REPEATS = 4


def distinct_values(X: Batch) -> tuple[pd.DataFrame, NDArray[np.intp]] | None:
    """A short table of each column's distinct values, and each cell's row in it; if that pays."""
    if not is_frame(X) or not all(
        isinstance(d, pd.StringDtype | pd.CategoricalDtype) for d in X.dtypes
    ):
        return None
    coded = [column.array.factorize(use_na_sentinel=False) for _, column in X.items()]
    length = max((len(values) for _, values in coded), default=len(X))
    if _LEAST_REPEATS * length > len(X):
        return None
    table = pd.DataFrame({n: v.take(np.arange(length) % len(v)) for n, (_, v) in enumerate(coded)})
    table.columns = X.columns
    return table, np.column_stack([codes for codes, _ in coded])


def by_distinct_values(transformer: Any) -> Any:
    """Something that transforms like this fitted transformer; sooner, if it works on text."""
    if isinstance(transformer, ColumnTransformer | FeatureUnion):
        serial = copy.copy(transformer)
        serial.n_jobs = None  # or every batch would be sent to other processes
        if hasattr(serial, "transformers_"):
            serial.transformers_ = [
                (n, by_distinct_values(t), s) for n, t, s in serial.transformers_
            ]
        return serial
    steps = (
        [step for _, step in transformer.steps] if type(transformer) is Pipeline else [transformer]
    )
    if tokenising := by_shared_tokens(transformer, steps):
        return tokenising
    if not all(hasattr(step, "n_features_in_") for step in steps):  # dropped, or given no column
        return transformer
    imputers = steps[:-1] if type(steps[-1]) in (OneHotEncoder, OrdinalEncoder) else steps
    keeps_columns = all(
        type(step) is SimpleImputer
        and not step.add_indicator
        and not pd.isna(step.statistics_).any()
        for step in imputers
    )
    return _ByDistinctValues(transformer, steps[-1]) if keeps_columns else transformer


class _ByDistinctValues:
    tag = "_Tabulated"

    def __init__(self, transformer: Any, last: Any) -> None:
        self.transformer, self.pays = transformer, True
        self.edges = edges_of(last) if type(last) is OneHotEncoder else None

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.transformer.get_feature_names_out(input_features)

    def transform(self, X: Batch) -> Batch:
        if not self.pays or (distinct := distinct_values(X)) is None:
            return self.transformer.transform(X)
        table, codes = distinct
        output = self.transformer.transform(table)
        if is_pandas(output) or not (is_sparse(output) or isinstance(output, np.ndarray)):
            self.pays = False
            return self.transformer.transform(X)
        if self.edges is None:
            return np.take_along_axis(output, codes, axis=0)
        if is_sparse(output):
            return _gather_ones(output, codes, self.edges)
        spans = zip(codes.T, pairwise(self.edges), strict=True)
        return np.hstack([output[rows, start:stop] for rows, (start, stop) in spans])


def edges_of(encoder: OneHotEncoder) -> NDArray[np.int64]:
    """Where each input column's output columns start."""
    widths = np.array([len(each) for each in encoder.categories_])
    for column, infrequent in enumerate(getattr(encoder, "infrequent_categories_", ())):
        widths[column] -= 0 if infrequent is None else len(infrequent) - 1
    if encoder.drop_idx_ is not None:
        widths -= [index is not None for index in encoder.drop_idx_]
    return np.cumsum([0, *widths])


def ones_by_column(output: Any, edges: NDArray[np.int64]) -> NDArray[Any]:
    """For each row and input column of sparse one-hot output, where its 1 is; -1 if it has none."""
    ones = output.tocoo()
    place = np.full((output.shape[0], len(edges) - 1), -1, output.indices.dtype)
    place[ones.row, np.searchsorted(edges, ones.col, "right") - 1] = ones.col
    return place


def _gather_ones(output: Any, codes: NDArray[np.intp], edges: NDArray[np.int64]) -> Any:
    chosen = np.take_along_axis(ones_by_column(output, edges), codes, axis=0)
    indices = chosen[chosen >= 0]
    starts = np.r_[0, (chosen >= 0).sum(axis=1).cumsum()].astype(indices.dtype)
    entries = np.ones(len(indices), output.dtype), indices, starts
    return type(output)(entries, shape=(len(codes), output.shape[1]))
