"""What cannot work is refused, or warned of, before any features are read."""

import errno
import tempfile

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier, SGDClassifier, SGDRegressor
from sklearn.metrics import confusion_matrix, f1_score, make_scorer, mean_squared_error
from sklearn.multioutput import MultiOutputRegressor

import oocml
from oocml.sources.staging import scratch
from tests.doubles import Recording, blobs, scaled_sgd


@pytest.fixture
def X():
    X = Recording(blobs(30_000, 2)[0])
    yield X
    assert not X.rows_read


Y = np.arange(30_000) % 2


def read_only(*args, **options):
    raise PermissionError(errno.EROFS, "Read-only file system")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ((tempfile, "TemporaryFile", read_only), "Read-only"),
        ((scratch, "free_bytes", lambda _: 10), "10 B"),
    ],
    ids=["read-only", "full"],
)
def test_scratch_that_cannot_hold_the_predictions(X, fault, words, tmp_path, monkeypatch):
    monkeypatch.setattr(*fault)
    loader, model = oocml.DataLoader((X, Y), scratch=tmp_path), scaled_sgd()
    for call in (
        lambda: oocml.cross_validate_ooc(model, loader, cv=2, scoring="roc_auc"),
        lambda: oocml.GridSearchCV(model, {}, cv=2, scoring="roc_auc").fit(loader),
        lambda: oocml.learning_curve_ooc(model, loader, cv=2, scoring="average_precision"),
        lambda: oocml.cross_val_predict_ooc(model, loader, out=tmp_path / "out.npy"),
    ):
        with pytest.raises(OSError, match=f"{tmp_path}: .*{words}.*scratch="):
            call()


def test_a_test_fold_that_lacks_a_class_for_roc_auc(X):
    y = np.r_[2, 2, Y[2:]]
    options = {"cv": oocml.KFold(2), "scoring": "roc_auc_ovr"}
    with pytest.raises(ValueError, match="needs every class.*fold 1 lacks 2"):
        oocml.cross_validate_ooc(scaled_sgd(), X, y, **options)
    told = oocml.explain(scaled_sgd(), X, y, error_score=np.nan, **options).warnings
    assert any("fold 1 lacks 2, so it has no score" in each for each in told)
    told = oocml.explain(scaled_sgd(), X, y == 2, cv=oocml.KFold(2), scoring="roc_auc").warnings
    assert any("fold 1 lacks True, so it has no score" in each for each in told)


@pytest.mark.parametrize(
    ("model", "y", "scorer"),
    [
        (SGDClassifier(), Y, make_scorer(f1_score, average=None)),
        (SGDClassifier(), Y, make_scorer(confusion_matrix)),
        (SGDRegressor(), Y, make_scorer(lambda y, predicted: abs(y - predicted))),
        (
            MultiOutputRegressor(SGDRegressor()),
            np.c_[Y, Y],
            make_scorer(mean_squared_error, multioutput="raw_values"),
        ),
    ],
)
def test_a_scorer_that_returns_an_array(X, model, y, scorer):
    with pytest.raises(ValueError, match="must return a number"):
        oocml.cross_validate_ooc(model, X, y, scoring=scorer)


def test_classes_that_leave_out_a_label(X):
    y = np.r_[Y[1:] + 1, 3]
    with pytest.raises(ValueError, match="classes should include all.* holds 3"):
        oocml.Incremental(SGDClassifier()).fit(X, y, classes=[1, 2])
    with pytest.raises(ValueError, match="sgdclassifier__classes should include"):
        oocml.Incremental(scaled_sgd()).fit(X, y, sgdclassifier__classes=[1, 2])


def test_the_fields_of_an_oversampled_view_are_refused_too():
    frame = pd.DataFrame({"a": np.arange(40.0), "w": 1.0})
    view = oocml.oversample((frame, np.arange(40) < 10))
    with pytest.raises(ValueError, match="oversampled"):
        oocml.cross_validate_ooc(RidgeClassifier(), view["X"], view["y"])
    with pytest.raises(ValueError, match="oversampled"):
        oocml.cross_validate_ooc(RidgeClassifier(), view, params={"sample_weight": "w"})
