"""From a batch of X in any container to the tensors that a module takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.utils import assert_all_finite

from oocml.engine.learner import Step, Threads
from oocml.loading.devices import as_tensor, is_available, send
from oocml.sources.batches import (
    Batch,
    CustomBatch,
    Rows,
    concat,
    is_frame,
    is_pandas,
    is_sparse,
    is_sparse_tensor,
    is_tensor,
    leaves,
    map_leaves,
    n_rows,
    nbytes,
    take,
)
from oocml.sources.libraries import is_foreign
from oocml.torch.memory import advice_on_memory
from oocml.torch.sequences import as_fields, has_sequences
from oocml.views.view import ObsView


@dataclass(frozen=True)
class Inputs(CustomBatch):
    """X, checked and on a device, in the types it was stored in. Several models may share it."""

    values: Batch  # tensors; sparse matrices stay on the host, to be made dense step by step
    columns: list[str] | None
    device: torch.device
    has_sequences: bool = False  # then the values are as they were read, to be padded step by step

    def __len__(self) -> int:
        return n_rows(self.values)

    def __sizeof__(self) -> int:
        return nbytes(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        on_host = self.to(torch.device("cpu"))  # a checkpoint may be resumed without the device
        return Inputs, (on_host.values, self.columns, on_host.device, self.has_sequences)

    def to(self, device: torch.device) -> Inputs:
        if device == self.device:
            return self
        values = self.values if self.has_sequences else _send_dense(self.values, device)
        return replace(self, values=values, device=device)

    def take(self, rows: Rows | slice) -> Inputs:
        def select(leaf: Any) -> Any:
            if not is_tensor(leaf):
                return take(leaf, rows)
            if isinstance(rows, slice) or leaf.is_cpu:
                return leaf[rows]
            return leaf[send(rows, leaf.device)]  # indices on the host would wait for the device

        return replace(self, values=map_leaves(select, self.values))

    @classmethod
    def concat(cls, batches: Sequence[Inputs]) -> Inputs:
        last = batches[-1]
        pieces = [each.to(last.device).values for each in batches]
        if any(each.has_sequences for each in batches):
            return replace(last, values=map_leaves(_join_rows, *pieces), has_sequences=True)
        shapes = [[tuple(leaf.shape[1:]) for leaf in leaves(each)] for each in pieces]
        if other := next((each for each in shapes if each != shapes[0]), None):
            raise ValueError(
                f"A step is gathered from batches whose rows have one shape; got {shapes[0]} and "
                f"{other}. Leave sequences unpadded, or give the loader a batch_size that is a "
                "multiple of the model's."
            )
        return replace(last, values=concat(pieces))


def _join_rows(*pieces: Any) -> Any:
    if len({(type(each), getattr(each, "shape", ())[1:]) for each in pieces}) == 1:
        return concat(pieces)
    return [row for piece in pieces for row in piece]


def prepare(X: Any, device: torch.device) -> Inputs:
    if isinstance(X, Inputs):
        return X.to(device)
    if is_foreign(X):  # such as a Hugging Face Dataset
        X = ObsView(X).load()
    if isinstance(X, Mapping) and not is_sparse(X):  # such as a tokenizer's output
        X = dict(X)
    if not has_sequences(X):
        return Inputs(_send_dense(_gather(X), device), columns_of(X), device)
    values = as_fields(X)
    _check_lengths({len(leaf) for leaf in leaves(values)})
    return Inputs(values, None, device, has_sequences=True)


def columns_of(X: Any) -> list[str] | None:
    named = is_frame(X) and all(isinstance(name, str) for name in X.columns)
    return list(X.columns) if named else None


def _send_dense(values: Batch, device: torch.device) -> Batch:
    return map_leaves(lambda leaf: leaf if is_sparse(leaf) else send(leaf, device), values)


def _gather(X: Any) -> Batch:
    """Convert X to tensors and CSR matrices, without moving it to another device."""
    values = as_numbers(X) if is_sparse(X) else map_leaves(as_numbers, X)  # DOK is a dict
    _check_lengths({leaf.shape[0] if leaf.ndim else 0 for leaf in leaves(values)})
    return values


def _check_lengths(lengths: set[int]) -> None:
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"X needs at least one row, and as many in each field; got {sorted(lengths)} rows."
        )


def as_numbers(leaf: Any) -> Any:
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
    array = np.asarray(leaf)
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
