"""Cross-validation on one shared scan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from oocml.evaluation.functions.validating import OutputOptions, validate
from oocml.evaluation.reporting.results import CrossValidation
from oocml.evaluation.running.run import Run, RunOptions
from oocml.evaluation.running.trial import check_metric_names, check_one_metric


def cross_validate_ooc(
    estimator: Any,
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
    by: Any = None,
    purge: bool = True,
    **run: Unpack[RunOptions],
) -> CrossValidation:
    """scikit-learn's `cross_validate`, for data larger than memory.

    All folds train at once, so the number of passes over the data does not grow with them.

    >>> X, y = make_classification(2000, class_sep=2, random_state=0)
    >>> model = make_pipeline(StandardScaler(), SGDClassifier())
    >>> result = cross_validate_ooc(model, oocml.DataLoader((X, y)), cv=3, epochs=1)
    >>> sorted(result), result.passes
    (['fit_time', 'score_time', 'test_score'], 3)
    >>> bool(result["test_score"].min() > 0.9)
    True

    Parameters
    ----------
    estimator
        Any estimator or Pipeline; `explain` tells how it will be fitted. It is never changed.
    X
        A loader; or a view or any container, which gets a default loader.
    y, groups, time
        Values, or names of columns. They win over those in the data.
    cv
        A number of folds, any splitter, or pairs of indices. A number is stratified for
        classifiers. It keeps groups together if there are any, and means `WalkForward` if there is
        a time.
    scoring
        A name, a scorer, a list of names or a dict. A plain callable gets a lazy X, its y in
        memory, and a model whose `predict` streams.
    params
        Fit parameters, and metadata for scorers. A value may be the name of a column. Unless
        metadata routing says otherwise, "sample_weight" weights the last step and every score.
    error_score
        "raise", or the score of a fold whose fit fails. An error in reading always raises.
    return_train_score, return_estimator, return_indices
        As in scikit-learn. The estimators are plain fitted copies.
    by
        A column's name, or a value for each row. The result's `segments` then has the scores of
        each value's out-of-fold predictions.
    purge
        Over sliding windows, drop the training windows that share a row with a test window.
    epochs
        Shuffled passes of `partial_fit`. With "auto", a scikit-learn model trains until its own
        rule stops it, and any other for `ceil(1,000,000 / n_obs)` epochs, at most 50.
    random_state
        Seeds each `random_state=None` in the estimator and the splitter. Default 0.
    n_jobs
        Threads for the folds. The default, -1, is all cores, or at most `OMP_NUM_THREADS`. Within
        `joblib.parallel_config(backend=...)`, that back end's workers. It never changes a result.
    callbacks
        A list of objects from `oocml.callbacks`, or like them. Each fold gets copies.
    accelerate
        Whether compiled code may stand in for `partial_fit` and a scaler: "auto" on large data,
        True on any data, and False never. True also makes the folds share their sums on small
        data, as they always do on large data. Either may change rounding.
    progress
        "auto" shows a bar after two seconds, in a terminal or notebook; True always; False never.
    checkpoint
        A folder in which the run is saved as it goes. The same call again goes on from there.

    Returns
    -------
    A dict with scikit-learn's keys, `summary()`, `plot()` and a notebook display. Its attributes
    are `steps` (how each was fitted), `epochs`, `passes`, `accelerated` and the `callbacks`.
    """
    output = OutputOptions(
        scoring, error_score, return_train_score, return_estimator, return_indices
    )
    this_run = Run(X, y, groups, params, run, time=time)
    return validate(this_run, [estimator], cv, purge, by, output)[0]


def cross_val_score_ooc(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    time: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
    error_score: float | Literal["raise"] = "raise",
    purge: bool = True,
    **run: Unpack[RunOptions],
) -> NDArray[np.float64]:
    """Each fold's test score for one metric. The arguments are those of `cross_validate_ooc`.

    >>> X, y = make_classification(500, random_state=0)
    >>> cross_val_score_ooc(SGDClassifier(), X, y, cv=3, scoring="roc_auc", epochs=2).shape
    (3,)
    """
    check_one_metric(scoring, "cross_val_score_ooc")
    result = cross_validate_ooc(
        estimator,
        X,
        y,
        groups=groups,
        time=time,
        cv=cv,
        scoring=scoring,
        params=params,
        error_score=error_score,
        purge=purge,
        **run,
    )
    check_metric_names([key[5:] for key in result if key[:5] == "test_"], "cross_val_score_ooc")
    scores: NDArray[np.float64] = result["test_score"]
    return scores
