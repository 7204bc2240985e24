"""Torch models and skorch nets in a scan."""

import pickle
import re
import threading
from dataclasses import replace
from fractions import Fraction
from functools import partial
from importlib import import_module
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import skorch
import torch
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.checkpoint import checkpoint

import oocml
from oocml import DataLoader, cross_validate_ooc
from oocml.engine.learner import Together
from oocml.evaluation.running.run import Run
from oocml.torch import TorchClassifier, TorchRegressor, inputs
from tests.doubles import Recording, blobs, write_hdf5
from tests.torch.networks import assert_same_weights, hand_loop, jitter, mlp, one_thread  # noqa: F401

X, y = blobs(600, classes=3)
HALVING = partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)
MODEL = TorchClassifier(mlp, batch_size=16, augment=jitter, scheduler=HALVING, device="cpu")


def trained(model, data=(X, y), **options):
    loader = data if isinstance(data, DataLoader) else DataLoader(data, 64)
    options = {"cv": 3, "epochs": 2, **options}
    return cross_validate_ooc(model, loader, return_estimator=True, **options)


def net(module=mlp, **options):
    return skorch.NeuralNetClassifier(
        module, criterion=nn.CrossEntropyLoss, batch_size=16, lr=0.1, **options
    )


def together(models, share=None, X=X):
    """Candidates on one fold, as a search has them, and the function that trains them."""
    run = Run(DataLoader((X, y), 64), None, None, None, {"epochs": 2, "n_jobs": 4})
    plan = run.plan([run.review(models[0])])
    fits = [replace(plan.contexts[0], share=share).start(model) for model in models]
    run.execute(Together(fits), plan.reads)
    return fits, lambda fit: run.execute(fit, plan.reads)


@pytest.mark.slow
def test_each_fold_equals_a_hand_written_loop(tmp_path):
    names = np.array([b"ant", b"bee", b"cow"])[y]
    data = oocml.open(write_hdf5(tmp_path / "d.h5", X=X, y=names), X="X", y="y")
    pipeline = make_pipeline(StandardScaler(), clone(MODEL).set_params(random_state=5))
    metrics = ["accuracy", "neg_log_loss", "roc_auc_ovr"]
    loader = DataLoader(data, 64, shuffle=False)
    result = trained(pipeline, loader, cv=KFold(3), scoring=metrics, n_jobs=3)
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        fitted = result["estimator"][fold]
        batches = list(DataLoader((fitted[0].transform(X[train]), y[train]), 64))
        expected = hand_loop(mlp, [batches] * 2, seed=5, step=16, augment=jitter, scheduler=HALVING)
        assert_same_weights(fitted[-1].module_, expected)
        for name in metrics:
            score = get_scorer(name)(fitted, X[test], names[test].astype(str))
            assert result[f"test_{name}"][fold] == pytest.approx(score)


class Recomputing(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant, self.first, self.rest = reentrant, nn.Linear(8, 8), mlp()

    def forward(self, X):
        if not self.training:
            return self.rest(self.first(X))
        return checkpoint(self.rest, self.first(X), use_reentrant=self.reentrant)


class NoisyGradients(nn.Linear):
    def forward(self, X):
        output = super().forward(X)
        if self.training:
            output.register_hook(lambda gradient: gradient + torch.randn_like(gradient))
        return output


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        clone(MODEL).set_params(module=Recomputing, module__reentrant=True),
        clone(MODEL).set_params(module=Recomputing, module__reentrant=False),
        clone(MODEL).set_params(module=partial(NoisyGradients, 8, 3)),
        net(iterator_train__shuffle=True),
    ],
)
def test_the_same_weights_for_any_n_jobs(model):
    data = X.astype(np.float32), y
    alone, crowded = (trained(model, data, n_jobs=n)["estimator"] for n in (1, 3))
    for first, second in zip(alone, crowded, strict=True):
        assert_same_weights(first.module_, second.module_)
    seeds = {next(each.module_.parameters()).flatten()[0].item() for each in alone}
    assert len(seeds) == 3


def test_torch_has_one_thread_for_any_n_jobs():
    seen = set()
    torch.set_num_threads(2)
    model = clone(MODEL).set_params(augment=lambda X: seen.add(torch.get_num_threads()) or X)
    for n_jobs in (1, 2):
        trained(model, epochs=1, n_jobs=n_jobs)
    assert (seen, torch.get_num_threads()) == ({1}, 2)


