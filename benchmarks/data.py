"""The files that benchmarks read. They are made once, under build/."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np
from scipy import sparse

FOLDER = Path(__file__).parent.parent / "build" / "bench"
WIDTH = 100


def cached(name: str, write: Callable[[Path], None]) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write(path.with_name(f"part-{name}"))
        path.with_name(f"part-{name}").rename(path)
    with path.open("rb") as file:  # into the page cache, for every contender alike
        while file.read(1 << 24):
            pass
    return path


def blocks(
    n_rows: int, width: int = WIDTH, classes: int = 2
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    centres = rng.normal(scale=1.5 / width**0.5, size=(classes, width)).astype(np.float32)
    scales = np.linspace(0.5, 20, width, dtype=np.float32)
    for start in range(0, n_rows, 100_000):
        y = rng.integers(classes, size=min(100_000, n_rows - start), dtype=np.int32)
        yield (rng.standard_normal((len(y), width), np.float32) + centres[y]) * scales, y


def hdf5(n_rows: int, *, gzip: bool = False, width: int = WIDTH, classes: int = 2) -> Path:
    def write(path: Path) -> None:
        options = {"chunks": (256, width), "compression": "gzip"} if gzip else {}
        with h5py.File(path, "w") as file:
            X = file.create_dataset("X", (n_rows, width), np.float32, **options)
            y = file.create_dataset("y", (n_rows,), np.int32)
            for number, block in enumerate(blocks(n_rows, width, classes)):
                rows = slice(number * 100_000, (number + 1) * 100_000)
                X[rows], y[rows] = block

    return cached(f"{n_rows}x{width}-{classes}{'-gzip' * gzip}.h5", write)


def correlated(n_rows: int) -> Path:
    """Ten hidden factors plus noise, with a binary `y` and a numeric `amount`."""

    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        loadings = rng.standard_normal((10, WIDTH), np.float32)
        weights = rng.standard_normal(WIDTH, np.float32) / 20
        with h5py.File(path, "w") as file:
            X = file.create_dataset("X", (n_rows, WIDTH), np.float32)
            y = file.create_dataset("y", (n_rows,), np.int32)
            amount = file.create_dataset("amount", (n_rows,), np.float32)
            for start in range(0, n_rows, size := 100_000):
                rows = slice(start, start + size)
                block = rng.standard_normal((size, 10), np.float32) @ loadings
                block += 0.3 * rng.standard_normal(block.shape, np.float32)
                noisy = block @ weights + rng.logistic(size=size)
                X[rows], y[rows], amount[rows] = block, noisy > 0, noisy

    return cached(f"{n_rows}-correlated.h5", write)


def text(n_rows: int, n_terms: int = 2**18, length: int = 40) -> Path:
    """Bags of words with Zipf's frequencies, as a sparse matrix of unit rows."""

    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        terms = (n_terms ** rng.random((n_rows, length))).astype(np.int32) - 1
        y = rng.normal(size=n_terms)[terms].sum(axis=1)
        starts = np.arange(n_rows + 1, dtype=np.int32) * length
        values = np.full(terms.size, length**-0.5, np.float32)
        X = sparse.csr_array((values, terms.ravel(), starts), (n_rows, n_terms))
        X.sum_duplicates()
        parts = {name: getattr(X, name) for name in ("data", "indices", "indptr", "shape")}
        np.savez(path, y=y > np.median(y), **parts)

    return cached(f"{n_rows}-texts.npz", write)


def evict(path: Path) -> None:
    """Drop one file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
