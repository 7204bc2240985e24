"""What to tell someone whose device has run out of memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def advice_on_memory(device: torch.device, step_rows: int | None = None) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # MPS raises a plain RuntimeError.
        if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):
            raise
        smaller = (
            "Lower the loader's batch_size"
            if step_rows is None
            else f"Lower the model's batch_size from {step_rows:,}, or set amp=True"
        )
        raise torch.OutOfMemoryError(
            f"The device {device} is out of memory. {smaller}. The models of all folds and "
            "candidates are held at once, so it also helps to have fewer of them, to lower n_jobs, "
            'or to spread the folds with device=["cuda:0", "cuda:1"].'
        ) from error
