"""Partial dependence: one pass to lay the grid, and one for all of its points."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier

from oocml.arguments import check_choice, check_count
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Request, Stage, Step, Together
from oocml.engine.statistic import Accumulator, Statistic
from oocml.evaluation.inspection.columns import column_of, prepare, with_columns
from oocml.evaluation.reporting.inspection import PartialDependence, feature_names
from oocml.evaluation.running.run import Run, RunOptions
from oocml.learners.composite.branches import ColumnSelection
from oocml.loading.loader import budget_of
from oocml.scoring.fitted import Fitted
from oocml.scoring.predictions import Predicting, Predictions
from oocml.scoring.scorers import first_method
from oocml.sizes import format_bytes
from oocml.sklearn_private.versions import grid_percentiles
from oocml.sources.batches import Batch, is_frame, to_numpy
from oocml.sources.tables.roles import find_name
from oocml.splitting.rowsets import Span
from oocml.statistics.samples import Sample


class FixedColumns(Step):
    name = "a point of the grid"

    def __init__(self, values: Mapping[int, Any]) -> None:
        self.values = values  # an array of one value for each column position

    def __call__(self, X: Batch) -> Batch:
        first = np.zeros(len(X), np.intp)
        return with_columns(X, {place: each.take(first) for place, each in self.values.items()})


class DistinctValues(Statistic):
    """Collects a column's distinct values other than missing ones, until it has `most`."""

    def __init__(self, place: int, most: float) -> None:
        self.place, self.most = place, most
        self.values: set[Any] = set()

    def add(self, batch: FoldBatch) -> None:
        self.values = set(pd.Series(column_of(batch.X, self.place)).dropna().unique())

    def merge(self, other: Self) -> None:
        if len(self.values) < self.most:
            self.values |= other.values


class MeanResponse(Statistic):
    total: Any = 0.0
    weight = 0.0

    def __init__(self, fitted: Fitted, method: str) -> None:
        self.fitted, self.method = fitted, method

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return self.fitted.working_bytes([self.method], few_rows.X)

    def add(self, batch: FoldBatch) -> None:
        weights = np.ones(len(batch.rows)) if batch.weights is None else batch.weights
        self.total = self.total + weights @ to_numpy(self.fitted.respond(self.method, batch.X))
        self.weight += weights.sum()

    def merge(self, other: Self) -> None:
        self.total, self.weight = self.total + other.total, self.weight + other.weight


def partial_dependence_ooc(
    estimator: Any,
    X: Any,
    features: Any,
    *,
    sample_weight: Any = None,
    categorical_features: Sequence[Any] | None = None,
    response_method: str = "auto",
    percentiles: tuple[float, float] = (0.05, 0.95),
    grid_resolution: int = 100,
    custom_values: Mapping[Any, Any] | None = None,
    kind: Literal["average", "individual", "both"] = "average",
    **run: Unpack[RunOptions],
) -> PartialDependence:
    """scikit-learn's `partial_dependence` with `method="brute"`, in two passes.

    The model predicts every row at each point of the grid, so on large data pass a slice such as
    `loader[::100]`. The columns are those of X, before any step of a Pipeline.

    >>> X, y = make_classification(500, random_state=0)
    >>> model = oocml.Incremental(SGDClassifier(loss="log_loss")).fit(X, y)
    >>> result = partial_dependence_ooc(model, oocml.DataLoader(X), [0, 1], grid_resolution=5)
    >>> result.average.shape, len(result.grid_values)
    ((1, 5, 5), 2)

    The arguments and the result's keys are scikit-learn's, and the result also has `plot()`.
    Columns of text, categories or truth values count as categorical without being listed, and
    integers are allowed. The grid leaves out missing values; its percentiles come from a sample if
    the column does not fit in memory.
    """
    check_choice("kind", kind, ("average", "individual", "both"))
    fitted, this_run, first = prepare(estimator, X, None, sample_weight, run)
    method = _response_method(fitted.estimator, response_method)
    places = [_place(each, first) for each in np.atleast_1d(np.array(features, object))]
    listed = np.asarray(() if categorical_features is None else categorical_features)
    listed = np.flatnonzero(listed) if listed.dtype == bool else listed
    grid = _Grid(
        first,
        {_place(each, first) for each in listed.tolist()},
        {_place(name, first): values for name, values in (custom_values or {}).items()},
        check_count("grid_resolution", grid_resolution, least=2),
        percentiles,
    )
    axes = grid.axes(this_run, places)
    typed = [_like_column(axis, column_of(first, n)) for n, axis in zip(places, axes, strict=True)]
    models = [
        replace(
            fitted,
            steps=(
                FixedColumns(
                    {n: axis[[at]] for n, axis, at in zip(places, typed, point, strict=True)}
                ),
                *fitted.steps,
            ),
        )
        for point in itertools.product(*(range(len(axis)) for axis in axes))
    ]
    result, shape = {"grid_values": axes}, [len(axis) for axis in axes]
    for key, found in _responses(this_run, models, method, kind).items():
        if is_classifier(fitted.estimator) and method == "predict_proba" and len(found) == 2:
            found = found[1:]
        result[key] = found.reshape(*found.shape[:-1], *shape)
    names = [feature_names(first)[place] for place in places]
    are_numbers = [grid.is_number(place) for place in places]
    return PartialDependence(
        result, names, are_numbers, _outputs(fitted.estimator, method, len(found))
    )


