"""Training with `DistributedDataParallel` in two processes, each of which runs this file."""

import os
import pickle
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import oocml

torch = pytest.importorskip("torch")

N_ROWS, N_CLASSES, N_EPOCHS, SECONDS = 12_801, 4, 2, 150
IO_COUNTS = Path("/proc/self/io")


def new_network():
    torch.manual_seed(0)
    return torch.nn.Linear(64, N_CLASSES)


def step(network, batches, rate=0.1):
    """Plain SGD on the mean of the batches' losses."""
    network.zero_grad()
    losses = [torch.nn.functional.cross_entropy(network(X), y.long()) for X, y in batches]
    torch.stack(losses).mean().backward()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter -= rate * parameter.grad


def bytes_read():
    return int(IO_COUNTS.read_text().split()[1])


def train(rank, folder):
    torch.distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), timedelta(seconds=SECONDS), 2, rank
    )
    shard = pickle.loads((folder / f"shard{rank}").read_bytes())
    network = torch.nn.parallel.DistributedDataParallel(new_network())
    # Take a step that changes nothing, since its imports would otherwise count as bytes read.
    step(network, [next(pickle.loads(pickle.dumps(shard)).epoch(0))], rate=0)
    counts = []
    for _ in range(N_EPOCHS):
        before = bytes_read()
        for batch in shard:
            step(network, [batch])
        counts.append(bytes_read() - before)
    np.savez(folder / f"result{rank}", weights=network.module.weight.detach(), bytes_read=counts)
    # A process that ends while its peer is still in a collective call would make that fail.
    deadline = time.monotonic() + SECONDS
    while not (folder / f"result{1 - rank}.npz").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    os._exit(0)  # gloo's threads may abort a process while the interpreter shuts down


@pytest.mark.slow
@pytest.mark.skipif(not IO_COUNTS.exists(), reason="counts the bytes that Linux says were read")
def test_two_processes_train_one_model_and_each_reads_half(tmp_path):
    y = np.arange(N_ROWS) * N_CLASSES // N_ROWS
    X = np.random.default_rng(0).normal(size=(N_ROWS, 64)) + 4 * np.eye(64)[y]
    path = oocml.save((X.astype(np.float32), y.astype(np.uint8)), tmp_path / "sorted.h5")
    loader = oocml.DataLoader(
        oocml.open(path, y="y"), 128, shuffle=True, memory="2MB", device="cpu"
    )
    shards = [loader.shard(rank, 2) for rank in (0, 1)]
    env = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(oocml.__file__).parents[1]),
    }
    processes = []
    try:
        for rank, shard in enumerate(shards):
            (tmp_path / f"shard{rank}").write_bytes(pickle.dumps(shard))
            command = [sys.executable, __file__, str(rank), tmp_path]
            processes.append(subprocess.Popen(command, env=env))
        assert [process.wait(SECONDS) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()

    first, second = (dict(np.load(tmp_path / f"result{rank}.npz")) for rank in (0, 1))
    assert np.array_equal(first["weights"], second["weights"])
    for result in (first, second):
        shares = result["bytes_read"] / path.stat().st_size
        assert 0.48 < shares.min() <= shares.max() < 0.55  # the first epoch also reads all of y

    network = new_network()
    for _ in range(N_EPOCHS):
        for batches in zip(*shards, strict=True):
            step(network, batches)
    np.testing.assert_allclose(first["weights"], network.weight.detach(), atol=1e-5)
    assert ((X @ first["weights"].T).argmax(axis=1) == y).mean() > 0.98


if __name__ == "__main__":
    train(int(sys.argv[1]), Path(sys.argv[2]))
