"""All the fits on one fold's training rows, with the steps that they have in common fitted once."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from oocml.engine.dataset import Dataset
from oocml.learners.base import Fit, FitContext
from oocml.splitting.parts import start_fit
from oocml.learners.registry import choose, is_weighted
from oocml.learners.targets import Targets
from oocml.loading.budget import Budget
from oocml.splitting.rowsets import Fold, RowSet
from oocml.splitting.validation import hold_out


@dataclass(frozen=True)
class RunContext:
    """What all folds of a run have in common."""

    data: Dataset
    targets: Targets
    budget: Budget
    epochs: int
    chose_epochs: bool  # they were "auto"
    seed: int
    training: tuple[RowSet, ...]  # the rows of every fold that the read plan was made for
    accelerate: bool | str
    warn: Callable[..., None]
    callbacks: tuple[Any, ...]
    forward: bool  # whether the order of the rows is one of time
    parts: dict[RowSet, list[TrainingFold]] = field(default_factory=dict, init=False, compare=False)


class TrainingFold:
    def __init__(
        self, setting: RunContext, rows: RowSet, number: tuple[int, ...], *, is_fold: bool = True
    ) -> None:
        self.setting, self.rows, self.number, self.is_fold = setting, rows, number, is_fold
        data, budget = setting.data, setting.budget
        self.targets, self.epochs, self.scratch = (
            setting.targets,
            setting.epochs,
            data.loader.scratch,
        )
        self.has_y, self.weighted = "y" in data, "sample_weight" in data
        self.least_rows = budget.batch_size if data.loader.drop_last else 1
        self.allowance = budget.memory // 5 // budget.n_streams  # for a sample or a sketch
        self._held_out: dict[tuple[float, bool], Fold] = {}
        self._shared: dict[Hashable, Fit] = {}

    def seed_for(self, purpose: str) -> int:
        entropy = [self.setting.seed, zlib.crc32(purpose.encode()), *self.number]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)

    def seeded(self, estimator: Any) -> Any:
        """A fresh copy in which each `random_state=None` has a seed of its own."""
        copy = clone(estimator)
        params = copy.get_params()
        frozen = tuple(f"{k}__" for k, v in params.items() if isinstance(v, FrozenEstimator))
        if isinstance(copy, FrozenEstimator):
            return copy
        return copy.set_params(
            **{
                name: self.seed_for(name)
                for name, value in params.items()
                if name.rpartition("__")[2] == "random_state"
                and value is None
                and not name.startswith(frozen)
            }
        )

    @cached_property
    def balanced_weights(self) -> dict[Any, float]:
        return self.targets.balanced_weights(self.rows)

    def hold_out(self, fraction: float, is_classifier: bool) -> Fold:
        """The same validation rows for every candidate, so that they still share batches."""
        if (key := (fraction, is_classifier)) not in self._held_out:
            data = self.setting.data
            self._held_out[key] = hold_out(
                self.rows,
                fraction,
                data.loader._source,
                data.population,
                forward=self.setting.forward,
                stratify=is_classifier and self.targets.n_outputs == 1,
                seed=self.seed_for("validation"),
            )
        return self._held_out[key]

    def fit(self, estimator: Any, place: FitContext) -> Fit:
        """The fit of an estimator, which is handed over. An equal transformer's is reused."""
        strategy = choose(estimator, place.last)
        if place.last:
            params = (
                strategy.with_weights(place.params)
                if self.weighted and is_weighted(estimator)
                else place.params
            )
            return strategy(estimator, self, replace(place, params=params))
        key = place.steps, place.epochs, _digest((estimator, place.params))
        if key not in self._shared:
            self._shared[key] = start_fit(strategy, estimator, self, place)
        return self._shared[key]

    def forget(self) -> None:
        """Let go of the fitted transformers."""
        self._shared.clear()


def _digest(value: Any) -> Hashable:
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).digest()
    except Exception:  # what cannot be compared is not shared
        return object()
