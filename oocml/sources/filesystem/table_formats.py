"""Delta, Iceberg and Hudi tables, whose Parquet files also hold rows that were deleted."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from oocml.sources.filesystem.disks import Disk

_REMEDIES = {
    "Delta": "oocml.from_batches(deltalake.DeltaTable(path).to_pyarrow_dataset().to_batches())",
    "Iceberg": "oocml.from_batches(table.scan().to_arrow_batch_reader()), with a pyiceberg table",
    "Hudi": "Spark, and write the rows as plain Parquet",
}


def refuse_tables(disk: Disk, base: str, inner: Iterable[str]) -> None:
    """Refuse if `base`, these folders under it, or any folder above them is such a table."""
    paths = [f"{base}/{each}" for each in {"", *inner}]
    chains = [Path(path).resolve() if disk.is_local else PurePosixPath(path) for path in paths]
    for folder in sorted({each for path in chains for each in (path, *path.parents) if each.name}):
        # To ask about every remote partition would take thousands of requests.
        is_partition = "=" in folder.name and not PurePosixPath(base).is_relative_to(folder)
        if (disk.is_local or not is_partition) and (kind := _format(disk, folder.as_posix())):
            raise ValueError(
                f"{disk.show(folder.as_posix())} is a table in the {kind} format, whose files also "
                f"hold rows that were deleted. Read it through its own library: {_REMEDIES[kind]}."
            )


def _format(disk: Disk, folder: str) -> str | None:
    with suppress(PermissionError):  # one may be allowed to read a folder and not its parents
        if disk.kind(f"{folder}/_delta_log"):
            return "Delta"
        if disk.kind(f"{folder}/.hoodie"):
            return "Hudi"
        if disk.kind(f"{folder}/metadata") == "directory" and any(
            ".metadata.json" in name for name in disk.walk(f"{folder}/metadata")
        ):
            return "Iceberg"
    return None
