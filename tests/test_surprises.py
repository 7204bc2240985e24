"""Models that would stream into a wrong score, and so are followed, refused or warned of."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

import oocml
from tests.doubles import blobs

CODES = np.random.default_rng(0).integers(40, size=600)


def run(model, X=None, y=CODES % 2, **options):
    loader = oocml.DataLoader((pd.DataFrame({"c": CODES}) if X is None else X, y), 50)
    return oocml.cross_val_score_ooc(model, loader, cv=2, epochs=1, **options)


def test_xgboost_gets_its_categories():
    model = XGBClassifier(n_estimators=8, max_depth=2, enable_categorical=True, n_jobs=1)
    X = pd.DataFrame({"c": pd.Categorical(CODES)})
    assert run(model, X).tolist() == cross_val_score(model, X, CODES % 2, cv=2).tolist()
    by_batch = FunctionTransformer(lambda X: X.astype("category"))
    with pytest.raises(ValueError, match="same categories"):
        run(make_pipeline(by_batch, model))
    model, X = model.set_params(feature_types=["c"]), CODES[:, None] * 1.0
    assert run(model, X).tolist() == cross_val_score(model, X, CODES % 2, cv=2).tolist()


@pytest.mark.parametrize("parent", [Pipeline, XGBClassifier, SGDClassifier])
def test_a_subclasss_own_fit_is_not_skipped_in_silence(parent):
    class Own(parent):
        def fit(self, X, y):
            return super().fit(X, 1 - y)

    model = Own([("m", SGDClassifier())]) if parent is Pipeline else Own()
    X, y = blobs(300)
    assert oocml.cross_val_score_ooc(model, X, y).max() < 0.5


def test_metadata_requests_are_followed_or_refused():
    (X, y), weights = blobs(600), {"sample_weight": 1.0 + CODES}
    wanted = run(SGDClassifier(), X, y, params=weights)
    with config_context(enable_metadata_routing=True):
        agreeing = SGDClassifier().set_fit_request(sample_weight=True)
        assert run(agreeing, X, y, params=weights).tolist() == wanted.tolist()
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        for model, scoring in [
            (SGDClassifier().set_fit_request(sample_weight=False), None),
            (make_pipeline(scaler, SGDClassifier()), None),
            (agreeing, get_scorer("f1").set_score_request(sample_weight=False)),
        ]:
            with pytest.raises(ValueError, match="does not route metadata"):
                run(model, X, y, params=weights, scoring=scoring)


@pytest.mark.filterwarnings("ignore:DictVectorizer has no streamed fit")
def test_rows_that_are_dicts():
    rows = [{"parity": str(code % 2)} for code in CODES]
    model = make_pipeline(DictVectorizer(), SGDClassifier())
    with pytest.raises(TypeError, match="dtype=object"):
        run(model, rows)
    assert run(model, np.array(rows, dtype=object)).min() == 1
