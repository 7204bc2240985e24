"""`compare_ooc`: several models on the same folds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from sklearn.base import is_classifier

from oocml.evaluation.functions.validating import OutputOptions, validate
from oocml.evaluation.predictions.kept import Keep
from oocml.evaluation.reporting.comparison import Comparison
from oocml.evaluation.running.run import Run, RunOptions
from oocml.learners.registry import check_estimator


def compare_ooc(
    models: Mapping[str, Any],
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    time: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
    error_score: float | Literal["raise"] = "raise",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    return_predictions: bool = False,
    keep: Keep = None,
    by: Any = None,
    purge: bool = True,
    **run: Unpack[RunOptions],
) -> Comparison:
    """Cross-validate several models on the same folds and one scan, and rank them.

    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(1000, random_state=0)
    >>> models = {"baseline": DummyClassifier(), "logistic": LogisticRegression()}
    >>> result = compare_ooc(models, X, y, scoring="roc_auc")
    >>> result.summary()[["rank", "fitted"]]
              rank   fitted
    model
    logistic     1  optimum
    baseline     2    exact
    >>> result["baseline"]["test_score"]
    array([0.5, 0.5, 0.5, 0.5, 0.5])

    `models` has an estimator for each name, and the other arguments are those of
    `cross_validate_ooc`. The result is a dict of that function's results, with `summary()`,
    `plot(kind)` and a notebook display. Equal first steps of the models are fitted once.
    """
    if not (isinstance(models, Mapping) and models):
        raise TypeError(
            f'models is a dict such as {{"ridge": Ridge(), "lasso": Lasso()}}; got {models!r:.80}.'
        )
    for model in models.values():
        check_estimator(model)
    if len({is_classifier(model) for model in models.values()}) > 1:
        kinds = [name for name, model in models.items() if is_classifier(model)]
        raise ValueError(
            f"Models that are compared must all be classifiers or none, but only {kinds} are. "
            "Compare them apart."
        )
    output = OutputOptions(
        scoring,
        error_score,
        return_train_score,
        return_estimator,
        return_indices,
        return_predictions,
        keep,
    )
    results = validate(
        Run(X, y, groups, params, run, time=time), list(models.values()), cv, purge, by, output
    )
    return Comparison(zip(models, results, strict=True))
