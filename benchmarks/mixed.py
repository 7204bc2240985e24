"""Tables of numbers and text, against scikit-learn in memory with its one read included."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import oocml
from benchmarks import compiled, data
from benchmarks.harness import Measured, compare, measure, target
from oocml import cross_val_score_ooc

NUMBERS = [f"amount {number}" for number in range(7)]
LEVELS = {"channel": 3, "region": 20, "product": 100}
SHUFFLED = {"cv": StratifiedKFold(3, shuffle=True, random_state=0), "scoring": "roc_auc"}
PEER = "scikit-learn in memory"


def orders(n_rows: int, levels: dict[str, int] = LEVELS, *, unused: bool = False) -> Path:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        numbers = rng.normal(size=(n_rows, len(NUMBERS)))
        odds = numbers @ rng.normal(scale=0.5, size=len(NUMBERS)) + rng.logistic(size=n_rows)
        table = pd.DataFrame(numbers * np.logspace(0, 3, len(NUMBERS)), columns=NUMBERS)
        table = table.mask(rng.random(table.shape) < 0.05)
        for name, size in levels.items():
            codes = rng.integers(size, size=n_rows)
            table[name] = pd.array([f"{name} {code}" for code in range(size)], "str").take(codes)
            odds += rng.normal(size=size)[codes]
        for number in range(3 * unused):
            table[f"id {number}"] = ids = rng.integers(2**40, size=n_rows)
            table[f"key {number}"] = pd.Series(ids).astype("str")
            table[f"time {number}"] = pd.to_datetime(ids, unit="ms")
        table.assign(y=odds > 0).to_parquet(path, index=False)

    return data.cached(f"mixed-{n_rows}-{max(levels.values())}-{unused}.parquet", write)


def reviews(n_rows: int) -> Path:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        terms = (30_000 ** rng.random((n_rows, 40))).astype(int)
        odds = rng.normal(size=30_001)[terms].sum(axis=1)
        texts = [" ".join(f"word{term}" for term in row) for row in terms.tolist()]
        pd.DataFrame({"text": texts, "y": odds > np.median(odds)}).to_parquet(path, index=False)

    return data.cached(f"reviews-{n_rows}.parquet", write)


def table_model(last: Any, categories: Any = tuple(LEVELS)) -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(
        make_column_transformer((numbers, NUMBERS), (encoder, list(categories))), last
    )


def one_epoch() -> SGDClassifier:
    return SGDClassifier(loss="log_loss", max_iter=1, tol=None, random_state=0)


def in_memory(model: Any, path: Path, X: str | None, options: Any, n_jobs: int | None) -> float:
    table = pd.read_parquet(path)
    y = table.pop("y")
    return cross_val_score(model, table[X] if X else table, y, n_jobs=n_jobs, **options).mean()


def streamed(model: Any, path: Path, X: str | None, options: Any, memory: str) -> float:
    last = model[-1]
    epochs = 1 if last.max_iter == 1 else "auto"
    last.set_params(max_iter=type(last)().max_iter)
    loader = oocml.DataLoader(oocml.open(path, X=X, y="y"), memory=memory)
    return cross_val_score_ooc(model, loader, epochs=epochs, **options).mean()


def run(title: str, *job: Any, memory: str = "512MB") -> tuple[Measured, Measured]:
    """The peer's folds run one after another or on both cores, whichever is faster."""
    peer = min((measure(in_memory, *job, n) for n in (None, -1)), key=lambda each: each.seconds)
    runs = [measure(compiled.imported, streamed, *job, memory) for _ in range(3)]
    own = sorted(runs, key=lambda each: each.seconds)[1]
    compare(title, {PEER: peer, "oocml": own}, PEER)
    return peer, own


def main(n_rows: int = 2_600_000) -> None:
    for name, last in {"SGD": one_epoch, "LogisticRegression": LogisticRegression}.items():
        seconds = []
        for unused in (False, True):
            title = f"{name} on {n_rows:,} mixed rows{', with nine unused columns' * unused}"
            job = table_model(last()), orders(n_rows, unused=unused), None, SHUFFLED
            peer, own = run(title, *job, memory="64MB")
            target("against scikit-learn", peer.seconds / own.seconds, least=3)
            seconds.append(own.seconds)
        target("time with the unused columns against without", seconds[1] / seconds[0], most=1.15)
    words = make_pipeline(CountVectorizer(), TfidfTransformer(), SGDClassifier())
    many = {"product": 60_000}
    jobs = {
        "One-hot of 60,000 levels": (
            table_model(one_epoch(), many),
            orders(400_000, many),
            None,
            SHUFFLED,
        ),
        "19,000 short texts, all defaults": (words, reviews(19_000), "text", {}),
        "7,000 mixed rows, all defaults": (table_model(SGDClassifier()), orders(7000), None, {}),
    }
    for title, job in jobs.items():
        peer, own = run(title, *job)
        target("time against scikit-learn's", own.seconds / peer.seconds, most=1.5)
