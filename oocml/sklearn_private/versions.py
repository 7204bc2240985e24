"""All that differs between the versions of scikit-learn that oocml supports, 1.8 to 1.10."""

from __future__ import annotations

import re
import sys
from numbers import Integral
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy.stats.mstats import mquantiles
from sklearn.linear_model import LogisticRegression

# The newest minor version of each library with which the tests have passed.
NEWEST_TESTED = {"sklearn": (1, 10), "xgboost": (3, 4), "lightgbm": (4, 7)}


def _minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def untested_version(estimator_class: type) -> str | None:
    """The name and version of the class's library, or of scikit-learn, if that is too new."""
    for name in (estimator_class.__module__.partition(".")[0], "sklearn"):
        if name in NEWEST_TESTED:
            version = sys.modules[name].__version__
            if _minor(version) > NEWEST_TESTED[name]:
                return f"{name} {version}"
    return None


IS_1_8 = _minor(sklearn.__version__) < (1, 9)
IS_BEFORE_1_10 = _minor(sklearn.__version__) < (1, 10)

# From 1.9 on, `GroupKFold` keeps the order of groups that have one size.
GROUPS_SORT_STABLY = not IS_1_8
# From 1.9 on, the `tol` of `LinearRegression` also cuts off the singular values of dense X.
LINEAR_REGRESSION_HAS_CUTOFF = not IS_1_8
# In 1.8, the solver "svd" of `LinearDiscriminantAnalysis` divides by the rows less the classes.
DISCRIMINANT_ROWS_LOST_PER_CLASS = int(IS_1_8)
# From 1.9 on, a forest draws rows in proportion to their weights, and no longer weights the drawn.
FORESTS_DRAW_BY_WEIGHT = not IS_1_8
# From 1.10 on, `LogisticRegressionCV` weights the scores of its folds by `class_weight` too.
CLASS_WEIGHTS_COUNT_IN_SCORES = not IS_BEFORE_1_10
# From 1.10 on, `RFE` gives its model a DataFrame as it is, and no longer an array.
RFE_KEEPS_FRAMES = not IS_BEFORE_1_10
# From 1.10 on, `QuantileTransformer` draws with replacement, does not interpolate, and may have
# more quantiles than rows.
QUANTILES_DRAW_WITH_REPLACEMENT = QUANTILES_MAY_OUTNUMBER_ROWS = not IS_BEFORE_1_10
QUANTILE_METHOD = "linear" if IS_BEFORE_1_10 else "averaged_inverted_cdf"
# The responses that `CalibratedClassifierCV` can calibrate, with the one that it prefers first.
CALIBRATED_RESPONSES = (
    ("decision_function", "predict_proba")
    if IS_BEFORE_1_10
    else ("predict_proba", "decision_function")
)


def grid_percentiles(values: NDArray[Any], shares: Any) -> Any:
    """The ends of a grid of partial dependence. 1.10 interpolates them as NumPy does."""
    return mquantiles(values, shares) if IS_BEFORE_1_10 else np.quantile(values, shares)


def _given(model: Any, name: str, otherwise: Any) -> Any:
    """A parameter's value, or `otherwise` if this version lacks it or it is a placeholder."""
    value = getattr(model, name, otherwise)
    return otherwise if isinstance(value, str) and value in ("deprecated", "warn") else value


def intercept_scaling(model: Any) -> float:
    return float(_given(model, "intercept_scaling", 1))


def quantile_method(discretizer: Any) -> str:
    """How a `KBinsDiscretizer` interpolates. The default of 1.8 is a placeholder for "linear"."""
    return str(_given(discretizer, "quantile_method", "linear"))


def glm_l1_ratio(model: Any) -> float:
    """The `l1_ratio` of a generalised linear model. Before 1.10 they have only an L2 penalty."""
    return float(_given(model, "l1_ratio", 0))


def _inverse(values: Any) -> Any:
    """Turns `C` into `alpha`, which replaces it in 1.10, and the reverse."""
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(values, float)


def _l1_ratio(model: Any, l1_ratio: float | None) -> float:
    """The effective `l1_ratio`, which the deprecated `penalty` overrules before 1.10."""
    return {"l1": 1.0, "l2": 0.0}.get(_given(model, "penalty", ""), l1_ratio or 0.0)


def logistic_penalty(model: Any) -> tuple[float, float]:
    """The `C` and the `l1_ratio` that a `LogisticRegression` trains with."""
    C = _given(model, "C", _inverse(getattr(model, "alpha", 1)))
    has_penalty = _given(model, "penalty", "") is not None
    return float(C) if has_penalty else np.inf, _l1_ratio(model, model.l1_ratio)


def logistic_regression(C: float, **options: Any) -> Any:
    strength = {"C": C} if IS_BEFORE_1_10 else {"alpha": float(_inverse(C))}
    return LogisticRegression(**strength, **options)


class LogisticGrid:
    """The penalties among which a `LogisticRegressionCV` chooses, and how it reports its choice."""

    def __init__(self, model: Any) -> None:
        Cs = _given(model, "Cs", None)
        if Cs is not None and not np.array_equal(getattr(model, "alphas", 10), 10):
            raise ValueError(
                f"LogisticRegressionCV takes either alphas or Cs; got alphas={model.alphas!r} and "
                f"Cs={Cs!r}. Leave out Cs, which is deprecated."
            )
        self.is_by_alpha, given = Cs is None, model.alphas if Cs is None else Cs
        if isinstance(given, Integral):
            given = np.logspace(4, -4, given) if self.is_by_alpha else np.logspace(-4, 4, given)
        self.strengths: NDArray[Any] = np.array(given)
        self.l1_ratios = _given(model, "l1_ratios", None)
        self.penalties = [
            (float(C), _l1_ratio(model, ratio))
            for C in (_inverse(self.strengths) if self.is_by_alpha else self.strengths)
            for ratio in ([0.0] if self.l1_ratios is None else self.l1_ratios)
        ]
        self.has_legacy_attributes = _given(model, "use_legacy_attributes", IS_BEFORE_1_10)

    def record(self, model: Any, best: NDArray[Any]) -> None:
        """Set the grid and the mean of the `best` penalties. Needs the model's `coef_`."""
        strength = self.strengths[best // (len(self.penalties) // len(self.strengths))].mean()
        l1_ratio = np.array(self.penalties)[best, 1].mean()
        chosen: list[Any] = [float(strength), float(_inverse(strength)), float(l1_ratio)]
        if self.has_legacy_attributes:
            if self.l1_ratios is None:
                chosen[2] = None if model.refit else 0.0
            chosen = [np.full(len(model.coef_), each) for each in chosen]
        own, inverse = (self.strengths, chosen[0]), (_inverse(self.strengths), chosen[1])
        model.l1_ratios_ = np.array([None] if self.l1_ratios is None else self.l1_ratios)
        model.l1_ratio_ = chosen[2]
        if IS_BEFORE_1_10:
            model.Cs_, model.C_ = own
        else:  # `Cs_` and `C_` are deprecated properties
            model.alphas_, model.alpha_ = own if self.is_by_alpha else inverse
            model._Cs_, model._C_ = inverse if self.is_by_alpha else own
