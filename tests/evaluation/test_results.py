"""Summaries, displays and plots."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline

import oocml
from oocml.callbacks import History
from tests.doubles import blobs, scaled_sgd

NASTY = "<script>$\\oops$&"


def drawn(plot, *args):
    ax = Figure().subplots()
    assert plot(*args, ax=ax) is ax
    ax.figure.draw_without_rendering()
    return ax


def test_the_interval_is_corrected_for_overlapping_training_sets():
    result = oocml.cross_validate_ooc(GaussianNB(), *blobs(500), scoring=["f1"])
    scores = result["test_f1"]
    error = np.sqrt(scores.var(ddof=1) * (1 / 5 + 100 / 400))
    wanted = [scores.mean(), scores.std(), *stats.t.interval(0.95, 4, scores.mean(), error)]
    assert_allclose(result.summary().loc["test_f1"], wanted)
    assert "Nadeau and Bengio" in result.summary().attrs["method"]
    assert_allclose(drawn(result.plot).lines[0].get_xdata(), scores)
    holdout = oocml.cross_validate_ooc(GaussianNB(), *blobs(500), cv=oocml.Holdout())
    assert "jackknife" in holdout.summary().attrs["method"]
    drawn(holdout.plot)


def test_users_text_stays_text():
    model, data = Pipeline([(NASTY, GaussianNB())]), blobs(200)
    result = oocml.cross_validate_ooc(model, *data, scoring={NASTY: "f1"})
    grid = {f"{NASTY}__var_smoothing": [1, NASTY]}
    with pytest.warns(match="fits failed"):
        search = oocml.GridSearchCV(model, grid, scoring={NASTY: "f1"}, refit=NASTY).fit(*data)
    for html in (
        result._repr_html_(),
        search._repr_mimebundle_()["text/html"],
        oocml.explain(model, *data)._repr_html_(),
    ):
        assert NASTY not in html
        assert "&lt;script&gt;" in html
    drawn(result.plot)
    drawn(search.plot)


def test_a_searchs_summary_and_plots_show_its_scores():
    grid = {"var_smoothing": [10, 1e-3, 1], "priors": [None, [0.2, 0.8]]}
    search = oocml.GridSearchCV(GaussianNB(), grid, cv=3).fit(*blobs(600))
    means = search.cv_results_["mean_test_score"]
    assert_allclose(search.summary()["mean"], np.sort(means)[::-1])
    assert search.summary().index[0] == search.best_index_
    table = means.reshape(2, 3)[:, [1, 2, 0]]
    assert_allclose(drawn(search.plot).images[0].get_array(), table)
    line = drawn(search.plot, "var_smoothing").lines[0]
    assert_allclose(line.get_xydata(), np.c_[[1e-3, 1, 10], table.max(axis=0)])
    with pytest.raises(ValueError, match="one or two of the parameters"):
        search.plot("smoothing")


@pytest.mark.slow
def test_curves():
    loader, history = oocml.DataLoader(blobs(1800), 100), History(every=2)
    space = {
        "sgdclassifier__alpha": stats.loguniform(1e-4, 1),
        "sgdclassifier__l1_ratio": stats.uniform(),
    }
    search = oocml.HalvingRandomSearchCV(scaled_sgd(), space, n_candidates=14, cv=2, epochs=1)
    assert len(drawn(search.fit(loader).plot).lines) == 14
    assert len(drawn(search.plot, list(space)).collections[0].get_offsets()) == 14
    curve = oocml.learning_curve_ooc(scaled_sgd(), loader, cv=2, epochs=1, callbacks=[history])
    assert_allclose(drawn(curve.plot).lines[1].get_ydata(), curve.summary()["mean_test_score"])
    assert sum(len(line.get_xdata()) for line in drawn(history.plot).lines) > 10


MISSING = """
import sys
class Blocker:
    def find_spec(self, name, *_):
        if name in ("matplotlib", "torch", "tensorboard", "numba", "zarr", "fsspec"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Blocker())
import oocml, pytest, os
from sklearn.linear_model import SGDClassifier
X, y = [[0.0], [1.0]] * 10, [0, 1] * 10
os.mkdir("a.zarr"), open("a.zarr/zarr.json", "w").close()
for extra, use in {
    "plot": lambda: oocml.cross_validate_ooc(SGDClassifier(), X, y, epochs=1).plot(),
    "fast": lambda: oocml.cross_validate_ooc(SGDClassifier(), X, y, accelerate=True),
    "torch": lambda: oocml.torch.TorchClassifier(),
    "tensorboard": lambda: oocml.callbacks.TensorBoard("logs"),
    "zarr": lambda: oocml.open("a.zarr"),
    "remote": lambda: oocml.open("memory://a.parquet"),
}.items():
    with pytest.raises(ImportError, match=rf"oocml\\[{extra}\\]"):
        use()
"""


@pytest.mark.slow
def test_each_missing_extra_is_named(tmp_path):
    subprocess.run([sys.executable, "-c", MISSING], cwd=tmp_path, check=True)
