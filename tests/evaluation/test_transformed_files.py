"""`transform(out=...)`, and embeddings that are computed once and then probed."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import oocml
from oocml import DataLoader, Incremental

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
DATA = {"X": X, "y": np.where(X[:, 0] > 0, "up", "down"), "groups": np.arange(300) // 10}
SCALED = StandardScaler().fit_transform(X)
TABLE = pd.DataFrame(X, columns=list("abc")).assign(
    id=np.arange(300), label=DATA["y"], shop=DATA["groups"]
)


@pytest.mark.parametrize("suffix", [".h5", ".parquet", ".csv"])
def test_the_file_holds_all_rows_in_order_with_their_roles(suffix, tmp_path):
    loader = DataLoader(DATA, 64, shuffle=True, drop_last=True)
    path = Incremental(StandardScaler()).fit(DATA).transform(loader, out=tmp_path / f"a{suffix}")
    found = oocml.open(path, y="y", groups="groups").load()
    np.testing.assert_allclose(found.X, SCALED)
    assert (found.y.tolist(), found.groups.tolist()) == (list(DATA["y"]), list(DATA["groups"]))


def test_a_npy_file_holds_X_and_an_h5_file_sparse_rows(tmp_path):
    path = Incremental(StandardScaler()).fit_transform(DATA, out=tmp_path / "a.npy")
    np.testing.assert_allclose(np.load(path), SCALED)
    path = Incremental(OneHotEncoder()).fit_transform(TABLE[["shop"]], out=tmp_path / "a.h5")
    assert np.array_equal(oocml.open(path).load().toarray(), np.eye(30)[DATA["groups"]])


def test_roles_that_are_passed_apart_and_fields_without_a_role_come_along(tmp_path):
    data, path = {"X": X, "name": np.arange(300)}, tmp_path / "a.parquet"
    Incremental(StandardScaler()).fit_transform(data, DATA["y"], groups=DATA["groups"], out=path)
    found = pd.read_parquet(path)[["name", "y", "groups"]]
    assert found.to_numpy().tolist() == TABLE[["id", "label", "shop"]].to_numpy().tolist()


def test_named_and_kept_columns_come_along(tmp_path):
    TABLE.to_csv(source := tmp_path / "table.csv", index=False)
    view, path = oocml.open(source, drop="id"), tmp_path / "a.parquet"
    model = Incremental(StandardScaler()).set_output(transform="pandas")
    found = pd.read_parquet(
        model.fit(view, "label", groups="shop").transform(view, out=path, keep="id")
    )
    assert list(found) == ["id", "a", "b", "c", "y", "groups"]
    np.testing.assert_allclose(found[["a", "b", "c"]], SCALED)
    assert found.iloc[:, [0, 4, 5]].to_numpy().tolist() == TABLE.iloc[:, 3:].to_numpy().tolist()
    assert list(pd.read_parquet(model.transform(TABLE[list("abc")], out=path))) == list("abc")
    with pytest.raises(ValueError, match="keeps columns only in a file"):
        model.transform(view, keep="id")


def test_a_kept_column_cannot_take_the_place_of_the_labels(tmp_path):
    points = pd.DataFrame(X, columns=list("xyz"))
    with pytest.raises(ValueError, match="has a field 'y' already"):
        Incremental(StandardScaler()).fit_transform(
            points, DATA["y"], keep="y", out=tmp_path / "a.h5"
        )


def test_the_loaders_collate_fn_runs_first(tmp_path):
    tokens = [np.ones(1 + row % 5, int) for row in range(40)]
    loader = DataLoader((tokens, np.arange(40)), 8, collate_fn=oocml.pad_collate)
    counter = FunctionTransformer(lambda padded: padded.sum(axis=1, keepdims=True))
    path = Incremental(counter).fit_transform(loader, out=tmp_path / "a.h5")
    counts, y = oocml.open(path, y="y").load()
    assert (counts[:, 0].tolist(), y.tolist()) == (list(map(len, tokens)), list(range(40)))


def test_a_dataset_of_pairs_is_read_once(tmp_path):
    class Pairs:
        n_reads = 0

        def __len__(self):
            return len(X)

        def __getitem__(self, row):
            self.n_reads += 1
            return X[row], row

    model = Incremental(StandardScaler()).fit(X)
    found = oocml.open(model.transform(pairs := Pairs(), out=tmp_path / "a.h5"), y="y").load()
    np.testing.assert_allclose(found.X, SCALED)
    assert found.y.tolist() == list(range(len(X)))
    assert pairs.n_reads < 1.5 * len(X)  # a few rows show the types and sizes


@pytest.mark.parametrize("suffix", [".h5", ".parquet"])
def test_only_a_file_of_its_own_that_is_not_in_use_is_replaced(suffix, tmp_path):
    model, other = (
        Incremental(StandardScaler()).fit(DATA),
        oocml.save(DATA, tmp_path / f"a{suffix}"),
    )
    own = model.transform(DATA, out=tmp_path / f"b{suffix}")
    before = other.read_bytes(), model.transform(DATA, out=own).read_bytes()
    with pytest.raises(ValueError, match="only a file that transform wrote"):
        model.transform(DATA, out=other)
    with pytest.raises(ValueError, match="is being read"):
        model.transform(oocml.open(own, y="y", groups="groups"), out=own)
    with pytest.raises(ValueError, match="NaN|infinity"):
        model.transform(DataLoader(np.r_[X, [[np.inf] * 3]], 50), out=own)
    assert (other.read_bytes(), own.read_bytes()) == before
    assert set(tmp_path.iterdir()) == {other, own}


def test_only_a_npy_file_of_its_own_is_replaced(tmp_path):
    model = Incremental(StandardScaler()).fit(X)
    np.save(other := tmp_path / "X.npy", X)
    with pytest.raises(ValueError, match="only a file that transform wrote"):
        model.transform(X, out=other)
    np.testing.assert_array_equal(np.load(other), X)
    own = model.transform(X[:5], out=tmp_path / "scaled.npy")
    np.testing.assert_allclose(np.load(model.transform(X, out=own)), SCALED)


def test_formulas_in_a_csv_file(tmp_path):
    model, data = Incremental(StandardScaler()).fit(X), (X[:2], np.array(["=1", "b"]))
    with pytest.raises(ValueError, match="as a formula"):
        model.transform(data, out=tmp_path / "a.csv")
    path = model.transform(data, out=tmp_path / "a.csv", escape_formulas=True)
    assert pd.read_csv(path)["y"].tolist() == ["'=1", "b"]
    with pytest.raises(ValueError, match="only a file that transform wrote"):
        model.transform(X, out=path)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".h5", ".parquet"])
def test_a_frozen_network_sees_each_row_once(suffix, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
    n, seen = 20_000, []
    X = np.random.default_rng(0).normal(size=(n, 8)).astype(np.float32)
    y, groups = X[:, 0] > 0, pd.array(np.arange(n) // 50, "Int64")  # a type that needs a scan

    @torch.no_grad()
    def embed(batch):
        seen.append(batch[:, 0].copy())
        return network(torch.from_numpy(batch)).numpy()

    loader = DataLoader({"X": X, "y": y, "groups": groups}, 500)
    path = Incremental(FunctionTransformer(embed)).fit_transform(
        loader, out=tmp_path / f"a{suffix}"
    )
    embeddings, model = oocml.open(path, y="y", groups="groups"), LogisticRegression(tol=1e-8)
    scores = oocml.cross_validate_ooc(model, embeddings, cv=GroupKFold(3))["test_score"]

    batches = [each for each in seen if len(each) == 500]
    assert np.array_equal(np.concatenate(batches), X[:, 0])
    assert sum(map(len, seen)) < n + 400  # the rest shows that it treats each row alone
    expected = cross_val_score(model, embed(X), y, groups=np.arange(n) // 50, cv=GroupKFold(3))
    np.testing.assert_allclose(scores, expected, atol=1e-3)


@pytest.mark.slow
def test_the_manuals_recipe_for_embeddings(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/predicting.md").read_text()
    recipe = re.search(r"## Compute embeddings once.*?```py\n(.*?)```", page, re.DOTALL)[1]
    exec(recipe, names := {})
    X, y, groups = names["embeddings"].load()
    np.testing.assert_allclose(X, names["embed"](names["X"]), atol=1e-5)
    assert (y.tolist(), groups.tolist()) == (list(names["y"]), list(np.arange(3000) // 30))
    assert names["result"]["test_score"].mean() > 0.8


@pytest.mark.parametrize("suffix", [".h5", ".parquet", ".npy"])
def test_bfloat16_is_written_as_float32(suffix, tmp_path):
    torch = pytest.importorskip("torch")
    rounding = FunctionTransformer(lambda rows: torch.tensor(rows).bfloat16())
    path = Incremental(rounding).fit_transform(DataLoader(X, 50), out=tmp_path / f"a{suffix}")
    expected = torch.tensor(X).bfloat16().float().numpy()
    np.testing.assert_array_equal(oocml.open(path).load(), expected, strict=True)
