"""Training on sorted files: every class, however rare, is spread over the epoch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import SGDClassifier
from sklearn.neural_network import MLPClassifier

import oocml
from tests.doubles import Recording, Witness, write_hdf5


class ClassWitness(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        raise AssertionError("fit was called")

    def partial_fit(self, X, y, classes=None):
        self.classes_ = classes
        vars(self).setdefault("batches_", []).append(X[:, 0].copy())
        return self


def order_of_training(y, model=None, X=None, memory="1MB"):
    X = np.arange(len(y), dtype=float)[:, None] if X is None else X
    loader = oocml.DataLoader((X, y), 500, memory=memory)
    fitted = oocml.Incremental(model or ClassWitness(), epochs=1).fit(loader)
    return np.concatenate(fitted.estimator_.batches_).astype(int)


def in_each_tenth(flags):
    return np.array([part.sum() for part in np.array_split(flags, 10)])


N = 60_000


def rare(*stretches):
    y = np.zeros(N, int)
    for stretch in stretches:
        y[stretch] = 1
    return y


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "y",
    [
        rare(slice(-100, None)),
        rare(slice(100)),
        rare(slice(7000, 7050), slice(40_000, 40_050)),
        rare(30_000 + np.arange(100) * 5 // 4),
    ],
    ids=["last", "first", "two bursts", "interleaved"],
)
def test_a_rare_class_reaches_all_of_the_epoch(y):
    order = order_of_training(y)
    assert np.array_equal(np.sort(order), np.arange(N))
    assert 5 <= in_each_tenth(y[order]).min() <= in_each_tenth(y[order]).max() <= 19


@pytest.mark.parametrize("outputs", [1, 3])
def test_so_does_the_tail_of_a_sorted_target(outputs):
    tail = rare(slice(-100, None))
    y = np.sort(np.random.default_rng(0).normal(size=(N, outputs)), axis=0)
    y[:, -1] += 300 * tail
    counts = in_each_tenth(tail[order_of_training(y.squeeze(), Witness())])
    assert 5 <= counts.min() <= counts.max() <= 19


@pytest.mark.parametrize(
    ("y", "model"),
    [
        (np.arange(N) // (N // 10), ClassWitness()),
        (np.random.default_rng(0).integers(500, size=N), ClassWitness()),
        (np.random.default_rng(0).permutation(rare(slice(60))), ClassWitness()),
        (np.sort(np.random.default_rng(0).normal(size=N)), Witness()),
    ],
    ids=["ten sorted classes", "many classes", "a scattered rare class", "a sorted target"],
)
def test_data_that_mixes_well_keeps_the_loaders_order(y, model):
    loader = oocml.DataLoader(
        (np.arange(N, dtype=float)[:, None], y), 500, shuffle=True, memory="1MB"
    )
    assert np.array_equal(order_of_training(y, model), np.concatenate([X[:, 0] for X, _ in loader]))


@pytest.mark.slow
@given(st.lists(st.integers(1, 900), min_size=2, max_size=60), st.booleans())
def test_every_row_is_trained_on_once_in_any_view(sizes, backwards):
    y = np.arange(len(sizes)).repeat(sizes)
    view = oocml.ObsView((np.arange(len(y), dtype=float)[:, None], y))[:: -1 if backwards else 1]
    loader = oocml.DataLoader(view, 100, memory="200kB")
    batches = oocml.Incremental(ClassWitness(), epochs=1).fit(loader).estimator_.batches_
    assert np.array_equal(np.sort(np.concatenate(batches)), np.arange(len(y)))


def test_compressed_chunks_give_the_order_and_are_decoded_once(tmp_path):
    y = np.arange(N) // 60
    X = Recording(np.arange(N, dtype=float)[:, None], chunks=6)
    order = order_of_training(y, X=X)
    assert X.rows_read <= 1.01 * N
    assert all(len(set(y[part])) > 900 for part in np.array_split(order, 10))
    path = write_hdf5(tmp_path / "a.h5", {"chunks": (6, 1), "compression": "gzip"}, X=X.array)
    assert np.array_equal(order_of_training(y, X=oocml.open(path)), order)


def test_chunks_that_cannot_be_copied_are_cut_all_the_same():
    X, y = Recording(np.arange(N).astype(object)[:, None], chunks=30), np.arange(N) // 30
    with pytest.warns(UserWarning, match="decodes their chunks of 30 rows many times"):
        order = order_of_training(y, X=X, memory="2.3MB")
    assert all(len(set(y[part])) > 1800 for part in np.array_split(order, 10))


def test_a_short_stretch_of_training_rows_is_mixed():
    rows = np.arange(400_000.0)
    loader = oocml.DataLoader((rows[:, None], rows % 2), 20, memory="8MB")
    options = {"epochs": 1, "scoring": lambda *_: 0, "return_estimator": True}
    result = oocml.cross_validate_ooc(ClassWitness(), loader, cv=[(range(200), [200])], **options)
    assert min(map(np.ptp, result["estimator"][0].batches_)) > 100


def score(model, X, y, memory, batch_size, seed=0, **options):
    loader = oocml.DataLoader((X, y), batch_size, memory=memory, random_state=seed)
    options.setdefault("cv", oocml.Holdout(test_size=0.3, stratify=True))
    return oocml.cross_val_score_ooc(model, loader, epochs=1, accelerate=False, **options).mean()


@pytest.mark.slow
def test_rare_positives_at_the_end_score_as_after_a_full_shuffle():
    y = np.arange(400_000) >= 399_600
    X = np.random.default_rng(0).normal(size=(len(y), 10)) + 1.2 * y[:, None]
    small, full = (
        [score(SGDClassifier(), X, y, memory, 2000, seed, scoring="f1") for seed in range(4)]
        for memory in ("8MB", "512MB")
    )
    assert abs(np.mean(small) - np.mean(full)) < np.ptp(full)
    assert min(small) > min(full) - np.ptp(full)


@pytest.mark.slow
def test_a_thousand_sorted_classes_score_as_after_a_full_shuffle():
    rng, y = np.random.default_rng(0), np.arange(100_000) // 100
    X = (rng.normal(size=(1000, 16))[y] + 0.6 * rng.normal(size=(len(y), 16))).astype(np.float32)
    model = MLPClassifier((), learning_rate_init=0.03)
    assert abs(score(model, X, y, "2MB", 800) - score(model, X, y, "512MB", 800)) < 0.02


def test_a_class_that_fills_a_few_groups_is_spread_in_every_fold():
    groups = np.arange(N) // 60
    y = np.isin(groups, [100, 101, 700, 701])
    loader = oocml.DataLoader((np.arange(N, dtype=float)[:, None], y), 500, memory="1MB")
    result = oocml.cross_validate_ooc(
        ClassWitness(),
        loader,
        groups=groups,
        cv=2,
        epochs=1,
        scoring=lambda *_: 0,
        return_estimator=True,
    )
    for model in result["estimator"]:
        counts = in_each_tenth(y[np.concatenate(model.batches_).astype(int)])
        assert 6 <= counts.min() <= counts.max() <= 19
