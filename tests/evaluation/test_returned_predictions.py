"""`return_predictions`, and the plots that are drawn from its table."""

import gc
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, model_selection
from sklearn.cluster import MiniBatchKMeans
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Discriminant
from sklearn.linear_model import Ridge, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import oocml

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 2))
AMOUNT = X @ [1, 2] + RNG.normal(size=600)
LABEL = np.where(AMOUNT > 1.5, "yes", "no")
THREE = np.digitize(AMOUNT, [-1, 1])
WEIGHTS = RNG.random(600)
NASTY = "$\\oops$"


def run(model, y, data=X, **options):
    options = {"cv": oocml.KFold(2), "return_predictions": True, **options}
    return oocml.cross_validate_ooc(model, data, y, **options)


def drawn(plot, *args, **options):
    ax = Figure().subplots()
    assert plot(*args, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_table_has_the_out_of_fold_predictions():
    cv = model_selection.KFold(3, shuffle=True, random_state=0)
    table = run(GaussianNB(), LABEL, cv=cv).predictions.load()
    assert table.columns.tolist() == ["row", "fold", "y", "prediction", "proba_no", "proba_yes"]
    for fold, (_, test) in enumerate(cv.split(X)):
        assert_array_equal(table["row"][table["fold"] == fold], test)
    table = table.sort_values("row")
    wanted = model_selection.cross_val_predict(
        GaussianNB(), X, LABEL, cv=cv, method="predict_proba"
    )
    assert_allclose(table[["proba_no", "proba_yes"]], wanted, atol=1e-7)
    assert table["y"].tolist() == LABEL.tolist()
    assert table["prediction"].tolist() == np.where(wanted[:, 1] > 0.5, "yes", "no").tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "column"),
    [
        (Discriminant(), "proba_yes"),
        (RidgeClassifier(), "decision"),
        (SGDClassifier(loss="modified_huber"), "decision"),  # it clips its probabilities
    ],
)
def test_the_scores_follow_from_the_table(model, column):
    cv = model_selection.ShuffleSplit(2, test_size=0.6, random_state=0)
    options = {"scoring": ["accuracy", "roc_auc"], "params": {"sample_weight": WEIGHTS}}
    if isinstance(model, Discriminant):
        del options["params"]
    result = run(model, LABEL, cv=cv, epochs=2, **options)
    assert ("decision" in result.predictions.columns) == (column == "decision")
    for fold, rows in result.predictions.load().groupby("fold"):
        weights = {"sample_weight": rows.get("sample_weight")}
        accuracy = metrics.accuracy_score(rows["y"], rows["prediction"], **weights)
        area = metrics.roc_auc_score(rows["y"], rows[column], **weights)
        assert_allclose([accuracy, area], [result[f"test_{m}"][fold] for m in options["scoring"]])
    plain = run(model, LABEL, cv=cv, epochs=2, return_predictions=False, **options)
    assert (plain.passes, plain.predictions) == (result.passes, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "columns"),
    [
        (Ridge(), np.c_[AMOUNT, -AMOUNT], "y_0 y_1 prediction_0 prediction_1"),
        (RidgeClassifier(), THREE, "y prediction decision_0 decision_1 decision_2"),
        (MiniBatchKMeans(2), None, "prediction"),
        (
            KNeighborsClassifier(),
            np.c_[THREE > 0, THREE > 1].astype(int),
            "y_0 y_1 prediction_0 prediction_1 proba_0_0 proba_0_1 proba_1_0 proba_1_1",
        ),
    ],
)
def test_each_output_and_class_has_a_column(model, y, columns):
    result = run(model, y, epochs=1)
    assert result.predictions.columns == ["row", "fold", *columns.split()]
    assert len(result.predictions) == 600
    told = oocml.explain(model, X, y, cv=oocml.KFold(2), epochs=1, return_predictions=True)
    assert told.passes_depend_on or told.passes == result.passes


