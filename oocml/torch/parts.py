"""Refusing a module, loss, optimizer or scheduler that could not be built or would be misused."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

_LIGHTNING_PACKAGES = ("lightning", "pytorch_lightning")


def check_call(part: str, factory: Any, n_given: int, options: Mapping[str, Any]) -> None:
    """Refuse options that the factory of a part does not take, and the lack of those it needs."""
    if factory is None or isinstance(factory, nn.Module):
        if options:
            raise ValueError(
                f"{part}__{next(iter(options))} is passed to a class or function that builds the "
                f"{part}; got {part}={factory!r:.60}. Pass the class itself."
            )
        return
    try:
        inspect.signature(factory).bind(*[None] * n_given, **options)
    except TypeError as error:
        name = getattr(factory, "__name__", part)
        raise TypeError(
            f"The {part} cannot be built: {name}{inspect.signature(factory)!s:.200}: {error}. "
            f"Give its arguments as {part}__name=value."
        ) from None


def refuse_lightning(module: Any) -> None:
    """Refuse a `LightningModule`, or its class, that says itself how it is trained."""
    kind = getattr(module, "func", module) if not isinstance(module, nn.Module) else type(module)
    bases = kind.__mro__ if isinstance(kind, type) else ()
    stock = [each for each in bases if each.__module__.partition(".")[0] in _LIGHTNING_PACKAGES]
    lightning = next((each for each in stock if each.__name__ == "LightningModule"), None)
    hooks = ("training_step", "configure_optimizers") if lightning else ()
    if own := [name for name in hooks if getattr(kind, name) is not getattr(lightning, name)]:
        raise TypeError(
            f"The torch estimators call a module's forward alone, and would ignore the "
            f"{' and '.join(own)} of {kind.__name__}. Train it with Lightning, as in "
            'Trainer().fit(module, oocml.DataLoader(data, 128, shuffle=True, device="cpu")), or '
            "pass the plain network inside it, with loss and optimizer."
        )
