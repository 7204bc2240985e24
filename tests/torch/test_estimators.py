"""The torch estimators on their own."""

import copy
import pickle
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from torch import nn
from torch.optim import SGD, lr_scheduler

from oocml.torch import TorchClassifier, TorchRegressor
from tests.doubles import blobs
from tests.torch.networks import assert_same_weights, hand_loop, jitter, mlp, one_thread  # noqa: F401

X, y = blobs(200, classes=3)
CLASSES = [0, 1, 2]
HALVING = partial(lr_scheduler.StepLR, step_size=1, gamma=0.5)


def classifier(module=mlp, **options):
    return TorchClassifier(module, **{"random_state": 0, "device": "cpu", **options})


def regressor(module, **options):
    return TorchRegressor(module, **{"random_state": 0, "device": "cpu", **options})


@pytest.mark.parametrize(
    ("options", "by_hand"),
    [
        ({}, {}),
        ({"augment": jitter, "scheduler": HALVING},) * 2,
        (
            {"optimizer": SGD, "lr": 0.1, "optimizer__momentum": 0.9},
            {"optimizer": partial(SGD, lr=0.1, momentum=0.9)},
        ),
        ({"optimizer": partial(SGD, lr=0.3)},) * 2,
        ({"loss": nn.MultiMarginLoss}, {"loss": nn.MultiMarginLoss()}),
        ({"amp": True}, {"half": torch.bfloat16}),
        ({"amp": "float16"}, {"half": torch.float16}),
    ],
)
def test_weights_equal_a_hand_written_loop(options, by_hand):
    model = classifier(batch_size=32, **options)
    for _ in range(3):
        model.partial_fit(X[:120], y[:120], CLASSES).partial_fit(X[120:], y[120:])
        model.end_epoch().predict(X)
    batches = [(X[:120], y[:120]), (X[120:], y[120:])]
    expected = hand_loop(mlp, [batches] * 3, step=32, **by_hand)
    assert_same_weights(model.module_, expected)
    logits = expected(torch.tensor(X).float()).detach()
    np.testing.assert_allclose(model.predict_proba(X), logits.softmax(1), atol=1e-6)


def test_fit_is_shuffled_epochs_from_the_start():
    def epochs():
        for _ in range(2):
            order = torch.randperm(len(X)).numpy()
            yield [(X[order], y[order])]

    model = classifier(epochs=2, batch_size=3, scheduler=HALVING).fit(X[:50], y[:50]).fit(X, y)
    assert_same_weights(model.module_, hand_loop(mlp, epochs(), step=3, scheduler=HALVING))


class Wandering(SGD):
    """Draws random numbers, and has an attribute that an optimizer's own pickle loses."""

    def __init__(self, parameters):
        super().__init__(parameters, lr=0.01)
        self.scale = 0.01

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad += self.scale * torch.randn_like(parameter)
        super().step()


class Remembering(nn.Linear):
    def forward(self, X):
        self.last = [super().forward(X)]  # part of a graph, which deepcopy refuses
        return self.last[0]


RESUMABLE = [
    {
        "augment": jitter,
        "scheduler": lambda o: lr_scheduler.LambdaLR(o, lambda e: 0.5**e),
        "scheduler_step": "epoch",
    },
    {"scheduler": lr_scheduler.ReduceLROnPlateau, "scheduler__patience": 0, "lr": 1.0},
    {"scheduler": lr_scheduler.OneCycleLR, "scheduler__max_lr": 0.1, "scheduler__total_steps": 30},
    {"amp": "float16", "lr": 0.5},
    {"optimizer": Wandering},
    {"module": partial(Remembering, 8, 3)},
    {"module": None},
    {"compile": {"backend": "aot_eager"}},
]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*lr_scheduler")
@pytest.mark.parametrize("options", RESUMABLE)
@settings(max_examples=4)
@given(
    before=st.sets(st.integers(0, 8), min_size=1, max_size=3),
    duplicate=st.sampled_from([copy.deepcopy, lambda m: pickle.loads(cloudpickle.dumps(m))]),
    mode=st.sampled_from([nullcontext, torch.no_grad, torch.inference_mode]),
)
def test_a_copy_goes_on_as_the_original_would(options, before, duplicate, mode):
    def advance(model, call):
        if call % 3 == 2:
            return model.end_epoch()
        return model.partial_fit(X[call::4], y[call::4], CLASSES)

    steady, moved = (classifier(batch_size=20, **options) for _ in range(2))
    for call in range(9):
        advance(steady, call)
        with mode():
            if call in before:
                original, moved = moved, duplicate(moved)
                advance(original, call)  # shares nothing with its copy
            advance(moved, call).predict(X[:5])
        assert moved.loss_ == steady.loss_
    assert_same_weights(moved.module_, steady.module_)
    assert moved.optimizer_.param_groups[0]["lr"] == steady.optimizer_.param_groups[0]["lr"]


