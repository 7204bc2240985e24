"""Stochastic gradient descent on batches, for many linear models at once.

A *lane* is one weight vector: a regressor, a binary classifier, or one class against the rest.
Lanes advance side by side, a row at a time, so that a row is fetched once and the processor has
other work while one lane waits for its gradient. No lane's arithmetic depends on another's.

The rule is scikit-learn's, down to where it rounds to the precision of X (`real` below). Only the
order of the sum in a dot product differs. A lane's weights are `scale * W[lane]`, which makes L2
decay one multiplication; their average is kept in the like form of Bottou (2012), and L1 is the
cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009).

Rows are `values[starts[row]:starts[row + 1]]` in `columns`, or both are None and X is dense.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy import uint64

from oocml.learners.compiled.compiler import inlined, kernel, prefetch

LOG, HINGE, SQUARED_HINGE, MODIFIED_HUBER, SQUARED, HUBER, TUBE, SQUARED_TUBE = range(8)
CONSTANT, OPTIMAL, INVERSE_SCALING = range(3)
UNSHUFFLED = -1

LANE = np.dtype(
    [
        *((name, np.int64) for name in ("loss", "schedule", "seed", "positive")),
        *((name, np.float64) for name in ("margin", "eta0", "power_t", "t0", "alpha", "l1", "l2")),
        *((name, np.float64) for name in ("truncates", "average_from", "intercept_rate")),
        *((name, np.float64) for name in ("positive_weight", "negative_weight")),
        # A model keeps these fields from batch to batch.
        *((name, np.float64) for name in ("t", "intercept", "mean_intercept")),
        # The remaining fields last for one batch.
        *((name, np.float64) for name in ("scale", "mean_a", "mean_b", "l1_total", "dot", "step")),
        *((name, np.uint64) for name in ("row", "start", "size")),
        ("error", np.float64),  # NaN if some value was not finite, and otherwise 0
    ]
)
_STEEPEST = 1e12
_AHEAD = 6  # how many rows ahead are prefetched


@kernel
def descend(
    values: Any,
    columns: Any,
    starts: Any,
    places: Any,
    mean: Any,
    spread: Any,
    y: Any,
    weights: Any,
    lanes: Any,
    W: Any,
    means: Any,
    l1_applied: Any,
    orders: Any,
    staged: Any,
) -> None:
    """Train the lanes on the rows at `places`.

    `orders` has a row for each lane that is to advance at once, and a column for each row of a
    batch. If there is a `mean`, each row is standardised into `staged` one row ahead of its use,
    while the processor would otherwise wait for a gradient.
    """
    (n_together, n_rows), width, scales = orders.shape, W.shape[1], len(mean) > 0
    rows = staged if scales else values
    for first in range(0, len(lanes), n_together):
        stop = min(first + n_together, len(lanes))
        n_orders = _shuffle_each(orders, lanes, first, stop)
        for batch in range(0, len(y), n_rows):
            for i in range(-1, n_rows):
                active = range(uint64(first), uint64(stop if i >= 0 else first))
                for k in active:
                    lane, order = lanes[k], min(k - uint64(first), uint64(n_orders - 1))
                    lane["row"] = uint64(batch) + orders[order, uint64(i)]
                    place = (
                        uint64(2) * order + uint64(i & 1) if scales else uint64(places[lane["row"]])
                    )
                    start, size = _extent(starts, place, width)
                    lane["dot"] = _dot(W, k, rows, columns, start, size)
                    lane["start"], lane["size"] = start, size
                for k in active:
                    row = lanes[k]["row"]
                    _choose_step(lanes[k], y[row], weights[row], W.dtype.type)
                for each in range(n_orders):
                    coming = places[batch + orders[each, min(i + _AHEAD, n_rows - 1)]]
                    start, size = _extent(starts, coming, width)
                    prefetch(values, start, size)
                    if scales and i + 1 < n_rows:
                        coming = places[batch + orders[each, i + 1]]
                        _scale_row(values, coming, mean, spread, staged, 2 * each + (i + 1) % 2)
                for k in active:
                    _take_step(lanes[k], k, W, means, l1_applied, rows, columns)
            for k in range(first, stop):
                _end_batch(lanes[k], uint64(k), W, means, l1_applied)


@kernel
def standardise(values: Any, places: Any, mean: Any, spread: Any, out: Any) -> bool:
    """Scale some rows of a flattened array. Tell whether they are free of infinity."""
    infinite, width = False, len(mean)
    for i in range(len(places)):
        prefetch(values, places[min(i + _AHEAD, len(places) - 1)] * width, width)
        infinite |= _scale_row(values, places[i], mean, spread, out, i)
    return not infinite


@kernel
def sum_deviations(X: Any, origin: Any, sums: Any, squares: Any) -> None:
    """Add up each column's deviations from `origin`, and their squares, in double precision."""
    for row in range(X.shape[0]):
        for j in range(X.shape[1]):
            deviation = X[row, j] - origin[j]
            sums[j] += deviation
            squares[j] += deviation * deviation


