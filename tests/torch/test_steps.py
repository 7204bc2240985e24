"""The rows in a step, accumulated gradients, schedulers, parameter groups and epochs."""

import copy
import pickle
import re
import tracemalloc
from functools import partial

import numpy as np
import pytest
import skorch
import torch
from sklearn.base import clone
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from torch import nn
from torch.optim import SGD
from torch.optim import lr_scheduler as schedulers

import oocml
from oocml import DataLoader
from oocml.torch import TorchClassifier
from tests.doubles import Recording, blobs
from tests.torch.networks import assert_same_weights, hand_loop, mlp, one_thread  # noqa: F401

X, y = blobs(100, classes=3, dtype=np.float32)
CLASSES = [0, 1, 2]


def classifier(module=mlp, **options):
    return TorchClassifier(module, device="cpu", random_state=0, **options)


def net(module, **options):
    return skorch.NeuralNetClassifier(module, criterion=nn.CrossEntropyLoss, **options)


def streamed(model, batch_size=32, **options):
    loader = DataLoader((X, y), batch_size, shuffle=False)
    return oocml.Incremental(model, **options).fit(loader).estimator_


@pytest.mark.parametrize(("batch_size", "step"), [(1, 7), (13, 48), (32, 24), (64, 16), (9, 500)])
def test_steps_do_not_depend_on_the_loaders_batches(batch_size, step):
    fitted = streamed(classifier(batch_size=step, epochs=2), batch_size)
    assert_same_weights(fitted.module_, hand_loop(mlp, [[(X, y)]] * 2, step=step))


def test_steps_and_schedulers_hold_inside_a_wrapper():
    halving = partial(schedulers.StepLR, step_size=1, gamma=0.5)
    model = classifier(module__outputs=2, batch_size=48, scheduler=halving, epochs=2)
    member = streamed(OneVsRestClassifier(model), 13).estimators_[1]
    epochs = [[(X, 1 * (y == 1))]] * 2
    expected = hand_loop(partial(mlp, outputs=2), epochs, step=48, scheduler=halving)
    assert_same_weights(member.module_, expected)
    with pytest.raises(ValueError, match="cannot hold inside OneVsOneClassifier"):
        streamed(OneVsOneClassifier(model))


def test_skorch_keeps_its_batch_size_and_max_epochs():
    start = mlp(dropout=0)
    fitted = streamed(net(start, batch_size=48, max_epochs=3, lr=0.1), 13)
    expected = hand_loop(lambda: start, [[(X, y)]] * 3, step=48, optimizer=partial(SGD, lr=0.1))
    assert_same_weights(fitted.module_, expected)


@pytest.mark.slow
@pytest.mark.parametrize("make", [classifier, net])
@pytest.mark.parametrize("memory", ["300kB", "2MB", "9MB"])
def test_a_step_that_does_not_fit_is_refused_with_a_memory_that_works(make, memory):
    images, labels, sizes = np.zeros((900, 1000), np.float32), np.arange(900) % 3, []

    class Counting(nn.Linear):
        def forward(self, X):
            sizes.extend([len(X)] * self.training)
            return super().forward(X)

    def run(memory):
        model = make(partial(Counting, 1000, 3), batch_size=256)
        loader = DataLoader((images, labels), memory=memory)
        oocml.cross_validate_ooc(model, loader, cv=3, epochs=1)

    with pytest.raises(ValueError, match="step of 256 rows") as refusal:
        run(memory)
    assert not sizes
    run(re.search("Give the loader memory='(.*?)'", str(refusal.value))[1])
    assert sorted(sizes) == [88] * 3 + [256] * 6


def test_a_step_as_large_as_the_loaders_batch_needs_no_more_memory():
    data = np.zeros((400, 1000), np.float32), np.arange(400) % 3
    oocml.explain(classifier(None, batch_size=64), DataLoader(data, 64, memory="2.2MB"))


def test_a_step_is_measured_after_the_transformers():
    model = make_pipeline(PolynomialFeatures(4), classifier(None, batch_size=64))
    with pytest.raises(ValueError, match="step of 64 rows"):
        oocml.cross_validate_ooc(model, DataLoader((X, y), memory="300kB"))


@pytest.mark.slow
def test_candidates_share_the_rows_that_wait_for_a_step():
    images, labels = np.zeros((600, 4000), np.float32), np.arange(600) % 3
    model = net(partial(nn.Linear, 4000, 3), batch_size=256, max_epochs=1)
    search = oocml.GridSearchCV(model, {"lr": np.arange(1, 13) / 99}, cv=2, refit=False, n_jobs=1)
    clone(search).fit(images[:60], labels[:60])  # so that imports are not counted
    tracemalloc.start()
    try:
        search.fit(DataLoader((images, labels), 16, memory="50MB"))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_stated_epochs_hold_unless_the_call_gives_some():
    model = classifier(epochs=3)
    assert oocml.explain(model, X, y).epochs == 3
    assert oocml.cross_validate_ooc(model, X, y, cv=2).epochs == 3
    with pytest.warns(UserWarning, match="epochs=2 of the call"):
        assert_same_weights(streamed(model, 100, epochs=2).module_, hand_loop(mlp, [[(X, y)]] * 2))
    halving = oocml.HalvingGridSearchCV(model, {"lr": [0.1, 0.2, 0.3]}, cv=2, refit=False)
    assert halving.fit(X, y).n_resources_[-1] == 3 * 50


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(),
        nn.CrossEntropyLoss(reduction="sum"),
        nn.CrossEntropyLoss(weight=torch.tensor([1.0, 15.0, 0.5])),
        nn.CrossEntropyLoss(weight=torch.tensor([1.0, 15.0, 0.5]), reduction="none"),
        partial(nn.functional.cross_entropy, weight=torch.tensor([1.0, 15.0, 0.5])),
    ],
)
def test_accumulated_steps_equal_one_larger_step(loss):
    options = {"optimizer": SGD, "lr": 0.01, "loss": loss, "max_grad_norm": 9, "epochs": 2}
    model = classifier(nn.Linear(8, 3), scheduler=schedulers.OneCycleLR, **options)
    expected = streamed(clone(model).set_params(batch_size=24))
    fitted = streamed(model.set_params(batch_size=8, accumulate=3), 5)
    assert fitted._network.scheduler.total_steps == 10
    assert_same_weights(fitted.module_, expected.module_, 1e-6)


