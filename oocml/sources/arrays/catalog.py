"""A file or folder of named arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod

from oocml.sources.base import Source


class Catalog(ABC):
    """The named arrays of a file or folder. Its `str` says where they are."""

    has_vectors = True  # false if the format stores a vector as a matrix of one column

    @property
    def usual_X(self) -> str | None:
        """The name that this format gives the features, if it has a convention."""
        return None

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def get(self, name: str) -> Source | None: ...