def test_matrix_products_keep_to_one_thread_after_set_num_threads():
    def report(X):
        seen.update(re.findall(r"_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info()))
        return X

    seen = set()
    torch.set_num_threads(2)
    before = torch.__config__.parallel_info()
    for n_jobs in (1, 2):
        trained(TorchClassifier(mlp, augment=report, device="cpu"), epochs=1, n_jobs=n_jobs)
    assert (seen, torch.__config__.parallel_info()) == ({"1"}, before)


def test_backward_passes_of_folds_run_at_the_same_time():
    meeting = threading.Barrier(2, timeout=20)

    class Meeting(nn.Linear):
        steps = 0

        def forward(self, X):
            output, self.steps = super().forward(X), self.steps + 1
            if self.steps == 2:
                output.register_hook(lambda gradient: (meeting.wait(), gradient)[1])
            return output

    trained(clone(MODEL).set_params(module=partial(Meeting, 8, 3)), cv=2, epochs=1, n_jobs=2)
    assert not meeting.broken


@pytest.mark.slow
def test_candidates_share_one_copy_and_do_not_disturb_each_other(monkeypatch):
    changes = [{}, {"batch_size": 64}, {"module__dropout": 0.6}, {"compile": {"backend": "eager"}}]
    candidates = [clone(MODEL).set_params(**change) for change in changes]
    alone = [together([candidate])[0][0].estimator for candidate in candidates]
    copies, send = [], inputs.send
    monkeypatch.setattr(inputs, "send", lambda X, device: copies.append(len(X)) or send(X, device))
    for fit, expected in zip(together(candidates)[0], alone, strict=True):
        assert_same_weights(fit.estimator.module_, expected.module_)
    assert sum(copies) == 2 * len(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [MODEL, clone(MODEL).set_params(batch_size=50, accumulate=3), net()]
)
@pytest.mark.parametrize("rows", [128, 600, 600 + 192])
def test_a_paused_and_pickled_trainer_goes_on_alike(model, rows):
    features = X.astype(np.float32)
    (steady,), _ = together([model], X=features)
    (paused,), execute = together([model], Fraction(rows, 1200), features)
    assert paused.rows_trained == rows
    paused.estimator.predict(features)
    paused.trainer = pickle.loads(cloudpickle.dumps(paused.trainer))
    paused.resume(None)
    execute(paused)
    assert_same_weights(paused.estimator.module_, steady.estimator.module_)


@pytest.mark.slow
def test_folds_are_spread_over_a_list_of_devices():
    spread = clone(MODEL).set_params(device=["cpu:0", "cpu:1"])
    result = trained(spread)
    assert [str(each.device_) for each in result["estimator"]] == ["cpu:0", "cpu:1", "cpu:0"]
    assert result["estimator"][1].device == spread.device
    assert result["test_score"].tolist() == trained(MODEL)["test_score"].tolist()


def test_images_of_bytes():
    images = np.random.default_rng(0).integers(100, size=(600, 1, 6, 6), dtype=np.uint8)
    images[np.arange(600), 0, y] += 150

    def network():
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(32, 3))

    model = TorchClassifier(network, lr=0.03, batch_size=16)
    assert trained(model, (images, y))["test_score"].min() > 0.95


def test_windows_of_a_series():
    series = np.sin(np.arange(800) / 5)[:, None]
    windows = oocml.sliding_window(series, 12, horizon=2, target=0)
    result = trained(TorchRegressor(lr=0.01, batch_size=16), windows, cv=oocml.TimeSeriesSplit(2))
    assert result["test_score"].min() > 0.9


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.numbers = nn.EmbeddingBag(4, 3, padding_idx=0), nn.Linear(8, 3)

    def forward(self, words, numbers):
        return self.words(words) + 0 * self.numbers(numbers)


def test_a_dict_of_inputs_with_padded_sequences():
    rows = [({"words": [k + 1] * (1 + n % 5), "numbers": X[n]}, k) for n, k in enumerate(y)]
    loader = DataLoader(rows, 64, collate_fn=oocml.pad_collate)
    assert trained(TorchClassifier(Bag, lr=0.3), loader)["test_score"].tolist() == [1, 1, 1]


def test_the_weights_of_the_data_reach_the_loss():
    data = {"X": X, "y": y, "sample_weight": (y > 0) * 1.0}
    (fitted, *_) = trained(TorchClassifier(lr=0.03, batch_size=16), data)["estimator"]
    assert set(fitted.predict(X)) == {1, 2}


@pytest.mark.slow
def test_logging_inside_the_loss():
    log = []

    def loss(output, target):
        value = nn.functional.cross_entropy(output, target)
        log.append(value.item())
        return value

    with torch.no_grad():
        logged = trained(clone(MODEL).set_params(loss=loss), n_jobs=1)
    assert len(log) == 3 * 2 * 400 // 16
    assert_same_weights(logged["estimator"][0].module_, trained(MODEL)["estimator"][0].module_)


@pytest.mark.slow
def test_a_callable_scorer_gets_a_model_that_streams():
    result = trained(MODEL, scoring=lambda model, X, y: np.mean(model.predict(X) == y))
    np.testing.assert_allclose(result["test_score"], trained(MODEL)["test_score"])


@pytest.mark.slow
def test_the_other_entry_points():
    names = pd.Series(["ant", "bee", "cow"])[y]
    loader = DataLoader((pd.DataFrame(X).add_prefix("x"), names), 64)
    result = trained(MODEL, loader, cv=KFold(2))
    expected = [
        m.predict(part) for m, part in zip(result["estimator"], np.split(X, 2), strict=True)
    ]
    predicted = oocml.cross_val_predict_ooc(MODEL, loader, cv=KFold(2), epochs=2)
    np.testing.assert_array_equal(predicted, np.concatenate(expected))
    whole = oocml.Incremental(MODEL, epochs=2).fit(loader)
    assert whole.score(loader) == pytest.approx(whole.estimator_.score(X, names))
    assert whole.feature_names_in_[0] == "x0"


@pytest.mark.slow
def test_a_small_network_learns_fashion_mnist_sorted_by_label(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    if not Path(import_module("fashion_mnist").FOLDER).exists():
        pytest.skip("needs dataset-fashion-mnist")
    example = import_module("fashion_mnist_torch")
    with example.sorted_by_label() as data:
        assert example.accuracy(data) >= 0.86


def test_missing_values_are_named_by_row():
    holed = X.copy()
    holed[417, 2] = np.nan
    with pytest.raises(ValueError, match=r"row.* 417.*SimpleImputer"):
        trained(MODEL, (holed, y))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mlp(), r"oocml.torch.TorchClassifier\(module\)"),
        (Bag, r"oocml.torch.TorchClassifier\(Bag\)"),
        (make_pipeline(StandardScaler(), mlp()), "TorchRegressor"),
        (TorchClassifier(mlp, module__hiden=1), "hiden"),
        (TorchClassifier(mlp, device="cuda:99"), "finds no device"),
    ],
)
def test_refused_before_x_is_read(model, message):
    source = Recording(X)
    with pytest.raises((TypeError, ValueError), match=message):
        trained(model, (source, y))
    assert not source.reads


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TorchClassifier(mlp, epochs=9), "epochs=1 of the call"),
        (net(max_epochs=3), "epochs=1 of the call"),
    ],
)
def test_options_without_their_usual_effect_are_warned_of(model, message):
    with pytest.warns(UserWarning, match=message):
        trained(model, (X.astype(np.float32), y), epochs=1)


