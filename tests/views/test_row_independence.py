"""Steps, maps and filters that look at other rows are refused, and no others are."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import NMF
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler, scale

import oocml
from tests.doubles import Recording

N, RNG = 400, np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "time": 1.7e9 + 60 * np.arange(N),
        "x": RNG.normal(size=N),
        "shop": RNG.choice(list("abc"), N, p=[0.9, 0.05, 0.05]),
        "sorted": np.repeat(list("uv"), N // 2),
        "gaps": np.where(np.arange(N) == 270, np.nan, RNG.normal(size=N)),
    }
)
Y = TABLE["x"].to_numpy() + RNG.normal(size=N)
WEIGHTS = RNG.normal(size=(1, 200)).astype(np.float32)
COIN = random.Random(0)
REFUSAL = "must treat each row alone.*beforehand, in polars or DuckDB"


def centre_in_place(X):
    X["x"] -= X["x"].mean()
    return X["x"]


LOOKING = {
    "diff": lambda X: X["time"].diff().fillna(0),
    "lead": lambda X: X["x"].shift(-1).fillna(0),
    "long lag": lambda X: X["x"].shift(30).fillna(0),
    "group size": lambda X: X.groupby("shop")["x"].transform("size"),
    "size of lone groups": lambda X: X.groupby("time")["x"].transform("size"),
    "group mean": lambda X: X.groupby("shop")["x"].transform("mean"),
    "codes": lambda X: X["shop"].astype("category").cat.codes,
    "codes of sorted rows": lambda X: X["sorted"].astype("category").cat.codes,
    "centring": lambda X: X["time"] - X["time"].mean(),
    "centring in place": centre_in_place,
    "tiny values": lambda X: 1e-9 * scale(X[["x"]]),
    "rank": lambda X: X["x"].rank(),
    "cumsum": lambda X: X["x"].cumsum(),
    "rolling": lambda X: X["x"].rolling(20).mean().fillna(0),
    "ffill": lambda X: X["gaps"].ffill().fillna(0),
    "mean for gaps": lambda X: X["gaps"].fillna(X["gaps"].mean()),
    "dummies": lambda X: pd.get_dummies(X["shop"]),
    "dummies as an array": lambda X: pd.get_dummies(X["sorted"]).to_numpy(),
    "sorting": lambda X: X.sort_values("x")["x"],
    "clipping": lambda X: X["x"].clip(upper=X["x"].quantile(0.9)),
    "bins": lambda X: pd.cut(X["x"], 3, labels=False),
    "row number": lambda X: np.arange(len(X)),
    "batch size": lambda X: np.full(len(X), len(X)),
    "share of the batch": lambda X: X["x"] / len(X),
}
ALONE = {
    "arithmetic": lambda X: X["x"] ** 2 + X["gaps"].fillna(0),
    "rounding": lambda X: (X[["x"]].to_numpy(np.float32) @ WEIGHTS @ WEIGHTS.T).round(4),
    "a column of noise": lambda X: np.tile(X[["x"]], 200) @ (WEIGHTS - WEIGHTS.mean()).T,
    "the index": lambda X: X.index.to_numpy(),
    "a join": lambda X: X[["x"]].join(X["time"]),
    "listed dummies": lambda X: pd.get_dummies(X["shop"]).reindex(
        columns=list("abc"), fill_value=False
    ),
    "noise": lambda X: X["x"] + np.random.default_rng().normal(size=len(X)),
    "noise from a fixed seed": lambda X: X["x"] + np.random.default_rng(0).normal(size=len(X)),
    "a batch's coin": lambda X: X["x"] * COIN.choice([1, 1, 1, -1]),
}


def as_step(fn):
    def as_table(X):
        return np.asarray(found := fn(X), float).reshape(len(found), -1)

    return FunctionTransformer(as_table)


def scores(model, X=TABLE):
    loader = oocml.DataLoader((X, Y), 50, num_workers=0)
    return oocml.cross_val_score_ooc(model, loader, cv=2, n_jobs=1)


def read_in_pieces(view):
    return [view[start : start + 50].load() for start in range(0, N, 50)]


@pytest.mark.slow
@pytest.mark.parametrize("name", LOOKING)
def test_a_step_or_a_map_that_looks_at_other_rows_is_refused(name):
    with pytest.raises(ValueError, match=REFUSAL):
        scores(make_pipeline(as_step(LOOKING[name]), Ridge()))
    view = oocml.ObsView(TABLE).map(LOOKING[name])
    for _ in range(2):
        with pytest.raises(ValueError, match=REFUSAL):
            read_in_pieces(view)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ALONE)
def test_one_that_treats_each_row_alone_passes(name):
    assert np.isfinite(scores(make_pipeline(as_step(ALONE[name]), StandardScaler(), Ridge()))).all()
    assert sum(map(len, read_in_pieces(oocml.ObsView(TABLE).map(ALONE[name])))) == N


@pytest.mark.parametrize("side", [0, 1])
def test_padding_passes(side):
    def padded(rows):
        longest = max(map(len, rows))
        return [np.pad(row, np.roll([longest - len(row), 0], side)) for row in rows]

    rows = [np.ones(1 + row % 5) for row in range(N)]
    assert len(oocml.ObsView(rows).map(padded).load()) == N
    step = FunctionTransformer(lambda rows: np.stack(padded(rows)))
    model = make_pipeline(step, FunctionTransformer(lambda X: X.sum(axis=1)[:, None]), Ridge())
    assert_allclose(scores(model, rows), cross_val_score(model, rows, Y, cv=2))


@pytest.mark.parametrize(
    ("data", "fn"),
    [
        (TABLE, lambda X: X.assign(before=X["shop"].shift(fill_value="a"))),
        (sparse.csr_array(TABLE[["x"]]), lambda X: X / abs(X).max()),
        ((Y, Y), lambda batch: (batch[0], np.roll(batch[1], 1))),
        (list(TABLE["sorted"]), lambda texts: sorted(texts, reverse=True)),
    ],
)
def test_other_containers(data, fn):
    with pytest.raises(ValueError, match=REFUSAL):
        oocml.ObsView(data).map(fn).load()


def test_a_filter():
    view = oocml.ObsView(TABLE)
    for fn in (lambda X: X["x"] > X["x"].median(), lambda X: ~X["shop"].duplicated()):
        with pytest.raises(ValueError, match=REFUSAL):
            view.filter(fn)


class Centre(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X - X.mean()


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_column_transformer((Centre(), ["x"])), Ridge()),
        make_pipeline(make_union(StandardScaler(), make_pipeline(Centre())), Ridge()),
        TransformedTargetRegressor(Ridge(), transformer=Centre(), check_inverse=False),
    ],
)
def test_the_refusal_names_a_step_at_any_depth(model, monkeypatch):
    monkeypatch.setattr(Centre, "inverse_transform", lambda self, X: X, raising=False)
    with pytest.raises(ValueError, match="what Centre gives"):
        scores(model, TABLE[["x"]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_iterative_transformer_of_scikit_learn_passes_beside_a_function():
    X = np.random.default_rng(0).random((N, 6))
    union = make_union(NMF(4, max_iter=20, random_state=0), FunctionTransformer(np.sqrt))
    assert np.isfinite(scores(make_pipeline(union, Ridge()), X)).all()


def test_making_and_slicing_a_view_read_nothing_and_its_pickle_holds_no_row():
    source = Recording(Y)
    oocml.ObsView(source).map(np.cumsum)[10:][::2]
    assert source.rows_read == 0
    view = oocml.ObsView(range(N)).map(lambda rows: rows * 0).map(np.negative)
    assert_array_equal(view.load(), 0)
    assert pickle.loads(pickle.dumps(view._source._probe)).first_row is None


def test_the_extra_calls_change_no_seeded_draws():
    view, rng = oocml.ObsView(Y), np.random.default_rng(0)
    kept = view.filter(lambda y: rng.random(len(y)) < 0.5).load()
    assert_array_equal(kept, Y[np.random.default_rng(0).random(N) < 0.5])
    random.seed(0)
    kept = view.filter(lambda y: np.array([random.random() < 0.5 for _ in y])).load()
    found, same = random.random(), random.Random(0)
    assert_array_equal(kept, [value for value in Y if same.random() < 0.5])
    assert found == same.random()


@pytest.mark.parametrize(
    "wrap", [oocml.Subsampled, lambda model: GridSearchCV(model, {"ridge__alpha": [1]}, cv=2)]
)
def test_a_step_is_checked_in_a_pipeline_that_gets_its_own_fit(wrap):
    steps = np.random.default_rng(0).normal(size=400)
    differences = FunctionTransformer(lambda X: np.diff(X, axis=0, prepend=X[:1]))
    model = wrap(make_pipeline(differences, Ridge()))
    with pytest.raises(ValueError, match="other rows"):
        oocml.cross_val_score_ooc(model, steps.cumsum()[:, None], steps, cv=2)
