"""The results of permutation importance and of partial dependence."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from oocml.evaluation.reporting import plots
from oocml.evaluation.reporting.display import page
from oocml.sources.batches import Batch, is_frame

_MOST_BARS = 20
_MOST_CURVES = 50


def feature_names(X: Batch) -> list[Any]:
    return list(X.columns) if is_frame(X) else [f"x{place}" for place in range(X.shape[1])]


class _Named(Bunch):
    """Its keys are scikit-learn's alone. What it knows beside them are plain attributes."""

    feature_names: list[Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)  # a Bunch would drop them

    def __dir__(self) -> list[str]:
        return [*self, *object.__dir__(self)]


class Importances(_Named):
    """`importances_mean`, `importances_std` and `importances`, in the order of `feature_names`."""

    def __init__(self, importances: NDArray[Any], X: Batch, metric: str) -> None:
        mean, std = importances.mean(axis=1), importances.std(axis=1)
        super().__init__(importances_mean=mean, importances_std=std, importances=importances)
        self.__dict__.update(feature_names=feature_names(X), _metric=metric)

    def summary(self) -> pd.DataFrame:
        """Each column's `mean` and `std` over the repeats, with the most important first."""
        columns = {"mean": self.importances_mean, "std": self.importances_std}
        table = pd.DataFrame(
            columns, pd.Index(self.feature_names, name="column", tupleize_cols=False)
        )
        return table.sort_values("mean", ascending=False, kind="stable")

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the twenty most important columns. Returns matplotlib's axes."""
        table = self.summary().head(_MOST_BARS)
        ax, places = plots.new_axes(ax, 1.0 + 0.3 * len(table)), range(len(table))
        ax.barh(places, table["mean"], xerr=table["std"])
        ax.set_yticks(places, [plots.plain(name) for name in table.index])
        ax.set_ylim(len(table) - 0.4, -0.6)
        ax.set_xlabel(f"fall in {plots.plain(self._metric)} when permuted (mean ± std)")
        return ax

    def _repr_html_(self) -> str:
        return page(f"Fall in {self._metric} when a column is permuted", self.summary(), [])


class PartialDependence(_Named):
    """The `grid_values` of the `feature_names`, with the `average` or `individual` responses."""

    def __init__(
        self, values: dict[str, Any], names: list[Any], are_numbers: list[bool], outputs: list[str]
    ) -> None:
        super().__init__(**values)
        self.__dict__.update(feature_names=names, _are_numbers=are_numbers, _outputs=outputs)

    def plot(self, *, output: int | None = None, ax: Any = None) -> Any:
        """Draw a curve for one feature, or a map for two. Returns matplotlib's axes.

        `output` is the position of one class or output. By default each gets a curve, and a map
        shows the first. At most fifty of the rows' individual curves are drawn.
        """
        if len(self.feature_names) > 2:
            raise ValueError(
                f"A plot shows one or two features, and this has {self.feature_names}. Call "
                "partial_dependence_ooc for each."
            )
        if output is not None and output not in range(len(self._outputs)):
            raise ValueError(f"output is a position among {self._outputs}; got {output!r}.")
        ax = plots.new_axes(ax)
        places = [
            self._lay_axis(n, axis)
            for n, axis in enumerate((ax.xaxis, ax.yaxis)[: len(self.feature_names)])
        ]
        average = self["average"] if "average" in self else self["individual"].mean(axis=1)
        if len(places) == 2:
            drawn = ax.pcolormesh(*places, average[output or 0].T, shading="nearest")
            ax.figure.colorbar(drawn, ax=ax, label=plots.plain(self._outputs[output or 0]))
            return ax
        outputs = range(len(average)) if output is None else [output]
        for n in outputs:
            if "individual" in self:
                curves = self["individual"][n]
                shown = curves[:: -(-len(curves) // _MOST_CURVES)].T
                ax.plot(places[0], shown, color=f"C{n}", alpha=0.25, linewidth=0.5)
            style, label = "-" if self._are_numbers[0] else "o", plots.plain(self._outputs[n])
            ax.plot(places[0], average[n], style, color=f"C{n}", linewidth=2, label=label)
        ax.set_ylabel(label if len(outputs) == 1 else "partial dependence")
        if len(outputs) > 1:
            ax.legend(frameon=False)
        return ax

    def _lay_axis(self, feature: int, axis: Any) -> NDArray[Any]:
        """Label an axis for a feature, and return the places of its grid along it."""
        values: NDArray[Any] = self.grid_values[feature]
        axis.set_label_text(plots.plain(self.feature_names[feature]))
        if self._are_numbers[feature]:
            return values
        axis.set_ticks(range(len(values)), [plots.plain(value, 24) for value in values])
        if axis.axis_name == "x" and len(values) > 5:
            axis.set_tick_params(labelrotation=90)
        return np.arange(len(values))
