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

NUMBERS = ["month", "hour", "distance", "duration"]
LEVELS = {"warehouse": 3, "carrier": 16, "city": 104}
SHUFFLED = {"cv": StratifiedKFold(3, shuffle=True, random_state=0), "scoring": "roc_auc"}
PEER = "scikit-learn in memory"


def orders(n_rows: int, levels: dict[str, int] = LEVELS, *, unused: bool = False) -> Path:
    """Deliveries in the order of time, and whether they were late. `unused` adds a dozen columns.

    The table is as awkward as a real one. Levels are very uneven, and the rarest city has 8 rows.
    Carriers keep to a few cities each, so levels are nearly collinear. The city all but settles
    the distance, and the duration correlates with that at 0.99.
    """

    def write(path: Path) -> None:
        rng, (*others, last) = np.random.default_rng(0), levels
        n_cities = levels[last]
        city = rng.choice(n_cities - 1, n_rows, p=_uneven(n_cities - 1))
        city[rng.integers(n_rows, size=8)] = n_cities - 1
        codes = {last: city}
        for name in others:
            usual = rng.choice(levels[name], (n_cities, 5), p=_uneven(levels[name]))
            usual[-levels[name] :] = np.arange(levels[name])[:, None]
            codes[name] = usual[city, rng.choice(5, n_rows, p=_uneven(5))]
        distance = rng.lognormal(6.6, 0.7, n_cities)[city].round() + rng.integers(20, size=n_rows)
        delay = rng.standard_t(6, n_rows) * np.sqrt(distance / distance.mean())
        table = pd.DataFrame(
            {
                "month": 1 + 12 * np.arange(n_rows) // n_rows,
                "hour": rng.triangular(5, 8, 24, n_rows).astype(int),
                "distance": distance,
                "duration": (18 + distance / 8 + 9 * delay).round(),
            }
        )
        odds = 0.1 * table["hour"] + 0.5 * delay + 0.3 * np.cos(table["month"]) - 2.7
        table["duration"] = table["duration"].mask(rng.random(n_rows) < 0.002)
        for name, size in levels.items():
            names = pd.array([f"{name} {code}" for code in range(size)], "str")
            table[name] = names.take(codes[name])
            odds += rng.normal(scale=0.4, size=size)[codes[name]]
        table["y"] = odds + rng.logistic(size=n_rows) > 0
        for number in range(4 * unused):
            table[f"id {number}"] = ids = rng.integers(2**40, size=n_rows)
            table[f"key {number}"] = pd.Series(ids).astype("str")
            table[f"time {number}"] = pd.to_datetime(ids, unit="ms")
        table.to_parquet(path, index=False)

    return data.cached(f"deliveries-{n_rows}-{max(levels.values())}-{unused}.parquet", write)


def _uneven(n_levels: int) -> np.ndarray:
    """Shares that fall ever faster, until the last is a small fraction of the first."""
    ranks = np.arange(n_levels) / n_levels
    shares = np.exp(-3 * ranks) * (1 - ranks) ** 1.3
    return shares / shares.sum()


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
            title = f"{name} on {n_rows:,} mixed rows{', with a dozen unused columns' * unused}"
            job = table_model(last()), orders(n_rows, unused=unused), None, SHUFFLED
            peer, own = run(title, *job, memory="64MB")
            target("against scikit-learn", peer.seconds / own.seconds, least=3)
            seconds.append(own.seconds)
        target("time with the unused columns against without", seconds[1] / seconds[0], most=1.15)
    words = make_pipeline(CountVectorizer(), TfidfTransformer(), SGDClassifier())
    many = {"city": 60_000}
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
