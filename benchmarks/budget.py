"""Peak memory above an idle run, where a step or a prediction is far wider than the stored rows."""

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import oocml
from benchmarks.harness import measure, table, target

OPTIONS = {"cv": 2, "epochs": 1, "accelerate": False}


def one_hot(n_rows: int, memory: str) -> None:
    X = np.arange(n_rows)[:, None] % 60_000
    model = make_pipeline(OneHotEncoder(sparse_output=False), SGDClassifier())
    oocml.Incremental(model, epochs=1, accelerate=False).fit(
        oocml.DataLoader((X, X[:, 0] % 2), memory=memory)
    )


def polynomial(n_rows: int, memory: str) -> None:
    X = np.random.default_rng(0).uniform(size=(n_rows, 10))
    model = make_pipeline(PolynomialFeatures(7), SGDClassifier())
    loader = oocml.DataLoader((X, np.arange(n_rows) % 2), memory=memory)
    oocml.cross_validate_ooc(model, loader, **OPTIONS)


def many_classes(n_rows: int, memory: str) -> None:
    X = np.random.default_rng(0).normal(size=(n_rows, 10))
    loader = oocml.DataLoader((X, np.arange(n_rows) % (n_rows // 20)), memory=memory)
    oocml.cross_validate_ooc(GaussianNB(), loader, scoring="neg_log_loss", **OPTIONS)


def main() -> None:
    jobs = {
        "dense one-hot of 60,000 categories": (one_hot, 60_000, 512),
        "PolynomialFeatures(7) of 10 columns": (polynomial, 20_000, 32),
        "GaussianNB, 1,000 classes, log loss": (many_classes, 20_000, 32),
    }
    growth = {
        name: measure(job, n_rows, f"{mb}MB").peak_mb - measure(job, 40, f"{mb}MB").peak_mb
        for name, (job, n_rows, mb) in jobs.items()
    }
    table(
        "Memory above a run on 40 rows",
        ["", "memory", "growth"],
        ([name, f"{jobs[name][2]} MB", f"{grown:.0f} MB"] for name, grown in growth.items()),
    )
    for name, grown in growth.items():
        target(f"{name}, as a multiple of memory", grown / jobs[name][2], most=1.5)
