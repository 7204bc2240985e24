"""What to tell the user of a model whose training rows do not fit in memory."""

from __future__ import annotations

from typing import Any

from sklearn.base import is_classifier, is_clusterer, is_regressor

from oocml.learners.estimators import is_native
from oocml.learners.parameters import describe_unknown
from oocml.learners.sizes import Size
from oocml.sizes import format_bytes

_CRITERIA_FROM_SUMS = ("gini", "entropy", "log_loss", "squared_error", "poisson")
_WITH_OTHER_OPTIONS = "options that the manual's page on models lists as covered"
# Keys are parts of class names. The advice of the first that matches is given.
_INSTEAD = {
    "SearchCV": "oocml's search of that name",
    "XGB": 'tree_method="hist" on the CPU, with one of its own objectives',
    "LGBM": "one of LightGBM's own objectives",
    "HistGradientBoosting": "LightGBM or XGBoost",
    "OneClassSVM": "SGDOneClassSVM",
    "MLP": 'the solver "adam" or "sgd"',
    **dict.fromkeys(("LinearSVC", "Ridge", "Dummy", "LinearDiscriminant"), _WITH_OTHER_OPTIONS),
    "SVC": "LinearSVC, after Nystroem for a kernel",
    "SVR": 'SGDRegressor(loss="epsilon_insensitive")',
}


class TooLargeForMemory(ValueError, TypeError):
    """The training rows do not fit in memory. It is both a `ValueError` and a `TypeError`."""


def is_forest(estimator: Any) -> bool:
    name = type(estimator).__name__
    return name.startswith(("RandomForest", "ExtraTrees")) and is_native(estimator)


def not_partitioned(forest: Any) -> str:
    """The options that keep a forest from being grown in parts, as text."""
    names = [n for n in ("max_leaf_nodes", "monotonic_cst") if getattr(forest, n, None) is not None]
    names += ["criterion"] * (forest.criterion not in _CRITERIA_FROM_SUMS)
    return ", ".join(f"{name}={getattr(forest, name)!r:.60}" for name in names)


def too_large(estimator: Any, size: Size, memory: int) -> TooLargeForMemory:
    name, margin = type(estimator).__name__, 1.5 if size.rows_vary else 1.1
    n_rows = max(1, int(size.rows_within(memory) / margin))
    remedies = [
        f"raise memory to {format_bytes(margin * size.needed_bytes)}",
        f"try it on loader[:{n_rows:_}]",
        f"fit it on a random sample with oocml.Subsampled({name}(...))",
    ]
    unknown = describe_unknown(estimator)
    if is_forest(estimator):
        unknown = ", ".join(filter(None, [unknown, not_partitioned(estimator)]))
        remedies[1] = (
            f"give it bootstrap=True and max_samples={n_rows:_} or less"
            f"{' without oob_score' if estimator.oob_score else ''}, a sample for each tree"
        )
    if unknown:
        remedies.append("leave that at its default")
    elif instead := _streamed_model(estimator):
        remedies.append(f"use {instead}")
    return TooLargeForMemory(
        f"{' '.join(repr(estimator).split()):.200} has no streamed fit"
        f"{unknown and f' with {unknown}'}, so its {size.n_rows:,} training rows must fit in "
        f"memory={format_bytes(memory)!r}, and they need about {format_bytes(size.needed_bytes)}. "
        f"You can {'; '.join(remedies[:-1])}; or {remedies[-1]}. To write a streamed fit, see "
        "oocml.register_streaming_fit."
    )


def _streamed_model(estimator: Any) -> str | None:
    name = type(estimator).__name__
    if found := next((advice for part, advice in _INSTEAD.items() if part in name), None):
        return found
    if is_classifier(estimator):
        return "LogisticRegression or HistGradientBoostingClassifier, which stream"
    if is_regressor(estimator):
        return "Ridge or HistGradientBoostingRegressor, which stream"
    return "MiniBatchKMeans" if is_clusterer(estimator) else None
