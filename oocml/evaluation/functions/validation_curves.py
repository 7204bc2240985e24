"""Scores against the value of one parameter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

import numpy as np

from oocml.evaluation.reporting.sweeps import ValidationCurve
from oocml.evaluation.running.run import RunOptions, check_options
from oocml.evaluation.running.trial import check_metric_names, check_one_metric
from oocml.evaluation.search.exhaustive import GridSearchCV


def validation_curve_ooc(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    param_name: str,
    param_range: Iterable[Any],
    groups: Any = None,
    time: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
    error_score: float | Literal["raise"] = "raise",
    purge: bool = True,
    **run: Unpack[RunOptions],
) -> ValidationCurve:
    """scikit-learn's `validation_curve`, with all values and folds trained in the same passes.

    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = make_classification(500, random_state=0)
    >>> train_scores, test_scores = validation_curve_ooc(
    ...     RidgeClassifier(), X, y, param_name="alpha", param_range=[0.1, 10, 1000]
    ... )
    >>> test_scores.shape
    (3, 5)

    `param_name` is the parameter's name as `set_params` takes it, and `param_range` lists its
    values. The other arguments are those of `cross_val_score_ooc`. The result is scikit-learn's
    tuple, with `passes`, `summary()`, `plot()` and a notebook display.
    """
    check_one_metric(scoring, "validation_curve_ooc")
    check_options(run)
    is_list = isinstance(param_range, Iterable) and not isinstance(param_range, str)
    if not (values := list(param_range) if is_list else []):
        raise ValueError(f"param_range lists one or more values to try; got {param_range!r}.")
    search = GridSearchCV(
        estimator,
        {param_name: values},
        scoring=scoring,
        refit=False,
        cv=cv,
        error_score=error_score,
        return_train_score=True,
        purge=purge,
        **run,
    )
    roles = {name: each for name, each in (("groups", groups), ("time", time)) if each is not None}
    table = search.fit(X, y, **{**(params or {}), **roles}).cv_results_
    metrics = [key.removeprefix("rank_test_") for key in table if key.startswith("rank_test_")]
    check_metric_names(metrics, "validation_curve_ooc")
    curve = ValidationCurve(
        np.column_stack([table[f"split{fold}_{side}_score"] for fold in range(search.n_splits_)])
        for side in ("train", "test")
    )
    curve.param_name, curve.param_range = param_name, values
    curve.passes, curve.steps = search.passes_, search.steps_
    return curve
