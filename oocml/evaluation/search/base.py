"""What all searches share: fitting, alone or nested in another run, and the fitted attributes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from oocml.engine.checkpoints import Checkpoint
from oocml.engine.learner import Reader
from oocml.evaluation.reporting.intervals import held_out_ratio
from oocml.evaluation.review import Review
from oocml.evaluation.run import Run, scorers_for
from oocml.evaluation.schema import Schema
from oocml.evaluation.search import fingerprints, log, reports
from oocml.evaluation.search.candidates import build, screen
from oocml.evaluation.search.learner import LEAST_ROOM, SearchLearner, SearchPlan
from oocml.evaluation.search.schedules import Bracket
from oocml.evaluation.search.table import deciding_metric
from oocml.evaluation.streaming import Streaming
from oocml.evaluation.trial import TrialOptions, check_error_score
from oocml.learners.base import FitContext
from oocml.learners.fold import TrainingFold
from oocml.learners.compiled.choice import accelerates, compiles, takes_shortcuts
from oocml.learners.composite.pipelines import Enclosing
from oocml.learners.registry import BY_CLASS, check_estimator, outline
from oocml.scoring.fitted import Fitted
from oocml.scoring.lazy_model import RESPONSES
from oocml.scoring.scorers import OwnScore, name_scorers
from oocml.splitting.folds import draw_folds
from oocml.splitting.purging import runs_forward
from oocml.splitting.rowsets import Fold, Span, from_indices


class Search(Streaming):
    """Subclasses say which candidates there are, and how far each trains."""

    _in_rounds = False
    estimator: Any
    scoring: Any
    refit: Any
    cv: Any
    error_score: Any
    return_train_score: bool
    purge: bool
    checkpoint: Any
    random_state: Any
    verbose: int

    def _keep(self, arguments: Mapping[str, Any]) -> None:
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _lineup(self, seed: int, full_rows: int) -> tuple[list[dict[str, Any]], list[Bracket]]:
        """The candidates' parameters and their brackets. A fold trains on `full_rows` at most."""
        raise NotImplementedError

    def _some_settings(self) -> list[dict[str, Any]]:
        """The first few candidates' parameters, or ones like them."""
        raise NotImplementedError

    @property
    def _inner(self) -> Any:
        """Until it is fitted, a candidate stands for it: the estimator may be a mere template."""
        if "best_estimator_" in vars(self):
            return self.best_estimator_
        with suppress(Exception):
            for settings in self._some_settings():
                with suppress(Exception):
                    candidate = build(self.estimator, settings)
                    return outline(candidate, 1, {}, weighted=False).estimator
        return self.estimator

    def _offers(self, method: str) -> bool:
        """As in scikit-learn: what the best model has, and until there is one the estimator."""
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

    @property
    def _n_inner_folds(self) -> int:
        cv = 5 if self.cv is None else self.cv
        if isinstance(cv, Integral):
            return max(1, int(cv))
        return len(cv) if isinstance(cv, Sequence) else int(getattr(cv, "n_splits", 5))

    def _fitted(self) -> Fitted:
        if not self.refit:
            raise AttributeError(
                f"This {type(self).__name__} has refit=False, so it holds no model. Set refit, or "
                "fit one with its best_params_."
            )
        return super()._fitted()

    def _rules(self, review: Review, place: FitContext, folds: Sequence[Fold], seed: int) -> SearchPlan:
        settings, brackets = self._lineup(seed, review.epochs * max(f.train.size for f in folds))
        if not settings:
            raise ValueError("A search needs at least one candidate; the parameters give none.")
        estimators = [build(self.estimator, each) for each in settings]
        scorers = scorers_for(review.targets.data, self.scoring)
        if not callable(self.scoring):
            deciding_metric(list(scorers.by_name), self.refit, needed=self._in_rounds)
        tolerant = check_error_score(self.error_score)
        objections, usable = screen(estimators, review, scorers, tolerant)
        review.test_rows(usable, scorers, [fold.test for fold in folds], tolerant=tolerant)
        terms = TrialOptions(scorers, place, tolerant, self.return_train_score)
        return SearchPlan(
            settings,
            estimators,
            objections,
            brackets,
            terms,
            self.refit,
            self.error_score,
            self._in_rounds,
        )

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search on a loader, a view or arrays. `params` may hold `groups` and weights."""
        check_estimator(self.estimator)
        session = self._run(X, y, None, params)
        with (
            nullcontext() if self.checkpoint is None else Checkpoint(self.checkpoint) as checkpoint
        ):
            if checkpoint and checkpoint.saved and self.random_state is None:
                session.seed = checkpoint.saved["random_state"]
            inner = self._unfitted()._inner
            folds = session.folds(self.cv, self.estimator, self.purge)
            _check_fold_count(self.cv, len(folds))
            rules = self._rules(session.review, FitContext(params=session.params), folds, session.seed)
            if self.verbose:
                log.print_plan(len(rules.settings), len(folds))
            fitters = session.fitters([fold.train for fold in folds], inner)
            refitter = TrainingFold(fitters[0].setting, Span(session.data.n), (0,), is_fold=False)
            room = max(LEAST_ROOM, session.plan.budget.memory)
            contest = SearchLearner(rules, fitters, [fold.test for fold in folds], refitter, room)
            if checkpoint:
                known = [refitter.setting, session.data, rules, *(s for f in folds for s in f)]
                known += [rules.terms, rules.terms.scorers, *rules.estimators]
                contest = checkpoint.resume(
                    contest, self._fingerprint(session, rules, folds), known
                )
            session.execute(contest, checkpoint=checkpoint)
        self._take_results(contest, held_out_ratio(folds), session.epochs)
        if self.verbose > 1:
            log.print_fits(self.cv_results_, contest.entries, with_scores=self.verbose > 2)
        self.passes_, self._schema = session.passes, Schema.of(session.data)
        session.hand_back(self.estimator, [*contest.callbacks, contest.refit_pace.callbacks])
        return self

    def _unfitted(self) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self

    def _fingerprint(self, session: Run, rules: SearchPlan, folds: Sequence[Fold]) -> dict[str, Any]:
        digests = {
            "the estimator": self.estimator,
            "the candidates": rules.settings,
            "the halving schedule": [(len(b.candidates), str(b.rungs)) for b in rules.brackets],
            "scoring": self.scoring,
            "refit": self.refit,
            "the fit parameters": session.params,
            "callbacks": [getattr(each, "_settings", each) for each in session.callbacks],
        }
        return {
            **fingerprints.of_data(session.data),
            **{name: fingerprints.digest(value) for name, value in digests.items()},
            "the folds": fingerprints.of_folds(folds),
            "the kind of search": type(self).__name__,
            "epochs": session.epochs,
            "the compiled path (accelerate)": [
                takes_shortcuts(session.data, session.accelerate),
                compiles(session.data, session.accelerate),
                sum(
                    accelerates(each, session.data, session.accelerate) for each in rules.estimators
                ),
            ],
            "random_state": session.seed,
            "error_score": str(self.error_score),
            "return_train_score": bool(self.return_train_score),
            "scikit-learn": ".".join(sklearn.__version__.split(".")[:2]),
        }

    def _take_results(self, contest: SearchLearner, ratio: float, epochs: int) -> None:
        self.cv_results_, self.epochs_, self._ratio = contest.table, epochs, ratio
        setting, estimators = contest.refitter.setting, contest.rules.estimators
        paths = [accelerates(each, setting.data, setting.accelerate) for each in estimators]
        self.accelerated_ = np.array([paths[entry.candidate] for entry in contest.entries])
        self.n_splits_, self._metrics = len(contest.fitters), contest.metrics
        self.multimetric_ = contest.metrics != ["score"]
        scorers = contest.rules.terms.scorers.by_name
        scorers = {
            n: check_scoring(self._inner) if type(s) is OwnScore else s for n, s in scorers.items()
        }
        self.scorer_ = scorers["score"] if list(scorers) == ["score"] else scorers
        if (best := contest.best) is not None:
            self.best_index_, self.best_params_ = best, contest.table["params"][best]
            if not callable(self.refit):
                metric = deciding_metric(contest.metrics, self.refit)
                self.best_score_ = contest.table[f"mean_test_{metric}"][best]
        if contest.refit is not None:
            self.best_estimator_: Any = contest.refit.estimator
            self.refit_time_ = contest.refit.time_spent()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The best model's score by `scoring`, on all the rows. y may be in the data."""
        return self._score(X, y, sample_weight)

    @available_if(lambda search: hasattr(search._inner, "transform"))
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """`fit`, then `transform`."""
        return self.fit(X, y, **params).transform(X)

    def _report(self, metric: str | None) -> reports.Report:
        check_is_fitted(self)
        usual = self.refit if self.refit in self._metrics else self._metrics[0]
        if (metric := metric or usual) not in self._metrics:
            raise ValueError(f"metric is one of {self._metrics}; got {metric!r}.")
        return reports.Report(self.cv_results_, metric, self.n_splits_, self._ratio)

    def summary(self, *, metric: str | None = None) -> pd.DataFrame:
        """A row for each candidate, best first: its parameters, its score's `mean` and `std`, and
        a 95% interval from `low` to `high`, whose method is in `attrs["method"]`.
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
        return (self._report(None).html() if "cv_results_" in vars(self) else "") + diagram


def _check_fold_count(cv: Any, n_folds: int) -> None:
    declared = n_folds
    with suppress(AttributeError, TypeError, ValueError):  # some can tell only from the data
        declared = cv.get_n_splits(None, None, None)
    if declared != n_folds:
        raise ValueError(
            f"cv.split and cv.get_n_splits return inconsistent results: {n_folds} folds and "
            f"{declared}. Correct the splitter."
        )


class _Nested(Enclosing):
    """A search inside another run, on one fold's training rows."""

    method = "search"

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        self.search, self.before, self.pace = estimator, place.steps, place.pace
        setting, place = fold.setting, self.within(estimator, place)
        estimator._schema = None if self.before else Schema.of(setting.data)
        self.epochs = place.epochs or setting.epochs
        folds, forward = self._inner_folds(fold)
        self.ratio = held_out_ratio(folds)
        review = Review(setting.targets, self.epochs, place.params, setting.warn)
        seed = estimator.random_state if isinstance(estimator.random_state, int) else setting.seed
        rules = estimator._rules(review, place, folds, seed)
        inner = replace(setting, training=tuple(f.train for f in folds), forward=forward)
        fitters = [TrainingFold(inner, f.train, (*fold.number, n)) for n, f in enumerate(folds)]
        room = max(LEAST_ROOM, setting.budget.memory) // len(setting.training)
        self.contest = SearchLearner(rules, fitters, [f.test for f in folds], fold, room)

    def _inner_folds(self, fold: TrainingFold) -> tuple[list[Fold], bool]:
        search, rows = self.search, fold.rows.indices()
        data = fold.setting.data.subset(rows)
        stratify = is_classifier(search.estimator) and fold.targets.n_outputs == 1
        folds = draw_folds(
            search.cv,
            data.loader._source,
            data.population,
            stratify=stratify,
            purge=search.purge,
            seed=fold.setting.seed,
        )
        within = [Fold(*(from_indices(fold.rows.n, rows[s.indices()]) for s in f)) for f in folds]
        return within, runs_forward(folds)

    @classmethod
    def parts(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        return [("estimator", estimator._inner, True)]

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return 2 * sum(of_parts) + 1

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Any:
        if not estimator.refit or estimator.checkpoint is not None:
            raise ValueError(
                "A search inside another run needs refit, and cannot have a checkpoint; got "
                f"refit={estimator.refit!r} and checkpoint={estimator.checkpoint!r}."
            )
        for settings in estimator._some_settings():
            build(estimator.estimator, settings)
        yield from ()

    def wants(self) -> list[Reader]:
        if not (readers := self.contest.wants()):
            self.search._take_results(self.contest, self.ratio, self.epochs)
            self.pace.callbacks = self.contest.refit_pace.callbacks
        return readers

    @property
    def estimator(self) -> Any:
        return self.search

    def fitted(self) -> Fitted:
        assert self.contest.refit is not None
        return replace(self.contest.refit.fitted(), estimator=self.search, before=self.before)

    def time_spent(self) -> float:
        times = [o.fit_time + o.score_time for e in self.contest.entries for o in e.outcomes]
        return float(sum(times) + self.search.refit_time_)


BY_CLASS[Search] = _Nested
