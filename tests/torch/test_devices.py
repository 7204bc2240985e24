"""Tensors from a loader, and the path to a GPU: with stand-ins anywhere, and for real with one."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch import nn

import oocml
from oocml import DataLoader
from oocml.loading import devices
from oocml.torch import TorchClassifier, inputs, network
from tests.doubles import blobs, our_threads
from tests.torch.networks import assert_same_weights, jitter, mlp, one_thread  # noqa: F401

X, y = blobs(600, classes=3, dtype=np.float32)


def on(name):
    missing = not devices.is_available(torch.device(name))
    marks = [pytest.mark.gpu, pytest.mark.skipif(missing, reason=f"needs a {name} device")]
    return pytest.param(name, marks=marks)


GPUS = [on("cuda"), on("mps")]


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_loader_gives_the_same_batches_as_tensors(device):
    data = {
        "table": pd.DataFrame({"a": X[:, 0], "b": y > 0}),
        "counts": sparse.csr_array(X),
        "swapped": y.astype(">i4"),
        "text": y.astype(str),
    }
    plain = DataLoader(data, 7, shuffle=True)[50:]
    sent = DataLoader(data, 7, shuffle=True, device=device)[50:]
    for batch, expected in zip(sent, plain, strict=True):
        assert {batch[name].device.type for name in ("table", "counts", "swapped")} == {device}
        np.testing.assert_array_equal(batch["table"].cpu(), expected["table"].astype(np.float32))
        np.testing.assert_array_equal(
            batch["counts"].cpu().to_dense(), expected["counts"].toarray()
        )
        np.testing.assert_array_equal(batch["swapped"].cpu(), expected["swapped"])
        np.testing.assert_array_equal(batch["text"], expected["text"])


def test_single_observations_and_collated_batches():
    first = next(iter(DataLoader((X, y), None, device="cpu")))
    assert [each.shape for each in first] == [(8,), ()]
    ragged = DataLoader([[1], [2, 3]], 2, collate_fn=oocml.pad_collate, device="cpu")
    assert torch.equal(next(iter(ragged)), torch.tensor([[1, 0], [2, 3]]))


def test_a_batch_drawn_while_autograd_traces():
    batches = iter(DataLoader(X, 100, device="cpu"))
    weight = torch.ones(8, requires_grad=True)
    sum((next(batches) @ weight).sum() for _ in range(3)).backward()
    np.testing.assert_allclose(weight.grad, X[:300].sum(axis=0), rtol=1e-5)
    gradient = torch.func.grad(lambda weight: (next(batches) @ weight).sum())(weight)
    np.testing.assert_allclose(gradient.detach(), X[300:400].sum(axis=0), rtol=1e-5)


def test_a_missing_device_is_refused_at_once():
    with pytest.raises(ValueError, match="finds no device 'cuda:99'"):
        DataLoader(X, device="cuda:99")


@pytest.fixture
def cuda_calls(monkeypatch):
    """Stands in for CUDA and lists the calls made to it, with a batch's first value."""
    calls, current = [], []

    class Event:
        def synchronize(self):
            calls.append("host waits")

    class Stream:
        def __init__(self, device=None):
            self.name = "computing" if device is None else "copying"

        def record_event(self):
            event = Event()
            event.after = next((c for c in reversed(calls) if self.name in c), None)
            return event

        def wait_event(self, event):
            calls.append(f"device waits for [{event.after.split(' on')[0]}]")

    @contextmanager
    def use(stream):
        current.append(stream)
        yield
        current.pop()

    def pin(tensor):
        tensor.pinned = True
        return tensor

    def copy(tensor, device, non_blocking=False):
        assert tensor.pinned
        assert non_blocking
        calls.append(f"copy {tensor[0]} on {current[-1].name}")
        return tensor

    current.append(Stream())
    cuda = {"Stream": Stream, "stream": use, "current_stream": lambda device: current[-1]}
    cuda |= {"is_available": lambda: True, "device_count": lambda: 1, "current_device": lambda: 0}
    for name, stand_in in cuda.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda t, s: calls.append(f"lend {t[0]} to {s.name}")
    )
    devices._copy_stream.cache_clear()
    yield calls
    devices._copy_stream.cache_clear()


def test_the_next_copy_starts_before_a_batch_is_used(cuda_calls):
    loader = DataLoader(np.arange(2), 1, device="auto")
    assert loader.device == torch.device("cuda:0")
    for batch in loader:
        cuda_calls.append(f"use {batch[0]}")
    assert cuda_calls == [
        "copy 0 on copying",
        "copy 1 on copying",
        *(
            call
            for n in (0, 1)
            for call in (f"device waits for [copy {n}]", f"lend {n} to computing", f"use {n}")
        ),
    ]


def test_copies_run_only_so_far_ahead(cuda_calls):
    assert len(list(DataLoader(np.arange(20), 1, device="cuda"))) == 20
    assert cuda_calls.count("host waits") == 20 - devices._COPIES_AHEAD


