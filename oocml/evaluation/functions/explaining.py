"""`explain`: what a cross-validation would do, without doing it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import pandas as pd
from sklearn.base import is_regressor

from oocml.engine.learner import Stage
from oocml.evaluation.functions.validating import review_and_split
from oocml.evaluation.reporting.display import page
from oocml.evaluation.reporting.steps import held_per_row
from oocml.evaluation.running.run import Run, RunOptions, RunPlan
from oocml.evaluation.running.trial import check_error_score
from oocml.learners.plan import FitPlan, Way
from oocml.learners.registry import accelerates
from oocml.scoring.choosing import choose_tally
from oocml.scoring.scorers import SummedScore, bind_metric, resolve
from oocml.scoring.scoring import Scorers
from oocml.sizes import format_bytes
from oocml.sklearn_private import ScorerParts
from oocml.warning_filters import caught_warnings

_COLUMNS = ["step", "estimator", "fit", "passes", "bytes_per_row"]
_FOLD_BYTES = 4  # for each row: its label and its fold
_RANKED_BYTES = 100  # for each test row, if a metric needs all predictions at once


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """How each step will be fitted, and what the run is expected to cost."""

    steps: pd.DataFrame
    n_folds: int
    epochs: int  # the most, if a model may stop sooner
    accelerated: bool
    passes: int
    bytes_read: int  # uncompressed, so a file may be smaller
    peak_memory: int  # not counting Python, its libraries and the models
    warnings: list[str]
    stops_by_rule: bool = False  # the model may take fewer than `epochs`
    passes_depend_on: tuple[str, ...] = ()  # if any, `passes` and `bytes_read` are estimates

    def _facts(self) -> list[str]:
        has_epochs = bool(self.steps["fit"].eq(Way.EPOCHS).any())
        path = f"Training takes the {'compiled' if self.accelerated else 'ordinary'} path."
        epochs = (
            f", at most {self.epochs} epochs" if self.stops_by_rule else f", epochs={self.epochs}"
        )
        causes = ", and on ".join(self.passes_depend_on)
        about, limit = ("about ", "about") if causes else ("", "at most")
        return [
            f"{self.n_folds} folds{epochs * has_epochs}: {about}{self.passes} passes over the "
            f"features, scoring included, which read {limit} {format_bytes(self.bytes_read)}.",
            *([f"The passes are an estimate, since they depend on {causes}."] if causes else []),
            *([path] if has_epochs else []),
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
    `accelerated` and `warnings`. Where the data decides the passes, as with a solver or a stopping
    rule, `passes_depend_on` says how, and `passes` is their usual number. A step whose way depends
    on a size that a few rows do not show has both ways, as in "exact or optimum". On small data,
    a scaler takes one more pass than is stated if a column is missing throughout a batch.
    """
    with caught_warnings() as caught:
        this_run = Run(X, y, groups, params, run, time=time)
        scorers, tolerant = Scorers.of(this_run.data, scoring), check_error_score(error_score)
        models, split = review_and_split(this_run, [estimator], scorers, cv, purge, tolerant)
        plan = this_run.plan(models, split, scorers, measures_all=True)
    return _describe(this_run, plan, scorers, return_train_score, list(map(str, caught)))


def _describe(
    run: Run, plan: RunPlan, scorers: Scorers, scores_train: bool, warnings: list[str]
) -> Explanation:
    (model,), folds, budget, n = plan.models, plan.folds, plan.reads.budget, run.data.n
    steps = pd.DataFrame([_row(model, leaf) for leaf in model.leaves], columns=_COLUMNS)
    forms = [resolve(scorer, model.estimator) for scorer in scorers.by_name.values()]
    n_called = sum(not isinstance(form, ScorerParts | SummedScore) for form in forms)
    trained = [leaf for leaf in model.leaves if leaf.way is Way.EPOCHS]

    # All folds share a pass, unless a library or a scorer pulls it.
    pulled = model.passes.count(Stage.PULL)
    shared = len(model.passes) - pulled
    shared += n_called < len(forms) and not _scores_from_sums(plan, forms, run)
    scored = [side for fold in folds for side in (fold if scores_train else [fold.test])]
    rows_read = shared * n + pulled * sum(fold.train.size for fold in folds)
    rows_read += n_called * sum(side.size for side in scored)

    causes = [each.depends_on for each in model.walk()]
    causes += ["how often a scorer calls the model"] * bool(n_called)
    wrapped = (getattr(each.estimator, "callbacks", None) for each in model.walk() if each.members)
    causes += ["the callbacks"] * bool(run.settings.callbacks or any(wrapped))

    held = budget.memory - budget.working_bytes + 3 * run.settings.n_threads * budget.batch_bytes
    held_outside = max(each.bytes_per_row for each in model.walk()) * max(
        f.train.size for f in folds
    )
    peak_memory = min(held, budget.memory) + held_outside + _FOLD_BYTES * n
    if n_called or run.review.whole_fold_metrics(model.estimator, scorers):
        peak_memory += _RANKED_BYTES * max(fold[not scores_train].size for fold in folds)
    return Explanation(
        steps if held_outside else steps.drop(columns="bytes_per_row"),
        len(folds),
        max((leaf.most_epochs for leaf in trained), default=int(run.epochs)),
        accelerates(model.estimator, run.data, run.settings.accelerate),
        shared + pulled * len(folds) + n_called * len(scored),
        rows_read * budget.layout.row_bytes,
        peak_memory,
        list(dict.fromkeys([*warnings, *(w for each in model.leaves for w in each.warnings)])),
        stops_by_rule=any(leaf.depends_on for leaf in trained),
        passes_depend_on=tuple(dict.fromkeys(filter(None, causes))),
    )


def _row(model: FitPlan, leaf: FitPlan) -> tuple[str, str, str, int, int]:
    name, path = type(leaf.estimator).__name__, leaf.path
    if any(each.way is Way.SEARCH and each.members[0] is leaf for each in model.walk()):
        path += f"__{name.lower()}"  # as a search names a lone estimator in its results
    way = f"{leaf.way} or {leaf.other_way}" if leaf.other_way else leaf.way.value
    return path or name.lower(), name, way, len(leaf.passes), leaf.bytes_per_row


def _scores_from_sums(plan: RunPlan, forms: list[Any], run: Run) -> bool:
    """Whether least squares will usually find all scores from its cross-products, with no pass."""
    (model,), fold = plan.models, plan.contexts[0].fold
    is_exact_regressor = model.final.way is Way.EXACT and is_regressor(model.final.estimator)
    is_only_reader = len(model.passes) == len(model.final.passes) > 0
    if not (is_exact_regressor and is_only_reader and fold.partition):
        return False
    if plan.scorers and any(
        plan.scorers.metadata(n, model.estimator) is not None for n in plan.scorers.by_name
    ):
        return False
    metrics = [bind_metric(f, model.estimator, None) for f in forms if isinstance(f, ScorerParts)]
    tallies = {choose_tally(each, run.targets.n_outputs, fold.rows, None)[0] for each in metrics}
    return len(metrics) == len(forms) and tallies == {"spread"}
