"""Whether a scheduler counts epochs or the optimizer's steps, and stepping it accordingly."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, SupportsFloat

from torch.optim import Optimizer, lr_scheduler

_COUNT_STEPS = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)
_COUNT_ANYTHING = (lr_scheduler.LambdaLR, lr_scheduler.MultiplicativeLR)
_STEP_ARGUMENTS = {"num_training_steps", "num_warmup_steps"}  # as transformers names them
_LENGTHS = ("total_iters", "T_max", "T_0")


def is_one_cycle(factory: Any) -> bool:
    kind = getattr(factory, "func", factory)
    return isinstance(kind, type) and issubclass(kind, lr_scheduler.OneCycleLR)


def open_length(factory: Any, options: Mapping[str, Any]) -> str | None:
    """The argument by which a scheduler is told the length of training, unless it was given."""
    given = {*options, *getattr(factory, "keywords", ())}
    if is_one_cycle(factory):
        return None if given & {"total_steps", "steps_per_epoch"} else "total_steps"
    return next(iter({"num_training_steps"} & _parameters(factory) - given), None)


def _parameters(function: Any) -> set[str]:
    return set(inspect.signature(function).parameters) if callable(function) else set()


def build_scheduler(factory: Callable[..., Any], optimizer: Optimizer) -> Any:
    if is_one_cycle(factory) and getattr(factory, "keywords", {}).get("max_lr", 0) is None:
        factory = partial(factory, max_lr=[group["lr"] for group in optimizer.param_groups])
    return factory(optimizer)


def unit_of(scheduler: Any, factory: Any, stated: str | None, epochs: int | None) -> str:
    """Whether the scheduler steps by "batch" or by "epoch". Raises if that cannot be told."""
    name = type(scheduler).__name__
    if stated == "batch" and isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        raise ValueError(f'{name} judges the loss of an epoch. Remove scheduler_step="batch".')
    if stated is None:  # a model that was stored before there was a choice
        return "batch" if isinstance(scheduler, _COUNT_STEPS) else "epoch"
    if stated != "auto":
        return stated
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        return "epoch"
    if _parameters(factory) & _STEP_ARGUMENTS or _counts_steps(scheduler):
        return "batch"
    if doubt := _doubt(scheduler, epochs):
        raise ValueError(
            f"A scheduler counts either steps or epochs, and {doubt}. Pass "
            'scheduler_step="batch" or scheduler_step="epoch".'
        )
    return "epoch"


def _counts_steps(scheduler: Any) -> bool:
    rates = getattr(scheduler, "lr_lambdas", ())
    return (
        isinstance(scheduler, _COUNT_STEPS)
        or any(_STEP_ARGUMENTS & set(getattr(each, "keywords", ())) for each in rates)
        or any(map(_counts_steps, getattr(scheduler, "_schedulers", ())))
    )


def _doubt(scheduler: Any, epochs: int | None) -> str | None:
    """Why it may not count epochs, as torch's own classes do by their documentation."""
    name = type(scheduler).__name__
    if type(scheduler).__module__ != lr_scheduler.__name__ or isinstance(
        scheduler, _COUNT_ANYTHING
    ):
        return f"this {name} does not say which"
    for length in _LENGTHS:
        if epochs is not None and (value := getattr(scheduler, length, 0)) > epochs:
            return f"this {name} has {length}={value}, which is more than the {epochs} epochs"
    doubts = (_doubt(each, epochs) for each in getattr(scheduler, "_schedulers", ()))
    return next(filter(None, doubts), None)


def advance(scheduler: Any, loss: SupportsFloat) -> None:
    # A sampler before the model may give it more steps than were counted.
    is_cycle = isinstance(scheduler, lr_scheduler.OneCycleLR)
    if is_cycle and scheduler.last_epoch >= scheduler.total_steps:
        return
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        scheduler.step(float(loss))
    elif getattr(scheduler, "_step_count", 0) == 1:
        with warnings.catch_warnings():
            # An optimizer that was built again does not know that it has stepped.
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            scheduler.step()
    else:
        scheduler.step()
