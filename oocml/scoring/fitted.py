"""A fitted estimator, as scoring and predicting use it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oocml.engine.learner import Shared, Step
from oocml.sources.batches import Batch, duplicate, n_rows, nbytes
from oocml.sources.libraries import is_from
from oocml.splitting.rowsets import RowSet
from oocml.statistics.moments import Moments

_TEMPORARIES = 6  # arrays of the size of a response that a model and a metric hold at once


@dataclass(frozen=True)
class Fitted(Shared):
    """A fitted estimator, and the same split into shared steps and the model that ends them."""

    estimator: Any
    steps: tuple[Step, ...]
    model: Any
    writes_to_input: bool
    before: tuple[Step, ...] = ()  # the first of the steps, if they lie outside the estimator
    # The moments of y and of the errors, as `Spread` holds them, for rows whose fit knows them.
    error_moments: Mapping[RowSet, Moments] = field(default_factory=dict, compare=False)

    def respond(self, method: str, X: Batch) -> Any:
        # LightGBM would take every core, whatever OpenMP's limit; 0 makes it follow that.
        takes_all = is_from(self.model, "lightgbm", "LGBMModel") and self.model.n_jobs is None
        options = {"num_threads": 0} if takes_all else {}
        return getattr(self.model, method)(duplicate(X) if self.writes_to_input else X, **options)

    def responses(self, methods: Collection[str], X: Batch) -> dict[str, Any]:
        return {method: self.respond(method, X) for method in methods}

    def working_bytes(self, methods: Collection[str], few_rows: Batch) -> float:
        """The memory to predict one row. Even a label may need a number for each class or unit."""
        measured = nbytes(self.responses(methods, few_rows)) / n_rows(few_rows)
        layers = getattr(self.model, "intercepts_", ())
        widths = [len(getattr(self.model, name, ())) for name in ("classes_", "cluster_centers_")]
        return max(
            _TEMPORARIES * max(measured, 8 * max(widths)), 16 * max(map(len, layers), default=0)
        )


@dataclass(frozen=True)
class Responding(Fitted):
    """A fitted estimator that responds by a given function, whichever method is asked for."""

    function: Callable[[Any, Batch], Any] = field(kw_only=True)

    def respond(self, method: str, X: Batch) -> Any:
        return self.function(self.model, duplicate(X) if self.writes_to_input else X)


@dataclass(frozen=True)
class _WithAllClasses(Fitted):
    classes: Any = field(kw_only=True)

    def respond(self, method: str, X: Batch) -> Any:
        response, own = super().respond(method, X), self.estimator.classes_
        if method == "predict":
            return response
        if not isinstance(own, list):
            return _with_all_columns(method, response, own, self.classes)
        if not isinstance(response, list):  # a chain of classifiers gives a column for each output
            return response
        outputs = zip(response, own, self.classes, strict=True)
        return [_with_all_columns(method, *output) for output in outputs]


def _with_all_columns(method: str, response: Any, own: Any, classes: Any) -> Any:
    if len(own) == len(classes):
        return response
    if method == "decision_function" and len(own) <= 2:
        raise ValueError(
            f"A fold's model knows only the classes {own.tolist()}, so its decision values "
            "cannot be matched with those of the others. Use a stratified splitter."
        )
    never = 0 if method == "predict_proba" else np.finfo(response.dtype).min
    spread = np.full((len(response), len(classes)), never, response.dtype)
    spread[:, np.searchsorted(classes, own)] = response[:, : len(own)]
    return spread


def with_all_classes(fitted: Fitted, classes: Any) -> Fitted:
    """A model whose training rows lacked a class gets a column for it, which it never predicts.

    For a model that has a list of classes for each output, `classes` is such a list too.
    """
    own = getattr(fitted.estimator, "classes_", None)
    if isinstance(own, list) and isinstance(classes, list):
        lacks_one = sum(map(np.size, own)) < sum(map(np.size, classes))
    else:
        lacks_one = isinstance(own, np.ndarray) and classes is not None and len(own) < len(classes)
    return _WithAllClasses(**vars(fitted), classes=classes) if lacks_one else fitted
