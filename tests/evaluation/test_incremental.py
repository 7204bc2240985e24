"""`Incremental`, out-of-fold predictions and learning curves."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler, TargetEncoder, scale
from sklearn.utils.estimator_checks import check_transformer_general, parametrize_with_checks

import oocml
from oocml import Incremental, cross_val_predict_ooc, learning_curve_ooc
from tests.doubles import Recording, TrainingMean, Witness, blobs, numbered, scaled_sgd, write_hdf5

_BY_SLICES = "An object that can only be converted as a whole cannot be read in batches."
DEPARTURES = {
    "check_classifier_data_not_an_array": _BY_SLICES,
    "check_regressor_data_not_an_array": _BY_SLICES,
    "check_transformer_data_not_an_array": _BY_SLICES,
    "check_supervised_y_2d": "Files often store y as a column, which is taken without a warning.",
    "check_transformer_general": "A memmap may exceed memory, so its transform is a lazy view.",
}


def test_the_transformer_check_passes_on_arrays_and_a_memmap_stays_lazy(tmp_path):
    check_transformer_general("Incremental", Incremental(StandardScaler()))
    np.save(tmp_path / "X.npy", blobs()[0])
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_allclose(Incremental(StandardScaler()).fit_transform(X).load(), scale(X))


@pytest.mark.slow
@parametrize_with_checks(
    [Incremental(each, epochs=5) for each in (SGDClassifier(), SGDRegressor(), StandardScaler())],
    expected_failed_checks=lambda _: DEPARTURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_fitting_equals_a_hand_written_loop():
    X, y = blobs()
    loader = oocml.DataLoader((X, y), 256, shuffle=True)
    model = Incremental(scaled_sgd(alpha=0.01, random_state=0), epochs=2).fit(loader)
    scaler, sgd = scaled_sgd(alpha=0.01, random_state=0)
    scaler.fit(X)
    for epoch in range(2):
        for features, labels in loader.epoch(epoch):
            sgd.partial_fit(scaler.transform(features), labels, classes=[0, 1])
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.predict_proba(loader), sgd.predict_proba(scaler.transform(X)), atol=1e-6)
    assert model.score(loader) == sgd.score(scaler.transform(X), y)
    assert is_classifier(model)
    assert not hasattr(clone(model), "estimator_")


@pytest.mark.slow
def test_scikit_learns_own_tools_slice_a_loader_without_loading_it():
    X, y = blobs(6000)
    loader = oocml.DataLoader((source := Recording(X), y), memory="400kB")
    model, labels = Incremental(GaussianNB()), loader.data["y"]
    assert_allclose(
        model_selection.cross_validate(model, loader, labels, scoring="f1")["test_score"],
        model_selection.cross_val_score(GaussianNB(), X, y, scoring="f1"),
    )
    grid = {"estimator__var_smoothing": [1e3, 1e-9]}
    search = model_selection.GridSearchCV(model, grid, cv=2).fit(loader, labels)
    assert search.best_index_ == 1
    train, test = model_selection.train_test_split(loader, random_state=0)
    assert (train.n_obs, len(model.fit(train).predict(test))) == (4500, 1500)
    assert max(map(len, source.reads)) * X[0].nbytes < 100_000


def test_as_a_step_it_stays_lazy_and_carries_y():
    X, y = blobs()
    loader = oocml.DataLoader((source := Recording(X), y), 100)
    scaler = Incremental(StandardScaler()).fit(loader)
    source.reads.clear()
    scaled = scaler.transform(loader)
    assert_array_equal(scaled.data["y"], y)
    assert not source.reads
    assert_allclose(next(iter(scaled))[0], StandardScaler().fit_transform(X)[:100])
    steps = make_pipeline(Incremental(StandardScaler()), Incremental(GaussianNB()))
    whole = make_pipeline(StandardScaler(), GaussianNB()).fit(X, y)
    assert steps.fit(loader).score(loader) == whole.score(X, y)
    with pytest.raises(TypeError, match="whole Pipeline"):
        make_pipeline(Incremental(StandardScaler()), SGDClassifier()).fit(loader, y)


def test_inside_a_run_it_keeps_its_epochs():
    X, y = blobs()
    model = scaled_sgd(random_state=0)
    result = oocml.cross_validate_ooc(Incremental(model, epochs=2), X, y, return_estimator=True)
    assert_array_equal(result["test_score"], oocml.cross_val_score_ooc(model, X, y, epochs=2))
    assert result["estimator"][0].estimator_[-1].t_ == 2 * 2400 + 1


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "p.npy", "p.h5", "p.parquet"])
def test_predictions_come_in_the_views_order(name, tmp_path):
    order = np.random.default_rng(0).permutation(5000)
    view = oocml.ObsView(numbered(5000))[order]
    loader = oocml.DataLoader(view, 64, shuffle=True, drop_last=True, memory="100kB")
    model = Incremental(Witness(), epochs=1).fit(loader)
    assert_array_equal(read(model.predict(loader, out=name and tmp_path / name))[0], order)
    cv = oocml.KFold(3, shuffle=True, random_state=0)
    found = cross_val_predict_ooc(Witness(), loader, cv=cv, out=name and tmp_path / name, epochs=1)
    assert_array_equal(read(found)[0], order)


def read(result):
    if isinstance(result, np.ndarray):
        return result, None
    if result.suffix == ".npy":
        return np.load(result), None
    if result.suffix == ".h5":
        with h5py.File(result) as file:
            return file["prediction"][:], file["fold"][:] if "fold" in file else None
    table = pd.read_parquet(result)
    return table["prediction"].to_numpy(), table.get("fold")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_out_of_fold_predictions_equal_scikit_learns(method, outputs):
    X, y = blobs(600, classes=3)
    X, y, model = np.abs(X), np.array(["a", "bb", "ccc"])[y], MultinomialNB()
    if outputs == 2:
        if method == "predict_log_proba":
            return
        y, model = np.c_[y, y[::-1]], MultiOutputClassifier(model)
    found = cross_val_predict_ooc(model, oocml.DataLoader((X, y), 50), method=method)
    wanted = model_selection.cross_val_predict(model, X, y, method=method)
    (assert_array_equal if method == "predict" else assert_allclose)(found, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "p.h5", "p.parquet"])
def test_untested_rows_are_missing(name, tmp_path):
    X, y = numbered(10)
    out = name and tmp_path / name
    cv = oocml.TimeSeriesSplit(3)
    values, folds = read(cross_val_predict_ooc(TrainingMean(), X, y, cv=cv, out=out, epochs=1))
    assert_array_equal(values, [np.nan] * 4 + [1.5, 1.5, 2.5, 2.5, 3.5, 3.5])
    if name:
        assert_array_equal(folds, [-1] * 4 + [0, 0, 1, 1, 2, 2])
    for labels in (np.array(list("ab" * 5)), np.arange(10) % 2):
        values = read(cross_val_predict_ooc(GaussianNB(), X, labels, cv=cv, out=out))[0]
        assert [pd.isna(v) or v == b"" for v in values] == [True] * 4 + [False] * 6


class Interrupted(Witness):
    def predict(self, X):
        if X[0, 0] > 50:
            raise KeyboardInterrupt
        return X[:, 0]


def test_an_interrupted_write_leaves_no_file(tmp_path):
    loader = oocml.DataLoader(numbered(100), 10, scratch=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        cross_val_predict_ooc(Interrupted(), loader, out=tmp_path / "p.npy", epochs=1)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_predicted_is_refused(tmp_path):
    X, y = blobs(100)
    data = oocml.open(path := write_hdf5(tmp_path / "data.h5", X=X, y=y), X="X", y="y")
    for options, message in [
        ({"cv": model_selection.ShuffleSplit(20)}, "more than once"),
        ({"method": "predict_proba"}, "has no predict_proba"),
        ({"out": "p.txt"}, "must end in"),
        ({"out": path}, "being read"),
    ]:
        with pytest.raises(ValueError, match=message):
            cross_val_predict_ooc(SGDClassifier(), data, **options)


def test_a_learning_curve_trains_on_nested_random_subsets_in_the_same_passes():
    X, y = numbered(5000)
    seen = []

    def note(model, X, y):
        seen.append((set(model.seen_), set(y)))
        return len(model.seen_)

    curve = learning_curve_ooc(
        Witness(), X, y, cv=2, train_sizes=[0.1, 0.5, 1.0], scoring=note, epochs=1
    )
    assert_array_equal(curve[0], [250, 1250, 2500])
    assert_array_equal(curve[2], np.c_[curve[0], curve[0]])
    small, middle, whole = (seen[n][0] for n in (0, 2, 4))
    assert small < middle < whole == set(range(2500, 5000))
    assert np.mean(list(small)) == pytest.approx(3750, abs=150)
    assert seen[1][1] == small  # the training score is on the rows trained on
    learning_curve_ooc(TrainingMean(), source := Recording(X), y, epochs=1)
    assert source.rows_read == 2 * 5000


def test_a_learning_curve_ends_at_the_cross_validated_score():
    X, y = blobs(sort=True)
    sizes, train, test, *times = learning_curve_ooc(GaussianNB(), X, y, return_times=True)
    wanted = model_selection.learning_curve(GaussianNB(), X, y, shuffle=True)
    assert_array_equal(sizes, wanted[0])
    assert_allclose([train[-1], test[-1]], [wanted[1][-1], wanted[2][-1]])
    assert [each.shape for each in times] == [(5, 5)] * 2
    with pytest.raises(ValueError, match="from 1 to 2,400"):
        learning_curve_ooc(GaussianNB(), X, y, train_sizes=[10, 5000])


def test_weights_in_the_data_pass_a_transformer_that_takes_none():
    X, y = blobs(200)
    loader = oocml.DataLoader({"X": X, "y": y, "sample_weight": (weights := 1.0 + y)})
    steps = make_pipeline(Incremental(MinMaxScaler()), Incremental(GaussianNB())).fit(loader)
    wanted = make_pipeline(MinMaxScaler(), GaussianNB()).fit(
        X, y, gaussiannb__sample_weight=weights
    )
    assert_allclose(steps.predict_proba(loader), wanted.predict_proba(X))
    with pytest.raises(ValueError, match="takes no sample_weight"):
        Incremental(MinMaxScaler()).fit(X, sample_weight=weights)


def test_partial_fit_goes_on_where_fit_ended(accelerate):
    X, y = blobs(1200, 3)
    loader, model = oocml.DataLoader((X, y), 100), scaled_sgd(random_state=0, alpha=0.01)
    at_once = Incremental(model, epochs=3, accelerate=accelerate).fit(loader).estimator_
    in_turns = Incremental(model, accelerate=accelerate).partial_fit(loader)
    in_turns = in_turns.set_params(epochs=2).partial_fit(loader)
    assert_allclose(in_turns.estimator_[-1].coef_, at_once[-1].coef_)
    assert in_turns.epochs_ == 3


def test_partial_fit_keeps_the_earlier_steps_and_the_classes_of_a_fitted_model():
    X, y = blobs(1200, 3)
    fitted = make_pipeline(StandardScaler(), SGDClassifier(shuffle=False)).fit(X, y)
    loader = oocml.DataLoader((X[y == 1].astype(np.float32), y[y == 1]), shuffle=False)
    further = Incremental(fitted).partial_fit(loader).estimator_
    assert further[-1].t_ == fitted[-1].t_ + y.sum()
    fitted[-1].partial_fit(
        fitted[0].transform(X[y == 1].astype(np.float32)).astype(float), y[y == 1]
    )
    assert_allclose(further.decision_function(X), fitted.decision_function(X))
    with pytest.raises(ValueError, match="holds 2"):
        Incremental(fitted).partial_fit(X, y + 1)
    assert not hasattr(Incremental(Ridge()), "partial_fit")


def noisy_ids(n=900):
    rng = np.random.default_rng(0)
    users = [f"u{number}" for number in rng.integers(300, size=n)]
    return pd.DataFrame({"user": users, "x": rng.normal(size=n)}), rng.normal(size=n)


class LeaveOneOutMean(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.total_, self.n_ = y.sum(), len(y)
        return self

    def transform(self, X):
        return np.full((len(X), 1), self.total_ / self.n_)

    def fit_transform(self, X, y):
        return ((self.fit(X, y).total_ - y) / (self.n_ - 1))[:, None]


def target_encoder():
    has_shuffle = TargetEncoder().get_params().get("shuffle") is True
    return TargetEncoder(**{"shuffle": False} if has_shuffle else {"cv": model_selection.KFold(5)})


ENCODERS = {
    "alone": target_encoder,
    "then scaled": lambda: make_pipeline(target_encoder(), StandardScaler()),
    "in a branch": lambda: make_column_transformer(
        (target_encoder(), ["user"]), remainder="passthrough"
    ).set_output(transform="pandas"),
    "of one's own": LeaveOneOutMean,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ENCODERS)
def test_fit_transform_keeps_a_rows_own_target_out(name, tmp_path):
    X, y = noisy_ids()
    X = X if name == "in a branch" else X[["user"]]
    reference = ENCODERS[name]()
    expected, model = reference.fit_transform(X, y), Incremental(ENCODERS[name]())
    at_once = model.fit_transform(X, y)
    assert type(at_once) is type(expected)
    assert_allclose(at_once, expected, atol=1e-12)
    loader = oocml.DataLoader((X, y), 64, shuffle=True)
    lazy = pickle.loads(pickle.dumps(model.fit_transform(loader).data))
    rows = [700, 3, 41]
    assert_allclose(lazy[rows].load()[0], np.asarray(expected)[rows], atol=1e-12)
    stored = oocml.open(model.fit_transform(loader, out=tmp_path / "a.npy"))
    assert_allclose(stored.load(), expected, atol=1e-12)
    assert_allclose(model.transform(X), reference.transform(X), atol=1e-12)


def test_fit_transform_refuses_encodings_that_a_sampler_left_out():
    imblearn = pytest.importorskip("imblearn")
    sampler, (X, y) = imblearn.under_sampling.RandomUnderSampler(), noisy_ids()
    model = Incremental(imblearn.pipeline.make_pipeline(sampler, TargetEncoder()))
    with pytest.raises(ValueError, match="after a sampler"):
        model.fit_transform(X[["user"]], y > 1)
