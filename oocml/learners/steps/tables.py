"""Passing on the polars tables that `set_output` makes a transformer give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sklearn.preprocessing import FunctionTransformer

from oocml.engine.learner import Determinism, Sharing, Step
from oocml.learners.estimators import with_nested
from oocml.learners.steps.transform import Steps, Transform
from oocml.sklearn_private.output import gives_polars
from oocml.sources.batches import Batch, is_polars

_TAKE_PANDAS = ("sklearn.", "xgboost.", "lightgbm.", "imblearn.", "oocml.")


@dataclass(unsafe_hash=True)
class PolarsToPandas(Step):
    name = "polars as pandas"
    sharing, determinism = Sharing.STATISTICS, Determinism.PER_ROW

    def __call__(self, X: Batch) -> Batch:
        return X.to_pandas() if is_polars(X) else X


def leading_to(estimator: Any, before: Steps) -> Steps:
    """The steps before an estimator, with polars turned into pandas unless user code follows."""
    earlier = (step.transformer for step in before.prediction if isinstance(step, Transform))
    if not any(gives_polars(nested) for each in earlier for nested in with_nested(each)):
        return before
    has_user_code = any(
        not type(each).__module__.startswith(_TAKE_PANDAS)
        or (isinstance(each, FunctionTransformer) and each.func is not None)
        for each in with_nested(estimator)
    )
    return before if has_user_code else before.then(PolarsToPandas())
