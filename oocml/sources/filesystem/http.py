"""Files on a web server, which calls everything a file and cannot list a folder."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from oocml.sources.filesystem.disks import ZARR_MARKERS
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.remote import RemoteDisk


class HttpDisk(RemoteDisk):
    def kind(self, path: str) -> str | None:
        try:
            info = self._ask("info", path)
        except (FileNotFoundError, PermissionError) as error:  # a folder without an index page
            if self._zarr_metadata(path):
                return "directory"
            if isinstance(error, PermissionError):
                raise
            return None
        if info.get("mimetype") != "text/html":
            return "file"
        # Some servers label any text as HTML, but only a folder's URL leads to a final slash.
        final = urlsplit(info.get("url", path))
        is_index = not final.query and (final.path or "/").endswith("/")
        return "directory" if is_index or self._zarr_metadata(path) else "file"

    def is_zarr(self, path: str) -> bool:
        return bool(self._zarr_metadata(path))

    def walk(self, path: str, enters: Callable[[str], bool] = bool) -> dict[str, DataFile]:
        """Only a Zarr store can be walked, and only its metadata is found."""
        if found := self._zarr_metadata(path):
            return found
        raise ValueError(
            f"A folder cannot be listed over HTTP, but {self.show(path)} is one. Pass the list of "
            "the URLs of its files."
        )

    def _zarr_metadata(self, path: str) -> dict[str, DataFile]:
        for marker in ZARR_MARKERS if "?" not in path else ():
            with suppress(FileNotFoundError, PermissionError):
                info = self._ask("info", url := f"{path}/{marker}")
                if info.get("mimetype") != "text/html":
                    # The metadata's version does not cover the chunks, so no cache may rely on it.
                    return {marker: replace(self._described(url, info), version=None)}
        return {}
