"""A table of numbers and categories with gaps in both, cross-validated by customer.

The Pipeline is an ordinary one. The same call in scikit-learn runs beside it, for comparison.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import oocml

CATEGORIES = {"region": 12, "product": 60, "channel": 4}


def write_orders(path: Path, n_rows: int) -> None:
    """Made-up orders, and whether each was returned."""
    rng = np.random.default_rng(0)
    weights = rng.normal(scale=0.5, size=8)
    effects = {name: rng.normal(size=size) for name, size in CATEGORIES.items()}
    writer = None
    for start in range(0, n_rows, 50_000):
        n = min(50_000, n_rows - start)
        numbers = rng.normal(size=(n, 8))
        odds = numbers @ weights + rng.logistic(size=n)
        table = pd.DataFrame(numbers * np.logspace(0, 3, 8)).add_prefix("amount_")
        for name, size in CATEGORIES.items():
            codes = rng.integers(size, size=n)
            table[name] = np.array([f"{name} {code}" for code in range(size)])[codes]
            odds += effects[name][codes]
        table = table.mask(rng.random(table.shape) < 0.05)
        table["customer"], table["returned"] = rng.integers(5000, size=n), odds > 0
        part = pa.Table.from_pandas(table, preserve_index=False)
        writer = writer or pq.ParquetWriter(path, part.schema)
        writer.write_table(part)
    writer.close()


def preparation() -> ColumnTransformer:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), (categories, list(CATEGORIES))
    )


def model(**options: object) -> Pipeline:
    return make_pipeline(preparation(), SGDClassifier(loss="log_loss", random_state=0, **options))


def loader(path: Path, memory: str, batch_size: int = 4096) -> oocml.DataLoader:
    data = oocml.open(path, y="returned", groups="customer")
    return oocml.DataLoader(data, batch_size, memory=memory)


def streamed(path: Path, memory: str = "32MB", batch_size: int = 4096) -> float:
    scores = oocml.cross_val_score_ooc(
        model(), loader(path, memory, batch_size), cv=GroupKFold(5), scoring="roc_auc", epochs=1
    )
    return scores.mean()


def in_memory(path: Path, n_jobs: int | None = None, **options: object) -> float:
    X = pd.read_parquet(path)
    y, groups = X.pop("returned"), X.pop("customer")
    return cross_val_score(
        model(**options), X, y, groups=groups, cv=GroupKFold(5), scoring="roc_auc", n_jobs=n_jobs
    ).mean()


def main(n_rows: int = 300_000) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_orders(path := Path(folder, "orders.parquet"), n_rows)
        print(oocml.explain(model(), loader(path, "32MB"), cv=GroupKFold(5), epochs=1))
        ours, theirs = streamed(path), in_memory(path)
    print(f"AUC streamed {ours:.4f}, in memory {theirs:.4f}")
    return ours, theirs


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