@inlined()
def _scale_row(values: Any, row: int, mean: Any, spread: Any, out: Any, slot: int) -> bool:
    infinite, infinity, width = False, values.dtype.type(np.inf), uint64(len(mean))
    source, target = uint64(row) * width, uint64(slot) * width
    for j in range(width):
        infinite |= abs(values[source + j]) == infinity
        out[target + j] = (values[source + j] - mean[j]) / spread[j]
    return infinite


@inlined()
def _shuffle_each(orders: Any, lanes: Any, first: int, stop: int) -> int:
    """Shuffle once for each lane, or once for all if their seeds agree. Return how many times."""
    n_orders = 1
    for k in range(first, stop):
        if lanes[k]["seed"] != lanes[first]["seed"]:
            n_orders = stop - first
    for k in range(n_orders):
        _shuffle(orders, k, lanes[first + k]["seed"])
    return n_orders


@inlined()
def _shuffle(orders: Any, k: int, seed: int) -> None:
    """Fisher and Yates's shuffle, driven by Marsaglia's 32-bit xorshift."""
    n = orders.shape[1]
    for i in range(n):
        orders[k, i] = i
    if seed != UNSHUFFLED:
        state = max(seed, 1)
        for i in range(n - 1):
            state ^= (state << 13) & 0xFFFFFFFF
            state ^= state >> 17
            state ^= (state << 5) & 0xFFFFFFFF
            j = i + np.uint32(state & 0x7FFFFFFF) % np.uint32(n - i)
            orders[k, i], orders[k, j] = orders[k, j], orders[k, i]


@inlined()
def _extent(starts: Any, row: Any, width: int) -> tuple[Any, Any]:
    """A row's start and size. They are unsigned, or loops would not be vectorised."""
    if starts is None:
        return uint64(row) * uint64(width), uint64(width)
    return uint64(starts[row]), uint64(starts[row + 1] - starts[row])


@inlined()
def _column(columns: Any, start: Any, j: Any) -> Any:
    if columns is None:
        return uint64(j)
    return uint64(columns[start + j])


@inlined("reassoc", "contract")
def _dot(W: Any, k: Any, values: Any, columns: Any, start: Any, size: Any) -> Any:
    total = W.dtype.type(0)
    for j in range(size):
        total += W[k, _column(columns, start, j)] * values[start + j]
    return total


@inlined("contract")
def _add(W: Any, k: Any, factor: Any, values: Any, columns: Any, start: Any, size: Any) -> None:
    for j in range(size):
        W[k, _column(columns, start, j)] += factor * values[start + j]


@inlined("reassoc")
def _nan_unless_finite(W: Any, k: Any) -> Any:
    zero = total = W.dtype.type(0)
    for j in range(W.shape[1]):
        total += zero * W[k, j]
    return total


@inlined()
def _choose_step(lane: Any, label: Any, weight: Any, real: Any) -> None:
    """Store the multiple of the row to add in `step`, and the learning rate in `dot`."""
    prediction = real(lane["dot"] * lane["scale"]) + lane["intercept"]
    lane["error"] += 0 * prediction
    if lane["schedule"] == OPTIMAL:
        eta = 1 / (lane["alpha"] * (lane["t0"] + lane["t"] - 1))
    elif lane["schedule"] == INVERSE_SCALING:
        eta = lane["eta0"] / lane["t"] ** lane["power_t"]
    else:
        eta = lane["eta0"]
    y = float(label)
    if lane["positive"] >= 0:
        y = 2.0 * (label == lane["positive"]) - 1
    class_weight = lane["positive_weight"] if y > 0 else lane["negative_weight"]
    steep = min(max(slope(lane["loss"], lane["margin"], y, prediction), -_STEEPEST), _STEEPEST)
    lane["step"], lane["dot"] = -eta * steep * (real(class_weight) * weight), eta


