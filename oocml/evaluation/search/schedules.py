"""How far each candidate trains before it is judged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Rung:
    share: Fraction  # the share of the full training
    size: int  # the candidates that get this far


@dataclass(frozen=True)
class Bracket:
    candidates: range
    rungs: Sequence[Rung]


def exhaustive(n_candidates: int) -> list[Bracket]:
    return [Bracket(range(n_candidates), [Rung(Fraction(1), n_candidates)])]


def cuts_in(ratio: float, factor: Fraction) -> int:
    """How many times `ratio` can be divided by `factor` and stay at least 1."""
    return max(0, math.floor(math.log(ratio, factor) + 1e-9))


def halving(candidates: range, n_cuts: int, factor: Fraction, extra_cuts: int = 0) -> Bracket:
    """Each cut keeps one candidate in `factor` and trains it that many times as far."""
    sizes = [len(candidates)]
    for turn in range(n_cuts):
        sizes.append(math.ceil(sizes[-1] / factor ** (1 if turn else 1 + extra_cuts)))
    return Bracket(candidates, [Rung(factor ** (n - n_cuts), size) for n, size in enumerate(sizes)])


def hyperband(most_cuts: int, factor: Fraction) -> list[Bracket]:
    """Li et al. (2018): from many candidates that are cut early to a few that are never cut."""
    brackets, start = [], 0
    for n_cuts in range(most_cuts, -1, -1):
        size = math.ceil(Fraction(most_cuts + 1, n_cuts + 1) * factor**n_cuts)
        brackets.append(halving(range(start, start + size), n_cuts, factor))
        start += size
    return brackets
