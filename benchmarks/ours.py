"""oocml's side of the benchmarks, apart from the peers so that their imports do not count."""

from pathlib import Path
from typing import Any

from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml import cross_validate_ooc

METRICS = ["accuracy", "roc_auc", "neg_log_loss"]


def model(**options: Any) -> Pipeline:
    return make_pipeline(
        StandardScaler(), SGDClassifier(loss="log_loss", random_state=0, **options)
    )


def loader(path: Path, memory: str = "128MB") -> oocml.DataLoader:
    return oocml.DataLoader(oocml.open(path, X="X", y="y"), memory=memory)


def cross_validate(path: Path, memory: str = "128MB", scoring: Any = METRICS, **run: Any) -> float:
    result = cross_validate_ooc(model(), loader(path, memory), scoring=scoring, epochs=1, **run)
    return result["test_accuracy"].mean()