@pytest.mark.parametrize("amp", [False, "float16"])
def test_accumulated_gradients_survive_calls_and_pickling(amp):
    model = classifier(batch_size=10, accumulate=4, amp=amp)
    expected = clone(model).partial_fit(X, y, CLASSES).end_epoch()
    for rows in np.split(np.arange(100), 10):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows], CLASSES)))
    assert_same_weights(model.end_epoch().module_, expected.module_)


def warm_up(optimizer, num_warmup_steps, num_training_steps):
    assert num_training_steps in (30, 1000)  # the latter in the trial before training
    return schedulers.LambdaLR(optimizer, lambda step: step / num_warmup_steps)


@pytest.mark.parametrize(
    ("scheduler", "stated", "count"),
    [
        (partial(warm_up, num_warmup_steps=17), "auto", 30),
        (partial(schedulers.CyclicLR, base_lr=0.1, max_lr=0.2), "auto", 30),
        (lambda optimizer: schedulers.StepLR(optimizer, 5), "auto", 3),
        (partial(schedulers.CosineAnnealingLR, T_max=3), "auto", 3),
        (partial(schedulers.LinearLR, total_iters=17), "batch", 30),
        (partial(schedulers.LambdaLR, lr_lambda=float), "epoch", 3),
        (partial(schedulers.OneCycleLR, max_lr=0.1), "epoch", 3),
    ],
)
def test_a_scheduler_steps_by_what_it_counts(scheduler, stated, count):
    model = classifier(scheduler=scheduler, scheduler_step=stated, batch_size=10, epochs=3)
    for fitted in (streamed(model), model.fit(X, y)):
        assert fitted._network.scheduler.last_epoch == count


def in_sequence(optimizer):
    parts = [schedulers.LinearLR(optimizer, total_iters=17), schedulers.StepLR(optimizer, 1)]
    return schedulers.SequentialLR(optimizer, parts, [17])


@pytest.mark.parametrize(
    "scheduler",
    [
        partial(schedulers.LambdaLR, lr_lambda=float),
        partial(schedulers.LinearLR, total_iters=17),
        in_sequence,
    ],
)
def test_a_scheduler_that_may_count_either_is_asked_about(scheduler):
    model, source = classifier(scheduler=scheduler, epochs=3), Recording(X)
    for train in (partial(oocml.cross_validate_ooc, model, source), partial(model.fit, X)):
        with pytest.raises(ValueError, match='scheduler_step="batch"'):
            train(y)
    assert not source.reads


def groups(module):
    return [{"params": module[0].parameters(), "lr": 0.01}, {"params": module[-1].parameters()}]


def test_parameter_groups_keep_their_rates_under_one_cycle():
    model = classifier(
        optimizer__params=groups, lr=0.1, scheduler=schedulers.OneCycleLR, batch_size=25, epochs=2
    )
    fitted = copy.deepcopy(streamed(model))
    torch.manual_seed(0)
    module = mlp()
    optimizer = torch.optim.Adam(groups(module), 0.1)
    scheduler = schedulers.OneCycleLR(optimizer, [0.01, 0.1], total_steps=8)
    for rows in np.tile(np.arange(100), 2).reshape(-1, 25):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(torch.tensor(X[rows])), torch.tensor(y[rows])).backward()
        optimizer.step()
        scheduler.step()
    assert_same_weights(fitted.module_, module)
    with pytest.raises(ValueError, match="Take them from its argument"):
        classifier(module, optimizer__params=lambda _: groups(module)).fit(X, y)


class LightningModule(nn.Linear):
    """Stands in for Lightning's class, whose import takes seconds."""

    __module__ = "lightning.pytorch.core.module"

    def training_step(self): ...

    def configure_optimizers(self): ...


@pytest.mark.parametrize("hook", ["training_step", "configure_optimizers"])
def test_a_lightning_module_that_trains_itself_is_refused(hook):
    kind = type("Own", (LightningModule,), {hook: lambda self: None})
    for module in (partial(kind, 8, 3), kind(8, 3), lambda: kind(8, 3)):
        with pytest.raises(TypeError, match=f"{hook} of Own.*Trainer"):
            classifier(module).fit(X, y)
    classifier(LightningModule(8, 3), epochs=1).fit(X, y)


def test_partial_fit_does_not_go_on_with_a_schedule_that_has_run_down():
    model = classifier(scheduler=schedulers.OneCycleLR, lr=0.1, batch_size=10, epochs=1)
    wrappers = oocml.Incremental(model), oocml.Incremental(make_pipeline(model)).fit(X, y)
    for each in (*wrappers, streamed(model), clone(model).fit(X, y)):
        with pytest.raises(ValueError, match="scheduler__total_steps for all of training"):
            each.partial_fit(X, y)
    wrapper = oocml.Incremental(model.set_params(scheduler__total_steps=30)).fit(X, y)
    assert wrapper.partial_fit(X, y).estimator_._network.scheduler.last_epoch == 20
