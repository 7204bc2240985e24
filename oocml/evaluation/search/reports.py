"""A search's results for people: a table, a plot and a notebook display."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oocml.evaluation.reporting import plots
from oocml.evaluation.reporting.display import folds_in_words, page
from oocml.evaluation.reporting.intervals import Scores
from oocml.evaluation.reporting.steps import in_words

_COLUMNS = (
    "low and high bound the mean, which is optimistic for the best of many candidates. difference "
    "is a candidate's score less that of the best on the same rows, and has bounds of its own."
)


@dataclass(frozen=True)
class Report:
    results: Mapping[str, Any]
    metric: str
    n_folds: int
    ratio: float
    blocks: str | None = None
    left_out: Sequence[Mapping[str, Sequence[float]]] = ()  # for each row of the results

    @property
    def _scores(self) -> Any:
        keys = [f"split{fold}_test_{self.metric}" for fold in range(self.n_folds)]
        return np.column_stack([self.results[key] for key in keys])

    @property
    def _rows(self) -> Any:
        """The position in `cv_results_` of each candidate's last row."""
        candidates = self.results.get("candidate", range(len(self.results["params"])))
        return np.array(list({number: row for row, number in enumerate(candidates)}.values()))

    def _values(self) -> dict[str, list[Any]]:
        params = [self.results["params"][row] for row in self._rows]
        names = dict.fromkeys(name for each in params for name in each)
        return {name: [each.get(name, "") for each in params] for name in names}

    def summary(self) -> pd.DataFrame:
        rows, rank = self._rows, self.results[f"rank_test_{self.metric}"]
        left_out = [self.left_out[row].get(self.metric, ()) for row in rows if self.left_out]
        scores = Scores.of(self._scores[rows], left_out, self.ratio, self.blocks)
        paired = scores.minus(rank[rows].argmin()).spread()
        figures = {
            "rank": pd.Series(rank[rows]).rank(method="min").to_numpy(int),
            **scores.spread(),
            "difference": paired["mean"],
            "difference_low": paired["low"],
            "difference_high": paired["high"],
            **{n: self.results[n][rows] for n in ("n_resources", "error") if n in self.results},
        }
        params = {
            f"param_{n}" if n in figures else n: pd.Series(v) for n, v in self._values().items()
        }
        table = pd.DataFrame({"rank": figures["rank"], **params, **figures}).set_index(rows)
        table.attrs["method"] = f"{_COLUMNS} {scores.method}"
        return table.sort_values("rank", kind="stable")

    def html(self, steps: pd.DataFrame | None) -> str:
        title = f"{len(self._rows):,} candidates by {self.metric}, {folds_in_words(self.n_folds)}"
        summary = self.summary()
        table = summary.map(lambda v: v if np.isscalar(v) else " ".join(str(v).split()))
        return page(title, table, [summary.attrs["method"], *in_words(steps)])

    def plot(self, params: Any, ax: Any) -> Any:
        values, scores = self._values(), self._scores
        if params is None and "iter" in self.results:
            candidates, rank = self.results["candidate"], self.results[f"rank_test_{self.metric}"]
            curves = {"candidate": candidates, "rows": self.results["n_resources"]}
            table = pd.DataFrame({**curves, "score": scores.mean(axis=1)}).dropna()
            return plots.halving_curves(table, candidates[rank.argmin()], self.metric, ax)
        is_asked = params is not None
        if not is_asked:
            variety = {name: len(set(map(repr, each))) for name, each in values.items()}
            ordered = sorted(variety, key=lambda name: -variety[name])
            params = [name for name in ordered[:2] if variety[name] > 1] or ordered[:1]
        names = [params] if isinstance(params, str) else list(params)
        if len(names) not in (1, 2) or not set(names) <= set(values):
            raise ValueError(
                f"plot takes one or two of the parameters {list(values)}; got {params!r}."
            )
        # A candidate has a place on a parameter's axis only if it has that parameter.
        kept = [
            n for n, row in enumerate(self._rows) if set(names) <= set(self.results["params"][row])
        ]
        if len(kept) < len(self._rows) and not is_asked:
            every = [self.results["params"][row] for row in self._rows]
            return plots.candidates(every, scores[self._rows], self.metric, ax)
        chosen = {name: [values[name][n] for n in kept] for name in names}
        scores = scores[self._rows[kept]]
        if len(names) == 1:
            return plots.against_one(names[0], chosen[names[0]], scores, self.metric, ax)
        return plots.against_two(chosen, scores.mean(axis=1), self.metric, ax)
