"""Saving and resuming a cross-validation or a single fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import sklearn

from oocml.engine.checkpoints import Checkpoint
from oocml.engine.learner import Learner, Together
from oocml.evaluation import fingerprints, user_code
from oocml.evaluation.run import Run
from oocml.evaluation.trial import Outcome, Trial
from oocml.learners.compiled.choice import compiles, is_large
from oocml.learners.models.options import AutoEpochs
from oocml.learners.outline import accelerates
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
    session: Run,
    learners: Sequence[_Learner],
    folds: Sequence[Fold],
    settings: Mapping[str, Any],
) -> list[_Learner]:
    """Run the learners, or those that the run's checkpoint holds in their place, to their end.

    `settings` are the caller's own arguments that the results depend on.
    """
    whole = _Resumable(learners)
    if session.checkpoint is None:
        session.execute(whole)
        return list(learners)
    estimators = [estimator for estimator, _ in session.review.models]

    def fingerprint_of(version: int) -> dict[str, Any]:
        own = {"the estimator": estimators, **settings}
        return fingerprint_of_run(session, estimators, folds, own, version)

    with Checkpoint(session.checkpoint) as checkpoint:
        known = [*never_saved(session, folds), *estimators]
        allow_either_epochs(checkpoint, session)
        whole = checkpoint.resume(whole, fingerprint_of, known)
        session.execute(whole, checkpoint=checkpoint)
    resumed: list[Any] = whole.learners
    return resumed


def allow_either_epochs(checkpoint: Checkpoint, session: Run) -> None:
    """Earlier releases saved "auto" as the number that it stood for."""
    if checkpoint.saved is not None:
        checkpoint.saved.setdefault(_IS_AUTO, isinstance(session.epochs, AutoEpochs))


def never_saved(session: Run, folds: Sequence[Fold]) -> list[Any]:
    """What learners refer to and a resumed run makes anew: above all, the data."""
    data = session.data
    sources = [node for root in (data.in_loader, *data.given.values()) for node in root.walk()]
    scorers = [scorers for _, scorers in session.review.models[:1]]
    sides = [side for fold in folds for side in fold]
    return [
        session.context,
        data,
        data.full,
        data.loader,
        session.targets,
        *sources,
        *filter(None, scorers),
        *sides,
    ]


def fingerprint_of_run(
    session: Run,
    estimators: Sequence[Any],
    folds: Sequence[Fold],
    settings: Mapping[str, Any],
    version: int,
) -> dict[str, Any]:
    digest, data = partial(fingerprints.digest, version=version), session.data
    callbacks = [getattr(each, "_settings", each) for each in session.callbacks]
    given: list[Any] = [settings, session.params, fingerprints.functions_in(data.full)]
    given += session.review.fits  # among which are those that the user registered
    return {
        **(user_code.of_user_code(given, callbacks) if version >= user_code.FIRST_VERSION else {}),
        **fingerprints.of_data(data.full, version),
        "the fit parameters": digest(session.params),
        "callbacks": digest(callbacks),
        "the folds": fingerprints.of_folds(folds, version),
        "epochs": session.epochs,
        _IS_AUTO: isinstance(session.epochs, AutoEpochs),
        "the compiled path (accelerate)": [
            is_large(data, session.accelerate),
            compiles(data, session.accelerate),
            sum(accelerates(each, data, session.accelerate) for each in estimators),
        ],
        "random_state": session.seed,
        "scikit-learn": ".".join(sklearn.__version__.split(".")[:2]),
        **{name: digest(value) for name, value in settings.items()},
    }
