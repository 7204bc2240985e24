"""The arguments that a module's `forward` gets for a step, and the prediction in its output."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from oocml.loading.devices import send
from oocml.sources.batches import Batch, is_record, is_sparse, map_leaves
from oocml.torch.inputs import Inputs, as_numbers
from oocml.torch.sequences import holds_sequences, kind_of, padded

_IDS, _MASK = "input_ids", "attention_mask"


class Forward:
    """Makes each step's tensors in the form that one module takes, and calls it."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        floats = (each.dtype for each in module.parameters() if each.is_floating_point())
        self.dtype = next(floats, torch.get_default_dtype())
        self.embeddings = [
            layer for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)
        ]
        self.fields: list[Any] = []  # those of a table with sequences that the module gets
        self.spreads: dict[Any, bool] = {}  # whether fields with these keys are passed one by one

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.module.forward)

    @cached_property
    def names(self) -> list[str]:
        parameters = self.signature.parameters.values()
        return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    @cached_property
    def takes_any_name(self) -> bool:
        """Whether it has `**kwargs` for inputs. In a model of transformers they are options."""
        is_open = any(p.kind is p.VAR_KEYWORD for p in self.signature.parameters.values())
        return is_open and not hasattr(self.module, "main_input_name")

    @property
    def takes_mask(self) -> bool:
        return _MASK in self.names or (self.takes_any_name and _IDS in self.fields)

    @property
    def needs_mask(self) -> bool:
        mask = self.signature.parameters.get(_MASK)
        return mask is not None and mask.default is mask.empty

    def _choose(self, fields: Mapping[Any, Any]) -> list[Any]:
        named = [name for name in fields if name in self.names]
        if self.names and self.names[0] in named and not self.takes_any_name:
            return named
        numeric = [name for name in fields if name in named or kind_of(fields[name]) in "biuf"]
        if not numeric:
            raise ValueError(
                f"A module takes real numbers, but the columns {list(fields)!r:.200} hold none. "
                "Turn tokens into their ids first."
            )
        if self.takes_any_name or len(self.names) < 2:
            return numeric
        unnamed = [n for n in numeric if n not in named and holds_sequences(fields[n])]
        if not unnamed and set(named) - {_MASK}:  # the first argument may be optional
            return named
        if len(unnamed) != 1:
            raise ValueError(
                f"The module's first argument is {self.names[0]!r}, but the columns are "
                f"{list(fields)!r:.200}. Rename the column that it is to get."
            )
        return unnamed + named

    def select(self, X: Inputs) -> Inputs:
        """Keep the fields that the module gets. The first table that it is given settles them."""
        is_table = isinstance(X.values, dict)
        if is_table and X.has_sequences and not self.fields:
            self.fields = self._choose(X.values)
        needed = [name for name in self.fields if name != _MASK]
        if missing := [n for n in needed if n not in X.values] if is_table else needed[1:]:
            raise ValueError(
                f"X must have the columns that the model was trained on, {needed!r:.200}, but it "
                f"lacks {missing[0]!r}. Add it."
            )
        if not (is_record(X.values) or X.has_sequences) and (self.fields or self.needs_mask):
            return replace(X, values=list(X.values), has_sequences=True)  # all of one length
        if not (is_table and X.has_sequences):
            return X
        kept = [*self.fields, *[_MASK] * self.takes_mask]
        return replace(X, values={name: X.values[name] for name in kept if name in X.values})

    def tensors(self, X: Inputs, rows: slice) -> Batch:
        """Some rows, as a copy that the module and `augment` may change."""
        values = X.take(rows).values
        if X.has_sequences:
            values = send(map_leaves(as_numbers, self._padded(values)), X.device)

        def convert(leaf: Any) -> Tensor:
            part: Tensor = send(leaf.toarray(), X.device) if is_sparse(leaf) else leaf
            are_ids = self.embeddings or (is_record(values) and part.dtype != torch.uint8)
            if part.is_floating_point() or not are_ids:
                return part.to(self.dtype, copy=True)
            return part.to(torch.bool if part.dtype == torch.bool else torch.int64, copy=True)

        return map_leaves(convert, values)

    def _padded(self, values: Batch) -> Batch:
        """Pad to the longest row of this step, so that batches and buffers make no difference."""
        if isinstance(values, tuple):
            return map_leaves(lambda field: self._pad(field, "X", holds_ids=True), values)
        if not isinstance(values, dict):
            if not (self.embeddings or _MASK in self.names):
                raise ValueError(
                    "The rows of X differ in length, but the module has no embedding and takes no "
                    "attention_mask. If it deals with padding, give the loader "
                    "collate_fn=oocml.pad_collate."
                )
            values = {"X": values}
        fields = self._as_arguments(values)
        has_ids = any(str(name).endswith(_IDS) for name in fields)
        tensors = {}
        for name, field in fields.items():
            holds_ids = str(name).endswith(_IDS) if has_ids else not str(name).endswith("mask")
            tensors[name] = self._pad(field, name, holds_ids=holds_ids)
        return tensors

    def _as_arguments(self, fields: dict[Any, Any]) -> dict[Any, Any]:
        """Name a lone sequence as the first argument, and add the mask if the table has none."""
        unnamed = [name for name in fields if name not in self.names and name != _MASK]
        lacks_first = self.names and self.names[0] not in (*fields, _MASK)
        takes_all = len(self.signature.parameters) == 1 and len(fields) > 1
        is_lone = len(unnamed) == 1 and holds_sequences(fields[unnamed[0]])
        if lacks_first and is_lone and not takes_all:
            fields = {self.names[0]: fields.pop(unnamed[0]), **fields}
        tokens = fields.get(_IDS, next(filter(holds_sequences, fields.values()), None))
        if self.takes_mask and _MASK not in fields and holds_sequences(tokens):
            fields[_MASK] = self._mask_of(tokens)
        return fields

    def _mask_of(self, tokens: Any) -> list[NDArray[np.int64]]:
        rows: list[Any] = [row if np.iterable(row) else () for row in tokens]
        if _MASK in self.fields and any(self.pad_id in row for row in rows):
            raise ValueError(
                f"The model was trained with an {_MASK}, and these rows hold the pad id "
                f"{self.pad_id}, so their lengths do not tell it. Add that column."
            )
        return [np.ones(len(row), np.int64) for row in rows]

    def _pad(self, field: Any, name: Any, *, holds_ids: bool) -> Any:
        if not holds_sequences(field):
            return field
        return padded(field, self.pad_id if holds_ids and kind_of(field) != "f" else 0, name)

    @cached_property
    def pad_id(self) -> int:
        """The id that the module ignores: by its configuration, or else by its embeddings."""
        for layer in self.module.modules():
            stated = getattr(getattr(layer, "config", None), "pad_token_id", None)
            if isinstance(stated, int):
                return stated
        ids = {each.padding_idx for each in self.embeddings if each.padding_idx is not None}
        if len(ids) > 1:
            raise ValueError(
                f"Sequences are padded with one id, but the module's embeddings have the "
                f"padding_idx {sorted(ids)}. Use one for all, or pad with a collate_fn."
            )
        return next(iter(ids), 0)

    def __call__(self, module: Callable[..., Any], X: Batch, n: int) -> Tensor:
        """The prediction of the module, or of its compiled form, for a step of `n` rows."""
        if is_record(X) and self._spreads(X):
            output = module(**X) if isinstance(X, dict) else module(*X)
        else:
            output = module(X)
        if not isinstance(output, Tensor):
            is_dict = isinstance(output, Mapping)
            output = output.get("logits", output) if is_dict else getattr(output, "logits", output)
        if isinstance(output, Tensor) and n == 1 and output.shape[:1] != (1,):
            output = output[None]  # a squeeze() has taken the axis of rows
        if not isinstance(output, Tensor) or output.shape[:1] != (n,):
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(
                f"The module must return one tensor, or an output with logits, with a row for each "
                f"of the {n:,} that it is given; got {found}. Let its forward pick out the "
                "prediction."
            )
        return output

    def _spreads(self, X: Batch) -> bool:
        key = tuple(X) if isinstance(X, dict) else len(X)
        if key not in self.spreads:
            try:
                self.signature.bind(**X) if isinstance(X, dict) else self.signature.bind(*X)
                self.spreads[key] = True
            except TypeError:  # with several parameters, the call names what is missing
                self.spreads[key] = len(self.signature.parameters) != 1
        return self.spreads[key]
