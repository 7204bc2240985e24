"""Sparse matrices on disk, against the libraries that write them."""

import gzip
import pickle
import tracemalloc

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import oocml
from oocml.sources.arrays import csr, svmlight

N, RANDOM = 900, np.random.default_rng(0)
DENSE = RANDOM.poisson(0.1, (N, 40)).astype(np.float32)
DENSE[[0, 400, 401, N - 1]] = 0
X, Y = sparse.csr_matrix(DENSE), (DENSE[:, :9].sum(axis=1) > 0).astype(int)
OBS = pd.DataFrame(
    {"kind": pd.Categorical(np.array(["B", "T"], object)[Y]), "donor": np.arange(N) % 6},
    pd.Index([f"cell{row}" for row in range(N)], dtype=object),
)


def write_h5ad(path, X=X, **options):
    obs = OBS.assign(kind=OBS["kind"].cat.set_categories(pd.Index(["T", "B"], dtype=object)))
    var = pd.DataFrame(index=pd.Index(list(map(str, range(X.shape[1]))), dtype=object))
    anndata.AnnData(X, obs, var, layers={"double": 2 * X}).write_h5ad(path, **options)
    return path


def write_svmlight(path, **options):
    dump_svmlight_file(X, Y, str(path), **options)
    return path


def write_npz(path, X=X, **options):
    sparse.save_npz(path, X, **options)
    return path


WRITERS = {
    "a.h5ad": write_h5ad,
    "gzip.h5ad": lambda path: write_h5ad(path, compression="gzip"),
    "a.npz": write_npz,
    "plain.npz": lambda path: write_npz(path, sparse.csr_array(X), compressed=False),
    "a.svm": write_svmlight,
    "a.txt": lambda path: write_svmlight(path, zero_based=False, comment="counts"),
    "a1a": write_svmlight,
    "saved.h5": lambda path: oocml.save({"X": X}, path),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_any_rows_come_as_they_were_written(name, tmp_path, monkeypatch):
    monkeypatch.setattr(csr, "_ENTRIES_A_READ", 100)
    monkeypatch.setattr(svmlight, "_BLOCK_BYTES", 1000)
    view = oocml.open(WRITERS[name](tmp_path / name))
    view = view["X"] if isinstance(view.spec, tuple) else view
    assert view.shape == X.shape
    for rows in ([0], [], [N - 1, 3, 3, 400], slice(None), RANDOM.random(N) < 0.5):
        batch = pickle.loads(pickle.dumps(view))[rows].load()
        assert type(batch) is view.spec.container
        assert_array_equal(batch.toarray(), DENSE[rows])
    loader = oocml.DataLoader((view, np.arange(N)), 50, shuffle=True, memory="100kB")
    for batch, rows in [*loader, *loader]:
        assert_array_equal(batch.toarray(), DENSE[rows])


@pytest.mark.slow
def test_an_h5ad_file_gives_layers_and_labels_and_scores_as_in_memory(tmp_path):
    path = write_h5ad(tmp_path / "a.h5ad")
    view = oocml.open(path, X="layers/double", y="obs/kind", groups="obs/donor")
    assert_array_equal(view["y"], OBS["kind"])
    model, options = (
        LogisticRegression(tol=1e-8, max_iter=999),
        {"cv": GroupKFold(3), "scoring": "neg_log_loss"},
    )
    expected = cross_val_score(model, 2 * X.astype(float), Y, groups=OBS["donor"], **options)
    assert_allclose(oocml.cross_val_score_ooc(model, view, **options), expected, atol=1e-4)
    with pytest.raises(
        KeyError, match="'X', 'layers/double', 'obs/_index', 'obs/donor', 'obs/kind'"
    ):
        oocml.open(path, y="obs/type")
    backed = anndata.read_h5ad(path, backed="r")
    assert_array_equal(oocml.ObsView(backed.X)[::-7].load().toarray(), DENSE[::-7])
    backed.file.close()


def test_saved_sparse_rows_open_in_anndata_too(tmp_path):
    path = oocml.save({"X": X, "y": Y}, tmp_path / "a.h5", shuffle=True)
    found, labels = oocml.open(path, y="y").load()
    with h5py.File(path) as file:
        assert_array_equal(anndata.io.read_elem(file["X"]).toarray(), found.toarray())
    assert sorted(np.c_[found.toarray(), labels].tolist()) == sorted(np.c_[DENSE, Y].tolist())


def test_svmlight_files_share_their_width_and_give_queries(tmp_path):
    text = b"\xef\xbb\xbf# two\r\n+1 qid:7 1:0.5 3:2 # note\r\n\r\n-1 qid:8 2:1e-3"
    (tmp_path / "a.svm.gz").write_bytes(gzip.compress(text))
    (tmp_path / "b.svm.gz").write_bytes(gzip.compress(b"1 qid:9 5:1\n"))
    found = oocml.open(tmp_path, groups="qid").load()
    assert found.X.toarray().tolist() == [[0.5, 0, 2, 0, 0], [0, 1e-3, 0, 0, 0], [0, 0, 0, 0, 1]]
    assert (found.y.tolist(), found.groups.tolist()) == ([1, -1, 1], [7, 8, 9])
    options = {"n_features": 9, "zero_based": True}
    expected = load_svmlight_file(tmp_path / "b.svm.gz", **options)[0]
    assert (expected != oocml.open(tmp_path / "b.svm.gz", **options).load().X).nnz == 0
    (tmp_path / "c.svm").write_text("1 3:1 2:1\n")
    with pytest.raises(ValueError, match="rising indices"):
        oocml.open(tmp_path / "c.svm")


@pytest.mark.parametrize(("name", "write"), [("a.h5ad", write_h5ad), ("a.npz", write_npz)])
def test_columns_are_refused_with_a_remedy(name, write, tmp_path):
    with pytest.raises(ValueError, match=r"is CSC\..*tocsr\(\)"):
        oocml.open(write(tmp_path / name, X.tocsc()))


def test_indices_outside_the_matrix_are_an_error(tmp_path):
    with h5py.File(oocml.save({"X": X}, tmp_path / "a.h5"), "r+") as file:
        file["X/indices"][5] = 40
    with pytest.raises(OSError, match="corrupt"):
        oocml.open(tmp_path / "a.h5").load()


@pytest.mark.slow
def test_wide_rows_stay_sparse_and_the_remedy_for_pca_works(tmp_path):
    wide = sparse.hstack([X, sparse.csr_matrix((N, 100_000), dtype=np.float32)], "csr")
    view = oocml.open(oocml.save({"X": wide, "y": Y}, tmp_path / "a.h5"), y="y")
    with pytest.raises(ValueError, match="Give n_components as a whole number"):
        oocml.Incremental(PCA(0.9)).fit(oocml.DataLoader(view, memory="10kB"))
    tracemalloc.start()
    for model in (make_pipeline(TruncatedSVD(2), SGDClassifier()), LogisticRegression()):
        assert oocml.cross_val_score_ooc(model, view, cv=2, epochs=1).min() > 0.3
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * N * 100_000 / 4
