"""scikit-learn's requests for metadata are followed or refused."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from tests.doubles import blobs


def run(model, X, y, **options):
    loader = oocml.DataLoader((X, y), 50)
    return oocml.cross_val_score_ooc(model, loader, cv=2, epochs=1, **options)


def test_metadata_requests_are_followed_or_refused():
    X, y = blobs(600)
    weights = {"sample_weight": 1.0 + np.random.default_rng(0).integers(40, size=600)}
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
