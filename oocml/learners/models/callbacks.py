"""Calling one model's callbacks."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from oocml.engine.dataset import Dataset
from oocml.learners.base import FitContext
from oocml.loading.loader import DataLoader
from oocml.views.view import ObsView

HOOKS = ("on_fit_begin", "on_batch_end", "on_epoch_end", "on_fit_end")

_DIVERGED = ("under-/overflow occurred", "non-finite parameter weights")


@dataclass
class State:
    """What a callback is told of one model's training. It may replace `model`, and nothing else.

    Attributes
    ----------
    model
        The last step of the pipeline, as trained so far.
    fold, candidate
        Their numbers; None outside cross-validation and searches, and in a refit.
    epoch, batch, rows
        How many have been trained, in all. For boosted trees an epoch is a boosting round.
    X, y
        The batch as the model got it, in `on_batch_end` alone. Other models share it.
    validation_score
        From the first `on_epoch_end` on, if a callback such as `EarlyStopping` holds rows out.
    seconds
        The time since training began, by the clock.
    """

    model: Any
    fold: int | None = None
    candidate: int | None = None
    epoch: int = 0
    batch: int = 0
    rows: int = 0
    X: Any = None
    y: Any = None
    validation_score: float | None = None
    seconds: float = 0.0
    # If set, this gives the model as it was at an earlier epoch, so no copy need be kept.
    _rewind: Callable[[Any, int], Any] | None = field(default=None, repr=False)

    @property
    def loss(self) -> float | None:
        """The last batch's loss, if the model reports one. Reading it waits for the GPU."""
        loss = getattr(self.model, "loss_", None)
        return None if loss is None or callable(loss) else float(loss)

    @property
    def name(self) -> str:
        """A label for the model, such as "candidate 3, fold 0"."""
        parts = [
            f"{n} {getattr(self, n)}" for n in ("candidate", "fold") if getattr(self, n) is not None
        ]
        return ", ".join(parts) or "all rows"


def check_callbacks(callbacks: Any) -> tuple[Any, ...]:
    listed = () if callbacks is None else callbacks
    if not isinstance(listed, list | tuple) or not all(
        not isinstance(each, type) and any(hasattr(each, hook) for hook in HOOKS) for each in listed
    ):
        raise TypeError(
            f"callbacks is a list of objects with any of the methods {', '.join(HOOKS)}; got "
            f"{callbacks!r}. For example: [oocml.callbacks.EarlyStopping()]."
        )
    if len(set(map(repr, asked := validation_asked(listed)))) > 1:
        raise ValueError(
            f"A model has one validation set, but callbacks ask for {asked}. Give them the same "
            "validation_fraction and scoring."
        )
    return tuple(listed)


class ValidationData:
    """The user's own validation rows, which all copies of a callback share."""

    def __init__(self, data: Any) -> None:
        self.view = ObsView(data)
        if "y" not in Dataset(DataLoader(self.view), {}):
            raise ValueError("validation_data needs y. Pass a pair (X, y), or open it with y=.")

    def __deepcopy__(self, memo: Any) -> ValidationData:
        return self

    def __repr__(self) -> str:
        return repr(self.view)


def validation_asked(callbacks: Iterable[Any]) -> list[tuple[float | ValidationData, Any]]:
    """The validation rows or share, and the scoring, of each callback that asks for validation."""
    return [
        (getattr(each, "validation_data", each.validation_fraction), getattr(each, "scoring", None))
        for each in callbacks
        if getattr(each, "validation_fraction", None)
    ]


def hand_back(originals: Sequence[Any], copies: Sequence[Sequence[Any]]) -> None:
    """Let the callbacks that the user holds see what their copies have gathered.

    A copy is known by its position from the end of its model's list, which outlasts a resume.
    """
    for position, original in enumerate(originals, -len(originals)):
        if hasattr(original, "_collect"):
            found = [each[position] for each in copies if len(each) >= -position]
            original._collect([each for each in found if type(each) is type(original)])


def callbacks_of(context: FitContext) -> tuple[Any, ...]:
    """The callbacks for this fit. Only the model that ends a pipeline has any."""
    has_them = context.last and context.in_last_step
    return check_callbacks(context.callbacks + context.fold.run.callbacks) if has_them else ()


class CallbackList:
    """One model's copies of the callbacks, and the state that they are told."""

    def __init__(self, context: FitContext) -> None:
        fold, self.copies = context.fold, copy.deepcopy(list(callbacks_of(context)))
        self.state = State(None, fold.number[-1] if fold.is_fold else None, context.candidate)
        self.stopped = False
        self.nan_stoppers = [each for each in self.copies if hasattr(each, "_diverge")]
        self._last: float | None = None

    def has(self, hook: str) -> bool:
        methods = (getattr(each, hook, None) for each in self.copies)
        return any(method and not hasattr(method, "does_nothing") for method in methods)

    def excuses(self, error: Exception) -> bool:
        """Whether a callback handles this error, which scikit-learn raises on divergence."""
        if self.nan_stoppers and any(words in str(error) for words in _DIVERGED):
            self.stopped = True
            for each in self.nan_stoppers:
                each._diverge(self.state.batch + 1)
            return True
        return False

    @property
    def diverged(self) -> bool:
        return any(each.batch_ is not None for each in self.nan_stoppers)

    def call(self, hook: str, model: Any, X: Any = None, y: Any = None) -> Any:
        """Call every callback, even after one has asked to stop. Returns the model to keep."""
        state, now = self.state, time.monotonic()
        state.seconds += now - (self._last or now)
        state.model, state.X, state.y, self._last = model, X, y, now
        with sys.modules["torch"].no_grad() if "torch" in sys.modules else nullcontext():
            for callback in self.copies:
                if hasattr(callback, hook) and getattr(callback, hook)(state):
                    self.stopped = True
        model, state.model, state.X, state.y = state.model, None, None, None
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": None}  # the time between two runs does not count
