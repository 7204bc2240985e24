"""A stream of torch's random numbers for each model. Import this only once torch is in use.

Dropout and most other layers take no generator: they draw from one that all threads share. So
models take turns at that one, and each puts its own state in for the length of its turn.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Queue
from typing import Any

import torch

_TURN = threading.RLock()  # re-entrant, as a loss may ask another model to predict
_UNLOCKED: Queue[None] = Queue()  # a counter that can be waited on


class RandomStream:
    """Draws what torch would after `torch.manual_seed(seed)`, without changing others' draws."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.states: dict[str, bytes] = {}  # by kind of device

    @contextmanager
    def turn(self, device: torch.device) -> Iterator[None]:
        places = {"cpu": torch.device("cpu"), device.type: device}
        with _TURN:
            others = {kind: _swap(place, self._state(place)) for kind, place in places.items()}
            try:
                yield
            finally:
                for kind, place in places.items():
                    self.states[kind] = _swap(place, others[kind]).numpy().tobytes()

    def _state(self, device: torch.device) -> torch.Tensor:
        if device.type in self.states:
            return torch.frombuffer(bytearray(self.states[device.type]), dtype=torch.uint8)
        return torch.Generator(device).manual_seed(self.seed).get_state()


@contextmanager
def unlocked_work() -> Iterator[None]:
    """Marks work that begins in a turn and goes on after it."""
    _UNLOCKED.put(None)
    try:
        yield
    finally:
        _UNLOCKED.get()
        _UNLOCKED.task_done()


def wait_for_unlocked_work() -> None:
    """Wait until no other model is at work. Called within a turn, that holds until it ends."""
    _UNLOCKED.join()


def _swap(device: torch.device, state: torch.Tensor) -> torch.Tensor:
    """Put a state into the device's shared generator; return the one that was there."""
    if device.type == "cpu":
        before = torch.get_rng_state()
        torch.set_rng_state(state)
    else:
        backend: Any = getattr(torch, device.type)
        before = backend.get_rng_state(device)
        backend.set_rng_state(state, device)
    return before