def test_schedulers_step_by_their_kind():
    def rate(**options):
        model = classifier(batch_size=50, **options)
        for _ in range(3):
            model.partial_fit(X, y, CLASSES).end_epoch()
        return model.optimizer_.param_groups[0]["lr"]

    assert rate(lr=0.8, scheduler=HALVING) == 0.1
    plateau = partial(lr_scheduler.ReduceLROnPlateau, mode="max", patience=0, threshold=9)
    assert rate(lr=0.01, scheduler=plateau) == pytest.approx(1e-4)
    cycle = partial(lr_scheduler.CyclicLR, base_lr=0, max_lr=0.1, step_size_up=100)
    assert rate(scheduler=cycle) == pytest.approx(0.012)


@pytest.mark.parametrize("amp", [False, True])
def test_the_callers_random_numbers_and_autocast_stay_apart(amp):
    torch.manual_seed(7)
    expected = torch.rand(3)
    torch.manual_seed(7)
    with torch.autocast("cpu"):
        model = classifier(epochs=1, amp=amp).fit(X, y)
        model.predict(X)
    assert torch.equal(torch.rand(3), expected)
    assert_same_weights(model.module_, clone(model).fit(X, y).module_)


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda: module])
def test_an_instance_is_the_start_and_never_changes(wrap):
    start = mlp(dropout=0)
    kept = copy.deepcopy(start)
    model = classifier(wrap(start)).partial_fit(X, y, CLASSES)
    assert_same_weights(start, kept)
    assert start.training
    assert_same_weights(model.module_, hand_loop(lambda: kept, [[(X, y)]]))


def test_loss_is_the_mean_over_the_rows_of_the_last_call():
    start = nn.Linear(8, 3)
    model = classifier(start, lr=0, batch_size=64).partial_fit(X[:9], y[:9], CLASSES)
    expected = nn.functional.cross_entropy(start(torch.tensor(X).float()), torch.tensor(y))
    assert model.partial_fit(X, y).loss_ == pytest.approx(expected.item())
    assert type(model.loss_) is float
    assert not hasattr(classifier(), "loss_")


@pytest.mark.parametrize(
    "loss", [None, nn.MSELoss(), nn.functional.mse_loss, lambda a, b: (a - b) ** 2]
)
def test_a_weight_of_two_is_a_row_twice(loss):
    weights = np.tile([0, 2, 1, 1], 25)  # as many rows either way
    twice, target = np.repeat(np.arange(100), weights), X[:100, :2]
    model = regressor(partial(nn.Linear, 8, 2), loss=loss, optimizer=SGD)
    weighted = clone(model).partial_fit(X[:100], target, sample_weight=weights)
    assert_same_weights(weighted.module_, model.partial_fit(X[twice], target[twice]).module_, 1e-6)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("labels", [["no", "yes"], [b"no", b"yes"], [False, True], [-3.0, 7.0]])
def test_any_two_labels_with_one_logit_or_two(labels, outputs):
    names = np.array(labels)[(X[:, 0] > 3).astype(int)]
    model = classifier(partial(nn.Linear, 1, outputs), lr=0.3, epochs=20).fit(X[:, :1] - 3, names)
    assert model.predict([[-5], [5]]).astype(names.dtype).tolist() == labels
    assert model.predict_proba([[-5], [5]]).round().tolist() == [[1, 0], [0, 1]]


def test_several_labels_a_row():
    target = (X[:, :3] > 3).astype(int)
    model = classifier(partial(nn.Linear, 8, 3)).partial_fit(X, target)
    loss = nn.functional.binary_cross_entropy_with_logits
    expected = hand_loop(partial(nn.Linear, 8, 3), [[(X, target.astype("f4"))]], loss=loss)
    logits = expected(torch.tensor(X).float()).detach()
    np.testing.assert_allclose(model.predict_proba(X), logits.sigmoid(), atol=1e-6)
    np.testing.assert_array_equal(model.predict(X), logits > 0)


