"""The release's names, arguments, defaults and ways to extend it still work."""

from importlib.util import find_spec
from pkgutil import resolve_name

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import oocml
from tests.released import RELEASES, cases, stored


def by_kind(arguments):
    """Those that can be passed by position, in order, and the set of the others."""
    end = next((place for place, each in enumerate(arguments) if each[0] == "*"), len(arguments))
    return arguments[:end], set(arguments[end:]) - {"*"}


@pytest.mark.parametrize("release", RELEASES)
def test_names_arguments_and_defaults_are_kept(release):
    """An argument may be added if it is optional and keyword-only."""
    for name, released in stored(release, "signatures").items():
        if name.startswith("oocml.torch") and not find_spec("torch"):
            continue
        value = resolve_name(name)
        if released is not None:
            positional, keywords = by_kind(cases.arguments(value))
            old_positional, old_keywords = by_kind(released)
            assert positional == old_positional, name
            if name == "oocml.Holdout":  # which now shuffles only where the data has no time
                old_keywords = old_keywords - {"shuffle=True"} | {"shuffle='auto'"}
            assert keywords >= old_keywords, name
            assert all("=" in each or each[0] == "*" for each in keywords - old_keywords), name


def test_callbacks_are_told_what_they_were():
    class Noting:
        def on_batch_end(self, state):
            names = [name for release in RELEASES for name in stored(release, "names")["state"]]
            self.missing = [name for name in names if not hasattr(state, name)]

    model = oocml.Incremental(cases.sgd(), epochs=1, callbacks=[Noting()])
    assert model.fit(*cases.numbers(100, 4)[:2]).callbacks_[0].missing == []
    assert isinstance(oocml.callbacks.State, type)


@pytest.mark.slow
def test_the_run_options_keep_their_names_and_defaults():
    """The signatures hide these behind `**`."""
    defaults = {"epochs": "auto", "random_state": 0, "n_jobs": -1, "callbacks": None}
    defaults |= {"accelerate": "auto", "progress": "auto"}
    X, y, _ = cases.numbers(60, 4)
    options = {"cv": oocml.Holdout(), "scoring": "neg_log_loss"}
    scores = [
        oocml.cross_val_score_ooc(cases.sgd(), X, y, **options, **each) for each in (defaults, {})
    ]
    assert_equal(*scores)


def test_the_text_options_keep_their_names(tmp_path):
    (path := tmp_path / "a.csv").write_text("title\n1,5;-9;01/02/2024;7\n", encoding="cp1251")
    options = {"sep": ";", "header": False, "skip_rows": 1, "escape": "\\", "quoted": True}
    options |= {"decimal": ",", "encoding": "cp1251", "dayfirst": True, "na_values": [-9]}
    row = oocml.open(path, dtype={"3": str}, **options).load().iloc[0]
    assert (row["0"], row.isna()["1"], row["2"].month, row["3"]) == (1.5, True, 2, "7")


def assert_exact(transformer):
    """A sample would miss the extremes of these rows, which `memory` cannot hold."""
    X, y, _ = cases.numbers(3000, 4)
    model, options = make_pipeline(transformer, GaussianNB()), {"scoring": "neg_log_loss"}
    loader = oocml.DataLoader((X, y), batch_size=100, memory="80kB")
    result = oocml.cross_validate_ooc(model, loader, cv=KFold(3), return_estimator=True, **options)
    assert_allclose(
        result["test_score"], cross_val_score(model, X, y, cv=KFold(3), **options), 1e-6
    )
    for fitted, (train, _) in zip(result["estimator"], KFold(3).split(X), strict=True):
        assert_equal(fitted[0].transform(X), transformer.fit(X[train]).transform(X))


def test_a_streaming_fit_as_the_docs_showed_it():
    class ShiftToZero(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            self.least_ = X.min(axis=0)
            return self

        def transform(self, X):
            return X - self.least_

    @oocml.register_streaming_fit(ShiftToZero)
    class ShiftToZeroFit:
        def __init__(self, transformer):
            self.transformer, self.least = transformer, np.inf

        def update(self, X, y):
            self.least = np.minimum(self.least, X.min(axis=0))

        def finish(self):
            self.transformer.least_ = self.least

    assert_exact(ShiftToZero())
