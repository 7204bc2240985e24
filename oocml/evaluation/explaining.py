"""`explain`: what a cross-validation would do, without doing it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import pandas as pd

from oocml.evaluation.reporting.display import page
from oocml.evaluation.reporting.steps import held_per_row
from oocml.evaluation.run import Run, RunOptions
from oocml.evaluation.trial import check_error_score
from oocml.learners.compiled.choice import is_large
from oocml.learners.models.epochs import Training, expected_rule, most_epochs
from oocml.learners.outline import Outline, outline
from oocml.learners.registered import Registered
from oocml.learners.sizes import Size
from oocml.learners.transformers.own_fit import OwnFit
from oocml.learners.transformers.sampled import sampling_warning
from oocml.scoring.scorers import SummedScore, resolve
from oocml.scoring.scoring import Scorers
from oocml.sizes import format_bytes
from oocml.sklearn_private import ScorerParts
from oocml.warning_filters import caught_warnings

_FOLD_BYTES = 4  # for each row: its label and its fold
_RANKED_BYTES = 100  # for each test row, in a metric that needs all of them


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """How each step will be fitted, and what the run is expected to cost."""

    steps: pd.DataFrame
    n_folds: int
    epochs: int  # the most, if a model may stop sooner
    accelerated: bool
    passes: int
    bytes_read: int  # as they are in memory; a compressed file is smaller
    peak_memory: int  # beside Python, its libraries and the models
    warnings: list[str]
    stops_by_rule: bool = False  # so the passes and the bytes are estimates
    asks_for_passes: bool = False  # a registered fit has `next_pass`, so they are estimates too

    def _facts(self) -> list[str]:
        has_epochs = self.steps["fit"].eq("epochs").any()
        path = f"Training takes the {'compiled' if self.accelerated else 'ordinary'} path."
        epochs, about, limit = f", epochs={self.epochs}" if has_epochs else "", "", "at most"
        if self.stops_by_rule:
            epochs, about, limit = f", at most {self.epochs} epochs", "about ", "about"
            path += " The model's own rule ends it, so the passes are only an estimate."
        asked = []
        if self.asks_for_passes:
            about, limit = "about ", "about"
            asked = ["A fit with next_pass counts as 2 passes, but takes as many as it asks for."]
        return [
            f"{self.n_folds} folds{epochs}: {about}{self.passes} passes over the features, "
            f"scoring included, which read {limit} {format_bytes(self.bytes_read)}.",
            *([path] if has_epochs else []),
            *asked,
            f"Expected peak memory: {format_bytes(self.peak_memory)}, beside Python and models.",
            *held_per_row(self.steps),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]

    def __repr__(self) -> str:
        return "\n".join([self.steps.to_string(index=False), "", *self._facts()])

    def _repr_html_(self) -> str:
        return page("How this will run", self.steps, self._facts(), index=False)


def explain(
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
) -> Explanation:
    """Tell how `cross_validate_ooc` would run with these arguments.

    It reads the labels, and a few rows of X where a step's fit depends on their size.

    >>> X, y = make_classification(1000, random_state=0)
    >>> explain(make_pipeline(StandardScaler(), SGDClassifier()), X, y, epochs=2)
              step      estimator    fit  passes
    standardscaler StandardScaler  exact       1
     sgdclassifier  SGDClassifier epochs       2
    <BLANKLINE>
    5 folds, epochs=2: 4 passes over the features, scoring included, which read at most 672 kB.
    Training takes the ordinary path.
    Expected peak memory: ...

    The result has these as `steps` (a DataFrame), `passes`, `bytes_read`, `peak_memory`,
    `accelerated` and `warnings`. Medians may take a pass less or more, a `ColumnTransformer` with
    sparse output one more to measure its density, and halving two more for each further round.
    Least squares often saves the passes of its scaler and its scoring, and an "optimum" fit takes
    as many as it needs to converge. So does a model that `epochs="auto"` leaves to its own rule.
    """
    with caught_warnings() as caught:
        session = Run(X, y, groups, params, run, time=time)
        tolerant = check_error_score(error_score)
        session.review(estimator, scorers := Scorers.of(session.data, scoring))
        folds = session.folds(cv, estimator, purge)
        session.review.test_rows(estimator, scorers, [f.test for f in folds], tolerant=tolerant)
        session.contexts([fold.train for fold in folds], estimator)
    data = session.data
    plan = outline(
        estimator,
        session.epochs,
        session.params,
        weighted="sample_weight" in data,
        is_large=is_large(data, session.accelerate),
    )
    leaves = [part for part in plan.walk() if not part.parts]
    trained = [part for part in leaves if issubclass(part.fit, Training)]
    limits = [most_epochs(part.estimator, part.epochs) for part in trained]
    classes, budget = session.review.classes_of(estimator), session.plan.budget
    n_classes = 0 if classes is None else len(classes)
    steps = pd.DataFrame(
        [_describe(part, session.sizes.get(part.path), n_classes, budget.memory) for part in leaves]
    )
    sampled = [
        p
        for p, way in zip(leaves, steps["fit"], strict=True)
        if (p.fit, way) == (OwnFit, "sampled")
    ]
    pulls = [
        p.fit.has_own_threads or way == "in memory"
        for p, way in zip(leaves, steps["fit"], strict=True)
    ]
    own_passes = int(steps["passes"][pulls].sum())
    outlined = sum(part.passes for part, pulled in zip(leaves, pulls, strict=True) if pulled)
    held_outside = int(steps["bytes_per_row"].max()) * max(fold.train.size for fold in folds)
    largest = max((fold[not return_train_score] for fold in folds), key=lambda rows: rows.size)
    n_called, streams, whole = _needs_of(scorers, estimator, session)
    scored = sum(fold.test.size + return_train_score * fold.train.size for fold in folds)
    n, shared = session.data.n, max(0, plan.passes - outlined) + streams
    rows = shared * n + own_passes * sum(fold.train.size for fold in folds) + n_called * scored
    held = budget.memory - budget.working_bytes + 3 * session.n_threads * budget.batch_bytes
    return Explanation(
        steps if held_outside else steps.drop(columns="bytes_per_row"),
        len(folds),
        int(max(limits, default=plan.final.epochs)),
        session.accelerated,
        shared + (own_passes + n_called * (1 + return_train_score)) * len(folds),
        rows * budget.layout.row_bytes,
        min(held, budget.memory)
        + held_outside
        + _FOLD_BYTES * n
        + whole * _RANKED_BYTES * largest.size,
        [
            *map(str, caught),
            *(sampling_warning(p.estimator) for p in sampled),
        ],
        any(expected_rule(part.estimator, part.epochs) for part in trained),
        any(issubclass(p.fit, Registered) and p.fit.has_next_pass for p in leaves),
    )


def _describe(part: Outline, size: Size | None, n_classes: int, memory: int) -> dict[str, Any]:
    fit, estimator, name = part.fit, part.estimator, type(part.estimator).__name__
    return {
        "step": part.path or name.lower(),
        "estimator": name,
        "fit": fit.method_at(size, memory),
        "passes": fit.passes_at(estimator, size, memory) if size else part.passes,
        "bytes_per_row": fit.held_per_row(estimator, size, n_classes, memory) if size else 0,
    }


def _needs_of(scorers: Scorers, estimator: Any, session: Run) -> tuple[int, bool, bool]:
    """The scorers that read for themselves; whether others share a pass; whether any needs a
    whole fold's predictions.
    """
    forms = [resolve(scorer, estimator) for scorer in scorers.by_name.values()]
    n_called = sum(not isinstance(form, ScorerParts | SummedScore) for form in forms)
    whole = n_called > 0 or bool(session.review.whole_fold_metrics(estimator, scorers))
    return n_called, n_called < len(forms), whole