class Squeezing(nn.Linear):
    def forward(self, X):
        return super().forward(X).squeeze()


@pytest.mark.parametrize("layer", [nn.Linear, Squeezing])
@pytest.mark.parametrize("shape", [(129,), (129, 1)])
def test_a_column_and_a_vector_are_never_broadcast(layer, shape):
    target = X[:129, :1].astype(np.float32)
    model = regressor(partial(layer, 8, 1)).partial_fit(X[:129], target.reshape(shape))
    by_hand = hand_loop(partial(nn.Linear, 8, 1), [[(X[:129], target)]], loss=nn.MSELoss())
    assert_same_weights(model.module_, by_hand)
    assert model.predict(X[:129]).shape == shape


@pytest.mark.parametrize("n", [1, 33])
def test_a_step_of_one_row_trains_under_batch_norm(n):
    model = classifier(batch_size=32).partial_fit(X[:n], y[:n], CLASSES).partial_fit(X[:2], y[:2])
    assert model.module_[1].num_batches_tracked == n // 32 + 1
    assert model.optimizer_.state[model.module_[0].weight]["step"] == n // 32 + 2


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "convert",
    [
        _read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        sparse.csr_array,
        sparse.dok_matrix,
        torch.tensor,
        lambda X: torch.tensor(X, requires_grad=True),
        lambda X: torch.tensor(X).to_sparse(),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.int16),
        lambda X: X[::-1].copy()[::-1],
        lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "int8"}),
    ],
)
def test_every_container_of_numbers(convert):
    whole, model = X.round(), classifier(augment=jitter)
    given = convert(whole)
    trained = clone(model).partial_fit(given, y.astype(np.uint8), CLASSES)
    np.testing.assert_array_equal(whole, X.round())
    expected = model.partial_fit(whole.astype(np.float32), y, CLASSES).predict_proba(whole)
    np.testing.assert_array_equal(trained.predict_proba(given), expected)


