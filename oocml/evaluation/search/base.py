"""What all searches share: fitting, alone or nested in another run, and the fitted attributes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.metrics import check_scoring
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from oocml.engine.resuming.checkpoints import Checkpoint
from oocml.evaluation.estimators.schema import Schema
from oocml.evaluation.estimators.streaming import Streaming
from oocml.evaluation.reporting.intervals import held_out_ratio
from oocml.evaluation.reporting.steps import epochs_trained, steps_table
from oocml.evaluation.running.review import Review
from oocml.evaluation.running.trial import TrialOptions, check_error_score
from oocml.evaluation.search import log, reports
from oocml.evaluation.search.candidates import build, screen
from oocml.evaluation.search.learner import LEAST_MODEL_BYTES, SearchLearner, SearchPlan
from oocml.evaluation.search.nested import NestedSearch
from oocml.evaluation.search.resuming import resume
from oocml.evaluation.search.schedules import Bracket
from oocml.evaluation.search.table import deciding_metric
from oocml.learners.base import PlanContext
from oocml.learners.counted import Counted
from oocml.learners.models.options import epochs_for
from oocml.learners.models.subsampled import without_subsampled
from oocml.learners.plan import FitPlan, Way
from oocml.learners.registry import accelerates, check_estimator, choose
from oocml.scoring.fitted import Fitted
from oocml.scoring.holdout_blocks import HoldoutBlocks, draw_blocks
from oocml.scoring.lazy_model import RESPONSES
from oocml.scoring.scorers import OwnScore, last_step, name_scorers
from oocml.scoring.scoring import Scorers
from oocml.sources.containers import open_if_foreign
from oocml.splitting.rowsets import Fold
from oocml.splitting.trained_windows import TrainedWindows


@dataclass(eq=False, repr=False, kw_only=True)
class Search(Streaming):
    """Subclasses say which candidates there are, and how far each trains."""

    _fit_class = NestedSearch
    _in_rounds = False
    scoring: Any = None
    refit: Any = True
    cv: Any = 5
    error_score: float | Literal["raise"] = np.nan
    return_train_score: bool = False
    purge: bool = True
    checkpoint: str | os.PathLike[str] | None = None
    verbose: int = 0

    def _candidates(self, seed: int, full_rows: int) -> tuple[list[dict[str, Any]], list[Bracket]]:
        """The candidates' parameters and their brackets. A fold trains on `full_rows` at most."""
        raise NotImplementedError

    def _some_settings(self) -> list[dict[str, Any]]:
        """A few candidates' parameters, for checks that come before the candidates are drawn."""
        raise NotImplementedError

    @property
    def _inner(self) -> Any:
        """The best model, or before `fit` a valid candidate, since `estimator` may lack a step."""
        if "best_estimator_" in vars(self):
            return self.best_estimator_
        with suppress(Exception):
            for settings in self._some_settings():
                with suppress(Exception):
                    candidate = build(self.estimator, settings)
                    return PlanContext(choose).plan(candidate).estimator
        return self.estimator

    def _offers(self, method: str) -> bool:
        """As in scikit-learn, offer the best model's methods, or before `fit` the estimator's."""
        return bool(self.refit) and hasattr(
            vars(self).get("best_estimator_", self.estimator), method
        )

    def __getattr__(self, name: str) -> Any:
        if name in RESPONSES and not self.refit:
            self._fitted()  # says why the method is missing
        return super().__getattribute__(name)

    @property
    def _own_scorer(self) -> Any:
        scorers = name_scorers(self.scoring)
        return scorers.get(self.refit if self.refit in list(scorers) else "score", OwnScore())

    def _fitted(self) -> Fitted:
        if not self.refit:
            raise AttributeError(
                f"This {type(self).__name__} has refit=False, so it holds no model. Set refit, or "
                "fit one with its best_params_."
            )
        return super()._fitted()

    def _raises_count(self, way: Way) -> bool:
        """Whether each round gives such a model more trees, rather than more rows."""
        return way is Way.BINNED

    def _most_resources(self, epochs: int, folds: Sequence[Fold]) -> int:
        """The rows that a fold trains on at most, or the model's number of trees."""
        with suppress(TypeError, ValueError):  # `screen` reports the error later
            fit = choose(model := last_step(self), last=True)
            if issubclass(fit, Counted) and self._raises_count(fit.way):
                return int(fit.count_of(model))
            epochs = epochs_for(model, epochs) if fit.can_pause else 1
        return epochs * max(fold.train.size for fold in folds)

    def _plan(
        self, review: Review, folds: Sequence[Fold], seed: int, blocks: HoldoutBlocks | None = None
    ) -> tuple[SearchPlan, list[FitPlan]]:
        """The search's plan, and that of each candidate that can be fitted."""
        settings, brackets = self._candidates(seed, self._most_resources(review.epochs, folds))
        if not settings:
            raise ValueError("A search needs at least one candidate; the parameters give none.")
        estimators = [build(self.estimator, each) for each in settings]
        scorers = Scorers.of(review.targets.data, self.scoring)
        if not callable(self.scoring):
            deciding_metric(list(scorers.by_name), self.refit, needed=self._in_rounds)
        tolerant = check_error_score(self.error_score)
        screened, usable = screen(estimators, review, scorers, tolerant)
        review.test_rows(usable.estimator, scorers, [f.test for f in folds], tolerant=tolerant)
        valid = {number: each for number, each in enumerate(screened) if isinstance(each, FitPlan)}
        final = {number: each.final for number, each in valid.items() if self._in_rounds}
        by_count = {number for number, each in final.items() if self._raises_count(each.way)}
        plan = SearchPlan(
            settings,
            estimators,
            [each if isinstance(each, Exception) else None for each in screened],
            brackets,
            TrialOptions(scorers, tolerant, self.return_train_score, blocks=blocks),
            self.refit,
            self.error_score,
            self._in_rounds,
            on_subsets={number for number, each in final.items() if not each.can_pause} - by_count,
            by_count=by_count,
        )
        return plan, list(valid.values())

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search on a loader, a view or arrays. `params` may hold `groups` and weights."""
        check_estimator(self.estimator)
        run = self._run(X, y, None, params)
        with (
            nullcontext() if self.checkpoint is None else Checkpoint(self.checkpoint) as checkpoint
        ):
            split = run.split(self._unfitted().cv, self.estimator, self.purge)
            _check_fold_count(self.cv, len(folds := split.folds))
            blocks = draw_blocks(run.data, *split, seed=run.settings.seed)
            search_plan, (first, *others) = self._plan(run.review, folds, run.settings.seed, blocks)
            if self.verbose:
                log.print_plan(len(search_plan.settings), len(folds))
            plan = run.plan([first], split, search_plan.options.scorers, candidates=others)
            search = SearchLearner(
                search_plan,
                [(context, fold.test) for context, fold in zip(plan.contexts, folds, strict=True)],
                plan.on_all_rows(),
                max(LEAST_MODEL_BYTES, plan.reads.budget.memory),
            )
            if checkpoint:
                search = resume(checkpoint, self, search, run, plan)
            passes = run.execute(search, plan.reads, folds, checkpoint)
        self._take_results(search, held_out_ratio(folds), run.epochs)
        if self.verbose > 1:
            log.print_fits(self.cv_results_, search.entries, with_scores=self.verbose > 2)
        self.passes_, self._schema = passes, Schema.of(run.data)
        self._windows = TrainedWindows.of(run.given_source)
        refitted = [search.refitted.callbacks] if search.refitted else []
        run.hand_back(self.estimator, [*search.callbacks, *refitted])
        return self

    def _unfitted(self) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self

    def _take_results(self, search: SearchLearner, ratio: float, epochs: int) -> None:
        self.cv_results_, self._ratio = search.table, ratio
        blocks = search.plan.options.blocks
        self._jackknife = blocks and blocks.kind, [e.outcomes[0].left_out for e in search.entries]
        self.epochs_ = epochs_trained(search.steps(), epochs)
        run, estimators = search.final.fold.run, search.plan.estimators
        paths = [accelerates(each, run.data, run.accelerate) for each in estimators]
        self.accelerated_ = np.array([paths[entry.candidate] for entry in search.entries])
        self.steps_ = steps_table(search.steps())
        self.n_splits_, self._metrics = len(search.folds), search.metrics
        self.multimetric_ = search.metrics != ["score"]
        scorers = search.plan.options.scorers.by_name
        scorers = {
            n: check_scoring(self._inner) if type(s) is OwnScore else s for n, s in scorers.items()
        }
        self.scorer_ = scorers["score"] if list(scorers) == ["score"] else scorers
        if (best := search.best) is not None:
            self.best_index_, self.best_params_ = best, search.table["params"][best]
            if not callable(self.refit):
                metric = deciding_metric(search.metrics, self.refit)
                self.best_score_ = search.table[f"mean_test_{metric}"][best]
        if search.refitted is not None:
            self.best_estimator_: Any = without_subsampled(search.refitted.estimator)
            self.refit_time_ = search.refitted.seconds

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """The best model's score by `scoring`, which gets `params`. y may be in the data."""
        return self._score(X, y, sample_weight, **params)

    @available_if(lambda search: hasattr(search._inner, "transform"))
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """`fit`, then `transform`."""
        X = open_if_foreign(X)
        return self.fit(X, y, **params).transform(X)

    def _report(self, metric: str | None) -> reports.Report:
        check_is_fitted(self)
        usual = self.refit if self.refit in self._metrics else self._metrics[0]
        if (metric := metric or usual) not in self._metrics:
            raise ValueError(f"metric is one of {self._metrics}; got {metric!r}.")
        jackknife = vars(self).get("_jackknife", ())  # earlier releases pickled none
        return reports.Report(self.cv_results_, metric, self.n_splits_, self._ratio, *jackknife)

    def summary(self, *, metric: str | None = None) -> pd.DataFrame:
        """A row for each candidate, best first: its parameters, its score's `mean` and `std`, a
        95% interval from `low` to `high`, and its paired `difference` from the best with another.
        `attrs["method"]` says how they were found.
        """
        return self._report(metric).summary()

    def plot(self, params: Any = None, *, metric: str | None = None, ax: Any = None) -> Any:
        """Draw the score against one parameter, or two, and return matplotlib's axes.

        Without `params`, a halving search draws its curves. Others take the parameters that vary
        most or, if some candidates lack those, draw a line for each candidate.
        """
        return self._report(metric).plot(params, ax)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        return {**bundle, "text/html": self._repr_html_()} if "text/html" in bundle else bundle

    def _repr_html_(self) -> str:
        diagram: str = super()._repr_html_()
        return (
            self._report(None).html(vars(self).get("steps_")) if "cv_results_" in vars(self) else ""
        ) + diagram


def _check_fold_count(cv: Any, n_folds: int) -> None:
    declared = n_folds
    with suppress(AttributeError, TypeError, ValueError):  # some splitters need the data
        declared = cv.get_n_splits(None, None, None)
    if declared != n_folds:
        raise ValueError(
            f"cv.split and cv.get_n_splits return inconsistent results: {n_folds} folds and "
            f"{declared}. Correct the splitter."
        )
