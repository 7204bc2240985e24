"""A linear model's predictions, without the checks on X that cost more than the product."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.special import expit

from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch


class FittedLinear(Fitted):
    """Gives the model's own responses, bit for bit, and its own errors."""

    def responses(self, methods: Collection[str], X: Batch) -> dict[str, Any]:
        scores = _scores(self.model, X)
        if scores is None:
            return super().responses(methods, X)
        return {method: self._from_scores(method, scores, X) for method in methods}

    def _from_scores(self, method: str, scores: Any, X: Batch) -> Any:
        model, is_binary = self.model, scores.ndim == 1
        if method == "decision_function" or not hasattr(model, "classes_"):
            return scores
        if method == "predict":
            return model.classes_.take(scores > 0 if is_binary else scores.argmax(axis=1))
        is_logistic = getattr(model, "loss", "log_loss") == "log_loss"
        if method == "predict_proba" and is_logistic and is_binary:
            chance = expit(scores)
            return np.stack([1 - chance, chance], axis=1)
        return self.respond(method, X)


def _scores(model: Any, X: Batch) -> Any:
    coef = model.coef_
    if not (
        type(X) is type(coef) is np.ndarray
        and X.dtype == coef.dtype
        and X.shape[1:] == coef.shape[-1:]
    ):
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        scores = X @ coef.T + model.intercept_
        # NaN in X shows in the scores, unless BLAS passes over a weight of zero.
        if not (np.isfinite(scores).all() and (coef.all() or np.isfinite(X).all())):
            return None
    return scores[:, 0] if scores.shape[1:] == (1,) else scores
