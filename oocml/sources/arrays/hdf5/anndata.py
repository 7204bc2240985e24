"""The groups in which AnnData stores a sparse matrix or a column of categories or text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oocml.sources.arrays.csr import Csr, refuse_format
from oocml.sources.arrays.sliced import Sliced
from oocml.sources.base import Derived, Source
from oocml.sources.batches import Batch, Rows
from oocml.sources.spec import Field

_MATRICES = ("csr_matrix", "csc_matrix")
_NULLABLE = ("nullable-string-array", "nullable-integer", "nullable-boolean")


def encoding_of(group: Any) -> str | None:
    """AnnData's name for the encoding of a group that holds one array; None for other groups."""
    found = np.asarray(group.attrs.get("encoding-type", "")).astype(str).item()
    return found if found in (*_MATRICES, *_NULLABLE, "categorical") else None


def open_group(group: Any, as_array: Callable[[Any], Sliced], label: str) -> Source:
    encoding = encoding_of(group)
    if encoding == "csc_matrix":
        raise refuse_format(label, "csc", "Write it again after adata.X = adata.X.tocsr().")
    if encoding == "csr_matrix":
        data, indices, indptr = (as_array(group[name]) for name in ("data", "indices", "indptr"))
        return Csr((data, indices), indptr, int(group.attrs["shape"][1]), label)
    if encoding == "categorical":
        node = group["categories"]
        categories = open_group(node, as_array, label) if encoding_of(node) else as_array(node)
        return Labelled.of(as_array(group["codes"]), categories, label)
    return Nullable(as_array(group["values"]), as_array(group["mask"]), label)


class Labelled(Derived):
    """Stored codes, read as their labels. A missing label is None in text and NaN in numbers."""

    def __init__(self, codes: Sliced, labels: Any, label: str) -> None:
        super().__init__(codes)
        self.labels, self.label = labels, label

    @classmethod
    def of(cls, codes: Sliced, categories: Source, label: str) -> Labelled:
        labels = categories.read(np.arange(len(categories)))
        return cls(codes, labels.astype(object) if labels.dtype.kind in "TU" else labels, label)

    def read(self, rows: Rows) -> Batch:
        codes = self.base.read(rows)
        return _with_missing(self.labels[codes], codes < 0, self.label)

    @property
    def spec(self) -> Field:
        return Field(np.ndarray, self.labels.dtype, ())

    def __repr__(self) -> str:
        return self.label


class Nullable(Derived):
    def __init__(self, values: Sliced, mask: Sliced, label: str) -> None:
        super().__init__(values)
        self.mask, self.label = mask, label

    @property
    def children(self) -> tuple[Source, ...]:
        return self.base, self.mask

    def read(self, rows: Rows) -> Batch:
        return _with_missing(self.base.read(rows), self.mask.read(rows).astype(bool), self.label)

    def __repr__(self) -> str:
        return self.label


def _with_missing(values: Any, is_missing: Any, label: str) -> Any:
    if is_missing.any():
        if values.dtype.kind not in "Of":
            raise ValueError(
                f"{label} has missing values, which its type {values.dtype} cannot hold. Store it "
                "as floats or text, or drop those rows."
            )
        values[is_missing] = None
    return values
