"""The migration of checkpoints of version 1, which pickled the learners of their release by path.

Each of those classes is read as a bare record of its attributes, and what was finished is taken
from the records. A fit that was unfinished starts again.
"""

from __future__ import annotations

from typing import IO, Any

from oocml.engine.resuming import snapshots
from oocml.evaluation.running.trial import Outcome
from oocml.evaluation.search.schedules import Bracket
from oocml.loading.loader import DataLoader, given_batch_size

_INTERNAL = ("splitting", "engine", "scoring", "learners", "evaluation")
# These classes are loaded as they are, since users' estimators and callbacks hold their objects.
_KEPT = (
    "oocml.evaluation.incremental.Incremental",
    "oocml.evaluation.search.exhaustive.",
    "oocml.evaluation.search.halving.",
    "oocml.learners.torch_random.",
    "oocml.scoring.scorers.OwnScore",
    "oocml.splitting.splitters.",
)


class _Attributes:
    kind = ""

    def __new__(cls, *_: Any) -> Any:
        return super().__new__(cls)

    def __init__(self, *_: Any) -> None:
        pass


class _Version1Loader(snapshots.Loader):
    def find_class(self, module: str, name: str) -> Any:
        is_internal = module.startswith(tuple(f"oocml.{package}." for package in _INTERNAL))
        if is_internal and not f"{module}.{name}".startswith(_KEPT):
            return type(name, (_Attributes,), {"kind": name})
        return super().find_class(module, name)

    def persistent_load(self, key: Any) -> Any:
        return _Attributes() if isinstance(key, int) else super().persistent_load(key)


def read(file: IO[bytes]) -> tuple[list[Any], Any]:
    """Read a version 1 checkpoint as the values that `SearchLearner.results` gives."""
    search, scores = _Version1Loader(file, []).load(), []
    callbacks = list(search.callbacks)

    def note(candidate: int, fold: int, share: Any, outcome: Any) -> None:
        scores.append([candidate, fold, str(share), Outcome(**vars(outcome)).as_plain()])

    for entry in search.entries:
        for fold, outcome in enumerate(entry.outcomes):
            note(entry.candidate, fold, entry.share, outcome)
    for candidate, trials in search.trials.items():
        for fold, trial in enumerate(trials):
            if trial.scored and trial.outcome is not None:
                note(candidate, fold, search.milestones[0], trial.outcome)
                callbacks += [trial.pace.callbacks] if search.milestones[0] == 1 else []
    refitted = search.refit and _finished(search.refit)
    return scores, (callbacks, refitted and (*refitted, search.refit_pace.callbacks))


def _finished(fit: Any) -> tuple[Any, float] | None:
    """The estimator of a fit and its seconds; None if it was unfinished, or nested."""
    state = vars(fit)
    if fit.kind == "Chain":
        parts = {name: _finished(part) for name, part in fit.fits.items()}
        if fit.waiting or None in parts.values():
            return None
        found = {name: part for name, part in parts.items() if part}
        fit.pipeline.steps = [(n, found[n][0] if n in found else s) for n, s in fit.pipeline.steps]
        return fit.pipeline, sum(seconds for _, seconds in found.values())
    if "trainer" in state:
        return (fit.trainer.model, fit.trainer.seconds) if _has_trained(fit) else None
    is_running = state.get("request") or state.get("stages") or state.get("whole", True) is None
    return (
        None if is_running or "estimator" not in state else (fit.estimator, state.get("seconds", 0))
    )


def _has_trained(fit: Any) -> bool:
    """Whether training had ended. The last save came before the fit was marked as done."""
    trainer = fit.trainer
    is_plain = trainer.kind == "Trainer" and not (trainer.watch or fit.balanced)
    is_plain = is_plain and not hasattr(trainer.model, "estimators_")
    at_end = fit.epoch + 1 == fit.epochs and getattr(trainer, "seen", 0) >= fit.rows.size
    return bool(fit.done or (is_plain and at_end))


def rungs_as_text(bracket: Bracket) -> str:
    rungs = (f"Rung(share={rung.share!r}, size={rung.size})" for rung in bracket.rungs)
    return f"[{', '.join(rungs)}]"


def allow_smaller_batches(fingerprint: dict[str, Any], loader: DataLoader) -> None:
    """Accept a smaller automatic batch, since version 1 sized batches of texts differently."""
    if given_batch_size(loader) == "auto":
        fingerprint["batch_size"] = min(fingerprint["batch_size"], loader.batch_size or 1)
