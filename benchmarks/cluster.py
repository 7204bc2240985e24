"""One model on Dask worker processes: its speed, and the bytes that are read and sent.

Each worker is kept to one core, as if it were a machine of its own. Otherwise a lone worker would
read on one core while it computes on the other.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import psutil
from distributed import Client, LocalCluster
from sklearn.linear_model import LogisticRegression, Ridge

import oocml
from benchmarks import data
from benchmarks.harness import table, target

MODELS = {"Ridge": (Ridge(), "amount"), "LogisticRegression": (LogisticRegression(), "y")}


class Fit(NamedTuple):
    seconds: float
    read: list[int]  # by each worker
    sent: int  # between any two processes, at each hop
    coef: Any


def keep_to(core: int) -> None:
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {core})


def bytes_read() -> int:
    return psutil.Process().io_counters().read_chars


def bytes_sent() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


@contextmanager
def workers(count: int) -> Iterator[Client]:
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **address) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        cores = sorted(os.sched_getaffinity(0))
        for number, worker in enumerate(client.nthreads()):
            client.run(keep_to, cores[number % len(cores)], workers=[worker])
        yield client


def fit(client: Client, name: str, path: Path, n_rows: int | None = None) -> Fit:
    model, y = MODELS[name]
    loader = oocml.DataLoader(oocml.open(path, X="X", y=y), memory="128MB")[:n_rows]
    read, sent, began = client.run(bytes_read), bytes_sent(), time.perf_counter()
    coef = oocml.Incremental(model).fit(loader).estimator_.coef_
    seconds, sent = time.perf_counter() - began, bytes_sent() - sent
    return Fit(seconds, [n - read[w] for w, n in client.run(bytes_read).items()], sent, coef)


def main(n_rows: int = 25_000_000) -> None:
    path, fits = data.correlated(n_rows), {}
    for count, sizes in ((1, [n_rows]), (2, [n_rows]), (8, [n_rows // 10, n_rows])):
        with workers(count) as client:
            for name in MODELS:
                fit(client, name, path, n_rows // 10)  # so that every worker has made its imports
                for size in sizes:
                    runs = [fit(client, name, path, size) for _ in range(3 if count < 8 else 1)]
                    fits[name, size, count] = sorted(runs, key=lambda run: run.seconds)[
                        len(runs) // 2
                    ]
    table(
        f"One fit on Dask workers, of a file of {path.stat().st_size / 1e9:.1f} GB",
        ["model", "rows", "workers", "time", "read in all", "the most by one worker", "sent"],
        (
            [
                name,
                f"{size:,}",
                count,
                f"{each.seconds:.1f} s",
                f"{sum(each.read) / 1e9:.1f} GB",
                f"{max(each.read) / sum(each.read):.0%}",
                f"{each.sent / 1e6:.1f} MB",
            ]
            for (name, size, count), each in sorted(fits.items())
        ),
    )
    for name in MODELS:
        one, two, eight = (fits[name, n_rows, count] for count in (1, 2, 8))
        target(f"{name}: two workers against one", one.seconds / two.seconds, least=1.6)
        difference = max(np.abs(each.coef - one.coef).max() for each in (two, eight))
        target(f"{name}: difference in the coefficients", difference, most=0)
