"""A file or folder of named arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod

from oocml.sources.arrays.sliced import Sliced


class Catalog(ABC):
    """Its `str` says where it is."""

    has_vectors = True  # rather than matrices of one column

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def get(self, name: str) -> Sliced | None: ...
