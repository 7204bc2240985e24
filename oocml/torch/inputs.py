"""From a batch of X in any container to the tensors that a module takes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils import assert_all_finite

from oocml.engine.learner import Step, Threads
from oocml.loading.devices import as_tensor, is_available, send
from oocml.sources.batches import (
    Batch,
    is_frame,
    is_pandas,
    is_record,
    is_sparse,
    is_sparse_tensor,
    is_tensor,
    leaves,
    map_leaves,
    n_rows,
    nbytes,
)
from oocml.torch.memory import advice_on_memory


@dataclass(frozen=True)
class Inputs:
    """X, checked and on a device, in the types it was stored in. Several models may share it."""

    values: Batch  # tensors; sparse matrices stay on the host, to be made dense step by step
    columns: list[str] | None
    device: torch.device

    def __len__(self) -> int:
        return n_rows(self.values)

    def __sizeof__(self) -> int:
        return nbytes(self.values)

    def cut(self, rows: slice, dtype: torch.dtype, embeds: bool) -> Batch:
        """Some rows for a module, as a copy that it and `augment` may change."""

        def convert(leaf: Any) -> torch.Tensor:
            part: torch.Tensor = (
                send(leaf[rows].toarray(), self.device) if is_sparse(leaf) else leaf[rows]
            )
            are_ids = embeds or (is_record(self.values) and part.dtype != torch.uint8)
            if part.is_floating_point() or not are_ids:
                return part.to(dtype, copy=True)
            return part.to(torch.bool if part.dtype == torch.bool else torch.int64, copy=True)

        return map_leaves(convert, self.values)


def prepare(X: Any, device: torch.device) -> Inputs:
    if isinstance(X, Inputs):
        if X.device == device:
            return X
        return Inputs(_send_dense(X.values, device), X.columns, device)
    return Inputs(_send_dense(gather(X), device), columns_of(X), device)


def columns_of(X: Any) -> list[str] | None:
    if isinstance(X, Inputs):
        return X.columns
    named = is_frame(X) and all(isinstance(name, str) for name in X.columns)
    return list(X.columns) if named else None


def _send_dense(values: Batch, device: torch.device) -> Batch:
    return map_leaves(lambda leaf: leaf if is_sparse(leaf) else send(leaf, device), values)


def gather(X: Any) -> Batch:
    """Convert X to tensors and CSR matrices, without moving it to another device."""
    values = _as_numbers(X) if is_sparse(X) else map_leaves(_as_numbers, X)  # DOK is a dict
    lengths = {leaf.shape[0] if leaf.ndim else 0 for leaf in leaves(values)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"X needs at least one row, and as many in each field; got {sorted(lengths)} rows."
        )
    return values


def _as_numbers(leaf: Any) -> Any:
    if is_sparse(leaf):
        leaf = leaf.tocsr()
        assert_all_finite(leaf, input_name="X")
        return leaf
    if is_sparse_tensor(leaf):
        leaf = leaf.to_dense()
    tensor = as_tensor(leaf if is_tensor(leaf) or is_pandas(leaf) else _as_array(leaf))
    if not is_tensor(tensor) or tensor.is_complex():
        found = dict(leaf.dtypes.astype(str)) if is_frame(leaf) else tensor.dtype
        raise ValueError(
            f"A module takes real numbers, but X holds {found!s:.200}. Put an encoder before the "
            "model in a Pipeline."
        )
    tensor = tensor.detach()
    if tensor.is_cpu and tensor.is_floating_point():  # one NaN would spoil every weight, silently
        values = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
        assert_all_finite(values.numpy(), input_name="X")
    return tensor


def _as_array(leaf: Any) -> Any:
    try:
        array = np.asarray(leaf)
    except ValueError as error:
        raise ValueError(
            "The rows of a batch must have one shape, but those of X differ. Give the loader "
            "collate_fn=oocml.pad_collate."
        ) from error
    if array.dtype == object:
        with suppress(ValueError, TypeError):
            return array.astype(np.float64)
    return array


@dataclass(unsafe_hash=True)
class ToDevice(Step):
    """Copies X to a device. Models on the same device have equal steps, and so share the copy."""

    device: torch.device
    name = "the copy to the device"
    row_bytes = 0.0  # it needs no trial on a few rows

    def __post_init__(self) -> None:
        is_mps = self.device.type == "mps"  # MPS crashes when two threads use it
        self.threads = Threads.ONE_FOR_THE_PASS if is_mps else Threads.ONE_AT_A_TIME

    def __call__(self, X: Batch) -> Inputs:
        # A run may be resumed on a machine that lacks the device.
        device = self.device if is_available(self.device) else torch.device("cpu")
        with advice_on_memory(device):
            return prepare(X, device)