def test_only_skorch_callbacks_that_count_epochs_are_refused():
    data = X.astype(np.float32), y
    with pytest.raises(ValueError, match="each batch for an epoch"):
        trained(net(callbacks=[("rate", skorch.callbacks.LRScheduler())]), data, epochs=1)
    clipped = trained(net(callbacks=[skorch.callbacks.GradientNormClipping(1.0)]), data, epochs=1)
    assert np.isfinite(clipped["test_score"]).all()


def test_skorch_makes_one_pass_a_batch_and_holds_no_rows_out(capsys):
    order, start = np.argsort(y, kind="stable"), mlp(dropout=0)
    data = X[order].astype(np.float32), y[order].astype(np.int32)
    everything = [(np.arange(600), np.arange(600))]
    loader = DataLoader(data, 64, shuffle=False)
    result = trained(net(start), loader, cv=everything, scoring="neg_log_loss")
    (fitted,) = result["estimator"]
    batches = list(DataLoader((data[0], y[order]), 64))
    sgd = partial(torch.optim.SGD, lr=0.1)
    assert_same_weights(
        fitted.module_, hand_loop(lambda: start, [batches] * 2, step=16, optimizer=sgd)
    )
    assert fitted.classes_.tolist() == [0, 1, 2]  # though the last batch has one class
    assert result["test_score"][0] == pytest.approx(get_scorer("neg_log_loss")(fitted, *data))
    assert (fitted.train_split.cv, fitted.verbose, capsys.readouterr().out) == (5, 1, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target", "module"),
    [
        (skorch.NeuralNetRegressor, X[:, :1] - 3, partial(nn.Linear, 8, 1)),
        (skorch.NeuralNetBinaryClassifier, X[:, 0] > 3, partial(nn.Linear, 8, 1)),
    ],
)
def test_other_kinds_of_skorch_net(kind, target, module):
    pipeline = make_pipeline(StandardScaler(), kind(module, lr=0.2, batch_size=16))
    result = trained(pipeline, (X.astype(np.float32), target.astype(np.float32)), epochs=4)
    assert result["test_score"].min() > 0.9


def test_what_skorch_would_get_wrong_is_refused():
    with pytest.raises(ValueError, match="labels 0 to 2"):
        trained(net(), (X, y + 1))
    with pytest.raises(ValueError, match="does not cut sample_weight"):
        trained(net(), {"X": X, "y": y, "sample_weight": y})


def test_skorch_does_not_swallow_an_interrupt():
    def interrupt(output, target):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(net().set_params(criterion=lambda: interrupt), (X.astype("f4"), y), n_jobs=1)
