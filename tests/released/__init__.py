"""What the releases stored, and the means to open it in another folder. See `write.py`."""

import hashlib
import json
import os
import shutil
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from packaging.version import Version

RELEASES = ("9944892", "5c49ed6")
WRITTEN_IN = Path("/tmp/oocml-released")
MODIFIED = 1_700_000_000  # the time of every data file
LIBRARIES = "numpy scipy pandas pyarrow zarr sklearn xgboost lightgbm torch"


def folder_of(release):
    return Path(__file__).parent / release


def stored(release, name):
    return json.loads((folder_of(release) / f"{name}.json").read_text())


def of_each_release(kind):
    """For `parametrize`: each release with each name of this kind that it stored."""
    return [(release, name) for release in RELEASES for name in stored(release, "names")[kind]]


def set_times(folder):
    for path in folder.rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


@contextmanager
def unpacked(release):
    """The release's files in a new folder, as if it had written them there.

    Pickles and checkpoints hold absolute paths. The new folder's name is as long as the old one,
    so that replacing it leaves a pickle valid.
    """
    if os.name != "posix":
        pytest.skip("The stored files hold POSIX paths.")
    folder = Path(tempfile.mkdtemp(prefix="oocml-", dir=WRITTEN_IN.parent))
    old, new = WRITTEN_IN.name.encode(), folder.name.encode()
    try:
        assert len(old) == len(new)
        with tarfile.open(folder_of(release) / "files.tar.xz") as archive:
            for member in archive:
                (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read().replace(old, new))
        set_times(folder)
        _move_zarr_view(folder)
        yield folder
    finally:
        shutil.rmtree(folder)


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _origin(path, called):
    return {"path": str(called), "size": path.stat().st_size, "modified_ns": MODIFIED * 10**9}


def _move_zarr_view(folder):
    """It knows each array by a digest of the paths, sizes and times of its files."""
    view = folder / "pickles/zarr.pickle"
    for array in ("X", "y"):
        files = sorted(filter(Path.is_file, (folder / "data/rows.zarr" / array).rglob("*")))
        old, new = (
            _digest([_origin(file, root / file.relative_to(folder)) for file in files]).encode()
            for root in (WRITTEN_IN, folder)
        )
        view.write_bytes(view.read_bytes().replace(old, new))


def move_cache_entry(entry, path, release):
    """Give an entry the name that the release would give it for this copy of its file."""
    version = [
        {"9944892": 1, "5c49ed6": 2}[release],
        [(_origin(path, path), path.stat().st_ctime_ns)],
    ]
    reading = entry.name.rpartition("-")[2]
    entry.rename(
        entry.with_name(f"oocml-cache-{_digest([str(path)])}-{_digest(version)}-{reading}")
    )


def version_of(library):
    return Version(pytest.importorskip(library).__version__).base_version


def needs(release, *libraries, exactly=False):
    """Skip unless these libraries can read what they pickled then: an older version may not."""
    for library in libraries:
        then, now = stored(release, "versions")[library], version_of(library)
        if now != then if exactly else Version(now) < Version(then):
            pytest.skip(f"Stored with {library} {then}, not {now}.")
