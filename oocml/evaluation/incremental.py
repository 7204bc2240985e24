"""`Incremental`: streamed fitting as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from oocml.engine.learner import Learner
from oocml.evaluation.reporting.steps import steps_table
from oocml.evaluation.schema import Schema
from oocml.evaluation.streaming import Streaming, inner_has
from oocml.learners.base import Fit, FitContext, StepReport, join_path, takes_weights
from oocml.learners.composite.pipelines import Enclosing
from oocml.learners.steps.transform import Steps
from oocml.scoring.fitted import Fitted
from oocml.scoring.scorers import last_step
from oocml.sources.containers import open_if_foreign
from oocml.splitting.rowsets import Span


class _Wrapped(Enclosing):
    """An `Incremental` inside another run."""

    method = "wrapper"

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context := self.within(estimator, context))
        self.epochs = context.epochs or context.fold.epochs
        self.schema = None if self.before.prediction else Schema.of(context.fold.run.data)
        self.fit = context.start(estimator.estimator)
        self.waiting = [self.fit]

    @classmethod
    def parts(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        return [("estimator", estimator.estimator, last)]

    def proceed(self) -> Sequence[Learner]:
        self.estimator._take_results(self.fit, self.epochs, self.schema)
        return ()

    @property
    def inner(self) -> Fit:
        return self.fit

    @property
    def steps(self) -> Steps:
        return self.fit.steps

    def fitted(self) -> Fitted:
        return replace(self.fit.fitted(), estimator=self.estimator)

    def time_spent(self) -> float:
        return self.fit.time_spent()

    def report(self, path: str = "") -> list[StepReport]:
        return self.fit.report(join_path(path, "estimator"))


class Incremental(Streaming):
    """Fits an estimator, a transformer or a whole Pipeline on a loader, a view or arrays.

    >>> X, y = make_classification(1000, class_sep=2, random_state=0)
    >>> loader = oocml.DataLoader((X, y), batch_size=200)
    >>> model = Incremental(make_pipeline(StandardScaler(), SGDClassifier()), epochs=2)
    >>> model.fit(loader[:800]).score(loader[800:]) > 0.9
    True
    >>> model.estimator_[-1].coef_.shape
    (1, 20)

    scikit-learn's own tools can then slice a loader without loading it. Always give them y: with
    `y=None` a named scorer scores NaN, and a search picks its first candidate.

    >>> from sklearn.model_selection import cross_val_score
    >>> cross_val_score(model, loader, loader.data["y"], scoring="accuracy").shape
    (5,)

    Parameters
    ----------
    estimator
        What `cross_validate_ooc` takes, or a transformer. It is never changed.
    epochs, random_state, n_jobs, callbacks, accelerate, progress
        As in `cross_validate_ooc`.

    Attributes
    ----------
    estimator_
        The fitted copy. It is a plain scikit-learn object, which loads without oocml.
    steps_
        A table of how each step was fitted.
    epochs_
        The epochs that were asked of it, with "auto" worked out.
    callbacks_
        The copies of the callbacks that watched it.
    """

    _fit_class = _Wrapped

    @property
    def _inner(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    @classmethod
    def _around(cls, fitted: Any) -> Self:
        wrapper = cls(fitted)
        wrapper.estimator_ = fitted
        return wrapper

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit a fresh copy. `params` are fit parameters, `sample_weight` or `groups`."""
        session = self._run(X, y, None, params)
        session.review(self.estimator)
        if params.get("sample_weight") is not None and not takes_weights(last_step(self)):
            raise ValueError(
                f"{last_step(self.estimator)!r:.60} takes no sample_weight. Leave it out."
            )
        (context,) = session.contexts([Span(session.data.n)], self.estimator)
        session.execute(fit := session.all_rows(context).start(self.estimator))
        self._take_results(fit, session.epochs, Schema.of(session.data))
        session.hand_back(self.estimator, [self.callbacks_])
        return self

    def _take_results(self, fit: Fit, epochs: int, schema: Schema | None) -> None:
        self.estimator_, self.callbacks_ = fit.estimator, fit.final.callbacks
        self.epochs_, self._schema = epochs, schema
        self.steps_ = steps_table(fit.report())

    @available_if(inner_has("transform"))
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """`fit`, then `transform`."""
        X = open_if_foreign(X)
        return self.fit(X, y, **params).transform(X)

    @available_if(inner_has("score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The estimator's own score on all the rows. y may be in the data."""
        return self._score(X, y, sample_weight)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of transformed batches, as in scikit-learn."""
        for each in (self.estimator, self._inner):
            if hasattr(each, "set_output"):
                each.set_output(transform=transform)
        return self
