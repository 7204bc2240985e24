"""What is pickled now does not depend on the layout of the package."""

import ast
import copy
import io
import pickle
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml import stored
from oocml.callbacks import EarlyStopping, History
from tests.containers import MATRIX
from tests.released import cases

PACKAGE = Path(oocml.__file__).parent
X, y, target = cases.numbers(200, 4)


def modules_named_by(value):
    """The modules of oocml that pickle itself must import to load the value."""
    named = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    Noting(io.BytesIO(pickle.dumps(value))).load()
    return {f"{m}:{name}" for m, name in named if m.startswith("oocml") and m != "oocml.stored"}


@pytest.mark.parametrize("name", sorted(MATRIX.keys() - {"h5py"}))
def test_a_view_names_no_module(name, tmp_path):
    view = oocml.ObsView(MATRIX[name][0](tmp_path))
    view[:5].load()
    assert not modules_named_by(view)


def test_derived_views_and_loaders_name_no_module():
    view = oocml.ObsView({"X": X.reshape(-1, 2, 2), "y": y})
    frame = pd.DataFrame({"a": target, "shop": np.arange(200) // 100, "day": np.arange(200) % 100})
    loader = oocml.DataLoader(view, batch_size=7, shuffle=True, collate_fn=oocml.pad_collate)
    next(iter(loader))
    assert not modules_named_by(
        [
            oocml.concat([view[::2].flatten(), oocml.oversample(view).flatten()]),
            view.filter(np.logical_not, on="y").map(np.negative, on="X")["X"],
            oocml.sliding_window(frame, 2, horizon=1, target="a", series="shop", time="day"),
            loader[[3, 1]],
        ]
    )


@pytest.mark.slow
def test_models_and_results_name_no_module():
    model = make_pipeline(oocml.ChannelScaler(), StandardScaler(), SGDClassifier())
    options = {"epochs": 2, "callbacks": [History(), EarlyStopping()]}
    kept = {"cv": oocml.KFold(2), "return_estimator": True, "return_indices": True}
    search = oocml.HalvingGridSearchCV(model, {"sgdclassifier__alpha": [0.1, 1]}, cv=2, **options)
    fitted = oocml.Incremental(make_pipeline(StandardScaler(), Ridge())).fit(X, target)
    assert not modules_named_by(
        [
            fitted,
            search.fit(X, y),
            oocml.Incremental(StandardScaler()).fit(X).transform(oocml.ObsView(X)),
            oocml.Subsampled(Ridge(), n_rows=50).fit(X, target),
            oocml.cross_validate_ooc(model, X, y, **kept, **options),
            oocml.compare_ooc({"a": Ridge(), "b": Ridge(9)}, X, target, cv=oocml.Holdout()),
            oocml.learning_curve_ooc(Ridge(), X, target, cv=2),
            oocml.permutation_importance_ooc(fitted, X, target, n_repeats=2),
            oocml.explain(model, X, y),
        ]
    )


@pytest.mark.slow
def test_a_pickle_loads_after_its_classes_have_moved(tmp_path):
    cases.table(12).to_parquet(tmp_path / "rows.parquet")
    view = oocml.open(tmp_path / "rows.parquet", X=["a"], y="label")[::-1]
    (tmp_path / "pickle").write_bytes(pickle.dumps((view, oocml.WalkForward(3))))
    package = shutil.copytree(PACKAGE, tmp_path / "oocml")
    for old in ("sources.tables.parquet", "views.selection", "splitting.walk_forward"):
        file = package / f"{old.replace('.', '/')}.py"
        file.rename(file.with_stem(f"{file.stem}_elsewhere"))
        for each in package.rglob("*.py"):
            if old in (text := each.read_text()):
                each.write_text(text.replace(old, f"{old}_elsewhere"))
    script = """
import pickle
view, splitter = pickle.load(open("pickle", "rb"))
print((type(splitter).__module__, splitter.n_splits, view.load()[0]["a"].tolist()))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    rows = cases.table(12)["a"][::-1].tolist()
    assert ast.literal_eval(printed) == ("oocml.splitting.walk_forward_elsewhere", 3, rows)


def test_no_two_classes_have_one_name():
    source = "\n".join(file.read_text() for file in PACKAGE.rglob("*.py"))
    counts = Counter(re.findall(r'^(?:class |    tag = ")(\w+)', source, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []


def test_copies_are_ordinary():
    splitter = oocml.KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    assert copy.copy(splitter).random_state is splitter.random_state
    assert copy.deepcopy(splitter).random_state is not splitter.random_state
    assert type(copy.deepcopy(splitter)) is oocml.KFold


def test_a_pickle_of_a_later_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "VERSION", stored.VERSION + 1)
        later = pickle.dumps(oocml.KFold(3))
    with pytest.raises(pickle.UnpicklingError, match="Upgrade oocml"):
        pickle.loads(later)


@pytest.mark.slow
def test_an_unknown_class_is_named():
    with pytest.raises(pickle.UnpicklingError, match="holds a QFold from oocml.splitting"):
        pickle.loads(pickle.dumps(oocml.KFold(3)).replace(b"KFold", b"QFold"))
