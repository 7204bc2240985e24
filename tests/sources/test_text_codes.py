"""Text that is staged as codes reaches a model as pandas itself would read it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

import oocml


class Comparing(RegressorMixin, BaseEstimator):
    """Checks each batch against the table, whose rows y numbers."""

    def __init__(self, table):
        self.table = table

    def partial_fit(self, X, y):
        assert X.dtypes.equals(self.table.dtypes)
        assert repr(X.to_numpy().tolist()) == repr(self.table.iloc[y].to_numpy().tolist())
        self.n_rows_ = getattr(self, "n_rows_", 0) + len(y)
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.slow
@pytest.mark.parametrize("has_missing", [False, True])
def test_codes_become_the_text_that_was_stored(tmp_path, has_missing):
    rows = np.arange(600)
    text = [None if has_missing and 100 < row < 400 else f"city {row // 50}" for row in rows]
    pd.DataFrame({"x": rows / 2, "text": text, "y": rows}).to_parquet(
        path := tmp_path / "table.parquet", row_group_size=200
    )
    loader = oocml.DataLoader(oocml.open(path, y="y"), 70, memory="50kB")
    model = Comparing(pd.read_parquet(path).drop(columns="y"))
    fitted = oocml.Incremental(model, epochs=2).fit(loader)
    assert fitted.estimator_.n_rows_ == 1200
