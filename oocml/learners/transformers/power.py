"""`PowerTransformer`, in two passes: the first finds each column's range, the second its shape."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import validate_data

from oocml.engine.learner import Stage
from oocml.learners.base import PlanContext, Summarizing
from oocml.learners.plan import FitPlan
from oocml.sklearn_private import set_power_scaler
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import Extremes
from oocml.statistics.quadrature import LogQuadrature

_BIN_BYTES = 128  # four sums, in each of about four statistics that a fold holds at once
_FEWEST_BINS, _MOST_BINS = 256, 1024


class PowerTransforming(Summarizing):
    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return replace(super().plan(estimator, context), passes=[Stage.STATISTICS] * 2)

    def statistic(self) -> partial[Extremes]:
        dense = "PowerTransformer takes dense X. Use QuantileTransformer or MaxAbsScaler."
        return partial(Extremes, Accepts(sparse_error=dense))

    def finish(self, found: Any) -> partial[LogQuadrature] | None:
        if isinstance(found, LogQuadrature):
            self._fit_from(found)
            return None
        signed = self.estimator.method == "yeo-johnson"
        self.least, self.most, self.merges_parts = found.least, found.most, False
        is_valid = ~np.isnan(self.least) if signed else (self.least > 0) & (self.least < self.most)
        for column in np.flatnonzero(~is_valid):
            rule = "some values" if signed else "values that are positive and not all equal"
            raise ValueError(
                f"{self.estimator!r} needs {rule} in each column, but column {column} ranges from "
                f"{self.least[column]:g} to {self.most[column]:g}. Leave that column out."
            )
        n_bins = self.context.fold.allowance // _BIN_BYTES // len(self.least)
        n_bins = min(max(n_bins, _FEWEST_BINS), _MOST_BINS)
        return partial(LogQuadrature, signed, tuple(self.least), tuple(self.most), n_bins)

    def _fit_from(self, found: LogQuadrature) -> None:
        transformer, columns = self.estimator, range(len(self.least))
        best = _yeo_johnson_power if found.signed else _box_cox_power
        with np.errstate(all="ignore"):
            powers = [best(*found.points(n), self.least[n], self.most[n]) for n in columns]
        transformer.lambdas_ = np.array(powers, found.dtype)
        validate_data(transformer, found.example, skip_check_array=True)
        if not transformer.standardize:
            return
        scaler = StandardScaler(copy=False).set_output(transform="default")
        scaler.fit(np.zeros((1, len(columns))))
        for column, power in enumerate(transformer.lambdas_.tolist()):
            logs, weights = found.points(column)
            values = _transformed(logs, power, found.signed).astype(found.dtype)
            own = StandardScaler().fit(values.astype(float)[:, None], sample_weight=weights)
            for name in ("mean_", "var_", "scale_"):
                getattr(scaler, name)[column] = getattr(own, name)[0]
        set_power_scaler(transformer, scaler)


def _transformed(logs: Any, power: float, signed: bool, origin: float = 0) -> Any:
    """Yeo and Johnson's transform if `signed`, and else Box and Cox's, from the logarithms."""
    return (logs - origin) * special.exprel((power - 2 * (signed & (logs < 0))) * (logs - origin))


def _loss(power: float, logs: Any, weights: Any, signed: bool) -> float:
    """The negative log-likelihood of a row, less a constant."""
    mean = np.average(logs, weights=weights)
    # Where one formula covers all values, another origin only rescales them, and keeps more digits.
    origin = 0 if signed and logs.min() < 0 < logs.max() else mean
    values = _transformed(logs, power, signed, origin)
    variance = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    log_variance = np.log(variance) + 2 * (power - 2 * (signed and origin < 0)) * origin
    if signed:  # SciPy measures the rounded output, which rules out a power that leaves no digits
        rounding = np.finfo(float).eps * abs(_transformed(origin, power, signed))
        log_variance = np.logaddexp(log_variance, 2 * np.log(rounding) - np.log(12))
    loss = log_variance / 2 - (power - 1) * mean
    return float(loss) if np.isfinite(loss) else np.inf


def _yeo_johnson_power(logs: Any, weights: Any, least: Any, most: Any) -> float:
    """Search as SciPy does, among the powers at which the variance stays within the dtype."""
    if most - least <= weights.sum() * np.finfo(float).eps * abs(most):
        return 1.0
    limits, reach = np.finfo(least.dtype), np.log1p(20.0 * max(-float(least), float(most)))
    low, high = np.log([limits.tiny / limits.eps, limits.max * limits.eps], dtype=float) / 2 / reach
    if most < 0:
        low, high = 2 - high, 2 - low
    elif least < 0:
        low, high = max(2 - high, low), min(2 - low, high)
    return float(optimize.fminbound(_loss, low, high, (logs, weights, True), xtol=1.48e-8))


def _box_cox_power(logs: Any, weights: Any, least: Any, most: Any) -> float:
    """Search as SciPy does, and then lessen a power at which the output would nearly overflow."""
    power = optimize.brent(_loss, (logs, weights, False), brack=(-2, 2))
    extreme, limit = float(most if power > 0 else least), float(np.finfo(least.dtype).max) / 1e4

    def excess(power: float) -> float:
        return float(abs(special.boxcox(extreme, power)) - limit)

    return float(optimize.bisect(excess, 0, power) if excess(power) > 0 else power)
