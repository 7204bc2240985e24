"""Five folds of a scaler and logistic SGD, straight from Parquet and CSV."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks import data, tables
from benchmarks.harness import compare, measure, table, target

BLOCK = 20_000
GROUP = 50_000  # divides every fold, so that the hand-written loop decodes nothing in vain
Pairs = Iterator[tuple[np.ndarray, np.ndarray]]


def _tables(n_rows: int) -> Iterator[pa.Table]:
    for X, y in data.blocks(n_rows):
        yield pa.table({**{f"x{n}": column for n, column in enumerate(X.T)}, "y": y})


def table_file(kind: str, n_rows: int) -> Path:
    def write(path: Path) -> None:
        schema = next(_tables(1)).schema
        with (csv.CSVWriter if kind == "csv" else pq.ParquetWriter)(path, schema) as writer:
            for each in _tables(n_rows):
                writer.write_table(each, min(GROUP, n_rows // 5))

    return data.cached(f"{n_rows}x{data.WIDTH}.{kind}", write)


def one_row_group(n_rows: int, order: str) -> Path:
    def write(path: Path) -> None:
        whole = pa.concat_tables(_tables(n_rows))
        pq.write_table(whole.sort_by("y") if order == "sorted" else whole, path, n_rows)

    return data.cached(f"{n_rows}x{data.WIDTH}-{order}.parquet", write)


def hand_loop(path: Path, n_rows: int) -> float:
    """Each pass reads only the rows that it needs: by row group, or from a known byte on."""
    from benchmarks.peers import loop_over

    def parquet_blocks(start: int, stop: int) -> Pairs:
        size = min(GROUP, n_rows // 5)
        groups = range(start // size, stop // size)
        for batch in pq.ParquetFile(path).iter_batches(BLOCK, groups) if groups else ():
            yield batch.drop_columns("y").to_pandas().to_numpy(), batch["y"].to_numpy()

    def csv_blocks(start: int, stop: int) -> Pairs:
        with path.open("rb") as file:
            file.seek(offsets[start])
            options = {"header": None, "nrows": stop - start, "chunksize": BLOCK}
            for chunk in pd.read_csv(file, **options) if stop > start else ():
                yield chunk.iloc[:, :-1].to_numpy(), chunk.iloc[:, -1].to_numpy()

    if path.suffix == ".csv":
        with path.open("rb") as file:
            offsets = np.cumsum([len(line) for line in file])
    return loop_over(csv_blocks if path.suffix == ".csv" else parquet_blocks, n_rows)


def speed(kind: str, n_rows: int) -> None:
    path = table_file(kind, n_rows)
    ours = measure(tables.cross_validate, path, "128MB")
    results = {
        "hand-written loop": measure(hand_loop, path, n_rows),
        "oocml": ours._replace(value=ours.value[0]),
    }
    compare(f"Cross-validation from {kind}, {n_rows:,} rows", results, "hand-written loop")
    target("against the loop", results["hand-written loop"].seconds / ours.seconds, least=3)


def growth(kind: str, n_rows: int) -> None:
    sizes = (n_rows // 10, n_rows)
    small, large = runs = [
        measure(tables.cross_validate, table_file(kind, n), "64MB", ["accuracy"]) for n in sizes
    ]
    table(
        f'Ten times the rows of {kind}, with memory="64MB"',
        ["rows", "time", "scratch", "peak memory"],
        (
            [f"{n:,}", f"{run.seconds:.1f} s", f"{run.value[1]:,.0f} MB", f"{run.peak_mb:.0f} MB"]
            for n, run in zip(sizes, runs, strict=True)
        ),
    )
    target("growth of time", large.seconds / small.seconds, most=11)
    target("growth of scratch", large.value[1] / small.value[1], most=11)
    target("growth of memory in MB", large.peak_mb - small.peak_mb, most=40)


def giant_row_group(n_rows: int) -> None:
    memory = f"{n_rows * (4 * data.WIDTH + 4) / 10e6:.0f}MB"
    runs = {
        order: measure(tables.cross_validate, one_row_group(n_rows, order), memory, ["accuracy"])
        for order in ("sorted", "shuffled")
    }
    title = f'One row group of {n_rows:,} rows, ten times memory="{memory}"'
    compare(title, {k: run._replace(value=run.value[0]) for k, run in runs.items()}, "shuffled")
    target("gap in accuracy", abs(runs["sorted"].value[0] - runs["shuffled"].value[0]), most=0.02)
    tiny = one_row_group(2000, "sorted")  # on the compiled path too, so with the same libraries
    floor = measure(tables.cross_validate, tiny, memory, ["accuracy"], accelerate=True)
    above = runs["sorted"].peak_mb - floor.peak_mb
    target("MB above a run on 2,000 rows", above, most=float(memory[:-2]))


def main(n_rows: int = 2_000_000) -> None:
    for kind in ("parquet", "csv"):  # fills numba's cache, for float32 and float64
        measure(tables.cross_validate, table_file(kind, 2000), "128MB", accelerate=True)
    speed("parquet", n_rows)
    speed("csv", n_rows // 4)
    growth("parquet", n_rows)
    growth("csv", n_rows // 2)
    giant_row_group(n_rows)
