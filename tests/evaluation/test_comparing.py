"""`compare_ooc` gives each model its own result, and ranks them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Discriminant
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml.callbacks import History
from tests.doubles import Recording, blobs

X, y = blobs(1200, 3)


@pytest.mark.slow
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


def test_each_compared_model_fills_its_own_callbacks():
    own, shared = [History(every=1), History(every=1)], History(every=1)
    models = {
        f"{n} epochs": oocml.Incremental(SGDClassifier(), epochs=n, callbacks=[history])
        for n, history in zip((1, 3), own, strict=True)
    }
    rows = np.random.default_rng(0).normal(size=(60, 2))
    oocml.compare_ooc(models, rows, rows[:, 0] > 0, cv=2, callbacks=[shared])
    assert [len(each.records_) for each in (*own, shared)] == [4, 12, 16]