def test_a_batch_sent_ahead_does_not_count_as_given(cuda_calls):
    loader, resumed = (DataLoader(np.arange(4), 1, device="cuda") for _ in range(2))
    for _ in loader:
        break
    assert not our_threads()
    resumed.load_state_dict(loader.state_dict())
    assert [batch.item() for batch in resumed] == [1, 2, 3]


@pytest.mark.parametrize("features", [X, sparse.csr_array(X)])
def test_training_reads_nothing_back_from_the_device(monkeypatch, features):
    """torch's "meta" device has no values: reading one raises, as does a tensor left behind."""
    for module in (devices, inputs, network):
        monkeypatch.setattr(module, "is_available", lambda device: True)
    turn, scaler = network.RandomStream.turn, torch.amp.GradScaler
    monkeypatch.setattr(network.RandomStream, "turn", lambda s, _: turn(s, torch.device("cpu")))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda kind: False)
    monkeypatch.setattr(torch.amp, "GradScaler", lambda _, enabled: scaler("cpu", enabled=enabled))
    loss = nn.CrossEntropyLoss(torch.ones(3))
    model = TorchClassifier(mlp, loss=loss, augment=jitter, device="meta")
    model.partial_fit(features, y, [0, 1, 2]).partial_fit(features, y, sample_weight=y).end_epoch()
    assert all(each.is_meta for each in model.module_.parameters())
    with pytest.raises(RuntimeError, match="meta"):
        _ = model.loss_


def test_a_model_whose_device_is_gone_goes_on_on_the_cpu():
    model = TorchClassifier(mlp, device="cpu").partial_fit(X, y, [0, 1, 2])
    moved = pickle.loads(pickle.dumps(model))
    vars(moved._state)["device"] = torch.device("cuda:99")
    batch = inputs.ToDevice(torch.device("cuda:99"))(X)
    assert_same_weights(moved.partial_fit(batch, y).module_, model.partial_fit(X, y).module_)
    assert moved.device_.type == "cpu"


def test_a_model_from_a_later_release_is_refused():
    model = pickle.loads(pickle.dumps(TorchClassifier(mlp, epochs=1).fit(X, y)))
    vars(model._state)["version"] = 99
    with pytest.raises(ValueError, match="Upgrade oocml"):
        model.predict(X)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")]
)
def test_running_out_of_memory_gives_advice(error):
    def exhaust(X):
        raise error

    with pytest.raises(torch.OutOfMemoryError, match="batch_size from 32") as caught:
        oocml.cross_validate_ooc(TorchClassifier(mlp, batch_size=32, augment=exhaust), X, y)
    assert caught.value.__cause__ is error


def scores(device, n_jobs=2, **options):
    model = TorchClassifier(mlp, lr=0.01, batch_size=16, device=device, **options)
    loader = DataLoader((X, y), 64)
    return oocml.cross_val_score_ooc(model, loader, scoring="neg_log_loss", epochs=2, n_jobs=n_jobs)


@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_agrees_with_the_cpu(device):
    steady = partial(scores, module__dropout=0)
    np.testing.assert_allclose(steady(device), steady("cpu"), atol=0.02)
    np.testing.assert_allclose(steady(device, amp=True), steady("cpu"), atol=0.1)


@pytest.mark.parametrize("device", GPUS)
def test_dropout_on_a_gpu_is_the_same_for_any_n_jobs(device):
    np.testing.assert_array_equal(scores(device, n_jobs=1), scores(device, n_jobs=3))


@pytest.mark.parametrize("device", GPUS)
def test_a_copy_on_a_gpu_goes_on_alike(device):
    model = TorchClassifier(mlp, device=device).partial_fit(X, y, [0, 1, 2])
    moved = pickle.loads(pickle.dumps(model))
    assert_same_weights(moved.partial_fit(X, y).module_, model.partial_fit(X, y).module_)


@pytest.mark.parametrize("device", [on("cuda")])
def test_a_model_pickled_on_cuda_loads_without_it(device):
    model = TorchClassifier(mlp().to(device), device=device, epochs=1).fit(X, y)
    code = (
        "import pickle, sys; model, X = pickle.load(sys.stdin.buffer); "
        "pickle.dump(model.predict_proba(X), sys.stdout.buffer)"
    )
    answer = subprocess.check_output(
        [sys.executable, "-c", code],
        input=pickle.dumps((model, X)),
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
    )
    np.testing.assert_allclose(pickle.loads(answer), model.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("device", [on("cuda")])
def test_a_step_on_cuda_does_not_synchronise(device):
    model = TorchClassifier(mlp, batch_size=16, device=device).partial_fit(X, y, [0, 1, 2])
    torch.cuda.set_sync_debug_mode("error")
    try:
        model.partial_fit(X, y, sample_weight=y)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(model.loss_)
