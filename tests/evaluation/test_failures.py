"""What a run refuses, and what it does when a reader or a model fails."""

import _thread
import signal
import traceback

import numpy as np
import pytest
from sklearn.cluster import Birch
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import (
    SGDClassifier,
    SGDRegressor,
)
from sklearn.multiclass import OneVsRestClassifier

import oocml
from oocml import DataLoader, cross_val_score_ooc, cross_validate_ooc
from tests.doubles import Failing, Recording, Witness, blobs, numbered, our_threads, scaled_sgd

KEEP = {"return_estimator": True, "return_indices": True}


@pytest.mark.slow
@pytest.mark.parametrize("error_score", ["raise", np.nan])
def test_a_read_error_always_raises_and_leaves_the_loader_usable(error_score):
    X, y = blobs(5000)
    X = Failing(X, at=4000)
    loader = DataLoader((X, y), memory="500kB", num_workers=2)
    with pytest.raises(ZeroDivisionError, match=r"while reading rows \d+-\d+") as raised:
        cross_validate_ooc(scaled_sgd(), loader, error_score=error_score)
    assert "in __getitem__" in "".join(traceback.format_exception(raised.value))
    assert our_threads() == []
    X.at = None
    assert cross_val_score_ooc(scaled_sgd(), loader, epochs=1).min() > 0.6


class Fussy(Witness):
    def partial_fit(self, X, y):
        if (y == 0).any():
            raise KeyError("row zero")
        return super().partial_fit(X, y)


def test_a_failed_fit_raises_or_is_recorded():
    with pytest.raises(KeyError, match="Raised on a batch of rows 0"):
        cross_validate_ooc(Fussy(), numbered(50))
    assert our_threads() == []
    with pytest.warns(FitFailedWarning, match="4 of 5 fits failed"):
        assert cross_val_score_ooc(Fussy(), numbered(50), error_score=-1).tolist() == [
            1,
            -1,
            -1,
            -1,
            -1,
        ]
    with pytest.raises(ValueError, match="All the 5 fits failed"):
        cross_validate_ooc(Fussy(), np.zeros((50, 1)), np.zeros(50), error_score=np.nan)


def test_an_interrupt_leaves_no_thread(request):
    # A shell's background job ignores SIGINT, and `interrupt_main` then does nothing.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    class Interrupted(Witness):
        def partial_fit(self, X, y):
            if (y == 7).any():
                _thread.interrupt_main()
            return self

    with pytest.raises(KeyboardInterrupt):
        cross_validate_ooc(Interrupted(), DataLoader(numbered(5000), memory="50kB"), cv=2, n_jobs=2)
    assert our_threads() == []


@pytest.mark.slow
def test_nan_that_a_model_rejects_is_named_by_row():
    X, y = blobs(500)
    X[[123, 124, 400], 2] = np.nan
    with pytest.raises(ValueError, match="X has in rows 123-124, 400.*SimpleImputer"):
        cross_validate_ooc(scaled_sgd(), X, y, cv=[(range(500), range(9))])
    with pytest.raises(ValueError, match="X has in row 400"):
        cross_validate_ooc(scaled_sgd(), X, y, cv=[(range(99), range(300, 500))])
    for model in (SGDRegressor(), SGDClassifier()):
        with pytest.raises(ValueError, match="rows 123-124, 400"):
            cross_validate_ooc(model, X[:, :2], np.round(X[:, 2]), cv=[(range(500), range(9))])


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (SGDClassifier, {}, TypeError, "not its class"),
        (scaled_sgd(alpha=-1), {}, ValueError, "'alpha' parameter"),
        (SGDClassifier(), {"y": None}, ValueError, "requires y"),
        (SGDClassifier(), {"y": [0, 1]}, ValueError, "X has 30 rows and y has 2"),
        (SGDClassifier(), {"y": np.arange(30) / 7}, ValueError, "continuous"),
        (SGDClassifier(), {"epoch": 2}, TypeError, "Did you mean 'epochs'"),
        (SGDClassifier(), {"epochs": 0}, ValueError, "epochs"),
        (SGDClassifier(), {"accelerate": "yes"}, ValueError, "accelerate"),
        (Birch(), {}, TypeError, "no score method"),
        (
            OneVsRestClassifier(SGDClassifier()),
            {"params": {"sample_weight": np.ones(30)}},
            ValueError,
            "does not take sample_weight",
        ),
        (
            SGDClassifier(),
            {"params": {"sample_weight": np.ones(30)}, "scoring": "rand_score"},
            ValueError,
            "cannot take it",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_read(model, options, error, message):
    X = Recording(np.zeros((30, 2)))
    with pytest.raises(error, match=message):
        cross_validate_ooc(model, X, **{"y": np.arange(30) % 2, **options})
    assert X.reads == []


def test_ambiguous_or_resampled_data_is_refused():
    X, y = blobs(50)
    for data, message in (
        ((X, y, y), "ambiguous"),
        ({"a": X, "y": y}, "named 'X'"),
        (oocml.oversample((X, y))[1:].flatten(), "class_weight"),
    ):
        with pytest.raises(ValueError, match=message):
            cross_validate_ooc(SGDClassifier(), data)
