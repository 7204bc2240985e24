"""`keep=` puts columns of the data beside their predictions."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Discriminant
from sklearn.pipeline import make_pipeline

import oocml
from tests.doubles import regions

TABLE = regions()
MODEL = make_pipeline(make_column_transformer(("passthrough", list("abc"))), Discriminant())


@pytest.fixture(params=["parquet", "csv"])
def path(request, tmp_path):
    getattr(TABLE, f"to_{request.param}")(path := tmp_path / f"a.{request.param}", index=False)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("drop", [None, ["id"]])
@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet", ".h5"])
def test_kept_columns_stand_beside_their_predictions(path, drop, suffix):
    rows, out = np.arange(1200)[::-3], suffix and path.with_name(f"out{suffix}")
    view = oocml.concat([oocml.open(path, y="label", drop=drop)] * 2)[rows].map(lambda batch: batch)
    fitted = oocml.Incremental(MODEL).fit(view)
    found = fitted.predict_proba(view, out=out, keep=["id", "label"])
    if suffix == ".h5":
        with h5py.File(out) as file:
            ids, chances, labels = (
                file["id"].asstr()[:],
                file["prediction"][:],
                file.attrs["classes"],
            )
    elif suffix == ".parquet":
        table, labels = pd.read_parquet(out), pq.read_schema(out).metadata[b"classes"]
        ids, chances = table["id"], np.stack(table["prediction"])
    else:
        table, labels = pd.read_csv(out) if suffix else found, '["no", "yes"]'
        assert list(table) == ["id", "label", "prediction_no", "prediction_yes"]
        ids, chances = table["id"], table.iloc[:, 2:]
    assert_array_equal(ids, TABLE["id"][rows])
    assert_allclose(chances, fitted.estimator_.predict_proba(view["X"].load()))
    assert json.loads(labels) == ["no", "yes"]


def test_an_unknown_column_is_refused_before_training(path):
    with pytest.raises(KeyError, match="no column 'name' for keep"):
        oocml.cross_val_predict_ooc(MODEL, oocml.open(path, y="label"), keep="name")
