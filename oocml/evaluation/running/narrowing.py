"""Finding the columns that a run's models use, so that no others are read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from oocml.engine.dataset import Dataset
from oocml.learners.composite.branches import columns_taken
from oocml.scoring.scorers import OwnScore, resolve
from oocml.scoring.scoring import Scorers
from oocml.scoring.unsupervised import UnsupervisedScore
from oocml.sklearn_private import ScorerParts
from oocml.sources.base import load
from oocml.views.columns import columns_of


def narrow(data: Dataset, models: Sequence[tuple[Any, Scorers | None]]) -> None:
    """Leave out the columns that every model drops, unless other code of the user's may see X."""
    firsts = [_first_step(model) for model, _ in models]
    if data.loader.collate_fn or any(type(each) is not ColumnTransformer for each in firsts):
        return
    if any(_may_read_X(scorers, model) for model, scorers in models if scorers):
        return
    names = columns_of(X := data.field("X"))
    if not names or len(set(names)) < len(names) or not all(isinstance(n, str) for n in names):
        return
    header = load(X, np.arange(0))
    used: set[str] = set()
    with parallel_config(backend="sequential"):  # or a cluster would be sent the header
        for transformer in firsts:
            used |= set(columns_taken(transformer, header))
    if 0 < len(used) < len(names):
        data.narrow(header, [name for name in names if name in used])


def _first_step(model: Any) -> Any:
    while type(model) is Pipeline and model.steps:
        model = model.steps[0][1]
    return model


def _may_read_X(scorers: Scorers, model: Any) -> bool:
    resolved = (resolve(scorer, model) for scorer in scorers.by_name.values())
    return not all(
        isinstance(each, ScorerParts | OwnScore | UnsupervisedScore) for each in resolved
    )
