"""Files behind fsspec URLs: ranged reads, bounded retries, and no credential in any text."""

from __future__ import annotations

import errno
import io
import re
import time
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar
from urllib.parse import parse_qsl, unquote

from oocml.extras import require
from oocml.sources.filesystem.disks import Disk
from oocml.sources.filesystem.files import DataFile, digest

T = TypeVar("T")

_PAUSES = (0.1, 0.3, 1.0, 3.0)  # seconds before each further attempt
_VERSION_KEYS = (
    "ETag",
    "etag",
    "generation",
    "LastModified",
    "Last-Modified",
    "last_modified",
    "mtime",
    "created",
)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_NOT_OF_THE_NETWORK = (ValueError, TypeError, LookupError, RuntimeError, ImportError, MemoryError)


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_credentials(text: str) -> str:
    """Remove the user, the password and the query from every URL in the text."""
    return re.sub(r"(https?://[^\s?'\"]*)\?[^\s'\"]*", r"\1", re.sub(r"(?<=://)[^/\s]*@", "", text))


def _secrets(options: Any, name: str = "") -> Iterator[str]:
    if isinstance(options, Mapping):
        for key, value in options.items():
            yield from _secrets(value, str(key))
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _secrets(value, name)
    elif isinstance(options, str) and not re.search("endpoint|region|host", name):
        yield options


