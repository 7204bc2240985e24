"""How an estimator will be fitted, as a record that is made before any pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from oocml.engine.learner import Stage


class Way(StrEnum):
    """How an estimator is fitted. The value is what `explain` and `result.steps` show."""

    EXACT = "exact"
    OPTIMUM = "optimum"
    BINNED = "binned"
    EPOCHS = "epochs"
    IN_MEMORY = "in memory"
    PARTITIONED = "partitioned"
    SAMPLED = "sampled"
    STATELESS = "stateless"
    FROZEN = "frozen"
    IN_SEQUENCE = "in sequence"
    SIDE_BY_SIDE = "side by side"
    WRAPPER = "wrapper"
    SEARCH = "search"

    @property
    def has_members(self) -> bool:
        """Whether it only combines the fits of other estimators."""
        return self in (Way.IN_SEQUENCE, Way.SIDE_BY_SIDE, Way.WRAPPER, Way.SEARCH)


@dataclass(frozen=True)
class FitPlan:
    estimator: Any
    way: Way
    # The stage of each pass over X, including those of its members. Folds share each pass, except
    # at `Stage.PULL`.
    passes: Sequence[Stage] = (Stage.STATISTICS,)
    depends_on: str = ""  # what may change the passes, such as "how fast the solver converges"
    other_way: Way | None = None  # the way that large rows would take, while their size is unknown
    needs_size: bool = False  # it may refuse its rows, so a few are measured before the first pass
    bytes_per_row: int = 0  # what its library holds for each training row, beside the budget
    members: Sequence[FitPlan] = ()  # the estimators inside that are fitted separately
    inner_folds: int = 1  # the folds into which it splits its rows, which all train at once
    gets_X: bool = True  # a stack's final model and a transformer of y get other input
    most_epochs: int = 0
    warnings: Sequence[str] = ()
    path: str = ""  # its name in `set_params`
    can_pause: bool = True

    def walk(self) -> list[FitPlan]:
        return [self, *(each for member in self.members for each in member.walk())]

    @property
    def leaves(self) -> list[FitPlan]:
        return [each for each in self.walk() if not each.way.has_members]

    @property
    def final(self) -> FitPlan:
        """The plan of the last step of a Pipeline. A wrapper is its own final plan."""
        return self.members[-1].final if self.members and self.way is not Way.WRAPPER else self

    @property
    def fits_at_once(self) -> int:
        """How many sets of training rows it streams at the same time, on one fold."""
        return self.inner_folds * max((member.fits_at_once for member in self.members), default=1)


def in_sequence(members: Iterable[FitPlan]) -> list[Stage]:
    """The passes of members that are fitted one after another."""
    return [stage for member in members for stage in member.passes]


def side_by_side(members: Iterable[FitPlan]) -> list[Stage]:
    """The passes of members that are fitted at once. The scan serves the earliest stage first."""
    waiting, passes = [list(member.passes) for member in members], []
    while waiting := [each for each in waiting if each]:
        passes.append(stage := min(each[0] for each in waiting))
        served = [each for each in waiting if each[0] is stage]
        for each in served[:1] if stage is Stage.PULL else served:
            each.pop(0)
    return passes
