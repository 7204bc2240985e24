"""Scores for each segment of the rows, as `by=` gives them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics, model_selection
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import oocml
from tests.doubles import blobs, regions

X, y = blobs(1200, 3)
TABLE = regions()


@pytest.fixture(params=["parquet", "csv"])
def path(request, tmp_path):
    getattr(TABLE, f"to_{request.param}")(path := tmp_path / f"a.{request.param}", index=False)
    return path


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
