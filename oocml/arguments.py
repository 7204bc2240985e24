"""Checks of the plain arguments that many public functions share."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np


def check_count(name: str, value: Any, *, least: int = 1, also: str = "") -> int:
    """`value` as an int of at least `least`. `also` names the other values that are allowed."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        others = f", or {also}" if also else ""
        raise ValueError(f"{name} must be an integer of at least {least}{others}; got {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def draw_seed(random_state: Any) -> int:
    """One integer from anything that scikit-learn takes as a `random_state`."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    return check_count("random_state", random_state, least=0, also="None or a RandomState")
