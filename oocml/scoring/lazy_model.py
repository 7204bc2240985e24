"""The model that a callable scorer gets: the real one, able to predict on a lazy X."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from sklearn.mixture import GaussianMixture
from sklearn.pipeline import Pipeline

from oocml.scoring.scorers import OwnScore, Wrapper, needs_all_rows, resolve
from oocml.scoring.unsupervised import SummedScore
from oocml.sizes import format_bytes
from oocml.sources.row_size import bytes_per_row
from oocml.views.view import ObsView

RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples")
_MEASURED_ROWS = 64


def _transform(estimator: Any, batch: Any) -> Any:
    """Hide `transform` from a map's probe, which might mistake a solver's tolerance for a fault."""
    return estimator.transform(batch)


class LazyModel:
    """Forwards everything to a fitted estimator, but streams the methods that are given a view."""

    def __init__(
        self, estimator: Any, stream: Callable[[Any, Callable[..., Any], Any], Any], memory: int
    ) -> None:
        self._estimator, self._stream, self._memory = estimator, stream, memory

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # lets isinstance see the real model
        return type(self._estimator)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._estimator, name)
        if name in ("aic", "bic") and isinstance(self._estimator, GaussianMixture):
            return partial(getattr(type(self._estimator), name), self)  # they call `score`
        if name not in (*RESPONSES, "transform"):
            return found

        @wraps(found)
        def streamed(X: Any, **options: Any) -> Any:
            if not isinstance(X, ObsView):
                return found(X, **options)
            if name == "transform":
                return X.map(partial(_transform, self._estimator))
            return self._stream(
                self._estimator, lambda m, batch: getattr(m, name)(batch, **options), X
            )

        return streamed

    def __getitem__(self, key: Any) -> LazyModel:
        return LazyModel(self._estimator[key], self._stream, self._memory)

    def __len__(self) -> int:
        return len(self._estimator)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __bool__(self) -> bool:
        return True

    def score(self, X: Any, y: Any = None, **params: Any) -> Any:
        estimator = self._estimator
        if isinstance(estimator, Pipeline):
            # A slice that ends in a stateless step would count as not fitted.
            for number, (_, step) in enumerate(estimator.steps[:-1]):
                X = self[number].transform(X) if hasattr(step, "transform") else X
            return self[-1].score(X, y, **params)
        if isinstance(estimator, Wrapper) and isinstance(estimator._own_scorer, OwnScore):
            return LazyModel(estimator._inner, self._stream, self._memory).score(X, y, **params)
        form = resolve(OwnScore(), estimator)
        if isinstance(X, ObsView) and isinstance(form, SummedScore):
            squares = self._stream(
                estimator, lambda m, batch: m.transform(batch).min(axis=1) ** 2, X
            )
            weights = params.get("sample_weight")
            return -float(squares.sum() if weights is None else squares @ weights)
        if isinstance(X, ObsView) and isinstance(form, OwnScore) and needs_all_rows(estimator):
            return estimator.score(self._loaded(X), y, **params)
        return type(estimator).score(self, X, y, **params)

    def _loaded(self, X: ObsView) -> Any:
        if (needed := bytes_per_row(X[:_MEASURED_ROWS].load()) * len(X)) > self._memory:
            raise ValueError(
                f"{type(self._estimator).__name__}.score needs all its rows at once, and they take "
                f"{format_bytes(needed)}. Pass scoring, as a name or a callable, or raise memory."
            )
        return X.load()

    def __repr__(self) -> str:
        return repr(self._estimator)
