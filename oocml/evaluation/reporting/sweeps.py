"""The results of cross-validating once for each value of a parameter, or permutation of y."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from oocml.evaluation.reporting import plots
from oocml.evaluation.reporting.display import page
from oocml.evaluation.reporting.steps import in_words


class ValidationCurve(tuple[Any, ...]):
    """The training scores and the test scores, with a row for each value and a column a fold."""

    param_name: str
    param_range: list[Any]
    passes: int
    steps: pd.DataFrame  # how each step was fitted

    def summary(self) -> pd.DataFrame:
        """The mean and standard deviation over the folds, for each value of the parameter."""
        columns = {
            f"{statistic}_{side}_score": getattr(scores, statistic)(axis=1)
            for side, scores in zip(("train", "test"), self, strict=True)
            for statistic in ("mean", "std")
        }
        # A Series keeps a value such as a tuple or a Pipeline whole.
        values = pd.Series(dict(enumerate(self.param_range)), name=self.param_name)
        return pd.DataFrame(columns, pd.Index(values))

    def plot(self, *, ax: Any = None) -> Any:
        """Draw both scores against the parameter. Returns matplotlib's axes."""
        ax = plots.new_axes(ax)
        for side, scores in zip(("train", "test"), self, strict=True):
            plots.against_one(self.param_name, self.param_range, scores, "score", ax, side)
        ax.legend(frameon=False)
        return ax

    def _repr_html_(self) -> str:
        title = f"Validation curve, {self[0].shape[1]} folds"
        return page(title, self.summary(), in_words(self.steps))


class PermutationTest(tuple[Any, ...]):
    """The score with the true y, the score of each permutation, and the p-value."""

    passes: int

    def plot(self, *, ax: Any = None) -> Any:
        """Draw a histogram of the permutations' scores, and mark the true one. Returns the axes."""
        ax, (score, permuted, pvalue) = plots.new_axes(ax), self
        # The outline keeps a narrow histogram visible, far from the true score.
        ax.hist(permuted[np.isfinite(permuted)], "sturges", ec="C0", label="permuted y")
        ax.axvline(score, color="C1", label=f"true y: {score:.4g}, p = {pvalue:.3g}")
        ax.set(xlabel="score (mean over folds)", ylabel="permutations")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return ax

    def _repr_html_(self) -> str:
        score, permuted, pvalue = self
        columns = {
            "score": score,
            "permuted mean": permuted.mean(),
            "permuted best": permuted.max(),
            "p-value": pvalue,
        }
        title = f"{len(permuted):,} permutations of y, {self.passes} passes"
        return page(title, pd.DataFrame([columns]), [], index=False)
