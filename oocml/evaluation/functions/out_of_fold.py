"""Out-of-fold predictions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from oocml.arguments import check_choice
from oocml.engine.learner import Together
from oocml.evaluation.checkpoints.resuming import execute
from oocml.evaluation.predictions.destination import Destination, Out
from oocml.evaluation.predictions.kept import Keep, kept_columns
from oocml.evaluation.running.run import Run, RunOptions
from oocml.scoring.fitted import with_all_classes
from oocml.scoring.lazy_model import RESPONSES
from oocml.scoring.predictions import Predicting, Predictions, column_labels
from oocml.scoring.scorers import last_step, responds
from oocml.sources.base import blocks, describe_rows
from oocml.splitting.rowsets import Fold


def cross_val_predict_ooc(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    time: Any = None,
    cv: Any = 5,
    params: Mapping[str, Any] | None = None,
    method: str = "predict",
    out: Out = None,
    keep: Keep = None,
    escape_formulas: bool | None = None,
    purge: bool = True,
    **run: Unpack[RunOptions],
) -> Any:
    """Each row's prediction by the model that did not train on it, in the view's order.

    Rows that no fold tests, as under forward splits, get a missing value. Arguments not named below
    are those of `cross_validate_ooc`.

    >>> X, y = make_classification(300, random_state=0)
    >>> model = SGDClassifier(loss="log_loss")
    >>> cross_val_predict_ooc(model, X, y, method="predict_proba", epochs=2).shape
    (300, 2)
    >>> path = cross_val_predict_ooc(model, X, y, out="labels.parquet", epochs=2)
    >>> pd.read_parquet(path).columns.tolist()
    ['prediction', 'fold']

    Parameters
    ----------
    method
        "predict", "predict_proba", "predict_log_proba", "decision_function" or "score_samples".
    out
        A `.npy`, `.h5`, `.parquet` or `.csv` file to stream to, which appears only once it is
        complete. All but the first also hold each row's `fold`, or -1. The path is then returned.
        A file that is there already is replaced only if it holds predictions.
    keep
        Names of columns to put beside the predictions, even if X lacks them. Without `out`, the
        result is then a DataFrame. "time" gives each forecast's series and target times.
    escape_formulas
        For text in a `.csv` file that a spreadsheet would run, such as `=1+1`. True puts an
        apostrophe before it, and False leaves it as it is. By default it is refused.
    """
    check_choice("method", method, RESPONSES)
    destination = Destination(X, out, keep, escape_formulas)
    this_run = Run(X, y, groups, params, run, time=time)
    model = this_run.review(estimator)
    if not responds(estimator, method):
        raise ValueError(
            f"This {type(last_step(estimator)).__name__} has no {method}. Choose another method, "
            "or a model that has it."
        )
    split = this_run.split(cv, estimator, purge)
    _check_tested_once(folds := split.folds)
    classes = this_run.review.classes_of(estimator)

    def predict(into: Predictions) -> None:
        plan = this_run.plan([model], split)
        fits = [c.start(estimator, [f.test]) for c, f in zip(plan.contexts, folds, strict=True)]
        fits, _ = execute(this_run, plan, fits, {"the function": "cross_val_predict_ooc"})
        this_run.hand_back(estimator, [fit.final.callbacks for fit in fits])
        models = [fit.fitted() for fit in fits]
        if classes is not None:
            by_output = isinstance(getattr(models[0].estimator, "classes_", None), list)
            known = this_run.targets.per_output if by_output else classes
            into.labels = column_labels(estimator, method, known)
            models = [with_all_classes(each, known) for each in models]
        predicting = (Predicting(models[n], method, f.test, into, n) for n, f in enumerate(folds))
        this_run.execute(Together(predicting), plan.reads, folds)

    label = y if isinstance(y, str) else None
    kept = kept_columns(this_run.given_source, keep, this_run.data.population.time, label)
    if classes is not None and method == "predict":
        destination.check_labels(this_run.targets.per_output)
    return destination.deliver(predict, this_run.data, kept)


def _check_tested_once(folds: Sequence[Fold]) -> None:
    for rows in blocks(folds[0].test.n):
        repeated = rows[sum(fold.test.count(rows).astype(int) for fold in folds) > 1]
        if len(repeated):
            raise ValueError(
                f"A row can have one prediction, but the folds test {describe_rows(repeated)} more "
                "than once. Use a splitter whose test sets do not overlap, such as KFold."
            )
