"""Passes over a local file, in which each thread summarises the buffer that it read."""

import threading
import time

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml.sources.arrays.raw import RawArray

FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 12))
    np.save(tmp_path / "X.npy", X)
    y = (X[:, 0] + rng.logistic(size=len(X)) > 0).astype(int)
    return oocml.DataLoader(oocml.open(tmp_path / "X.npy"), memory="500kB"), X, y


@pytest.fixture
def before_reads(monkeypatch):
    """Functions to call before each read that a thread of the scan makes itself."""
    functions, read = [], RawArray.read

    def noting(array, rows):
        if threading.current_thread().name.startswith("oocml-fit"):
            for function in functions:
                function(rows)
        return read(array, rows)

    monkeypatch.setattr(RawArray, "read", noting)
    return functions


def coefficients(model, loader, y, **options):
    options = {"cv": FOLDS, "accelerate": False, "return_estimator": True, **options}
    result = oocml.cross_validate_ooc(make_pipeline(StandardScaler(), model), loader, y, **options)
    return np.array([each[-1].coef_ for each in result["estimator"]])


@pytest.mark.parametrize(
    "model", [Ridge(), pytest.param(LogisticRegression(), marks=pytest.mark.slow)]
)
def test_turns_give_the_result_of_one_thread(model, data, before_reads):
    (loader, X, y), reads, rng = data, [], np.random.default_rng(0)
    before_reads += [reads.append, lambda _: time.sleep(rng.random() / 1000)]
    ours = coefficients(model, loader, y, n_jobs=2)
    assert reads
    np.testing.assert_array_equal(ours, coefficients(model, loader, y, n_jobs=1))
    pipeline = make_pipeline(StandardScaler(), model)
    theirs = cross_validate(pipeline, X, y, cv=FOLDS, return_estimator=True)["estimator"]
    np.testing.assert_allclose(ours, [each[-1].coef_ for each in theirs], atol=2e-3)


def test_a_failed_read_reaches_the_caller_and_leaves_no_thread(data, before_reads):
    def fail(rows):
        if rows[0] > 4000:
            raise ConnectionError("the disk is gone")

    (loader, _, y), threads = data, set(threading.enumerate())
    before_reads.append(fail)
    with pytest.raises(ConnectionError, match="the disk is gone"):
        coefficients(Ridge(), loader, y, n_jobs=2)
    assert set(threading.enumerate()) <= threads


@pytest.mark.slow
@pytest.mark.usefixtures("save_after_every_buffer")
@pytest.mark.parametrize("number", [3, 9])
def test_turns_resume_to_the_same_result(number, data, tmp_path, interrupt_after_save):
    (loader, _, y), options = data, {"n_jobs": 2, "checkpoint": tmp_path / "run"}
    with interrupt_after_save(number), pytest.raises(KeyboardInterrupt):
        coefficients(LogisticRegression(), loader, y, **options)
    np.testing.assert_array_equal(
        coefficients(LogisticRegression(), loader, y, **options),
        coefficients(LogisticRegression(), loader, y, n_jobs=1),
    )
