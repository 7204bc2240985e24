"""Plots of results. Each takes matplotlib axes or makes new ones, and returns them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.extras import require

_LONGEST_LABEL = 40


def new_axes(ax: Any, height: float = 4.0) -> Any:
    if ax is not None:
        return ax
    pyplot = require("matplotlib.pyplot", "plot", "Plotting")
    ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(value: Any, most: int = _LONGEST_LABEL) -> str:
    """A label that matplotlib will not read as mathematics."""
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    if len(text) > most:  # a nested parameter's own name comes last
        text = "…" + text[1 - most :] if re.fullmatch(r"\w+__\w+", text) else text[: most - 1] + "…"
    return (text).replace("$", r"\$")


def _count_along(axis: Any) -> None:
    axis.set_major_formatter(require("matplotlib.ticker", "plot", "Plotting").EngFormatter(sep=""))


def fold_scores(scores: Mapping[str, NDArray[Any]], summary: pd.DataFrame, ax: Any) -> Any:
    ax = new_axes(ax, 1.4 + 0.45 * len(scores))
    places = np.arange(len(scores))
    folds = np.array([*scores.values()])
    ax.plot(folds.ravel(), places.repeat(folds.shape[1]) + 0.18, "|", color="C0", label="folds")
    half = summary["high"] - summary["mean"]
    ax.errorbar(summary["mean"], places, xerr=half, fmt="o", c="C1", label="mean, 95% interval")
    ax.set_yticks(places, [plain(name, 60) for name in scores])
    ax.set(ylim=(len(scores) - 0.4, -0.6), xlabel="score")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _band(ax: Any, x: Any, scores: NDArray[Any], label: str | None) -> None:
    mean, std = scores.mean(axis=1), scores.std(axis=1)
    (line,) = ax.plot(x, mean, "o-", label=label)
    ax.fill_between(x, mean - std, mean + std, color=line.get_color(), alpha=0.2, linewidth=0)


def learning_curve(sizes: NDArray[Any], sides: Mapping[str, NDArray[Any]], ax: Any) -> Any:
    ax = new_axes(ax)
    for side, scores in sides.items():
        _band(ax, sizes, scores, side)
    ax.set(xlabel="training rows", ylabel="score (mean ± std over folds)")
    _count_along(ax.xaxis)
    ax.legend(frameon=False)
    return ax


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _levels(values: Sequence[Any]) -> tuple[list[str], NDArray[np.int64]]:
    """The labels of a parameter's distinct values, and the place of each value among them."""
    keys = [repr(value) for value in values]
    distinct = dict(zip(keys, values, strict=True))
    order = sorted(distinct, key=distinct.__getitem__) if _are_numbers(values) else list(distinct)
    return [plain(distinct[key], 24) for key in order], np.array([order.index(k) for k in keys])


def _scale(values: Sequence[Any]) -> str:
    return "log" if min(values) > 0 and max(values) >= 50 * min(values) else "linear"


def against_one(
    name: str,
    values: Sequence[Any],
    scores: NDArray[Any],
    metric: str,
    ax: Any,
    label: str = "best at each value",
) -> Any:
    """Plot scores against one parameter: the best at each value as a line, the others as dots."""
    ax = new_axes(ax)
    labels, level = _levels(values)
    x = np.array(values, float) if _are_numbers(values) else level
    means = scores.mean(axis=1)
    order = np.lexsort((-np.nan_to_num(means, nan=-np.inf), level))
    best = order[np.unique(level[order], return_index=True)[1]]
    if _are_numbers(values):
        _band(ax, x[best], scores[best], label)
        ax.set_xscale(_scale(values))
    else:
        std = scores[best].std(axis=1)
        ax.errorbar(x[best], means[best], std, fmt="o", label=label)
        ax.set_xticks(range(len(labels)), labels, rotation=20, ha="right")
        ax.set_xlim(-0.5, len(labels) - 0.5)
    if len(others := np.setdiff1d(order, best)):
        ax.plot(x[others], means[others], ".", color="0.6", label="other candidates", zorder=1)
        ax.legend(frameon=False)
    ax.set(xlabel=plain(name), ylabel=f"{plain(metric)} (mean ± std over folds)")
    return ax