def _outputs(estimator: Any, method: str, n: int) -> list[str]:
    """What each of the `n` responses is. Of two classes, the second has the only one."""
    if not is_classifier(estimator):
        return ["prediction"] if n == 1 else [f"output {number}" for number in range(n)]
    what = "probability of" if method == "predict_proba" else "decision value for"
    labels = estimator.classes_[-n:] if n <= len(estimator.classes_) else range(n)
    return [f"{what} {label}" for label in labels]


def _response_method(estimator: Any, named: str) -> str:
    if not is_classifier(estimator):
        check_choice("response_method", named, ("auto",))
        return "predict"
    if isinstance(estimator.classes_, list):
        raise ValueError("Partial dependence is for one output. Pass one of its estimators_.")
    return first_method(
        estimator, ["predict_proba", "decision_function"] if named == "auto" else [named]
    )


def _responses(run: Run, models: Sequence[Fitted], method: str, kind: str) -> dict[str, Any]:
    """Predict at each grid point: outputs × points on average, or outputs × rows × points."""
    data, found = run.data, {}
    rows, fields = Span(data.n), frozenset(name for name in ("X", "sample_weight") if name in data)
    means, kept = [], []
    if kind != "individual":
        means = [
            Accumulator(
                partial(MeanResponse, each, method),
                Request(Stage.SCORING, rows, each.steps, fields),
            )
            for each in models
        ]
        for each, model in zip(means, models, strict=True):
            each.is_thread_safe = not model.writes_to_input
    if kind != "average":
        if (needed := 16 * data.n * len(models)) > (memory := budget_of(data.loader).memory):
            raise ValueError(
                f"A curve for each of {data.n:,} rows takes {format_bytes(needed)}, above memory="
                f"{format_bytes(memory)!r}. Pass loader[::{needed // memory + 1}]."
            )
        kept = [Predicting(each, method, rows, Predictions(data.n)) for each in models]
    run.apply(Together([*means, *kept]))
    if means:
        averages = [each.statistic.total / each.statistic.weight for each in means]
        found["average"] = np.reshape(averages, (len(models), -1)).T
    if kept:
        curves = [each.into.in_memory() for each in kept]
        found["individual"] = np.reshape(curves, (len(models), data.n, -1)).T
    return found


def _place(feature: Any, X: Batch) -> int:
    names = list(X.columns) if is_frame(X) else []
    if isinstance(feature, str) and names:
        return names.index(find_name(feature, list(map(str, names)), "features", "X"))
    if not (isinstance(feature, int | np.integer) and 0 <= feature < X.shape[1]):
        raise ValueError(
            f"A feature is a column's name in a table, or its number from 0 to {X.shape[1] - 1}; "
            f"got {feature!r}."
        )
    return int(feature)


def _like_column(axis: NDArray[Any], column: Any) -> Any:
    """The values in the column's own type, unless that would round them."""
    if axis.dtype.kind == "f" and column.dtype.kind in "iub":
        return axis
    return (
        axis.astype(column.dtype)
        if isinstance(column, np.ndarray)
        else pd.Series(axis).astype(pd.Series(column).dtype).array
    )


@dataclass(frozen=True)
class _Grid:
    first_row: Batch
    categorical: set[int]
    custom: Mapping[int, Any]
    resolution: int
    percentiles: tuple[float, float]

    def is_number(self, place: int) -> bool:
        kind = column_of(self.first_row, place).dtype.kind
        return kind in "iuf" and place not in self.categorical

    def axes(self, run: Run, places: Sequence[int]) -> list[NDArray[Any]]:
        if len(self.percentiles) != 2 or not 0 <= self.percentiles[0] < self.percentiles[1] <= 1:
            raise ValueError(f"percentiles are two rising shares; got {self.percentiles!r}.")
        request = Request(Stage.STATISTICS, Span(run.data.n))
        allowance = budget_of(run.data.loader).memory // 3 // len(places)
        distinct, samples = {}, {}
        for place in set(places) - self.custom.keys():
            most = self.resolution if self.is_number(place) else np.inf
            distinct[place] = Accumulator(partial(DistinctValues, place, most), request)
            make = partial(Sample, run.settings.seed, allowance, frozenset())
            samples[place] = Accumulator(make, replace(request, steps=(ColumnSelection((place,)),)))
        run.apply(Together([*distinct.values(), *samples.values()]))
        return [
            np.asarray(pd.Series(self.custom[n]))
            if n in self.custom
            else self._axis(distinct[n].statistic, samples[n].statistic)
            for n in places
        ]

    def _axis(self, distinct: DistinctValues, sample: Sample) -> NDArray[Any]:
        if len(distinct.values) < distinct.most:
            return np.asarray(pd.Series(sorted(distinct.values)))
        values = pd.Series(column_of(sample.batch.X, 0)).dropna().to_numpy(float)
        low, high = grid_percentiles(values, self.percentiles)
        if np.isclose(low, high):
            raise ValueError(
                f"The percentiles of column {distinct.place} are both {low:g}, which leaves no "
                "grid. Choose some further apart, or pass custom_values."
            )
        return np.linspace(low, high, self.resolution)