class Fields(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(1, 3).double()

    def forward(self, size, ids, pixels, mask):
        self.types = [each.dtype for each in (size, ids, pixels, mask)]
        return self.head(size[:, None])


class WholeRecord(Fields):
    def forward(self, fields):
        return super().forward(**fields) if isinstance(fields, dict) else super().forward(*fields)


@pytest.mark.parametrize("module", [Fields, WholeRecord])
@pytest.mark.parametrize("record", [dict, lambda **fields: tuple(fields.values())])
def test_fields_keep_their_meaning(module, record):
    fields = record(size=y.astype("f4"), ids=y.astype("i2"), pixels=y.astype("u1"), mask=y > 0)
    model = classifier(module, lr=0.1, epochs=30).fit(fields, y)
    assert model.score(fields, y) == 1
    assert model.module_.types == [torch.float64, torch.int64, torch.float64, torch.bool]


def test_integers_are_ids_for_an_embedding():
    ids = y.astype(np.uint8)
    assert classifier(partial(nn.Embedding, 3, 3), lr=0.3, epochs=9).fit(ids, y).score(ids, y) == 1


def test_a_compiled_module_is_compiled_once():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    models = [classifier(batch_size=32, compile=each) for each in ({"backend": backend}, False)]
    for model in models:
        for _ in range(2):
            model.partial_fit(X[:90], y[:90], CLASSES).partial_fit(X[90:].astype("f4"), y[90:])
            model.end_epoch().predict(X)
    assert len(graphs) == 1
    assert_same_weights(models[0].module_, models[1].module_)


def test_n_threads_holds_during_a_call_alone():
    seen = set()
    classifier(n_threads=2, epochs=1, augment=lambda X: seen.add(torch.get_num_threads()) or X).fit(
        X[:8], np.arange(8) % 3
    )
    assert (seen, torch.get_num_threads()) == ({2}, 1)


def test_parts_are_searched_by_scikit_learn():
    grid = {"torchclassifier__module__hidden": [5], "torchclassifier__optimizer__eps": [1e9, 1e-8]}
    pipeline = make_pipeline(StandardScaler(), classifier(lr=0.05, epochs=5))
    best = GridSearchCV(pipeline, grid, cv=2).fit(X, y).best_estimator_[-1]
    assert (best.module_[0].out_features, best.optimizer_.defaults["eps"]) == (5, 1e-8)
    assert "module__hidden=5" in repr(best)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module__hiden": 3}, "unexpected keyword argument 'hiden'"),
        ({"module": nn.Linear}, "in_features.*module__name=value"),
        ({"module": mlp(), "module__hidden": 3}, "Pass the class itself"),
        ({"module": lambda: "net"}, "must build a torch.nn.Module"),
        ({"module__outputs": 4}, "a logit for each of the 3 classes"),
        ({"module": partial(nn.LSTM, 8, 3)}, "must return one tensor"),
        ({"module": nn.Sequential(nn.Linear(8, 3), nn.Softmax(1))}, "Remove that layer"),
        ({"loss": nn.BCELoss}, "BCEWithLogitsLoss"),
        ({"optimizer": SGD(mlp().parameters())}, "so that each fold gets its own"),
        ({"scheduler": lr_scheduler.StepLR}, "step_size"),
        ({"hidden": 3}, "module__hidden"),
        ({"batch_size": 0}, "at least 1"),
        ({"amp": "half"}, "bfloat16"),
        ({"compile": "yes"}, "dict of arguments"),
        ({"device": "gpu"}, "cuda:1"),
        ({"device": []}, "cuda:1"),
        ({"device": ["cpu", "cuda:99"]}, "finds no device 'cuda:99'"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        classifier(**options).partial_fit(X, y, CLASSES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: clone(m).partial_fit(X, y), "needs classes"),
        (lambda m: m.partial_fit(X, y + 1), "the label 3"),
        (lambda m: m.partial_fit(X, y, [0, 1]), "must stay"),
        (lambda m: m.partial_fit(X, y[:5]), "200 and 5"),
        (lambda m: m.partial_fit(X, np.c_[y, y]), "one label a row"),
        (lambda m: m.partial_fit(X * np.nan, y), "NaN"),
        (lambda m: m.partial_fit(X, y, sample_weight=[1]), r"shape \(200,\)"),
        (lambda m: m.predict([[1], [1, 2]]), "pad_collate"),
        (lambda m: m.predict(pd.DataFrame({0: ["a"]})), "encoder"),
        (lambda m: m.predict(pd.DataFrame(X, columns=list("hgfedcba"))), "in the same order"),
        (lambda m: regressor(mlp).partial_fit(X, y), r"nn.Linear\(..., 1\)"),
        (lambda m: m.set_params(loss=lambda a, b: a.sum()).fit(X, y, y + 1), "a loss for each row"),
    ],
)
def test_data_that_cannot_work_is_refused(call, message):
    model = classifier().partial_fit(pd.DataFrame(X, columns=list("abcdefgh")), y, CLASSES)
    with pytest.raises(ValueError, match=message):
        call(model)


def test_a_diverged_model_does_not_predict_the_first_class():
    model = classifier(optimizer=SGD, lr=1e30, batch_size=8).partial_fit(X, y, CLASSES)
    assert np.isnan(model.loss_)
    with pytest.raises(FloatingPointError, match="Lower lr"):
        model.predict(X)


DEPARTURES = {
    "the module judges X's shape, which for sequences varies between batches": (
        "n_features_in_after_fitting estimators_partial_fit_n_features classifiers_train fit1d "
        "fit2d_predict1d estimators_empty_data_messages"
    ),
    "repeating rows changes the steps": (
        "sample_weight_equivalence_on_dense_data sample_weight_equivalence_on_sparse_data"
    ),
    "it passes **routed as a parameter's name": "do_not_raise_errors_in_init_or_set_params",
    "refused, in other words": "dtype_object complex_data",
    "a column of labels is taken without a warning": "supervised_y_2d",
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [TorchClassifier, TorchRegressor])
def test_scikit_learns_checks(kind, request):
    torch.set_default_dtype(torch.float64)  # which their tolerances are meant for
    request.addfinalizer(partial(torch.set_default_dtype, torch.float32))
    excused = {f"check_{n}": why for why, names in DEPARTURES.items() for n in names.split()}
    model = kind(epochs=8, lr=0.03, device="cpu")
    check_estimator(model, expected_failed_checks=excused)


@pytest.mark.slow
def test_torch_is_imported_only_on_first_use():
    code = """
import sys, oocml
oocml.cross_validate_ooc
assert "torch" not in sys.modules
sys.modules["torch"] = None
try:
    oocml.torch
except ImportError as error:
    assert "oocml[torch]" in str(error)
del sys.modules["torch"]
print(oocml.torch.TorchClassifier())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "TorchClassifier()\n"
