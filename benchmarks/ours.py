"""oocml's side of the benchmarks, apart from the peers so that their imports do not count."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml import GridSearchCV, cross_validate_ooc

METRICS = ["accuracy", "roc_auc", "neg_log_loss"]
GRID = {"sgdclassifier__alpha": np.logspace(-5, -1.5, 8)}


def model(**options: Any) -> Pipeline:
    return make_pipeline(
        StandardScaler(), SGDClassifier(loss="log_loss", random_state=0, **options)
    )


def loader(path: Path, memory: str = "128MB") -> oocml.DataLoader:
    return oocml.DataLoader(oocml.open(path, X="X", y="y"), memory=memory)


def cross_validate(path: Path, memory: str = "128MB", scoring: Any = METRICS, **run: Any) -> float:
    result = cross_validate_ooc(model(), loader(path, memory), scoring=scoring, epochs=1, **run)
    return result["test_accuracy"].mean()


def search(path: Path, **run: Any) -> float:
    return GridSearchCV(model(), GRID, refit=False, epochs=1, **run).fit(loader(path)).best_score_


def load_text(path: Path) -> tuple[sparse.csr_array, np.ndarray]:
    with np.load(path) as file:
        parts = file["data"], file["indices"], file["indptr"]
        return sparse.csr_array(parts, shape=file["shape"]), file["y"]


def cross_validate_text(path: Path, **run: Any) -> float:
    documents = oocml.DataLoader(load_text(path), memory="128MB")
    return cross_validate_ooc(model()[-1], documents, epochs=1, **run)["test_score"].mean()
