"""The rows in a step of a neural network, and the memory that gathering them takes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from oocml.learners.fold import RunContext
from oocml.loading.budget import Budget, auto_batch_size, parse_bytes
from oocml.loading.loader import given_batch_size
from oocml.sizes import format_bytes

AUTO_STEP_ROWS = 128
_COPIES = 2  # a step's rows as they were gathered, and joined
_MARGIN = 1.1  # two estimates of the size of a row differ a little


@dataclass(frozen=True)
class StepSize:
    """A model's `batch_size` in a run. Steps are gathered from the loader's batches."""

    stated: int | None
    budget: Budget
    batches_are_auto: bool
    is_collated: bool  # collated batches cannot be joined, as each is padded to its own length

    @classmethod
    def of(cls, stated: int | None, run: RunContext) -> StepSize:
        loader = run.data.loader
        is_auto = given_batch_size(loader) == "auto"
        return cls(stated, run.budget, is_auto, loader.collate_fn is not None)

    @property
    def rows(self) -> int:
        return self.stated or min(AUTO_STEP_ROWS, self.budget.batch_size)

    def count(self, n_rows: int) -> int:
        """The number of steps in an epoch."""
        size = self.budget.batch_size if self.is_collated else self.rows
        whole, rest = divmod(n_rows, size)
        return whole * -(-size // self.rows) + -(-rest // self.rows)

    def check(self, n_rows: int, row_bytes: float) -> None:
        """Refuse steps that cannot be gathered from a fold's `n_rows` rows of this size."""
        budget, rows = self.budget, min(self.rows, n_rows)
        if self.is_collated and rows > budget.batch_size:
            raise ValueError(
                f"A step cannot span batches that collate_fn has made, but the model has "
                f"batch_size={self.rows} and the loader's batches have {budget.batch_size:,} rows. "
                f"Give the loader batch_size={self.rows}."
            )
        is_cut_from_batches = rows <= budget.batch_size and not self.batches_are_auto
        if self.stated is None or is_cut_from_batches or _has_room(budget, rows * row_bytes):
            return
        folds = f" for each of {budget.n_streams:,} folds" if budget.n_streams > 1 else ""
        raise ValueError(
            f"memory={format_bytes(budget.memory)!r} cannot hold the model's step of {rows:,} rows "
            f"({format_bytes(rows * row_bytes)}){folds}, beside the read buffers. Give the loader "
            f"memory={self._memory_for(_MARGIN * rows * row_bytes)!r}, or lower the model's "
            "batch_size; oocml.torch's accumulate makes one update of several small steps."
        )

    def _memory_for(self, step_bytes: float) -> str:
        """A memory with room for such steps. Buffers and "auto" batches grow along with it."""
        budget = self.budget
        while not _has_room(budget, step_bytes):
            budget = replace(budget, memory=parse_bytes(format_bytes(1.05 * budget.memory + 1)))
            if self.batches_are_auto:
                size = auto_batch_size(budget.memory, budget.layout)
                budget = replace(budget, batch_size=size).with_room_for_streams()
        return format_bytes(budget.memory)


def _has_room(budget: Budget, step_bytes: float) -> bool:
    is_within_a_batch = step_bytes <= _MARGIN * budget.batch_bytes
    return is_within_a_batch or _COPIES * budget.n_streams * step_bytes <= budget.working_bytes