class RemoteDisk(Disk):
    """A file system behind a URL. It pickles with its credentials, as a worker needs them."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        fsspec = require("fsspec", "remote", f"Opening {url.partition(':')[0]}:// URLs")
        self._url, self._options = url, dict(options)
        self._prefix = re.sub(r"^(\w+://)[^/]*@", r"\1", url.rpartition("::")[2])
        query = url.partition("?")[2] if any(map(is_http, url.split("::"))) else ""
        passwords = re.findall(r"://[^/:]*:([^/]*)@", url)
        found = {
            *_secrets(options),
            *passwords,
            *map(unquote, passwords),
            *dict(parse_qsl(query)).values(),
        }
        self._secrets = sorted((each for each in found if len(each) > 3), key=len, reverse=True)
        endpoint = options.get("endpoint_url") or options.get("client_kwargs", {}).get(
            "endpoint_url"
        )
        # `place` and a path together identify a file.
        self.place = digest([query, endpoint, url.rpartition("::")[0], self._prefix.split("/")[:3]])
        self.root = url
        self.fs, self.root = self.with_retries(lambda: fsspec.core.url_to_fs(url, **options), url)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteDisk) and self.place == other.place

    def __hash__(self) -> int:
        return hash(self.place)

    def show(self, path: str) -> str:
        if "://" not in path:
            scheme, _, rest = self._prefix.partition("://")
            host = rest.partition("/")[0] if path.startswith("/") else ""
            path = f"{scheme}://{host * (not path[1:].startswith(host))}{path}"
        return without_credentials(path)

    def with_retries(self, call: Callable[[], T], path: str) -> T:
        failure: Exception
        for attempt, pause in enumerate((*_PAUSES, None), 1):
            try:
                return call()
            except Exception as error:
                failure = self._failure(error, path, attempt)
            if not isinstance(failure, ConnectionError) or pause is None:
                break
            time.sleep(pause)
        raise failure  # outside `except`, so that the original error's credentials are not chained

    def _failure(self, error: Exception, path: str, attempts: int) -> Exception:
        # Over HTTP, fsspec reports every failure to describe a file as a missing file.
        inner = error.__cause__ if is_http(path) and isinstance(error, FileNotFoundError) else None
        if isinstance(inner, Exception) and getattr(inner, "status", None) not in (404, 410):
            error = inner
        cause = without_credentials(f"{type(error).__name__}: {error}")
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        where, status = self.show(path), getattr(error, "status", None)
        is_refused = isinstance(error, PermissionError) or status in (401, 403)
        if is_refused or "Credential" in type(error).__name__:
            return PermissionError(
                errno.EACCES, f"Access to {where} was refused ({cause}). Check storage_options."
            )
        for kind in (*_LASTING, *_NOT_OF_THE_NETWORK):
            if isinstance(error, kind):
                return kind(f"{where} cannot be read ({cause}). Check the URL and storage_options.")
        return ConnectionError(
            f"{where} could not be read in {attempts} attempts ({cause}). Check the connection and "
            "the server, then try again."
        )

    def _ask(self, method: str, path: str, **options: Any) -> Any:
        self.fs.invalidate_cache()  # a listing from before would hide a change
        return self.with_retries(lambda: getattr(self.fs, method)(path, **options), path)

    def _described(self, path: str, info: Mapping[str, Any]) -> RemoteFile:
        if info.get("size") is None:
            raise OSError(f"The server tells no size for {self.show(path)}. Download the file.")
        version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
        return RemoteFile(self.show(path), info["size"], version, self, path)

    def file(self, path: str) -> RemoteFile:
        return self._described(path, self._ask("info", path))

    def kind(self, path: str) -> str | None:
        try:
            return str(self._ask("info", path)["type"])
        except FileNotFoundError:
            return None

    def walk(self, path: str, enters: Callable[[str], bool] = bool) -> dict[str, DataFile]:
        found: dict[str, DataFile] = {}
        for name, info in self._ask("find", path, detail=True).items():
            inner = name.removeprefix(path).lstrip("/")
            if info["type"] == "file" and all(map(enters, inner.split("/"))):
                found[inner] = self._described(name, info)
        return found

    def glob(self, pattern: str) -> dict[str, DataFile | None]:
        return {
            name: self._described(name, info) if info["type"] == "file" else None
            for name, info in self._ask("glob", pattern, detail=True).items()
        }

    def zarr_arguments(self, path: str) -> dict[str, Any]:
        url = self._url if path == self.root.rstrip("/") else self.fs.unstrip_protocol(path)
        return {"store": url, "storage_options": self._options or None}

    def read(self, path: str, start: int, stop: int) -> bytes:
        def ask() -> bytes:
            data: bytes = self.fs.cat_file(path, start=start, end=stop)
            if len(data) > stop - start:
                raise ValueError("the server does not send ranges of a file; download it")
            if len(data) < stop - start:
                raise ConnectionError(f"{len(data):,} of {stop - start:,} bytes arrived")
            return data

        return self.with_retries(ask, path)


@dataclass(frozen=True)
class RemoteFile(DataFile):
    url: str
    size: int
    version: str | None
    disk: RemoteDisk = field(repr=False)  # tells apart URLs that differ in their query alone
    path: str = field(compare=False, repr=False)
    opening: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False)

    def open(self) -> BinaryIO:
        return _Ranges(self)  # type: ignore[return-value]

    def now(self) -> RemoteFile:
        return self.disk.file(self.path)

    @property
    def origin(self) -> dict[str, Any]:
        return {"path": self.url, "size": self.size, "version": self.version}

    @property
    def identity(self) -> Hashable:
        return self.url, self.disk.place

    @property
    def stamp(self) -> Hashable:
        """Where the server tells no version, no copy from an earlier opening can be trusted."""
        return self.disk.place if self.version else self.opening

    def __str__(self) -> str:
        return self.url


class _Ranges(io.RawIOBase):
    """A stream over a remote file. Each read requests exactly the bytes that it needs."""

    def __init__(self, file: RemoteFile) -> None:
        self.file, self.place = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.place = max(0, offset + (0, self.place, self.file.size)[whence])
        return self.place

    def readall(self) -> bytes:
        return self.read(max(0, self.file.size - self.place)) or b""

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self.file.size - self.place))
        if count:
            buffer[:count] = self.file.disk.read(self.file.path, self.place, self.place + count)
        self.place += count
        return count
