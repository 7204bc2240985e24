"""Pipelines: each step is fitted fully, on the output of the fitted steps before it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sklearn.pipeline import Pipeline

from oocml.arguments import check_count
from oocml.engine.learner import Reader, Step
from oocml.learners.base import Fit, Pace, FitContext
from oocml.learners.models.callbacks import check_callbacks
from oocml.scoring.fitted import Fitted

if TYPE_CHECKING:
    from oocml.learners.fold import TrainingFold


class Composite(Fit):
    place: FitContext

    def place_of(self, name: str, steps: tuple[Step, ...], last: bool) -> FitContext:
        params = self.params_of_part(name, self.place.params)
        return replace(
            self.place,
            steps=steps,
            params=params,
            last=last,
            pace=self.place.pace if last else Pace(),
        )

    @classmethod
    def with_weights(cls, params: Mapping[str, Any]) -> Mapping[str, Any]:
        return params  # its last part takes them

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        names = [name for name, _, _ in cls.parts(estimator, last=False)]
        for key in params:
            if "__" not in key or key.partition("__")[0] not in names:
                raise ValueError(
                    f"A fit parameter of a {type(estimator).__name__} is named step__parameter; "
                    f"got {key!r}. Its steps are: {', '.join(names)}."
                )
        yield from ()


class Enclosing(Fit):
    """One of oocml's own meta-estimators, which hands its fit parameters on as they are.

    It keeps its epochs and adds its callbacks; the run sets the other options.
    """

    @classmethod
    def epochs_inside(cls, estimator: Any) -> int | None:
        return None if estimator.epochs == "auto" else check_count("epochs", estimator.epochs)

    @classmethod
    def within(cls, estimator: Any, place: FitContext) -> FitContext:
        callbacks = check_callbacks(estimator.callbacks) + place.callbacks
        return replace(
            place, epochs=cls.epochs_inside(estimator) or place.epochs, callbacks=callbacks
        )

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

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        self.pipeline, self.fold, self.place = estimator, fold, place
        self.before = place.steps
        self.waiting = self.parts(estimator, place.last)
        self.fits: dict[str, Fit] = {}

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
    def current(self) -> Fit | None:
        return next(reversed(self.fits.values()), None)

    def wants(self) -> list[Reader]:
        while True:
            readers = self.current.wants() if self.current else []
            if readers or not self.waiting:
                return readers
            name, step, last = self.waiting[0]
            self.fits[name] = self.fold.fit(step, self.place_of(name, self.steps, last))
            del self.waiting[0]

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.current.steps if self.current else self.before

    @property
    def estimator(self) -> Any:
        self.pipeline.steps = [
            (name, self.fits[name].estimator if name in self.fits else step)
            for name, step in self.pipeline.steps
        ]
        return self.pipeline

    def fitted(self) -> Fitted:
        # A subclass may predict in its own way.
        if type(self.pipeline) is not Pipeline or self.current is None:
            return super().fitted()
        return replace(self.current.fitted(), estimator=self.estimator, before=self.before)

    def time_spent(self) -> float:
        return sum(fit.time_spent() for fit in self.fits.values())