@pytest.mark.slow
def test_kept_columns_are_saved_and_outlast_their_file(tmp_path):
    kept = pd.DataFrame(
        {
            "id": [None] * 300 + [f"n{row}" for row in range(300)],
            "kind": pd.Categorical(RNG.choice(["a", "b"], 600)),
            "when": pd.date_range("2024", periods=600, tz="Europe/Oslo"),
            "a": X[:, 0],
        }
    )
    kept.assign(b=X[:, 1], label=LABEL).to_parquet(path := tmp_path / "rows.parquet")
    view = oocml.open(path, X=["a", "b"], y="label")[::-1]
    result = run(GaussianNB(), None, view, keep=list(kept))
    wanted = pd.read_parquet(path)[::-1][list(kept)].reset_index(drop=True)
    path.unlink()
    saved = pd.read_parquet(oocml.save(result.predictions, tmp_path / "predictions.parquet"))
    saved = saved.sort_values("row", ignore_index=True)
    pd.testing.assert_frame_equal(saved[list(kept)], wanted, check_dtype=False)
    assert saved["kind"].dtype == "category"


@pytest.mark.slow
def test_refusals_come_before_training():
    table = pd.DataFrame({"a": X[:, 0], "row": X[:, 1]})
    with pytest.raises(ValueError, match="Add return_predictions=True"):
        run(Ridge(), AMOUNT, table, keep="a", return_predictions=False)
    with pytest.raises(ValueError, match="'row' is for a column of the predictions"):
        run(Ridge(), AMOUNT, table, keep="row")
    with pytest.raises(ValueError, match="Run it with return_predictions=True"):
        run(Ridge(), AMOUNT, return_predictions=False).plot("residuals")
    with pytest.raises(ValueError, match=r"Choose from \['scores', 'residuals'\]"):
        run(Ridge(), AMOUNT).plot("roc")


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="It reads Linux's list of maps.")
def test_scratch_lasts_as_long_as_a_view_and_a_pickle_holds_the_rows(tmp_path):
    def is_mapped():
        gc.collect()
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    rows = RNG.normal(size=(50_000, 1))
    result = run(Ridge(), None, oocml.DataLoader((rows, rows[:, 0]), scratch=tmp_path))
    stored, view = pickle.dumps(result), result.predictions
    del result
    assert is_mapped()
    wanted = view.load()
    del view
    assert not is_mapped()
    assert not list(tmp_path.iterdir())
    assert pickle.loads(stored).predictions.load().equals(wanted)
    assert len(stored) < 1.1 * wanted.memory_usage(index=False).sum()


@pytest.mark.slow
def test_workers_and_a_resumed_run_give_the_same_table(tmp_path):
    loader = oocml.DataLoader((X, LABEL), memory="40kB")
    wanted = run(GaussianNB(), None, loader, checkpoint=tmp_path).predictions.load()
    resumed = run(GaussianNB(), None, loader, checkpoint=tmp_path)
    assert resumed.passes == 0
    assert resumed.predictions.load().equals(wanted)
    with parallel_config(backend="threading"):
        assert run(GaussianNB(), None, loader, n_jobs=2).predictions.load().equals(wanted)


@pytest.mark.slow
def test_the_plots_of_a_classifier_are_scikit_learns():
    result = run(GaussianNB(), LABEL, cv=oocml.Holdout(), params={"sample_weight": WEIGHTS})
    rows = result.predictions.load()
    y, chances, weights = rows["y"] == "yes", rows["proba_yes"], rows["sample_weight"]
    roc = drawn(result.plot, "roc").lines[0].get_xydata()
    assert_allclose(metrics.auc(*roc.T), metrics.roc_auc_score(y, chances, sample_weight=weights))
    wanted = metrics.average_precision_score(~y, -chances, sample_weight=weights)
    assert legend(drawn(result.plot, "precision_recall", pos_label="no")) == [f"AP = {wanted:.3f}"]
    counts = metrics.confusion_matrix(rows["y"], rows["prediction"], sample_weight=weights)
    assert_allclose(drawn(result.plot, "confusion").images[0].get_array(), counts)
    with pytest.raises(ValueError, match="pos_label is one of"):
        result.plot("roc", pos_label=1, ax=Figure().subplots())


