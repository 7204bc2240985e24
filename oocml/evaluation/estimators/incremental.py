"""`Incremental`: streamed fitting as a scikit-learn estimator."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_clusterer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from oocml.engine.learner import Learner
from oocml.engine.metadata import is_routing_enabled
from oocml.evaluation.checkpoints.resuming import execute
from oocml.evaluation.estimators.schema import Schema
from oocml.evaluation.estimators.streaming import Streaming, inner_has, is_at_hand, map_lazily
from oocml.evaluation.predictions.destination import Out
from oocml.evaluation.predictions.kept import Keep
from oocml.evaluation.predictions.transformed import TransformedFile
from oocml.evaluation.reporting.steps import epochs_trained, steps_table
from oocml.learners.base import Fit, FitContext, PlanContext, StepReport, join_path
from oocml.learners.composite.pipelines import Enclosing
from oocml.learners.estimators import is_sampler, replacing, with_nested
from oocml.learners.models.neural import Neural
from oocml.learners.models.subsampled import without_subsampled
from oocml.learners.plan import FitPlan, Way
from oocml.learners.registered import Registered
from oocml.learners.registry import choose
from oocml.learners.routing import takes_weights
from oocml.learners.steps.training_rows import ForTrainingRows, TrainingOutput
from oocml.learners.steps.transform import Steps, step_by_step
from oocml.scoring.fitted import Fitted
from oocml.scoring.scorers import last_step, layers, takes
from oocml.sources.batches import n_rows
from oocml.sources.containers import open_if_foreign
from oocml.sources.record import ROLES
from oocml.splitting.trained_windows import TrainedWindows
from oocml.views.mapped import MappedWithRows


class _Wrapped(Enclosing):
    """An `Incremental` inside another run."""

    way = Way.IN_SEQUENCE

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.schema = None if self.before.prediction else Schema.of(context.fold.run.data)
        self.fit = self.context.start(estimator.estimator)
        self.waiting = [self.fit]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = cls.plan_around(estimator, estimator.estimator, context, context.last)
        if estimator.checkpoint is not None:
            raise ValueError(
                f"An Incremental inside another run cannot have a checkpoint; got "
                f"{estimator.checkpoint!r}. Give it to the outer call."
            )
        return plan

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

    def report(self, path: str = "") -> list[StepReport]:
        return self.fit.report(join_path(path, "estimator"))


def _trains_by_epochs(wrapper: Incremental) -> bool:
    *outer, model = layers(wrapper._inner)
    if (
        any(type(each) is not Pipeline for each in outer)
        or not (hasattr(model, "partial_fit") and hasattr(model, "predict"))
        or issubclass(choose(model, last=True), Registered)  # a registered fit cannot continue
    ):
        raise AttributeError(f"{type(model).__name__} is no model that trains by epochs. Use fit.")
    return True


def _labels_its_rows(wrapper: Incremental) -> bool:
    model = wrapper.estimator
    return hasattr(model, "fit_predict") and (is_clusterer(model) or hasattr(model, "predict"))


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _with_last_step(estimator: Any, model: Any) -> Any:
    if type(estimator) is not Pipeline:
        return model
    name, last = estimator.steps[-1]
    estimator.steps[-1] = name, _with_last_step(last, model)
    return estimator


@dataclass(eq=False, repr=False, kw_only=True)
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
    epochs, random_state, n_jobs, callbacks, accelerate, progress, checkpoint
        As in `cross_validate_ooc`.

    Attributes
    ----------
    estimator_
        The fitted copy. It is a plain scikit-learn object, which loads without oocml.
    steps_
        A table of how each step was fitted.
    epochs_
        The epochs that were asked of it, or with "auto" those that it took.
    callbacks_
        The copies of the callbacks that watched it.
    """

    _fit_class = _Wrapped
    _as_estimator = staticmethod(without_subsampled)
    checkpoint: str | os.PathLike[str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out `checkpoint=None`, so that the fingerprints of earlier checkpoints match."""
        return {
            k: v
            for k, v in super().__getstate__().items()
            if (k, v is None) != ("checkpoint", True)
        }

    @property
    def _inner(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    @classmethod
    def _around(cls, fitted: Any) -> Self:
        wrapper = cls(fitted)
        wrapper.estimator_ = fitted
        return wrapper

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit a fresh copy. `params` are fit parameters, roles like `groups`, or `checkpoint`."""
        self._fit(X, y, params)
        return self

    def _fit(self, X: Any, y: Any, params: dict[str, Any], *, returns_output: bool = False) -> Fit:
        checkpoint = params.pop("checkpoint", self.checkpoint)
        run = self._run(X, y, None, params, checkpoint=checkpoint)
        model = run.review(self.estimator)
        is_for_last_step = params.get("sample_weight") is not None and not is_routing_enabled()
        if is_for_last_step and not takes_weights(last_step(self)):
            raise ValueError(
                f"{last_step(self.estimator)!r:.60} takes no sample_weight. Leave it out."
            )
        plan = run.plan([model])
        start = replace(plan.on_all_rows(), returns_output=returns_output).start(self.estimator)
        (fit,), _ = execute(run, plan, [start], {"the function": "Incremental.fit"})
        self._take_results(fit, run.epochs, Schema.of(run.data))
        self._windows = TrainedWindows.of(run.given_source)
        run.hand_back(self.estimator, [self.callbacks_])
        return fit

    @available_if(_trains_by_epochs)
    def partial_fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Train the last step further on this data, for `epochs`; "auto" is one epoch here.

        It goes on from `estimator_`, or from a copy of an `estimator` that is already fitted. The
        steps before the last stay as they are. If nothing is fitted yet, all steps are.

        >>> X, y = make_classification(300, random_state=0)
        >>> model = Incremental(make_pipeline(StandardScaler(), SGDClassifier()), epochs=2)
        >>> model.fit(X[:200], y[:200]).partial_fit(X[200:], y[200:]).estimator_[-1].t_ - 1
        600.0
        """
        epochs = 1 if self.epochs == "auto" else self.epochs
        if isinstance(model := last_step(self._inner), Neural):
            model._check_open_ended()
        if not _is_fitted(model):
            if isinstance(self.estimator, Pipeline) and "classes" in params:
                params[f"{self.estimator.steps[-1][0]}__classes"] = params.pop("classes")
            with replacing(self, epochs=epochs):
                return self.fit(X, y, **params)
        estimator = copy.deepcopy(self._inner)  # so that a failure leaves the original unchanged
        fitted = step_by_step(estimator)
        if self._schema is not None:
            X, y, params["sample_weight"] = self._schema.conform_scored(
                X, y, params.get("sample_weight")
            )
        if is_classifier(fitted.model) and takes(fitted.model.partial_fit, "classes"):
            params.setdefault("classes", fitted.model.classes_)
        run = self._run(X, y, None, params, epochs=epochs, checkpoint=None)
        plan = run.plan([run.review(fitted.model)])
        done = getattr(self, "epochs_", 0)
        context = replace(plan.on_all_rows(), before=Steps().then(*fitted.steps), first_epoch=done)
        run.execute(fit := context.fit(fitted.model), plan.reads)
        self.estimator_ = _with_last_step(estimator, fit.estimator)
        self.epochs_, self.callbacks_ = done + run.epochs, fit.callbacks
        self._windows = TrainedWindows.of(run.given_source, self._windows)
        run.hand_back(self.estimator, [self.callbacks_])
        return self

    def _take_results(self, fit: Fit, epochs: int, schema: Schema | None) -> None:
        self.steps_, self.callbacks_ = steps_table(fit.report()), fit.final.callbacks
        self.epochs_, self._schema = epochs_trained(fit.report(), epochs), schema
        self.estimator_ = self._as_estimator(fit.estimator)

    @available_if(inner_has("transform"))
    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        out: Out = None,
        keep: Keep = None,
        escape_formulas: bool | None = None,
        **params: Any,
    ) -> Any:
        """`fit`, and the output that a Pipeline's next step would be trained on.

        That is the output of `transform`, unless a step treats its training rows otherwise, as
        `TargetEncoder` does. A file named by `out` also gets the y and groups given here.
        """
        file = TransformedFile.of(X, out, keep, escape_formulas)
        X = open_if_foreign(X)
        steps = self._fit(X, y, params, returns_output=True).steps
        given = {"y": y} | {role: params[role] for role in ROLES if role in params}
        if not any(isinstance(step, ForTrainingRows) for step in steps.training):
            return self.transform(X) if file is None else self._transform_into(file, X, keep, given)
        if any(map(is_sampler, with_nested(self.estimator))):
            raise ValueError(
                "fit_transform gives an output for every row, but after a sampler only the drawn "
                "rows have out-of-fold values. Put the model in the same Pipeline, and call fit."
            )
        output = TrainingOutput(steps.training)
        if file is not None:
            return self._transform_into(file, X, keep, given, output)
        if is_at_hand(X := self._conform(X)):
            return output(X, np.arange(n_rows(X)))
        return map_lazily(X, output, MappedWithRows)

    @available_if(_labels_its_rows)
    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> Any:
        """`fit`, then the cluster of each row, in the view's order.

        >>> from sklearn.cluster import KMeans
        >>> X = np.repeat([[0.0], [9.0]], 500, axis=0)
        >>> np.bincount(Incremental(KMeans(2)).fit_predict(oocml.DataLoader(X, memory="10kB")))
        array([500, 500])
        """
        X = open_if_foreign(X)
        labels = getattr(last_step(self.fit(X, y, **params)), "labels_", None)
        return self.predict(X) if labels is None else labels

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
