"""Pipelines: each step is fitted fully, on the output of the fitted steps before it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sklearn.pipeline import Pipeline

from oocml.arguments import check_count
from oocml.engine.learner import Learner
from oocml.learners.base import Fit, FitContext, StepReport, join_path
from oocml.learners.compiled.choice import load_numba_for
from oocml.learners.estimators import has_own_fit, is_sampler
from oocml.learners.models.callbacks import check_callbacks
from oocml.learners.steps.tables import leading_to
from oocml.learners.steps.transform import Steps
from oocml.scoring.fitted import Fitted


class Composite(Fit):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context = context
        self.fits: dict[str, Fit] = {}

    def start_part(self, name: str, estimator: Any, before: Steps, *, last: bool) -> Fit:
        params = self.params_of_part(name, self.context.params)
        before = leading_to(estimator, before)
        context = replace(self.context, before=before, params=params, last=last)
        self.fits[name] = context.fit(estimator)
        return self.fits[name]

    def time_spent(self) -> float:
        return sum(fit.time_spent() for fit in self.fits.values())

    def report(self, path: str = "") -> list[StepReport]:
        return [row for name, fit in self.fits.items() for row in fit.report(join_path(path, name))]

    @classmethod
    def with_weights(cls, params: Mapping[str, Any]) -> Mapping[str, Any]:
        return params  # its last part takes them

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        names = [name for name, _, _ in cls.parts(estimator, last=False)]
        _check_step_names(estimator, names, params)
        yield from ()


class Enclosing(Fit):
    """One of oocml's own meta-estimators, which hands its fit parameters on as they are.

    It keeps its epochs and adds its callbacks; the run sets the other options.
    """

    @classmethod
    def epochs_inside(cls, estimator: Any) -> int | None:
        return None if estimator.epochs == "auto" else check_count("epochs", estimator.epochs)

    @classmethod
    def within(cls, estimator: Any, context: FitContext) -> FitContext:
        callbacks = check_callbacks(estimator.callbacks) + context.callbacks
        epochs = cls.epochs_inside(estimator) or context.epochs
        return replace(context, epochs=epochs, callbacks=callbacks)

    @classmethod
    def with_weights(cls, params: Mapping[str, Any]) -> Mapping[str, Any]:
        return params

    @classmethod
    def params_of_part(cls, name: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        return params

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        yield from ()

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return sum(of_parts)


class Chain(Composite):
    method = "in sequence"
    covers_subclasses = is_sequence = True

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.unstarted = self.parts(estimator, context.last)
        load_numba_for(estimator.steps[-1][1], context.fold.run.data, context.fold.run.accelerate)

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not (has_own_fit(estimator) or _first_sampler(estimator) is not None)

    @classmethod
    def parts(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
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
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return sum(of_parts)

    @property
    def inner(self) -> Fit | None:
        return next(reversed(self.fits.values()), None)

    def proceed(self) -> Sequence[Learner]:
        if self.unstarted:
            name, step, last = self.unstarted.pop(0)
            offered = self._start_with_next(name, step)
            return [offered or self.start_part(name, step, self.steps, last=last)]
        fitted = self.fitted_steps()
        self.estimator.steps = [
            (name, fitted.get(name, step)) for name, step in self.estimator.steps
        ]
        return ()

    def fitted_steps(self) -> dict[str, Any]:
        return {name: fit.estimator for name, fit in self.fits.items()}

    def _start_with_next(self, name: str, step: Any) -> Fit | None:
        """The step's fit, if the next step offers one that needs no pass of its own."""
        if not self.unstarted or self.params_of_part(name, self.context.params):
            return None
        next_name, estimator, last = self.unstarted[0]
        params = self.params_of_part(next_name, self.context.params)
        context = replace(self.context, before=self.steps, params=params, last=last)
        kind: type[Fit] = context.fold.run.choose(estimator, last)
        if fit := kind.fit_of_step_before(step, estimator, context):
            self.fits[name] = fit
        return fit

    @property
    def steps(self) -> Steps:
        return self.inner.steps if self.inner else self.before

    def fitted(self) -> Fitted:
        # A subclass may predict in its own way.
        if type(self.estimator) is not Pipeline or self.inner is None:
            return super().fitted()
        return replace(self.inner.fitted(), estimator=self.estimator, before=self.before.prediction)


class Resampling(Chain):
    """A Pipeline of imbalanced-learn. Its steps from the first sampler on are one part, whose name
    joins theirs with "+". That part has no streamed fit, and is fitted in memory.
    """

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(_first_sampler(estimator)) and not has_own_fit(estimator)

    @classmethod
    def parts(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        rest = estimator[_first_sampler(estimator) :]
        earlier = [
            part for part in super().parts(estimator, last) if part[0] not in rest.named_steps
        ]
        return [*earlier, ("+".join(rest.named_steps), rest, last)]

    @classmethod
    def params_of_part(cls, name: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        if "+" not in name:
            return super().params_of_part(name, params)
        return {k: v for k, v in params.items() if k.partition("__")[0] in name.split("+")}

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        _check_step_names(estimator, list(estimator.named_steps), params)
        yield from ()

    def fitted_steps(self) -> dict[str, Any]:
        return {**super().fitted_steps(), **self.final.estimator.named_steps}


def _first_sampler(pipeline: Any) -> int | None:
    """Its place. scikit-learn's own Pipeline takes no samplers."""
    places = (place for place, (_, step) in enumerate(pipeline.steps) if is_sampler(step))
    return None if type(pipeline) is Pipeline else next(places, None)


def _check_step_names(estimator: Any, names: list[str], params: Mapping[str, Any]) -> None:
    for key in params:
        if "__" not in key or key.partition("__")[0] not in names:
            raise ValueError(
                f"A fit parameter of a {type(estimator).__name__} is named step__parameter; "
                f"got {key!r}. Its steps are: {', '.join(names)}."
            )
