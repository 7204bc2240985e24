"""The CPU threads of one torch model. Import this only once torch is in use."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def torch_threads(count: int | None = None) -> Iterator[None]:
    """Let calls from this thread use `count` threads, or as many as OpenMP allows it now.

    `torch.set_num_threads` would also change every thread that starts later.
    """
    allowed = torch.get_num_threads()
    with ExitStack() as stack:
        if count not in (None, allowed):
            stack.enter_context(_openmp().limit(limits=count))
        # Once MKL has been given a number it ignores OpenMP's, so folds would fight for the cores.
        if (set_mkl := _mkl_setter()) is not None:
            stack.callback(set_mkl, set_mkl(count or allowed))
        yield


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _mkl_setter() -> Callable[[int], int] | None:
    """MKL's setter for the calling thread. threadpoolctl cannot find it inside torch."""
    return getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)
