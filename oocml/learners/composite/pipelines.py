"""Pipelines: each step is fitted fully, on the output of the fitted steps before it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from sklearn.pipeline import Pipeline

from oocml.arguments import check_count
from oocml.engine.learner import Learner
from oocml.learners.base import Fit, FitContext, PlanContext, StepReport, join_path
from oocml.learners.compiled.choice import load_numba_for
from oocml.learners.estimators import ByValue, has_own_fit, is_sampler
from oocml.learners.models.callbacks import check_callbacks
from oocml.learners.models.exact.scaler import MomentsFromProducts, gives_moments
from oocml.learners.plan import FitPlan, Way, in_sequence
from oocml.learners.routing import requests_weights
from oocml.learners.steps.tables import leading_to
from oocml.learners.steps.transform import Steps
from oocml.learners.transformers.scalers import Scaling, imputer_gives_moments
from oocml.scoring.fitted import Fitted


class Composite(Fit):
    """Fits named members, each of which takes the fit parameters `name__parameter`."""

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context = context
        self.fits: dict[str, Fit] = {}

    def start_member(self, name: str, estimator: Any, before: Steps, *, last: bool) -> Fit:
        params = self.params_of_member(name, self.context.params)
        before = leading_to(estimator, before)
        context = replace(self.context, before=before, params=params, last=last)
        self.fits[name] = context.fit(estimator)
        return self.fits[name]

    def time_spent(self) -> float:
        return sum(fit.time_spent() for fit in self.fits.values())

    def report(self, path: str = "") -> list[StepReport]:
        return [row for name, fit in self.fits.items() for row in fit.report(join_path(path, name))]

    @classmethod
    def members(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        """Each member's name and estimator, and whether it ends the whole pipeline."""
        raise NotImplementedError

    @classmethod
    def params_of_member(cls, name: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        prefix = f"{name}__"
        return {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}

    @classmethod
    def plan_members(cls, estimator: Any, context: PlanContext) -> list[FitPlan]:
        members = cls.members(estimator, context.last)
        # The members of `Resampling` are joined by "+".
        names = [each for name, _, _ in members for each in name.split("+")]
        for key in context.params:
            if "__" not in key or key.partition("__")[0] not in {*names, *(m[0] for m in members)}:
                raise ValueError(
                    f"A fit parameter of a {type(estimator).__name__} is named step__parameter; "
                    f"got {key!r}. Its steps are: {', '.join(names)}."
                )
        return [
            context.plan_member(name, each, cls.params_of_member(name, context.params), last=last)
            for name, each, last in members
        ]


class Enclosing(Fit):
    """The fit of one of oocml's own meta-estimators, which hands on its fit parameters.

    The meta-estimator keeps its epochs and adds its callbacks. The run sets the other options.
    """

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        callbacks = check_callbacks(estimator.callbacks) + context.callbacks
        epochs = _own_epochs(estimator) or context.epochs
        self.context = replace(context, epochs=epochs, callbacks=callbacks)
        self.epochs = epochs or context.fold.epochs

    @classmethod
    def plan_around(cls, estimator: Any, member: Any, context: PlanContext, last: bool) -> FitPlan:
        context = replace(context, epochs=_own_epochs(estimator) or context.epochs)
        plan = context.plan_member("estimator", member, context.params, last=last)
        return FitPlan(estimator, cls.way, plan.passes, members=[plan])


def _own_epochs(estimator: Any) -> int | None:
    return None if estimator.epochs == "auto" else check_count("epochs", estimator.epochs)


class Chain(Composite):
    way = Way.IN_SEQUENCE

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.unstarted = self.members(estimator, context.last)
        load_numba_for(estimator.steps[-1][1], context.fold.run.data, context.fold.run.accelerate)

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not (has_own_fit(estimator) or _first_sampler(estimator) is not None)

    @classmethod
    def members(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        if len({name for name, _ in estimator.steps}) < len(estimator.steps):
            raise ValueError(
                f"A Pipeline's steps need distinct names; got {estimator.steps!r:.200}."
            )
        final = len(estimator.steps) - 1
        return [
            (name, step, last and number == final)
            for number, (name, step) in enumerate(estimator.steps)
            if step is not None and step != "passthrough"
        ]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        members, run = cls.plan_members(estimator, context), context.run
        names = [name for name, _, _ in cls.members(estimator, context.last)]
        on_large_data = run and run.shares_sums
        for number, (first, second) in enumerate(pairwise(list(members))):
            params = [cls.params_of_member(n, context.params) for n in names[number : number + 2]]
            kind = context.choose(second.estimator, context.last and second is members[-1])
            is_weighted = context.weighted or any(params)
            is_weighted |= requests_weights([first.estimator, second.estimator])
            is_shared = gives_moments(kind, second.estimator, first.estimator, is_weighted)
            if is_shared and second.way is Way.EXACT:
                members[number] = replace(first, passes=())
            elif on_large_data and imputer_gives_moments(first.estimator, second.estimator):
                depends_on = "whether a column has no values"
                members[number + 1] = replace(second, passes=(), depends_on=depends_on)
        return FitPlan(estimator, cls.way, in_sequence(members), members=members)

    @property
    def inner(self) -> Fit | None:
        return next(reversed(self.fits.values()), None)

    def proceed(self) -> Sequence[Learner]:
        if self.unstarted:
            name, step, last = self.unstarted.pop(0)
            scaling = self._start_scaler_of_least_squares(name, step)
            return [scaling or self.start_member(name, step, self.steps, last=last)]
        fitted = self.fitted_steps()
        self.estimator.steps = [
            (name, fitted.get(name, step)) for name, step in self.estimator.steps
        ]
        return ()

    def fitted_steps(self) -> dict[str, Any]:
        return {name: fit.estimator for name, fit in self.fits.items()}

    def _start_scaler_of_least_squares(self, name: str, step: Any) -> Fit | None:
        """Fit a scaler from the cross-products that the next step needs; None if it needs none."""
        if not self.unstarted:
            return None
        fold, (model_name, model, last) = self.context.fold, self.unstarted[0]
        params = [self.params_of_member(each, self.context.params) for each in (name, model_name)]
        kind = fold.run.choose(model, last)
        is_weighted = fold.weighted or any(params) or requests_weights([step, model])
        if not gives_moments(kind, model, step, is_weighted):
            return None
        context = replace(self.context, before=self.steps, params={}, last=last)
        products = kind.products_for(model, context)
        key = products, ByValue.of(step).digest
        moments = MomentsFromProducts(products, fold.rows, step)
        self.fits[name] = fold.shared(key, Scaling, step, context, moments)
        return self.fits[name]

    @property
    def steps(self) -> Steps:
        return self.inner.steps if self.inner else self.before

    def fitted(self) -> Fitted:
        # A subclass may predict in its own way.
        if type(self.estimator) is not Pipeline or self.inner is None:
            return super().fitted()
        return replace(self.inner.fitted(), estimator=self.estimator, before=self.before.prediction)


class Resampling(Chain):
    """A Pipeline of imbalanced-learn. Its steps from the first sampler on are one member, whose
    name joins theirs with "+". That member has no streamed fit, and is fitted in memory.
    """

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(_first_sampler(estimator)) and not has_own_fit(estimator)

    @classmethod
    def members(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        rest = estimator[_first_sampler(estimator) :]
        earlier = [m for m in super().members(estimator, last) if m[0] not in rest.named_steps]
        return [*earlier, ("+".join(rest.named_steps), rest, last)]

    @classmethod
    def params_of_member(cls, name: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        if "+" not in name:
            return super().params_of_member(name, params)
        return {k: v for k, v in params.items() if k.partition("__")[0] in name.split("+")}

    def fitted_steps(self) -> dict[str, Any]:
        return {**super().fitted_steps(), **self.final.estimator.named_steps}


def _first_sampler(pipeline: Any) -> int | None:
    """The position of the first sampler. scikit-learn's own Pipeline takes no samplers."""
    places = (place for place, (_, step) in enumerate(pipeline.steps) if is_sampler(step))
    return None if type(pipeline) is Pipeline else next(places, None)
