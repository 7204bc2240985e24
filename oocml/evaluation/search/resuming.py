"""Resuming a search from its checkpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from oocml.engine.resuming.checkpoints import Checkpoint
from oocml.evaluation.checkpoints.resuming import (
    allow_either_epochs,
    fingerprint_of_run,
    never_saved,
)
from oocml.evaluation.running.run import Run, RunPlan
from oocml.evaluation.search import version_1
from oocml.evaluation.search.learner import SearchLearner, SearchPlan
from oocml.evaluation.search.schedules import Bracket
from oocml.splitting.rowsets import Fold


def resume(
    checkpoint: Checkpoint, search: Any, learner: SearchLearner, run: Run, run_plan: RunPlan
) -> SearchLearner:
    plan = learner.plan
    known = [*never_saved(run_plan), plan, plan.options, *plan.estimators]
    if checkpoint.saved and checkpoint.version == 1:
        version_1.allow_smaller_batches(checkpoint.saved, run.data.full.loader)
    allow_either_epochs(checkpoint, run)
    fingerprint_of = partial(_fingerprint, search, run, plan, run_plan.folds)
    resumed: SearchLearner = checkpoint.resume(learner, fingerprint_of, known, version_1.read)
    return resumed


def _schedule(bracket: Bracket, version: int) -> Any:
    rungs = [(str(rung.share), rung.size) for rung in bracket.rungs]
    return len(bracket.candidates), version_1.rungs_as_text(bracket) if version == 1 else rungs


def _rounded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Round floats, since a random draw may differ in its last bit on another processor."""
    return {
        name: float(f"{value:.10g}") if isinstance(value, float) else value
        for name, value in settings.items()
    }


def _fingerprint(
    search: Any, run: Run, plan: SearchPlan, folds: Sequence[Fold], version: int
) -> dict[str, Any]:
    settings = {
        "the estimator": search.estimator,
        "the candidates": plan.settings if version == 1 else list(map(_rounded, plan.settings)),
        "the halving schedule": [_schedule(bracket, version) for bracket in plan.brackets],
        "scoring": search.scoring,
        "refit": search.refit,
    }
    return {
        **fingerprint_of_run(run, plan.estimators, folds, settings, version),
        "the kind of search": type(search).__name__,
        "error_score": str(search.error_score),
        "return_train_score": bool(search.return_train_score),
    }