@inlined()
def slope(loss: int, margin: float, y: float, prediction: float) -> float:
    """The derivative of the loss by the prediction. A classifier's y is 1 or -1."""
    if loss == LOG:
        chance = 0.5 * (y + 1)
        if prediction <= -37:
            return math.exp(prediction) - chance
        odds = math.exp(-prediction)
        return (1 - chance - chance * odds) / (1 + odds)
    agreement, error = prediction * y, prediction - y
    if loss == HINGE:
        return -y if agreement <= margin else 0.0
    if loss == SQUARED_HINGE:
        return -2 * y * max(1 - agreement, 0.0)
    if loss == MODIFIED_HUBER:
        return -2 * y * min(max(1 - agreement, 0.0), 2.0)
    if loss == SQUARED:
        return error
    if loss == HUBER:
        return min(max(error, -margin), margin)
    if abs(error) <= margin:
        return 0.0
    return math.copysign(1.0 if loss == TUBE else 2 * (abs(error) - margin), error)


@inlined()
def _take_step(
    lane: Any, k: Any, W: Any, means: Any, l1_applied: Any, values: Any, columns: Any
) -> None:
    start, size = lane["start"], lane["size"]
    real, step, eta = W.dtype.type, lane["step"], lane["dot"]
    lane["scale"] *= real(max(0.0, 1 - lane["l2"] * eta * lane["alpha"]))
    if lane["scale"] < (1e-6 if W.itemsize == 4 else 1e-9):
        _apply_factors(lane, k, W, means)
    scale = lane["scale"]
    if step != 0:
        _add(W, k, real(step) / real(scale), values, columns, start, size)
        lane["intercept"] += step * lane["intercept_rate"]
    if 0 < lane["average_from"] <= lane["t"]:
        count = lane["t"] - lane["average_from"] + 1
        if step != 0:
            factor = real(lane["mean_a"] * (-real(step) / scale))
            _add(means, k, factor, values, columns, start, size)
        share = 1.0 / real(count)
        if count > 1:
            lane["mean_b"] /= 1 - share
        lane["mean_a"] += share * lane["mean_b"] * scale
        lane["mean_intercept"] += (lane["intercept"] - lane["mean_intercept"]) / count
    if lane["truncates"]:
        lane["l1_total"] += lane["l1"] * eta * lane["alpha"]
        _truncate(W, l1_applied, k, lane["l1_total"], scale, columns, start, size)
    lane["t"] += 1


@inlined()
def _truncate(
    W: Any,
    l1_applied: Any,
    k: Any,
    l1_total: float,
    scale: float,
    columns: Any,
    start: Any,
    size: Any,
) -> None:
    """Move each weight towards zero by the L1 penalty that was not yet applied to it."""
    real = W.dtype.type
    for j in range(size):
        column = _column(columns, start, j)
        before = W[k, column]
        sign = 1.0 if before > 0 else -1.0
        left = sign * before - (l1_total + sign * l1_applied[k, column]) / scale
        after = before if before == 0 else real(0.0 if left < 0 else sign * left)
        W[k, column] = after
        l1_applied[k, column] += scale * (after - before)


@inlined()
def _end_batch(lane: Any, k: Any, W: Any, means: Any, l1_applied: Any) -> None:
    _apply_factors(lane, k, W, means)
    lane["error"] += _nan_unless_finite(W, k) + 0 * lane["intercept"]
    if lane["truncates"]:  # scikit-learn starts each batch's cumulative penalty from 0
        lane["l1_total"] = 0
        for j in range(W.shape[1]):
            l1_applied[k, j] = 0


@inlined()
def _apply_factors(lane: Any, k: Any, W: Any, means: Any) -> None:
    """Multiply out the factors in which the weights and their average are kept."""
    real = W.dtype.type
    if lane["average_from"]:
        a, inverse_b = real(lane["mean_a"]), real(1 / lane["mean_b"])
        for j in range(W.shape[1]):
            means[k, j] = (means[k, j] + a * W[k, j]) * inverse_b
    scale = real(lane["scale"])
    for j in range(W.shape[1]):
        W[k, j] *= scale
    lane["scale"], lane["mean_a"], lane["mean_b"] = 1.0, 0.0, 1.0
