"""The loader alone: laziness, shuffled throughput, workers, and what it leaves behind."""

import _thread
import threading
import time
import timeit
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil

import oocml
from benchmarks import data
from benchmarks.harness import table, target


def seconds(job: Callable[[], Any], repeats: int = 1) -> float:
    return min(timeit.repeat(job, number=1, repeat=repeats))


def peak_bytes(job: Callable[[], Any]) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def exhaust(batches: Any) -> None:
    for _ in batches:
        pass


def laziness() -> None:
    def build(n: int) -> oocml.DataLoader:
        rows = np.broadcast_to(np.float32(1), (n, 10))
        windows = oocml.sliding_window(rows, 100, horizon=1)
        return oocml.DataLoader(windows, shuffle=True, memory="64MB")[10:-10]

    costs = {
        n: (seconds(partial(build, n), 200), peak_bytes(partial(build, n))) for n in (10**3, 10**12)
    }
    table(
        "Making windows, a loader and a slice",
        ["rows", "time", "memory"],
        ([f"{n:,}", f"{t * 1e6:.0f} µs", f"{size / 1e3:.0f} kB"] for n, (t, size) in costs.items()),
    )
    first = peak_bytes(lambda: next(iter(build(10**12))))
    target("MB until the first shuffled batch of 10¹² rows", first / 1e6, most=64)


class TorchRows:
    """The usual Dataset over HDF5, with a handle for each worker."""

    def __init__(self, path: Path, n: int) -> None:
        self.path, self.n, self.fields = path, n, None

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, row: int) -> Any:
        if self.fields is None:
            file = h5py.File(self.path)
            self.fields = file["X"], file["y"]
        return self.fields[0][row], self.fields[1][row]


def throughput(n: int = 2_000_000) -> None:
    import torch

    path = data.hdf5(n)

    def straight_through() -> None:
        with h5py.File(path) as file:
            X, y = file["X"], file["y"]
            exhaust((X[row : row + 16384], y[row : row + 16384]) for row in range(0, n, 16384))

    def by_torch(workers: int) -> float:
        loader = torch.utils.data.DataLoader(
            TorchRows(path, n), 256, shuffle=True, num_workers=workers
        )
        batches = iter(loader)
        next(batches)  # its start-up is not counted
        return 600 * 256 / seconds(lambda: exhaust(islice(batches, 600)))

    ours = oocml.DataLoader(oocml.open(path, X="X", y="y"), 256, shuffle=True, memory="128MB")
    rates = {f"torch, {workers} workers": by_torch(workers) for workers in (0, 1, 2, 4)}
    best = max(rates.values())
    rates["h5py, straight through"] = straight = n / seconds(straight_through, 5)
    rates["oocml"] = n / seconds(partial(exhaust, ours), 5)
    table(
        "A shuffled epoch at batch size 256",
        ["", "rows a second"],
        ([name, f"{rate:,.0f}"] for name, rate in rates.items()),
    )
    target("against torch at its best", rates["oocml"] / best, least=10)
    target("against reading straight through", rates["oocml"] / straight, least=0.5)


class Items:
    def __init__(self, n: int, work: Callable[[int], Any]) -> None:
        self.n, self.work = n, work

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, row: int) -> int:
        self.work(row)
        return row


def workers() -> None:
    def epoch(items: Items, count: int, kind: Any) -> float:
        loader = oocml.DataLoader(items, 32, num_workers=count, worker_kind=kind)
        return seconds(partial(exhaust, loader), 2)

    waiting = Items(400, lambda _: time.sleep(0.01))
    busy = Items(3000, lambda _: sum(i * i for i in range(50_000)))
    print("\n### Workers\n")
    target(
        "four threads against one, 10 ms an item",
        epoch(waiting, 1, "thread") / epoch(waiting, 4, "thread"),
        least=3,
    )
    target(
        "two processes against one thread, CPU-bound",
        epoch(busy, 1, "thread") / epoch(busy, 2, "process"),
        least=1.6,
    )


def leaks(rounds: int = 1000) -> None:
    def held() -> np.ndarray:
        me = psutil.Process()
        return np.array([threading.active_count(), len(me.children(recursive=True)), me.num_fds()])

    view = oocml.open(data.hdf5(400_000, gzip=True), X="X", y="y")[:1000]
    both = oocml.ObsView((view, Items(1000, lambda row: 1 / (row - 100))))
    before = held()
    for number in range(rounds):
        kind: Any = "process" if number % 10 == 0 else "thread"
        with suppress(ZeroDivisionError, KeyboardInterrupt):
            for _ in oocml.DataLoader(both, 8, num_workers=2, worker_kind=kind, memory="100kB"):
                if number % 3 == 1:
                    break
                if number % 3 == 2:
                    _thread.interrupt_main()
    print(f"\n### After {rounds:,} rounds of error, break and interrupt (a tenth on processes)\n")
    for what, left in zip(("threads", "processes", "open files"), held() - before, strict=True):
        target(f"{what} left", left, most=0)


def main() -> None:
    laziness()
    workers()
    leaks()
    throughput()
