"""`cv_results_`, and the choice of the best row in it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.evaluation.running.trial import Outcome, describe_error, score_array


@dataclass(frozen=True)
class ResultRow:
    """One row of `cv_results_`: a candidate's outcomes in one round."""

    candidate: int
    bracket: int
    turn: int
    share: Fraction
    outcomes: Sequence[Outcome]  # for each fold

    @property
    def error(self) -> str | None:
        scores = [s for o in self.outcomes for side in o.scores.values() for s in side.values()]
        errors = [
            e for e in (*(o.error for o in self.outcomes), *scores) if isinstance(e, Exception)
        ]
        return describe_error(errors[0]) if errors else None


def results_table(
    entries: Sequence[ResultRow],
    metrics: Sequence[str],
    settings: Sequence[Mapping[str, Any]],
    error_score: Any,
) -> dict[str, Any]:
    table: dict[str, Any] = {}
    if any(entry.bracket for entry in entries):
        table["bracket"] = np.array([entry.bracket for entry in entries])
    table["candidate"] = np.array([entry.candidate for entry in entries])
    table["iter"] = np.array([entry.turn for entry in entries])
    table["n_resources"] = np.array([max(o.rows_trained for o in e.outcomes) for e in entries])
    for name in ("fit_time", "score_time"):
        times = np.array([[getattr(o, name) for o in entry.outcomes] for entry in entries])
        table[f"mean_{name}"], table[f"std_{name}"] = times.mean(axis=1), times.std(axis=1)
    params = [dict(settings[entry.candidate]) for entry in entries]
    for name in dict.fromkeys(name for each in params for name in each):
        table[f"param_{name}"] = _parameter_column(name, params)
    table["params"] = params
    sides = next(o.scores for entry in entries for o in entry.outcomes if o.scores)
    for metric in metrics:
        for side in sides:
            key = f"{side}_{metric}"
            scores = np.array([score_array(e.outcomes, side, metric, error_score) for e in entries])
            table.update({f"split{fold}_{key}": each for fold, each in enumerate(scores.T)})
            table[f"mean_{key}"], table[f"std_{key}"] = scores.mean(axis=1), scores.std(axis=1)
            if not np.isfinite(means := table[f"mean_{key}"]).all():
                message = f"One or more of the {side} scores are non-finite: {means}"
                warnings.warn(message, stacklevel=2)
            if side == "test":
                table[f"rank_{key}"] = _ranks(scores.mean(axis=1), entries)
    if any(errors := [entry.error for entry in entries]):
        table["error"] = np.array(errors, object)
    return table


def _parameter_column(name: str, params: Sequence[Mapping[str, Any]]) -> Any:
    values = [each[name] for each in params if name in each]
    dtype = np.array(values).dtype if all(isinstance(v, Real) for v in values) else object
    column: Any = np.ma.MaskedArray(np.empty(len(params), dtype), mask=True)
    for row, each in enumerate(params):
        if name in each:
            column.data[row], column.mask[row] = each[name], False
    return column


def _ranks(means: NDArray[Any], entries: Sequence[ResultRow]) -> NDArray[np.int32]:
    """Rank by the amount of training, then by score. Ties share a rank, and NaN is last."""
    keys = np.array(
        [
            (2, 0) if np.isnan(m) else (-float(e.share), -m)
            for m, e in zip(means, entries, strict=True)
        ]
    )
    _, level, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    ranks: NDArray[np.int32] = (counts.cumsum() - counts + 1)[level.ravel()].astype(np.int32)
    return ranks


def deciding_metric(metrics: Sequence[str], refit: Any, *, needed: bool = False) -> str | None:
    if list(metrics) == ["score"]:
        return "score"
    if isinstance(refit, str) and refit in metrics:
        return refit
    if needed or (refit and not callable(refit)):
        raise ValueError(
            f"Of several metrics refit names the one to decide: {', '.join(map(repr, metrics))}"
            f"{'' if needed else ' (or it is False, or a function)'}. Got refit={refit!r}."
        )
    return None


def choose_best(table: Mapping[str, Any], metrics: Sequence[str], refit: Any) -> int | None:
    if callable(refit):
        best, n = refit(table), len(table["params"])
        if not isinstance(best, Integral) or not 0 <= int(best) < n:
            raise ValueError(f"refit must return a row of cv_results_, 0 to {n - 1}; got {best!r}.")
        return int(best)
    if (metric := deciding_metric(metrics, refit)) is None:
        return None
    if np.isnan(table[f"mean_test_{metric}"]).all():
        warnings.warn(
            "Every candidate's mean score is NaN, so the first stands in for the best. Look at the "
            "split scores in cv_results_.",
            stacklevel=2,
        )
    return int(table[f"rank_test_{metric}"].argmin())
