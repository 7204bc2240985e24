"""Pickling errors, whose classes often cannot be rebuilt from their own `args`."""

from __future__ import annotations

import contextlib
import operator
import pickle
from typing import Any

import cloudpickle


class WorkerTraceback(Exception):
    """The frames of an error that was raised in another process."""


def pickled_error(error: BaseException) -> bytes:
    """Pickle an error so that it loads, falling back to a RuntimeError with its message."""
    notes = getattr(error, "__notes__", [])
    for form in (error, _WithoutInit(error)):
        with contextlib.suppress(Exception):
            data: bytes = cloudpickle.dumps(_WithNotes(form, notes))
            if str(pickle.loads(data)) == str(error):
                return data
    return pickle.dumps(_WithNotes(RuntimeError(f"{type(error).__name__}: {error}"), notes))


class _WithNotes:
    """Pickles an error with its notes, which a custom `__reduce__` would drop."""

    def __init__(self, form: object, notes: list[str]) -> None:
        self.form, self.notes = form, notes

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.form], 0), {"__notes__": self.notes} if self.notes else None


class _WithoutInit:
    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (type(self.error), self.error.args), vars(self.error)


def _revive(kind: type[Exception], args: tuple[Any, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    return error
