"""Whether a transformer's output for a row depends on the other rows of its batch."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

from sklearn import compose, impute, pipeline, preprocessing
from sklearn.feature_extraction import text
from sklearn.frozen import FrozenEstimator

from oocml.engine.learner import Determinism
from oocml.learners.estimators import is_native, with_nested, writes_to_input
from oocml.sources.batches import Batch
from oocml.views.probing.probe import RowProbe

_MEMBERS = {
    compose.ColumnTransformer: "transformers_",
    pipeline.FeatureUnion: "transformer_list",
    pipeline.Pipeline: "steps",
}
# These transformers give a row the same output in any batch, to the last bit.
_EXACT_PER_ROW = (
    compose.ColumnTransformer,
    impute.SimpleImputer,
    pipeline.FeatureUnion,
    pipeline.Pipeline,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PolynomialFeatures,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    text.CountVectorizer,
    text.HashingVectorizer,
    text.TfidfTransformer,
    text.TfidfVectorizer,
)


class _Probed(FrozenEstimator):
    """A fitted transformer that is refused if it looks at other rows."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        name, func = type(estimator).__name__, getattr(estimator, "func", None)
        func_name = getattr(func, "__name__", None)
        self.probe = RowProbe(f"{name}({func_name})" if func_name else name)

    def __sklearn_is_fitted__(self) -> bool:
        return True  # a stateless step may fail scikit-learn's check

    def transform(self, X: Batch, **params: Any) -> Batch:
        return self.probe.call(partial(self.estimator.transform, **params), X)


def with_probes(transformer: Any) -> Any:
    """A stand-in for a fitted transformer, in which the user's code is checked by a probe."""
    if type(transformer) is FrozenEstimator:
        return with_probes(transformer.estimator)
    if members := _MEMBERS.get(type(transformer)):
        probed = copy.copy(transformer)
        vars(probed)[members] = [
            (n, with_probes(t), *s) for n, t, *s in getattr(probed, members, ())
        ]
        return probed
    is_fitted_step = hasattr(transformer, "fit") and hasattr(transformer, "transform")
    is_ours = type(transformer).__module__.startswith("oocml.")
    if not is_fitted_step or is_ours or not writes_to_input(transformer):
        return transformer
    return transformer if runs_no_user_code(transformer) else _Probed(transformer)


def runs_no_user_code(transformer: Any) -> bool:
    return is_native(transformer) and all(
        is_native(value)
        if hasattr(value, "fit")
        else isinstance(value, type) or not callable(value)
        for value in transformer.get_params().values()
    )


def determinism_of(transformer: Any) -> Determinism:
    if not runs_no_user_code(transformer):
        return Determinism.NONE
    is_exact = all(type(step) in _EXACT_PER_ROW for step in with_nested(transformer))
    return Determinism.PER_ROW if is_exact else Determinism.PER_BATCH
