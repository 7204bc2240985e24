"""`PoissonRegressor`, `GammaRegressor` and `TweedieRegressor`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn.linear_model import GammaRegressor, PoissonRegressor

from oocml.learners.models.optimum.first_pass import FirstPassOptions
from oocml.learners.models.optimum.fit import Optimum
from oocml.learners.models.optimum.losses import Array, Squared, Tweedie
from oocml.learners.models.optimum.objective import ConvexObjective
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.targets import TargetColumn
from oocml.sklearn_private.versions import glm_l1_ratio


class GeneralizedLinear(Optimum):
    @classmethod
    def suits(cls, estimator: Any) -> bool:
        """Decline an identity link unless errors are normal, since the mean may leave its range."""
        power, has_log_link = _family(estimator)
        return has_log_link or power == 0

    def first_pass_options(self) -> FirstPassOptions:
        power, options = _family(self.estimator)[0], super().first_pass_options()
        if power <= 0:
            return options
        return replace(options, y_must_be="positive" if power >= 2 else "non-negative")

    def objectives(self, totals: Array) -> list[ConvexObjective]:
        model, (power, has_log_link) = self.estimator, _family(self.estimator)
        loss = Tweedie(power=power) if has_log_link else Squared()
        l1_ratio, bias = glm_l1_ratio(model), float(model.fit_intercept)
        penalty = Penalty(model.alpha * l1_ratio, model.alpha * (1 - l1_ratio))
        return [
            ConvexObjective(
                loss, TargetColumn(), totals.sum(), penalty, bias, model.tol, model.max_iter
            )
        ]


def _family(estimator: Any) -> tuple[float, bool]:
    """The power of the variance, and whether the link is the logarithm."""
    if isinstance(estimator, PoissonRegressor | GammaRegressor):
        return (1 if isinstance(estimator, PoissonRegressor) else 2), True
    power, link = estimator.power, estimator.link
    return power, link == "log" or (link == "auto" and power > 0)
