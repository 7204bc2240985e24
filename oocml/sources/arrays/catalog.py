"""A file or folder of named arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod

from oocml.sources.base import Source


class Catalog(ABC):
    """The named arrays of a file or folder. Its `str` says where they are."""

    has_vectors = True  # rather than matrices of one column

    @property
    def usual_X(self) -> str | None:
        """The name that its format gives the features."""
        return None

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def get(self, name: str) -> Source | None: ...
