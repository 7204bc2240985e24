"""Comparing models, segments, predictions with ids, checkpoints and further training."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics, model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Discriminant
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import oocml
from oocml.engine.resuming import checkpoints
from tests.doubles import Recording, blobs, scaled_sgd

X, y = blobs(1200, 3)
TABLE = pd.DataFrame(X, columns=list("abc")).assign(
    id=[f"no {row}" for row in range(1200)],
    region=np.array(["north", "south", None])[np.arange(1200) % 7 // 3],
    label=np.where(y, "yes", "no"),
)
MODEL = make_pipeline(make_column_transformer(("passthrough", list("abc"))), Discriminant())


@pytest.fixture(params=["parquet", "csv"])
def path(request, tmp_path):
    getattr(TABLE, f"to_{request.param}")(path := tmp_path / f"a.{request.param}", index=False)
    return path


def test_a_comparison_has_each_models_own_result_from_shared_passes():
    lasts = [LogisticRegression(), RidgeClassifier(), Discriminant(), GaussianNB(), BernoulliNB()]
    models = {type(last).__name__: make_pipeline(StandardScaler(), last) for last in lasts}
    X, y = blobs(30_000)
    together, rows_alone = oocml.compare_ooc(models, source := Recording(X), y, cv=3), []
    for name, model in models.items():
        alone = oocml.cross_validate_ooc(model, own := Recording(X), y, cv=3)
        assert_allclose(together[name]["test_score"], alone["test_score"], atol=1e-3)
        rows_alone.append(own.rows_read)
    assert source.rows_read <= max(rows_alone) + 1.01 * len(X)


def test_a_comparison_ranks_by_paired_differences():
    models = {"<b>none</b>": DummyClassifier(), "bayes": GaussianNB(), "linear": Discriminant()}
    result = oocml.compare_ooc(models, X, y, scoring=["accuracy", "roc_auc"], by=X[:, 0] > 3)
    table = result.summary(metric="roc_auc")
    assert (table.index[-1], table["rank"].tolist()) == ("<b>none</b>", [1, 2, 3])
    assert table["fitted"].to_dict() == dict(zip(models, ["exact", "epochs", "exact"], strict=True))
    gaps = result[table.index[1]]["test_roc_auc"] - result[table.index[0]]["test_roc_auc"]
    scale = np.sqrt(gaps.var(ddof=1) * (1 / 5 + 1 / 4))
    assert_allclose(
        table.iloc[1][["low", "high"]].tolist(), stats.t.interval(0.95, 4, gaps.mean(), scale)
    )
    assert "<b>none" not in result._repr_html_()
    assert [label.get_text() for label in result.plot(metric="roc_auc").get_yticklabels()] == list(
        table.index
    )
    assert result.segments["test_roc_auc"].columns.tolist() == list(models)
    with pytest.raises(ValueError, match="all be classifiers"):
        oocml.compare_ooc({"a": Ridge(), "b": GaussianNB()}, X, y)


def test_segments_score_their_out_of_fold_predictions(path):
    view = oocml.open(
        path,
        y="label",
        drop=["region", "id"],
        **{"na_values": [""]} if path.suffix == ".csv" else {},
    )
    weights, scoring = 1.0 + np.arange(1200) % 3, ["roc_auc", "neg_log_loss", "accuracy"]
    model = LogisticRegression(tol=1e-10, solver="newton-cholesky")
    params = {"sample_weight": weights}
    found = oocml.cross_validate_ooc(
        model, view, by="Region", scoring=scoring, params=params
    ).segments
    chances = model_selection.cross_val_predict(model, X, y, method="predict_proba", params=params)[
        :, 1
    ]
    assert (found.index.name, len(found)) == ("region", 3)
    for place, (_, part) in enumerate(TABLE.groupby("region", dropna=False)):
        own, p, options = y[part.index], chances[part.index], {"sample_weight": weights[part.index]}
        expected = [
            metrics.roc_auc_score(own, p, **options),
            -metrics.log_loss(own, p, **options),
            metrics.accuracy_score(own, p > 0.5, **options),
        ]
        assert_allclose(found.iloc[place].tolist(), [len(part), *expected], atol=1e-6)


def test_segments_of_one_class_and_of_rows_never_tested():
    by, cv = np.where(np.arange(1200) < 100, -1, y), oocml.TimeSeriesSplit(3)
    found = oocml.cross_validate_ooc(
        GaussianNB(), X, y, cv=cv, by=by, scoring=["roc_auc", "neg_log_loss"]
    ).segments
    assert (found.index.tolist(), found["n"].sum()) == ([0, 1], 900)
    assert found["test_roc_auc"].isna().all()
    assert found["test_neg_log_loss"].notna().all()
    with pytest.raises(ValueError, match="make_scorer"):
        oocml.cross_validate_ooc(GaussianNB(), X, y, by=by, scoring=lambda model, X, y: 0)


@pytest.mark.parametrize("drop", [None, ["id"]])
@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet", ".h5"])
def test_kept_columns_stand_beside_their_predictions(path, drop, suffix):
    rows, out = np.arange(1200)[::-3], suffix and path.with_name(f"out{suffix}")
    view = oocml.concat([oocml.open(path, y="label", drop=drop)] * 2)[rows].map(lambda batch: batch)
    fitted = oocml.Incremental(MODEL).fit(view)
    found = fitted.predict_proba(view, out=out, keep=["id", "label"])
    if suffix == ".h5":
        with h5py.File(out) as file:
            ids, chances, labels = (
                file["id"].asstr()[:],
                file["prediction"][:],
                file.attrs["classes"],
            )
    elif suffix == ".parquet":
        table, labels = pd.read_parquet(out), pq.read_schema(out).metadata[b"classes"]
        ids, chances = table["id"], np.stack(table["prediction"])
    else:
        table, labels = pd.read_csv(out) if suffix else found, '["no", "yes"]'
        assert list(table) == ["id", "label", "prediction_no", "prediction_yes"]
        ids, chances = table["id"], table.iloc[:, 2:]
    assert_array_equal(ids, TABLE["id"][rows])
    assert_allclose(chances, fitted.estimator_.predict_proba(view["X"].load()))
    assert json.loads(labels) == ["no", "yes"]


def test_an_unknown_column_is_refused_before_training(path):
    with pytest.raises(KeyError, match="no column 'name' for keep"):
        oocml.cross_val_predict_ooc(MODEL, oocml.open(path, y="label"), keep="name")


def stacked():
    members = [
        ("a", CalibratedClassifierCV(scaled_sgd(), cv=2)),
        ("b", HistGradientBoostingClassifier(max_iter=2)),
    ]
    encode = make_column_transformer(
        (TargetEncoder(cv=2), ["region"]), ("passthrough", list("abc"))
    )
    return make_pipeline(encode, StackingClassifier(members, cv=2))


CALLS = {
    "validate": lambda loader, **run: (
        oocml.cross_validate_ooc(
            stacked(), loader, cv=2, by="region", scoring="neg_log_loss", **run
        ).segments
    ),
    "predict": lambda loader, **run: oocml.cross_val_predict_ooc(
        stacked(), loader, cv=2, method="predict_proba", **run
    ),
    "curve": lambda loader, **run: oocml.learning_curve_ooc(MODEL, loader, cv=2, **run)[2],
    "fit": lambda loader, **run: (
        oocml.Incremental(stacked(), **run).fit(loader).predict_proba(loader)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_run_that_is_killed_at_every_save_ends_as_it_would_have(name, tmp_path, monkeypatch):
    loader, call = oocml.DataLoader((TABLE, TABLE["label"]), 400), CALLS[name]
    expected, save = call(loader, epochs=2), checkpoints.Checkpoint.save
    n_saves = 0

    def save_and_die(checkpoint, learner):
        nonlocal n_saves
        save(checkpoint, learner)
        n_saves += 1
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoint, "save", save_and_die)
    for _ in range(100):
        try:
            found = call(loader, epochs=2, checkpoint=tmp_path)
            break
        except KeyboardInterrupt:
            pass
    assert n_saves > 1
    assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="epochs"):
        call(loader, epochs=3, checkpoint=tmp_path)


def test_a_checkpoint_holds_no_data_and_keeps_scores_under_another_layout(tmp_path, monkeypatch):
    X, y = blobs(20_000)
    model = TransformedTargetRegressor(Ridge(), transformer=StandardScaler())
    options = {"checkpoint": tmp_path, "return_estimator": True, "random_state": None}
    sizes, save = [], checkpoints.Checkpoint.save
    monkeypatch.setattr(
        checkpoints.Checkpoint,
        "save",
        lambda self, run: (save(self, run), sizes.append(self.path.stat().st_size)),
    )
    first = oocml.cross_validate_ooc(model, X, y, **options)
    assert max(sizes) < y.nbytes
    monkeypatch.setattr(checkpoints, "LAYOUT", -1)
    again = oocml.cross_validate_ooc(model, X, y, **options)
    assert again.passes == 0
    assert_array_equal(again["test_score"], first["test_score"])
    assert_array_equal(again["estimator"][0].predict(X), first["estimator"][0].predict(X))


@pytest.mark.usefixtures("either_size")
def test_partial_fit_goes_on_where_fit_ended():
    loader, model = oocml.DataLoader((X, y), 100), scaled_sgd(random_state=0, alpha=0.01)
    at_once = oocml.Incremental(model, epochs=3).fit(loader).estimator_
    in_turns = oocml.Incremental(model).partial_fit(loader).set_params(epochs=2).partial_fit(loader)
    assert_allclose(in_turns.estimator_[-1].coef_, at_once[-1].coef_)
    assert in_turns.epochs_ == 3


def test_partial_fit_keeps_the_earlier_steps_and_the_classes_of_a_fitted_model():
    fitted = make_pipeline(StandardScaler(), SGDClassifier(shuffle=False)).fit(X, y)
    loader = oocml.DataLoader((X[y == 1].astype(np.float32), y[y == 1]), shuffle=False)
    further = oocml.Incremental(fitted).partial_fit(loader).estimator_
    assert further[-1].t_ == fitted[-1].t_ + y.sum()
    fitted[-1].partial_fit(
        fitted[0].transform(X[y == 1].astype(np.float32)).astype(float), y[y == 1]
    )
    assert_allclose(further.decision_function(X), fitted.decision_function(X))
    with pytest.raises(ValueError, match="holds 2"):
        oocml.Incremental(fitted).partial_fit(X, y + 1)
    assert not hasattr(oocml.Incremental(Ridge()), "partial_fit")
