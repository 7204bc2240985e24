"""A checkpoint is refused once the user's code has changed, and resumes while it has not."""

import sys

import pytest
from sklearn.linear_model import Ridge

import oocml
from oocml.evaluation.checkpoints.fingerprints import digest
from tests.doubles import blobs

HELPERS = """
SHIFT = 3
def shifted(X):
    return X + SHIFT
"""
SCRIPT = """
import functools, itertools, logging, re
import numpy as np, pandas as pd, oocml, own_helpers
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

COLUMNS, PATTERN, UNUSED, PENALTY = [0, 1], re.compile("a+"), 7, 0.25
LOOKUP = pd.Series([1.0, 2.0], ["u", "v"])
LOG, CACHE, COUNTER, RNG, calls = [], {}, itertools.count(), np.random.default_rng(), 0
logger = logging.getLogger("script")

@functools.cache
def power():
    return 2

def choose(X):
    global calls
    calls += 1
    LOG.append(next(COUNTER) + RNG.random())
    CACHE[calls] = logger.debug("chosen")
    return np.column_stack([X[:, column] for column in COLUMNS]) ** power()

def step(X):
    return own_helpers.shifted(choose(X)) * LOOKUP["u"]

class Scale(TransformerMixin, BaseEstimator):
    factor = 5
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self
    def transform(self, X):
        return X * self.factor

def mapped(X):
    return X + len(PATTERN.pattern)

def scorer(model, X, y):
    return model.score(X, y) - PENALTY

def run(model, data, folder):
    model = make_pipeline(FunctionTransformer(step), Scale(), model)
    view = oocml.ObsView(data).map(mapped, on="X")
    return oocml.GridSearchCV(model, {}, cv=2, scoring=scorer, checkpoint=folder).fit(view)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    def load(name, text):
        monkeypatch.setitem(sys.modules, name, module := type(sys)(name))
        exec(text, vars(module))
        return module

    def run(old="", new=""):
        load("own_helpers", HELPERS.replace(old, new))
        script = load("own_script", SCRIPT.replace(old, new))
        return script, script.run(Ridge(), blobs(60), tmp_path)

    return run


@pytest.mark.slow
def test_a_change_is_refused_by_name(run):
    run()
    for old, new, name in [
        ("[0, 1]", "[0, 2]", "variable COLUMNS"),
        ("** power()", "* power()", "function choose"),
        ("return 2", "return 3", "function power"),
        ("SHIFT = 3", "SHIFT = 4", "variable SHIFT"),
        ("X + SHIFT", "X - SHIFT", "function shifted"),
        ('["u", "v"]', '["v", "u"]', "variable LOOKUP"),
        ("factor = 5", "factor = 6", "attribute Scale.factor"),
        ("X * self.factor", "X / self.factor", "function Scale.transform"),
        ("a+", "b+", "variable PATTERN"),
        ("0.25", "0.5", "variable PENALTY"),
    ]:
        with pytest.raises(ValueError, match=f": the {name}. Nothing was overwritten"):
            run(old, new)


def test_what_the_run_does_not_read_or_changes_itself_may_differ(run, tmp_path):
    script, first = run()
    assert script.run(Ridge(), blobs(60), tmp_path).passes_ == 0 < first.passes_
    assert run(", 7,", ", 8,")[1].passes_ == 0


def test_a_single_fit_and_a_module_that_is_imported_inside_a_function(tmp_path, monkeypatch):
    def mapped(X):
        from imported_late import shifted

        return shifted(X)

    def fit(helpers):
        (tmp_path / "imported_late.py").write_text(helpers)
        monkeypatch.syspath_prepend(tmp_path)
        try:
            view = oocml.ObsView(blobs(60)).map(mapped, on="X")
            oocml.Incremental(Ridge(), checkpoint=tmp_path / "saved").fit(view)
        finally:
            del sys.modules["imported_late"]

    fit(HELPERS)
    with pytest.raises(ValueError, match="the variable SHIFT"):
        fit(HELPERS.replace("3", "40"))


def test_a_default_holdout_is_the_one_that_earlier_checkpoints_name():
    default, shuffled = oocml.Holdout(), oocml.Holdout(shuffle=True)
    assert digest(default, version=2) == digest(shuffled, version=2)
    assert digest(default, version=3) != digest(shuffled, version=3)
