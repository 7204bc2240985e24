"""Options of the torch estimators, against hand-written loops, and modules that were refused."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from torch import nn
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR

import oocml
from oocml.callbacks import EarlyStopping
from oocml.torch import TorchClassifier, TorchRegressor, inputs, network
from tests.doubles import blobs, our_threads

X, y = blobs(300, 4, classes=3, dtype=np.float32)
CPU = {"device": "cpu", "random_state": 0}


def mixup(X, y):
    return 0.7 * X + 0.3 * X.flip(0), 0.7 * y + 0.3 * y.flip(0)


def test_smoothing_clipping_mixup_and_one_cycle_equal_a_loop():
    module = nn.Linear(4, 3)
    options = {"loss": nn.CrossEntropyLoss, "loss__label_smoothing": 0.1, "max_grad_norm": 0.5}
    model = TorchClassifier(
        module,
        optimizer=torch.optim.SGD,
        lr=0.1,
        scheduler=OneCycleLR,
        augment=mixup,
        batch_size=50,
        **options,
        **CPU,
    )
    loader = oocml.DataLoader((X, y), 100, shuffle=False)
    ours = oocml.Incremental(model, epochs=2).fit(loader).estimator_
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    scheduler = OneCycleLR(optimizer, 0.1, total_steps=12)
    for rows in np.tile(np.arange(300), 2).reshape(-1, 50):
        features, target = mixup(torch.tensor(X[rows]), torch.eye(3)[y[rows]])
        optimizer.zero_grad()
        functional.cross_entropy(module(features), target, label_smoothing=0.1).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
    assert_allclose(ours.module_.weight.detach(), module.weight.detach(), atol=1e-6)
    assert model.set_params(epochs=3).fit(X, y)._network.scheduler.total_steps == 18
    with pytest.raises(ValueError, match="scheduler__total_steps"):
        clone(model).partial_fit(X, y, classes=[0, 1, 2])


def test_mixup_with_one_logit_and_options_for_a_function():
    model = TorchClassifier(nn.Linear(4, 1), augment=mixup, lr=0.05, epochs=9, **CPU)
    assert model.fit(X, y == 0).score(X, y == 0) > 0.7
    options = {"module": nn.Linear(4, 1), "epochs": 1, **CPU}
    by_function = TorchRegressor(loss=functional.huber_loss, loss__delta=0.1, **options).fit(
        X, y, 1 + y
    )
    by_instance = TorchRegressor(loss=nn.HuberLoss(delta=0.1), **options).fit(X, y, 1 + y)
    assert_array_equal(by_function.predict(X), by_instance.predict(X))


@pytest.mark.slow
@pytest.mark.parametrize("class_weight", ["balanced", {"a": 5}])
@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: oocml.Incremental(model, epochs=2)]
)
def test_class_weights_are_weights_of_rows(class_weight, wrap):
    labels = np.where(y, "b", "a")
    weighted = wrap(TorchClassifier(class_weight=class_weight, **CPU)).fit(X, labels)
    by_row = wrap(TorchClassifier(**CPU)).fit(
        X, labels, sample_weight=compute_sample_weight(class_weight, labels)
    )
    assert_allclose(weighted.predict_proba(X), by_row.predict_proba(X), atol=1e-6)
    assert getattr(weighted, "estimator_", weighted).class_weight == class_weight


def test_a_loss_of_ones_own_decides_the_shape():
    def loss(output, target):
        return functional.gaussian_nll_loss(output[:, 0], target, output[:, 1].exp())

    assert TorchRegressor(nn.Linear(4, 2), loss=loss, epochs=1, **CPU).fit(X, y).predict(
        X
    ).shape == (300, 2)
    with pytest.raises(ValueError, match="a value for each of y's"):
        TorchRegressor(nn.Linear(4, 2), loss=nn.L1Loss, **CPU).fit(X, y)


def normed():
    return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 5)), nn.Linear(5, 3))


@pytest.mark.slow
@pytest.mark.parametrize("module", [normed, normed()], ids=["function", "instance"])
def test_a_parametrized_module_is_pickled_and_goes_on(module, tmp_path):
    model = TorchClassifier(module, **CPU).partial_fit(X, y, [0, 1, 2])
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    expected = model.partial_fit(X, y).predict_proba(X)
    for each in copies:
        assert_array_equal(each.partial_fit(X, y).predict_proba(X), expected)
        assert_array_equal(
            clone(each).partial_fit(X, y, [0, 1, 2]).partial_fit(X, y).predict_proba(X), expected
        )
    for _ in range(2):
        search = oocml.GridSearchCV(clone(model), {}, cv=2, epochs=1, checkpoint=tmp_path).fit(X, y)
    assert search.passes_ == 0


@pytest.mark.slow
def test_every_width_of_a_search_is_compiled():
    graphs = []
    options = {"backend": lambda graph, _: graphs.append(graph) or graph.forward, "fullgraph": True}
    model = TorchClassifier(
        lambda n: nn.Sequential(nn.Linear(4, n), nn.Linear(n, 3)),
        module__n=2,
        compile=options,
        **CPU,
    )
    oocml.GridSearchCV(
        model, {"module__n": range(2, 14)}, cv=2, epochs=1, refit=False, error_score="raise"
    ).fit(X, y)
    assert len(graphs) == 12


def test_adagrad_with_a_lazy_module_and_another_default_device():
    model = TorchClassifier(optimizer=torch.optim.Adagrad, epochs=2, **CPU)
    expected = clone(model).fit(X, y).predict_proba(X)
    with torch.device("meta"):
        assert_array_equal(model.fit(X, y).predict_proba(X), expected)


def test_the_device_is_resolved_in_the_callers_thread(monkeypatch):
    model, asked = TorchClassifier(**CPU), []
    model._join_fold(0)
    monkeypatch.setattr(
        TorchClassifier, "_devices", lambda _: asked.append(1) or [torch.device("meta")]
    )
    assert model.partial_fit(X, y, [0, 1, 2]).device_.type == "cpu"


def test_mps_gets_one_thread_and_a_clear_word_on_amp(monkeypatch):
    on_mps = inputs.ToDevice(torch.device("mps")).threads
    assert on_mps.name == "ONE_FOR_THE_PASS"
    monkeypatch.setattr(inputs.ToDevice, "__post_init__", lambda self: None)
    monkeypatch.setattr(inputs.ToDevice, "threads", on_mps)
    seen = set()
    model = TorchClassifier(
        augment=lambda X: seen.update(t.name for t in our_threads()) or X, **CPU
    )
    oocml.cross_validate_ooc(model, X, y, epochs=1, n_jobs=4)
    assert not any("fit" in name for name in seen)
    if not torch.backends.mps.is_available():
        with pytest.raises(ValueError, match="amp=False"):
            network._gradient_scaler(torch.float16, torch.device("mps"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "last",
    [
        TorchClassifier(**CPU),
        SGDClassifier(random_state=0),
        HistGradientBoostingClassifier(max_iter=6),
    ],
)
def test_early_stopping_on_ones_own_rows_holds_none_out(last):
    model, given = make_pipeline(StandardScaler(), last), (X[200:], y[200:])
    stopping = EarlyStopping(
        scoring="accuracy", validation_data=given, patience=9, restore_best=False
    )
    options = {"epochs": 3}
    fitted = oocml.Incremental(model, callbacks=[stopping], **options).fit(X[:200], y[:200])
    plain = oocml.Incremental(model, **options).fit(X[:200], y[:200])
    assert_array_equal(fitted.predict(X), plain.predict(X))
    stopping.restore_best = True
    best = fitted.fit(X[:200], y[:200])
    assert best.callbacks_[0].best_score_ == best.score(*given)


@pytest.mark.slow
def test_a_seeded_map_repeats_on_any_workers_and_changes_with_the_epoch():
    view = oocml.ObsView({"X": np.zeros((50, 2)), "y": np.arange(50)}).map(
        lambda X, rng: X + rng.normal(size=X.shape), on="X", random_state=3
    )

    def epochs(**options):
        loader = oocml.DataLoader(view, 50, **options)
        batches = [next(iter(loader)) for _ in range(2)]
        return [batch["X"][batch["y"].argsort()] for batch in batches]

    first, second = expected = epochs(num_workers=0)
    assert len(np.unique([first, second])) == 200
    assert_array_equal(epochs(num_workers=3, shuffle=True), expected)
    assert_array_equal(epochs(num_workers=2, worker_kind="process"), expected)
    assert_array_equal(view["X"][::-1].load(), first[::-1])
