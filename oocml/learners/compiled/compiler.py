"""How kernels are compiled."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending
from numpy.typing import NDArray

_F = TypeVar("_F", bound=Callable[..., Any])

# Kernels allocate nothing, so they do without reference counts, on which threads would contend.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_LINE_BYTES = 64
_MOST_AHEAD_BYTES = 1024  # the processor follows a longer stretch by itself
_extending: Any = extending


def kernel(function: _F) -> _F:
    """Compile a function on first use, cache it on disk if possible, and run it without the GIL."""
    uncached = compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # numba raises this if it has no folder for its cache
        compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(function)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except OSError:  # the cache failed, so the kernel has not begun
            compiled = uncached
            return uncached(*arguments)

    vars(run)["cached"] = compiled
    return cast(_F, run)


def inlined(*fast_math: str) -> Callable[[_F], _F]:
    """Mark a helper of a kernel, which Python can still call. `fast_math` are LLVM's flags.

    It must stand in its kernel's file, the only one whose changes numba's cache notices.
    """
    options = {"fastmath": set(fast_math), "forceinline": True, "no_cpython_wrapper": True}
    return cast(Callable[[_F], _F], _extending.register_jitable(**options, **_OPTIONS))


def flat(array: NDArray[Any]) -> NDArray[Any]:
    """A flat, read-only form of the array, since numba compiles anew for each layout."""
    values: NDArray[Any] = np.require(array, requirements=["C", "A"]).reshape(-1)
    values.flags.writeable = False
    return values


def private_array(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An empty array that shares no cache line, since threads that write to one line stall."""
    size, margin = math.prod(shape), 2 * _LINE_BYTES  # lines are fetched in pairs
    return np.ndarray(shape, dtype, np.empty(size * dtype.itemsize + 2 * margin, np.uint8), margin)


def prefetch(values: Any, start: Any, size: Any) -> None:
    """Ask the processor for `values[start : start + size]`, which will be needed soon."""


@_extending.intrinsic
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading, keep_close, is_data = number(0), number(3), number(1)
        line = builder.inttoptr(arguments[0], pointer)
        builder.call(instruction, [line, for_reading, keep_close, is_data])

    return numba.void(address), generate


@_extending.overload(prefetch, jit_options={"forceinline": True, **_OPTIONS})
def _compiled_prefetch(values: Any, start: Any, size: Any) -> Any:
    def lines(values: Any, start: Any, size: Any) -> None:
        first = np.int64(values.ctypes.data) + np.int64(start) * values.itemsize
        stop = first + min(np.int64(size) * values.itemsize, _MOST_AHEAD_BYTES)
        address = first & -_LINE_BYTES
        while address < stop:
            _prefetch_line(address)
            address += _LINE_BYTES

    return lines
