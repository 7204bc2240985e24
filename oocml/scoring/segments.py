"""Scores for each segment of the rows, from the out-of-fold responses of all folds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oocml.engine.batch import FoldBatch
from oocml.engine.storage.spill import Spill
from oocml.scoring.by_segment import score_at_once
from oocml.scoring.choosing import choose_tally
from oocml.scoring.metric import BoundMetric, as_scored
from oocml.scoring.scorers import bind_metric, resolve
from oocml.scoring.scoring import Scorers
from oocml.sklearn_private import ScorerParts
from oocml.sources.base import Source
from oocml.sources.batches import Batch, Rows, concat, take
from oocml.splitting.rowsets import Span
from oocml.statistics.scatter import Floats
from oocml.views.labels import read_labels
from oocml.warning_filters import caught_warnings

_LEAST_HELD_ROWS = 100_000
_MOST_LOADS = 10  # each reads the responses of all folds again


class Segments:
    """The segment of each row. Those without a value form one of their own."""

    def __init__(self, values: Source, name: Any) -> None:
        labels = read_labels(values, "by", with_missing=True)
        self.codes, self.counts = labels.codes, labels.counts
        self.index = pd.Index(labels.values, name=name)

    def score(
        self, folds: Sequence[Spill], metrics: Mapping[str, BoundMetric], scorers: Scorers
    ) -> pd.DataFrame:
        tables = []
        n_loads = min(len(folds), _MOST_LOADS)
        for codes in self._groups(max(_LEAST_HELD_ROWS, len(self.codes) // n_loads)):
            held = self._gather(folds, codes)
            tested, segments = np.unique(self.codes[held["rows"]], return_inverse=True)
            if len(tested):
                scores = {
                    f"test_{k}": _scores(m, held, segments, scorers) for k, m in metrics.items()
                }
                tables.append(pd.DataFrame({"n": np.bincount(segments), **scores}, tested))
        table = pd.concat(tables)
        table.index = self.index[table.index]
        with suppress(TypeError):  # values of several types have no order
            table = table.sort_index()
        return table

    def _groups(self, most_rows: int) -> list[Rows]:
        """Sets of segments that are loaded together. Each has about `most_rows` rows."""
        starts = self.counts.cumsum() - self.counts
        return np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts // most_rows)) + 1)

    def _gather(self, folds: Sequence[Spill], codes: Rows) -> Batch:
        pieces = []
        for piece in (piece for fold in folds for piece in fold):
            own = self.codes[piece["rows"]]
            pieces.append(take(piece, np.flatnonzero((own >= codes[0]) & (own <= codes[-1]))))
        return concat(pieces)


def metrics_for_segments(scorers: Scorers, estimator: Any, classes: Any) -> dict[str, BoundMetric]:
    forms = {name: resolve(scorer, estimator) for name, scorer in scorers.by_name.items()}
    for name, form in forms.items():
        if not isinstance(form, ScorerParts) or (
            isinstance(classes, list) and form.methods != ("predict",)
        ):
            raise ValueError(
                f"Segments are scored from one array of predictions, which the scorer {name!r} "
                "does not take. Use a metric of y and the predictions, by its name or from "
                "make_scorer, or leave by out."
            )
    return {
        name: bind_metric(form, estimator, classes, scorers.metadata(name, estimator))
        for name, form in forms.items()
    }


def _scores(metric: BoundMetric, held: Batch, segments: Rows, scorers: Scorers) -> Floats:
    weights = {"sample_weight": held["weights"]} if "weights" in held else {}
    fields = weights | held.get("fields", {})
    batch = FoldBatch(held["rows"], held[metric.method], held["y"], fields)
    scores = score_at_once(metric, as_scored(batch, batch.X, metric.fields), segments)
    if scores is None:
        places = np.split(np.argsort(segments, kind="stable"), np.bincount(segments).cumsum()[:-1])
        scores = np.array([_score(metric, batch.take(each), scorers) for each in places])
    return metric.scorer.sign * scores


def _score(metric: BoundMetric, batch: FoldBatch, scorers: Scorers) -> float:
    """Score one segment. It is NaN if the metric is undefined, as ROC AUC is for one class."""
    n = len(batch.rows)
    tally = choose_tally(metric, scorers.n_outputs, Span(n), scorers.scratch)[1]()
    with suppress(ValueError), caught_warnings():
        tally.add(as_scored(replace(batch, rows=np.arange(n)), batch.X, metric.fields))
        return float(tally.score(metric))
    return np.nan
