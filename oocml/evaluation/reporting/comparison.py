"""The result of comparing several models on the same folds."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from oocml.evaluation.reporting import plots
from oocml.evaluation.reporting.display import page
from oocml.evaluation.reporting.intervals import spread_of
from oocml.evaluation.reporting.results import CrossValidation

_METHOD = (
    "difference is the mean over the folds of a model's score less that of the best. low and high "
    "bound its 95% t interval, corrected for overlapping training sets (Nadeau and Bengio, 2003); "
    "if it holds 0, these folds do not tell the two apart."
)


class Comparison(dict[str, CrossValidation]):
    """A dict of each model's result by name. `passes` counts the passes that they shared."""

    @property
    def passes(self) -> int:
        return next(iter(self.values())).passes

    @property
    def segments(self) -> pd.DataFrame | None:
        """With `by`: each segment's rows `n`, and a column for each score and model."""
        tables = {name: each.segments for name, each in self.items() if each.segments is not None}
        if not tables:
            return None
        scores = pd.concat({n: table.drop(columns="n") for n, table in tables.items()}, axis=1)
        scores = scores.swaplevel(axis=1).sort_index(axis=1, level=0, sort_remaining=False)
        scores.insert(0, ("n", ""), next(iter(tables.values()))["n"])
        return scores

    def _scores(self, metric: str | None) -> tuple[str, Any]:
        metrics = [key[5:] for key in next(iter(self.values())) if key.startswith("test_")]
        if (metric := metric or metrics[0]) not in metrics:
            raise ValueError(f"metric is one of {metrics}; got {metric!r}.")
        return metric, np.array([each[f"test_{metric}"] for each in self.values()])

    def summary(self, *, metric: str | None = None) -> pd.DataFrame:
        """A row for each model, best first, by the first metric unless another is named.

        It has the score's `mean` and `std`, the paired `difference` from the best with a 95%
        interval from `low` to `high`, the `seconds` taken, and how the model was `fitted`.
        """
        scores, results = self._scores(metric)[1], list(self.values())
        ranks = pd.Series(scores.mean(axis=1)).rank(
            method="min", ascending=False, na_option="bottom"
        )
        paired = spread_of(scores - scores[ranks.argmin()], results[0]._ratio)
        columns = {
            "rank": ranks.to_numpy(int),
            "mean": scores.mean(axis=1),
            "std": scores.std(axis=1),
            "difference": paired["mean"],
            "low": paired["low"],
            "high": paired["high"],
            "seconds": [(each["fit_time"] + each["score_time"]).sum() for each in results],
            "fitted": [_ways(each.steps) for each in results],
        }
        table = pd.DataFrame(columns, pd.Index(list(self), name="model"))
        table.attrs["method"] = _METHOD
        return table.sort_values("rank", kind="stable")

    def plot(self, *, metric: str | None = None, ax: Any = None) -> Any:
        """Draw each model's paired difference from the best. Returns matplotlib's axes."""
        (metric, scores), table = self._scores(metric), self.summary(metric=metric)
        by_name = dict(zip(self, scores, strict=True))
        differences = {name: by_name[name] - by_name[table.index[0]] for name in table.index}
        ax = plots.fold_scores(differences, table.assign(mean=table["difference"]), ax)
        ax.axvline(0, color="0.7", linewidth=1, zorder=0)
        ax.set_xlabel(f"{plots.plain(metric)} minus that of {plots.plain(table.index[0])}")
        return ax

    def _repr_html_(self) -> str:
        metric, scores = self._scores(None)
        title = f"{len(self)} models by {metric}, {scores.shape[1]} folds, {self.passes} passes"
        shown, segments = page(title, self.summary(), [_METHOD]), self.segments
        return shown + ("" if segments is None else page("Segments", segments, []))


def _ways(steps: Any) -> str:
    """The ways of fitting as text. Exact and stateless steps count only if no other is there."""
    ways = list(dict.fromkeys(steps["fit"]))
    return ", ".join([way for way in ways if way not in ("exact", "stateless")] or ways[-1:])
