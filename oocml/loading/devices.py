"""Batches as torch tensors, and their copy to a device."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from oocml.extras import require
from oocml.sources.batches import Batch, is_pandas, is_sparse, is_tensor, map_leaves

_COPIES_AHEAD = 8  # limits the copies that a fast host can queue on a busy device


def _torch() -> Any:
    return require("torch", "torch", "A device")


def is_available(device: Any) -> bool:
    torch = _torch()
    if device.type == "cuda":
        return bool((device.index or 0) < torch.cuda.device_count() and torch.cuda.is_available())
    return bool(torch.backends.mps.is_available() if device.type == "mps" else device.type == "cpu")


def find_device(name: Any) -> Any:
    """The `torch.device` of that name. "auto" is the first of CUDA, MPS and the CPU."""
    torch = _torch()
    if name == "auto":
        name = next(each for each in ("cuda", "mps", "cpu") if is_available(torch.device(each)))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(
            f'A device is "auto", "cpu", "mps", "cuda" or one such as "cuda:1"; got {name!r}.'
        ) from None
    if not is_available(device):
        raise ValueError(
            f"torch {torch.__version__} finds no device {name!r} here. Install a build of torch "
            'for it, or use device="auto", which falls back to the CPU.'
        )
    if device.type == "cuda" and device.index is None:  # the current one differs between threads
        return torch.device("cuda", torch.cuda.current_device())
    return device


def as_tensor(leaf: Any) -> Any:
    """Convert numbers to a tensor, sharing memory where possible. Other values are unchanged."""
    torch = _torch()
    if is_sparse(leaf):
        entries = leaf.tocoo()
        places = torch.from_numpy(np.array(entries.coords, np.int64))
        return torch.sparse_coo_tensor(
            places, as_tensor(entries.data), entries.shape, check_invariants=False
        )
    if not (is_pandas(leaf) or isinstance(leaf, np.ndarray | np.generic)):
        return leaf
    array = _numbers(leaf) if is_pandas(leaf) else np.asarray(leaf)
    if array is None or array.dtype.kind not in "biufc":
        return leaf
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W"])
    # NumPy calls an axis of one row contiguous whatever its stride; torch does not.
    is_odd = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    return torch.from_numpy(array.copy() if is_odd else array)


def _numbers(table: Any) -> Any:
    """A table as one array whose type depends on the columns' types alone, not on their values."""
    types = list(table.dtypes) if table.ndim == 2 else [table.dtype]
    if not types or any(each.kind not in "biuf" for each in types):
        return None
    if all(isinstance(each, np.dtype) for each in types):
        return table.to_numpy(np.result_type(*types))
    return table.to_numpy(np.float64, na_value=np.nan)


@cache
def _copy_stream(device: Any) -> tuple[Any, deque[Any]]:
    """A CUDA device's stream for copies, and a compute-stream event for each recent copy."""
    return _torch().cuda.Stream(device), deque(maxlen=_COPIES_AHEAD)


class Transfer:
    """The copy of a batch to a device. On CUDA, it runs beside the computation."""

    def __init__(self, batch: Batch, device: Any) -> None:
        self.device, self.in_flight = device, list[Any]()
        if device.type != "cuda":
            self.batch = map_leaves(self._copy_leaf, batch)
            return
        cuda = _torch().cuda
        copying, events = _copy_stream(device)
        if len(events) == _COPIES_AHEAD:
            events[0].synchronize()
        self.computing = cuda.current_stream(device)
        events.append(self.computing.record_event())
        with cuda.stream(copying):
            self.batch = map_leaves(self._copy_leaf, batch)
        self.copied = copying.record_event()

    def _copy_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, list):  # ragged rows, or the fields that torch's own collate gives
            return [map_leaves(self._copy_leaf, each) for each in leaf]
        torch, tensor = _torch(), as_tensor(leaf)
        if not is_tensor(tensor):
            return leaf
        if self.device.type == "mps" and tensor.dtype == torch.float64:  # MPS has no float64
            tensor = tensor.float()
        if self.device.type != "cuda":
            return tensor.to(self.device)
        if not tensor.is_cpu or tensor.layout != torch.strided:  # cannot be pinned
            with torch.cuda.stream(self.computing):
                return tensor.to(self.device)
        # torch pools pinned buffers, and hands one out again only when its copy has finished.
        self.in_flight.append(tensor.pin_memory().to(self.device, non_blocking=True))
        return self.in_flight[-1]

    def receive(self) -> Batch:
        """The batch, for work on the current stream. The device waits for it; the host does not."""
        if self.in_flight:
            computing = _torch().cuda.current_stream(self.device)
            computing.wait_event(self.copied)
            for tensor in self.in_flight:
                tensor.record_stream(computing)
        return self.batch


def send(batch: Batch, device: Any) -> Batch:
    return Transfer(batch, device).receive()


def send_each(batches: Iterator[Batch], device: Any) -> Iterator[Batch]:
    """The batches on a device. On CUDA the next one is copied while this one is in use."""
    ahead: deque[Transfer] = deque()
    for transfer in map(partial(Transfer, device=device), batches):
        ahead.append(transfer)
        if len(ahead) > (device.type == "cuda"):
            yield ahead.popleft().receive()
    if ahead:
        yield ahead.pop().receive()
