"""The model that a callable scorer gets: the real one, able to predict on a lazy X."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from sklearn.pipeline import Pipeline

from oocml.scoring.scorers import OwnScore, SummedScore, resolve
from oocml.views.view import ObsView

RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples")


class LazyModel:
    """Forwards everything to a fitted estimator, but streams the methods that are given a view."""

    def __init__(
        self, estimator: Any, stream: Callable[[Any, Callable[..., Any], Any], Any]
    ) -> None:
        self._estimator, self._stream = estimator, stream

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance sees the real model
        return type(self._estimator)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._estimator, name)
        if name not in (*RESPONSES, "transform"):
            return found

        @wraps(found)
        def streamed(X: Any, **options: Any) -> Any:
            if not isinstance(X, ObsView):
                return found(X, **options)
            if name == "transform":
                return X.map(found)
            return self._stream(
                self._estimator, lambda m, batch: getattr(m, name)(batch, **options), X
            )

        return streamed

    def __getitem__(self, key: Any) -> LazyModel:
        return LazyModel(self._estimator[key], self._stream)

    def __len__(self) -> int:
        return len(self._estimator)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __bool__(self) -> bool:
        return True

    def score(self, X: Any, y: Any = None, **params: Any) -> Any:
        estimator = self._estimator
        if isinstance(estimator, Pipeline):
            features = self[:-1].transform(X) if len(estimator) > 1 else X
            return self[-1].score(features, y, **params)
        if isinstance(X, ObsView) and isinstance(resolve(OwnScore(), estimator), SummedScore):
            squares = self._stream(
                estimator, lambda m, batch: m.transform(batch).min(axis=1) ** 2, X
            )
            weights = params.get("sample_weight")
            return -float(squares.sum() if weights is None else squares @ weights)
        return type(estimator).score(self, X, y, **params)

    def __repr__(self) -> str:
        return repr(self._estimator)
