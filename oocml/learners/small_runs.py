"""Streaming an estimator over rows in memory, in order to compare it with its own `fit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oocml.engine.dataset import Dataset
from oocml.engine.progress import Progress
from oocml.engine.scanning.scan import Scan, plan_for
from oocml.learners.base import FitContext
from oocml.learners.fold import RunContext, TrainingFold
from oocml.learners.targets import Targets
from oocml.loading.loader import DataLoader
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import to_numpy
from oocml.splitting.rowsets import RowSet, Span

Fields = dict[str, Any]  # X, and perhaps y and sample_weight

_RESPONSES = ("predict", "predict_proba", "decision_function")


def small_run(
    fields: Fields,
    batch_size: int,
    choose: Callable[[Any, bool], Any],
    epochs: int = 2,
    parts: Sequence[RowSet] = (),
) -> tuple[FitContext, Scan]:
    """Set up one fold of all the rows, fitted as on large data, and the scan that serves it."""
    data = Dataset(DataLoader(fields, batch_size, num_workers=0), {})
    plan = plan_for(data, [everything := Span(data.n)])
    run = RunContext(
        data,
        Targets(data),
        plan.budget,
        epochs=epochs,
        seed=0,
        n_folds=1,
        accelerate=True,
        warn=lambda *_: None,
        callbacks=(),
        choose=choose,
    )
    fold = TrainingFold(run, everything, (0,), parts=parts)
    context = FitContext(fold, metadata=data.metadata)
    return context, Scan(data, plan, n_threads=1, progress=Progress(False))


def fit_in_memory(estimator: Any, fields: Fields) -> Any:
    weights = {name: fields[name] for name in fields.keys() - {"X", "y"}}
    return estimator.fit(fields["X"], fields.get("y"), **weights)


def responses(fitted: Fitted, X: Any) -> dict[str, Any]:
    """A model's predictions or a transformer's output, by the name of the method."""
    for step in fitted.steps:
        X = step(X)
    methods = [name for name in _RESPONSES if hasattr(fitted.model, name)]
    if not methods and hasattr(fitted.model, "transform"):
        methods = ["transform"]
    return {name: to_numpy(each) for name, each in fitted.responses(methods, X).items()}