@pytest.mark.slow
def test_plots_of_many_rows_stay_small_and_true():
    rows = RNG.normal(size=(60_000, 1))
    y = RNG.random(60_000) < 1 / (1 + np.exp(1 - 2 * rows[:, 0]))
    result = run(Discriminant(), y, rows, scoring="roc_auc")
    for line, score in zip(drawn(result.plot, "roc").lines, result["test_score"], strict=True):
        assert len(line.get_xdata()) < 10_000
        assert metrics.auc(*line.get_xydata().T) == pytest.approx(score, abs=1e-4)
    predicted, observed = drawn(result.plot, "calibration").lines[1].get_xydata().T
    table = result.predictions.load()
    assert len(predicted) == 10
    assert_allclose(observed, predicted, atol=0.04)
    assert table["proba_True"].min() < predicted[0] < predicted[-1] < table["proba_True"].max()
    points = drawn(run(Ridge(), 2 * rows[:, 0], rows).plot, "residuals").collections[0]
    assert len(points.get_offsets()) == 2000
    assert_allclose(points.get_offsets()[:, 1], 0, atol=1e-3)


@pytest.mark.slow
def test_a_comparison_shows_every_model_and_metric():
    models = {NASTY: GaussianNB(), "ridge": RidgeClassifier()}
    scoring = {"right": "accuracy", "<f1>": "f1_macro"}
    result = oocml.compare_ooc(models, X, THREE, cv=2, scoring=scoring, return_predictions=True)
    table = result.summary()
    assert_allclose(table["test_<f1>"], [result[name]["test_<f1>"].mean() for name in table.index])
    assert all(name in result._repr_html_() for name in ("by right", "By &lt;f1&gt;"))
    assert list(result.predictions) == list(models)
    assert len(legend(drawn(result.plot, "roc"))) == 6
    assert len(legend(drawn(result.plot, "calibration", pos_label=2))) == 2  # ridge has none
    assert len(result.plot("confusion")) == 2
    scores, differences, *others = result.plot().figure.axes
    pyplot.close("all")
    assert_allclose(scores.lines[1].get_xdata(orig=False), table["mean"])
    assert_allclose(differences.lines[1].get_xdata(orig=False), table["difference"])
    assert others[0].get_xlabel() == "<f1>"


@pytest.mark.slow
def test_importances_and_partial_dependence_know_their_columns():
    table = pd.DataFrame({"weak": X[:, 0], NASTY: X[:, 1], "flag": X[:, 0] > 0})
    model = Ridge().fit(table, AMOUNT)
    found = pickle.loads(pickle.dumps(oocml.permutation_importance_ooc(model, table, AMOUNT)))
    assert found.feature_names == list(table)
    assert found.summary().index.tolist() == [NASTY, "weak", "flag"]
    widths = [bar.get_width() for bar in drawn(found.plot).patches]
    assert_allclose(widths, np.sort(found.importances_mean)[::-1])
    curve = oocml.partial_dependence_ooc(model, table, [NASTY], grid_resolution=3, kind="both")
    lines = drawn(curve.plot).lines
    assert len(lines) == 51
    assert_allclose(lines[-1].get_xydata(), np.c_[curve.grid_values[0], curve.average[0]])
    both = oocml.partial_dependence_ooc(model, table, ["weak", "flag"], grid_resolution=3)
    ax = drawn(both.plot)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("weak", "flag")
    assert_allclose(ax.collections[0].get_array(), both.average[0].T)


def test_periods_and_intervals_are_kept_as_text():
    months = pd.Series(pd.date_range("2024-01-01", periods=600).to_period("M")).mask(X[:, 0] > 2)
    frame = pd.DataFrame({"x": X[:, 0], "month": months, "band": pd.cut(X[:, 1], [-1, 0, 1])})
    model = make_pipeline(make_column_transformer(("passthrough", ["x"])), Ridge())
    table = run(model, AMOUNT, frame, keep=["month", "band"]).predictions.load()
    for name in ("month", "band"):
        assert table[name].dropna().tolist() == list(map(str, frame[name].dropna()))
        assert_array_equal(table[name].isna(), frame[name].isna())


def test_decisions_between_pairs_are_not_taken_for_those_of_classes(tmp_path):
    model, pairs = SVC(decision_function_shape="ovo"), ["0_vs_1", "0_vs_2", "1_vs_2"]
    result = run(model, THREE)
    first = result.predictions[:300].load()[[f"decision_{pair}" for pair in pairs]]
    assert_allclose(first, model.fit(X[300:], THREE[300:]).decision_function(X[:300]))
    with pytest.raises(ValueError, match="roc"):
        result.plot("roc")
    path = oocml.Incremental(model).fit(X, THREE).decision_function(X, out=tmp_path / "d.csv")
    assert list(pd.read_csv(path)) == [f"prediction_{pair}" for pair in pairs]