def against_two(
    params: Mapping[str, Sequence[Any]], means: NDArray[Any], metric: str, ax: Any
) -> Any:
    """Plot the best score for each pair of values as a grid, or as dots if there are many."""
    ax = new_axes(ax)
    (x_name, xs), (y_name, ys) = params.items()
    (x_labels, x), (y_labels, y) = _levels(xs), _levels(ys)
    if max(len(x_labels), len(y_labels)) <= 12:
        grid = np.full((len(y_labels), len(x_labels)), np.nan)
        np.fmax.at(grid, (y, x), means)
        drawn = ax.imshow(grid, origin="lower", aspect="auto")
        for row, column in np.argwhere(~np.isnan(grid)):
            colour = "black" if drawn.norm(grid[row, column]) > 0.6 else "white"
            text = f"{grid[row, column]:.4g}"
            ax.text(column, row, text, ha="center", va="center", color=colour, size="small")
        numeric = [False, False]
    else:
        numeric = [_are_numbers(xs), _are_numbers(ys)]
        drawn = ax.scatter(xs if numeric[0] else x, ys if numeric[1] else y, c=means)
    for axis, values, labels, is_numeric in zip(
        "xy", (xs, ys), (x_labels, y_labels), numeric, strict=True
    ):
        if is_numeric:
            ax.set(**{f"{axis}scale": _scale(values)})
        else:
            getattr(ax, f"set_{axis}ticks")(range(len(labels)), labels)
    ax.figure.colorbar(drawn, ax=ax, label=f"mean {plain(metric)}")
    ax.set(xlabel=plain(x_name), ylabel=plain(y_name))
    return ax


def candidates(
    params: Sequence[Mapping[str, Any]], scores: NDArray[Any], metric: str, ax: Any
) -> Any:
    """Plot each candidate's mean score and its spread, with the best at the top."""
    ax = new_axes(ax, 1.2 + 0.3 * len(params))
    order = np.argsort(-scores.mean(axis=1), kind="stable")
    labels = [
        ", ".join(f"{name.rpartition('__')[2]}={plain(value)}" for name, value in each.items())
        for each in params
    ]
    places = np.arange(len(order))
    ax.errorbar(scores[order].mean(axis=1), places, xerr=scores[order].std(axis=1), fmt="o")
    ax.set_yticks(places, [labels[number] for number in order], size="small")
    ax.set(ylim=(len(order) - 0.5, -0.5), xlabel=f"{plain(metric)} (mean ± std over folds)")
    return ax


def halving_curves(table: pd.DataFrame, winner: int, metric: str, ax: Any) -> Any:
    """Plot each candidate's score by round. `table` has the columns candidate, rows and score."""
    ax = new_axes(ax)
    for number, curve in table.groupby("candidate"):
        best = {"color": "C1", "zorder": 3, "label": "best candidate"}
        style = best if number == winner else {"color": "C0", "alpha": 0.45}
        ax.plot(curve["rows"], curve["score"], "o-", markersize=4, **style)
    ax.set(xscale="log", xlabel="rows trained in a fold", ylabel=f"mean {plain(metric)}")
    ax.set_xticks(table["rows"].unique(), [f"{rows:,}" for rows in table["rows"].unique()])
    ax.minorticks_off()
    ax.legend(frameon=False)
    return ax


def history(curves: Mapping[str, pd.DataFrame], column: str, ax: Any) -> Any:
    ax = new_axes(ax)
    for label, curve in curves.items():
        ax.plot(curve["rows"], curve[column], ".-", label=plain(label, 60))
    ax.set(xlabel="rows trained", ylabel=plain(column))
    _count_along(ax.xaxis)
    if 1 < len(curves) <= 10:
        ax.legend(frameon=False, fontsize="small")
    return ax
