"""Scores for each segment of the rows, from the out-of-fold responses of all folds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from oocml.engine.batch import FoldBatch
from oocml.engine.storage.spill import Spill
from oocml.scoring.choosing import choose_tally
from oocml.scoring.metric import BoundMetric, as_scored
from oocml.scoring.scorers import bind_metric, resolve
from oocml.scoring.scoring import Scorers
from oocml.sklearn_private import ScorerParts
from oocml.sources.base import Source
from oocml.sources.batches import Batch, Rows, concat, take
from oocml.splitting.rowsets import Span
from oocml.views.labels import read_labels
from oocml.warning_filters import caught_warnings

_LEAST_HELD_ROWS = 100_000


class Segments:
    """The segment of each row. Those without a value form one of their own."""

    def __init__(self, values: Source, name: Any) -> None:
        labels = read_labels(values, "by", with_missing=True)
        self.codes, self.counts = labels.codes, labels.counts
        self.index = pd.Index(labels.values, name=name)

    def score(
        self, folds: Sequence[Spill], metrics: Mapping[str, BoundMetric], scorers: Scorers
    ) -> pd.DataFrame:
        rows: dict[int, dict[str, float]] = {}
        for codes in self._groups(max(_LEAST_HELD_ROWS, len(self.codes) // len(folds))):
            for code, piece in self._gather(folds, codes):
                scores = {f"test_{k}": _score(each, piece, scorers) for k, each in metrics.items()}
                rows[code] = {"n": len(piece["rows"]), **scores}
        table = pd.DataFrame(list(rows.values()), self.index[list(rows)])
        with suppress(TypeError):  # values of several types have no order
            table = table.sort_index()
        return table

    def _groups(self, most_rows: int) -> list[Rows]:
        """Sets of segments that are loaded together. Each has about `most_rows` rows."""
        starts = self.counts.cumsum() - self.counts
        return np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts // most_rows)) + 1)

    def _gather(self, folds: Sequence[Spill], codes: Rows) -> Iterator[tuple[int, Batch]]:
        pieces = []
        for piece in (piece for fold in folds for piece in fold):
            own = self.codes[piece["rows"]]
            pieces.append(take(piece, np.flatnonzero((own >= codes[0]) & (own <= codes[-1]))))
        held = concat(pieces)
        for code, places in (
            pd.Series(held["rows"]).groupby(self.codes[held["rows"]]).indices.items()
        ):
            yield int(code), take(held, places)


def metrics_for_segments(scorers: Scorers, estimator: Any, classes: Any) -> dict[str, BoundMetric]:
    forms = {name: resolve(scorer, estimator) for name, scorer in scorers.by_name.items()}
    for name, form in forms.items():
        if not isinstance(form, ScorerParts) or (
            isinstance(classes, list) and form.methods != ("predict",)
        ):
            raise ValueError(
                f"Segments are scored from one array of predictions, which the scorer {name!r} "
                "does not take. Use a name or make_scorer for scoring, or leave by out."
            )
    return {
        name: bind_metric(form, estimator, classes, scorers.metadata(name, estimator))
        for name, form in forms.items()
    }


def _score(metric: BoundMetric, piece: Batch, scorers: Scorers) -> float:
    """Score one segment. It is NaN if the metric is undefined, as ROC AUC is for one class."""
    n = len(piece["rows"])
    tally = choose_tally(metric, scorers.n_outputs, Span(n), scorers.scratch)[1]()
    weights = {"sample_weight": piece["weights"]} if "weights" in piece else {}
    with suppress(ValueError), caught_warnings():
        batch = FoldBatch(np.arange(n), None, piece["y"], weights | piece.get("fields", {}))
        tally.add(as_scored(batch, piece[metric.method], metric.fields))
        return metric.scorer.sign * float(tally.score(metric))
    return np.nan
