"""Saving and resuming a cross-validation or a single fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import sklearn

from oocml.engine.learner import Learner, Together
from oocml.engine.metadata import is_routing_enabled
from oocml.engine.resuming.checkpoints import Checkpoint
from oocml.evaluation.checkpoints import fingerprints, user_code
from oocml.evaluation.running.run import Run, RunPlan
from oocml.evaluation.running.trial import Outcome, Trial
from oocml.learners.compiled.choice import compiles, is_large
from oocml.learners.models.options import AutoEpochs
from oocml.learners.registered import registered_fits
from oocml.learners.registry import accelerates
from oocml.splitting.rowsets import Fold

_Learner = TypeVar("_Learner", bound=Learner)
_IS_AUTO = 'whether epochs is "auto"'


class _Resumable(Together):
    def __init__(self, learners: Sequence[Learner]) -> None:
        super().__init__(learners)
        self.learners = list(learners)

    def results(self) -> tuple[list[Any], list[Any]]:
        trials = [(n, t) for n, t in enumerate(self.learners) if isinstance(t, Trial) and t.outcome]
        objects = [(t.result.estimator, t.callbacks, t.responses) for _, t in trials]
        return [[number, trial.result.as_plain()] for number, trial in trials], objects

    def restore(self, scores: list[Any], objects: list[Any]) -> None:
        for (number, plain), (estimator, *rest) in zip(scores, objects, strict=True):
            trial = self.learners[number]
            assert isinstance(trial, Trial)
            trial.end(Outcome.from_plain(plain))
            trial.result.estimator, (trial.callbacks, trial.responses) = estimator, rest


def execute(
    run: Run, plan: RunPlan, learners: Sequence[_Learner], settings: Mapping[str, Any]
) -> tuple[list[_Learner], int]:
    """Run the learners, or those that the checkpoint holds. Returns them, and the passes made.

    `settings` are the caller's own arguments that the results depend on.
    """
    whole = _Resumable(learners)
    if run.settings.checkpoint is None:
        return list(learners), run.execute(whole, plan.reads, plan.folds)
    # Stored checkpoints list the first model twice in their fingerprint.
    estimators = [each.estimator for each in (*plan.models, plan.models[0])]
    settings = {"the estimator": estimators, **settings}
    fingerprint_of = partial(fingerprint_of_run, run, estimators, plan.folds, settings)
    with Checkpoint(run.settings.checkpoint) as checkpoint:
        allow_either_epochs(checkpoint, run)
        whole = checkpoint.resume(whole, fingerprint_of, [*never_saved(plan), *estimators])
        passes = run.execute(whole, plan.reads, plan.folds, checkpoint)
    resumed: list[Any] = whole.learners
    return resumed, passes


def allow_either_epochs(checkpoint: Checkpoint, run: Run) -> None:
    """Accept checkpoints of earlier releases, which saved "auto" as a plain number of epochs."""
    if checkpoint.saved is not None:
        checkpoint.saved.setdefault(_IS_AUTO, isinstance(run.epochs, AutoEpochs))


def never_saved(plan: RunPlan) -> list[Any]:
    """The objects, such as the data, that a resumed run makes anew and a checkpoint omits."""
    run = plan.contexts[0].fold.run
    data, scorers = run.data, [plan.scorers] if plan.scorers else []
    sources = [node for root in (data.in_loader, *data.given.values()) for node in root.walk()]
    sides = [side for fold in plan.folds for side in fold]
    return [run, data, data.full, data.loader, run.targets, *sources, *scorers, *sides]


def fingerprint_of_run(
    run: Run,
    estimators: Sequence[Any],
    folds: Sequence[Fold],
    settings: Mapping[str, Any],
    version: int,
) -> dict[str, Any]:
    digest, data = partial(fingerprints.digest, version=version), run.data
    accelerate = run.settings.accelerate
    callbacks = [getattr(each, "_settings", each) for each in run.settings.callbacks]
    given: list[Any] = [settings, run.params, fingerprints.functions_in(data.full)]
    given += [fit for estimator in estimators for fit in registered_fits(estimator)]
    return {
        **(user_code.of_user_code(given, callbacks) if version >= user_code.FIRST_VERSION else {}),
        **fingerprints.of_data(data.full, version),
        "the fit parameters": digest(run.params),
        **({"metadata routing": True} if is_routing_enabled() and data.metadata else {}),
        "callbacks": digest(callbacks),
        "the folds": fingerprints.of_folds(folds, version),
        "epochs": run.epochs,
        _IS_AUTO: isinstance(run.epochs, AutoEpochs),
        "the compiled path (accelerate)": [
            is_large(data, accelerate),
            compiles(data, accelerate),
            sum(accelerates(each, data, accelerate) for each in estimators),
        ],
        "random_state": run.settings.seed,
        "scikit-learn": ".".join(sklearn.__version__.split(".")[:2]),
        **{name: digest(value) for name, value in settings.items()},
    }
