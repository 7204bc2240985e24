"""Five folds of one epoch of an MLP from HDF5, on the CPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import h5py
import numpy as np
import skorch
import torch
from sklearn.model_selection import KFold
from torch import nn
from torch.utils.data import Dataset, Subset

import oocml
from benchmarks import data
from benchmarks.harness import Measured, compare, measure, table, target

CLASSES, STEP = 10, 256
IN_MEMORY = "hand-written loop, tensors in memory"


def network(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(data.WIDTH, width),
        nn.ReLU(),
        nn.Linear(width, width // 2),
        nn.ReLU(),
        nn.Linear(width // 2, CLASSES),
    )


def folds(n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(KFold(5).split(np.empty(n_rows)))


def ours(path: Path, device: str, width: int, step: int, n_jobs: int = -1) -> Callable[[], float]:
    loader = oocml.DataLoader(oocml.open(path, X="X", y="y"), max(8192, step), memory="128MB")
    model = oocml.torch.TorchClassifier(
        network, module__width=width, batch_size=step, device=device
    )
    return lambda: oocml.cross_val_score_ooc(
        model, loader, cv=oocml.KFold(5), epochs=1, n_jobs=n_jobs
    ).mean()


def hand_loop(
    path: Path, device: str, width: int, step: int, threaded: bool = False
) -> Callable[[], float]:
    """The data is on the device before the clock starts."""
    with h5py.File(path) as file:
        X, y = torch.from_numpy(file["X"][:]).to(device), torch.from_numpy(file["y"][:]).to(device)
    y = y.long()

    def score(fold: tuple[np.ndarray, np.ndarray]) -> float:
        train, test = (torch.from_numpy(rows).to(device) for rows in fold)
        module = network(width).to(device)
        optimizer = torch.optim.Adam(module.parameters())
        for rows in train[torch.randperm(len(train), device=device)].split(step):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(X[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((module(X[rows]).argmax(1) == y[rows]).sum() for rows in test.split(8192))
        return int(right) / len(test)

    def run() -> float:
        if not threaded:
            return np.mean(list(map(score, folds(len(y)))))
        with ThreadPoolExecutor(
            torch.get_num_threads(), "fold", torch.set_num_threads, [1]
        ) as pool:
            return np.mean(list(pool.map(score, folds(len(y)))))

    return run


class Rows(Dataset):
    """The usual way to give torch an HDF5 file: by row, with a handle for each worker."""

    def __init__(self, path: Path) -> None:
        self.path, self.X = path, None
        with h5py.File(path) as file:
            self.y = file["y"][:].astype(np.int64)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, row: int) -> tuple[np.ndarray, np.int64]:
        if self.X is None:
            self.X = h5py.File(self.path)["X"]
        return self.X[row], self.y[row]


def with_skorch(
    path: Path, device: str, width: int, step: int, workers: int
) -> Callable[[], float]:
    rows = Rows(path)
    reading = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    if workers:  # which need the other cores
        torch.set_num_threads(max(1, torch.get_num_threads() - workers))

    def score(train: np.ndarray, test: np.ndarray) -> float:
        net = skorch.NeuralNetClassifier(
            network(width),
            criterion=nn.CrossEntropyLoss,
            optimizer=torch.optim.Adam,
            lr=1e-3,
            batch_size=step,
            max_epochs=1,
            train_split=None,
            verbose=0,
            device=device,
            iterator_train__shuffle=True,
            **{
                f"iterator_{side}__{k}": v
                for side in ("train", "valid")
                for k, v in reading.items()
            },
        )
        net.fit(Subset(rows, train.tolist()), rows.y[train])
        return np.mean(net.predict(Subset(rows, test.tolist())) == rows.y[test])

    return lambda: np.mean([score(*fold) for fold in folds(len(rows))])


def _after_warming(set_up: Callable[..., Callable[[], float]], path: Path, device: str) -> tuple:
    """The first optimizer imports much of torch, and the first kernel starts the device."""
    module = network(8).to(device)
    module(torch.zeros(2, data.WIDTH, device=device)).sum().backward()
    torch.optim.Adam(module.parameters()).step()
    run = set_up(path, device)
    began, worked = perf_counter(), process_time()
    score = run()
    return perf_counter() - began, score, process_time() - worked


def paired_ratio(path: Path, device: str, **sizes: int) -> float:
    """oocml's time over the hand-written loop's, as the median of three pairs.

    Either side takes twice as long or more if something else takes a core. So the sides take turns
    to go first, and the table shows how many cores each had.
    """
    pairs = []
    for order in ((hand_loop, ours), (ours, hand_loop), (hand_loop, ours)):
        runs = {job: measure(_after_warming, partial(job, **sizes), path, device) for job in order}
        pairs.append((runs[hand_loop].value, runs[ours].value))
    ratios = [own[0] / hand[0] for hand, own in pairs]
    card = torch.cuda.get_device_name() if device == "cuda" else device
    table(
        f"Paired runs of five folds of an MLP on {card}, torch {torch.__version__}",
        [IN_MEMORY, "oocml", "ratio"],
        (
            [
                *(f"{s:.1f} s on {cpu / s:.1f} cores, score {v:.3f}" for s, v, cpu in pair),
                f"{r:.2f}",
            ]
            for pair, r in zip(pairs, ratios, strict=True)
        ),
    )
    return median(ratios)


def main(n_rows: int = 400_000) -> None:
    path, sizes = data.hdf5(n_rows, classes=CLASSES), {"width": 256, "step": STEP}
    workers = max(1, torch.get_num_threads() // 2)
    peers = {
        "skorch, torch's DataLoader": partial(with_skorch, workers=0),
        f"skorch, torch's DataLoader, num_workers={workers}": partial(with_skorch, workers=workers),
    }
    jobs = {
        IN_MEMORY: hand_loop,
        "the same with the folds on threads": partial(hand_loop, threaded=True),
        **peers,
        "oocml, n_jobs=1": partial(ours, n_jobs=1),
        "oocml": ours,
    }
    results = {}
    for name, job in jobs.items():
        whole = measure(_after_warming, partial(job, **sizes), path, "cpu")
        results[name] = Measured(whole.value[0], whole.peak_mb, whole.value[1])
    compare(f"Five folds of an MLP on the CPU, torch {torch.__version__}", results, IN_MEMORY)
    fastest_peer = min(results[name].seconds for name in peers)
    target("against the faster skorch", fastest_peer / results["oocml"].seconds, least=3)
    target("time over the hand-written loop's", paired_ratio(path, "cpu", **sizes), most=1.15)
