"""Compares a streamed fit with the estimator's own `fit`, under an untested library version.

A parameter that a fit understands may change its meaning, and private API may move. So a stand-in
with the same choices as the user's estimator is fitted both ways on a few generated rows.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import RegressorMixin, clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier, SGDRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from oocml.learners.base import Fit
from oocml.learners.composite.resampling import Resampling
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.models.boosting.fit import Boosting
from oocml.learners.models.epochs import Training
from oocml.learners.models.naive_bayes import GaussianTraining
from oocml.learners.models.options import AutoEpochs
from oocml.learners.models.sgd import LinearTraining
from oocml.learners.parameters import is_from_library
from oocml.learners.small_runs import Fields, fit_in_memory, responses, small_run
from oocml.learners.transformers.own_fit import OwnFit
from oocml.learners.transformers.stateless import Frozen, Stateless
from oocml.scoring.fitted import Fitted
from oocml.sklearn_private.versions import untested_version
from oocml.warning_filters import caught_warnings

_N_ROWS, _BATCH_SIZE, _N_ROUNDS, _MOST_EPOCHS = 120, 30, 3, 10
_TOLERANCE = 1e-3  # "saga" comes no nearer than this to its optimum
_MOST_LOSS = 0.25  # the allowed drop in accuracy or R², which vary much on so few rows
# The stand-in takes these from the user's estimator, and every parameter that is True or False.
_CHOICES = """class_weight criterion drop learning_rate link loss method norm penalty power
    score_func solver strategy voting"""
# The stand-in uses these numbers, since the user's may amplify rounding or need more rows. They
# differ from the defaults, so that a changed meaning shows.
_NUMBERS = {
    "C": 0.5,
    "alpha": 0.05,
    "categorical_features": [3],
    "epsilon": 0.4,
    "eta0": 0.03,
    "k": 2,
    "max_iter": 10_000,
    "max_samples": 0.5,
    "n_components": 1,
    "n_estimators": _N_ROUNDS,
    "percentile": 50,
    "random_state": 3,
    "tol": 1e-10,
}

# These leave all the learning to the estimator's own `fit`, which follows any new version.
_WITH_OWN_METHODS = (Frozen, Resampling, Stateless)

Choices = tuple[tuple[str, Any], ...]


def verified(fit: type[Fit], estimator: Any) -> type[Fit] | None:
    """The fit if it is right under the installed versions, else plain `Training` or None."""
    kind = next(filter(is_from_library, type(estimator).__mro__))
    if (version := untested_version(kind)) is None or fit in _WITH_OWN_METHODS:
        return fit
    choices = _choices(estimator)
    if not issubclass(fit, Training):
        return fit if _agrees(fit, kind, choices, version) else None  # type: ignore[arg-type]
    if not _agrees(Training, kind, choices, version):
        return None
    is_kept = fit not in (LinearTraining, GaussianTraining) or _agrees(fit, kind, choices, version)
    return fit if is_kept else Training


def _choices(estimator: Any) -> Choices:
    choices = {}
    for name, value in estimator.get_params(deep=False).items():
        if name == "l1_ratio" and value is not None:
            choices[name] = 0.3 if 0 < value < 1 else value
        elif name == "average":
            choices[name] = 2 * _BATCH_SIZE if value else False
        elif _is_choice(name, value):
            choices[name] = value
    return tuple(choices.items())


def _is_choice(name: str, value: Any) -> bool:
    if name in _CHOICES.split():
        return isinstance(value, str | None) or name in ("power", "score_func")
    return isinstance(value, bool) and name != "verbose"


@cache
def _agrees(fit: type[Fit], kind: type, choices: Choices, version: str) -> bool:
    try:
        with (
            caught_warnings(),
            config_context(enable_metadata_routing=False, transform_output="default"),
        ):
            # Some choices need parameters or data that the stand-in does not have.
            outcomes = list(_compare(fit, kind, choices)) or list(_compare(fit, kind, ()))
        problem = "" if outcomes and all(outcomes) else "gives other results than"
    except Exception as error:
        problem = f"raises {error!r:.200}, unlike"
    if problem:
        warnings.warn(
            f"oocml was not tested with {version}, and there its fast fit of {kind.__name__} "
            f"{problem} the estimator's own. So that one is used, which is slower and may need all "
            "training rows in memory. Upgrade oocml.",
            stacklevel=2,
        )
    return not problem


def _compare(fit: type[Fit], kind: type, choices: Choices) -> Iterator[bool]:
    """Yield whether both fits respond alike, on each table that the estimator's own fit accepts."""
    stand_in = _stand_in(fit, kind, choices)
    for rows in _tables(stand_in, may_be_sparse=fit is not Training):
        try:
            own = _own_fit(fit, stand_in, rows)
        except (ValueError, TypeError, NotImplementedError):
            continue
        if fit is Training:
            yield _scores_alike(own, stand_in, rows)
            continue
        expected = responses(Fitted(own, (), own, writes_to_input=True), rows["X"])
        found = responses(_streamed(fit, stand_in, rows).fitted(), rows["X"])
        yield all(
            np.shape(ours) == np.shape(own)
            and np.allclose(ours, own, _TOLERANCE, _TOLERANCE, equal_nan=True)
            for ours, own in zip(found.values(), expected.values(), strict=True)
        )


def _stand_in(fit: type[Fit], kind: type, choices: Choices) -> Any:
    member = Ridge() if issubclass(kind, RegressorMixin) else LogisticRegression(tol=1e-10)
    if fit is Training:
        member = (SGDRegressor if is_regressor(member) else SGDClassifier)(alpha=0.05)
    members = {
        "estimator": member,
        "estimators": [("one", member), ("two", clone(member).set_params(fit_intercept=False))],
        "steps": [("scaler", StandardScaler()), ("model", member)],
        "transformer": StandardScaler(),
        "transformer_list": [("scaler", StandardScaler())],
        "transformers": [("scaler", StandardScaler(), [0, 2])],
    }
    takes = inspect.signature(kind).parameters
    stand_in = kind(**{name: value for name, value in members.items() if name in takes})
    own = stand_in.get_params(deep=False)
    wanted = {**_NUMBERS, **dict(choices)}
    if issubclass(fit, Boosting):
        wanted[fit.count_parameter] = _N_ROUNDS
    if fit is Training:
        wanted["max_iter"] = _MOST_EPOCHS
    return stand_in.set_params(
        **{k: v for k, v in wanted.items() if k in own and str(own[k]) != "deprecated"}
    )


def _tables(estimator: Any, *, may_be_sparse: bool) -> Iterator[Fields]:
    """Yield a dense table of two classes, then one of three, sparse and weighted if supported."""
    random, tags = np.random.RandomState(0), get_tags(estimator)
    for is_second in (False, True):
        X: Any = np.c_[random.gamma(2, size=(_N_ROWS, 2)), random.randint(4, size=(_N_ROWS, 2))]
        signal = X @ [0.3, -0.2, 0.1, 0.1] + random.normal(0, 0.4, _N_ROWS)
        cuts = np.quantile(signal, [0.3, 0.6] if is_second else [0.4])
        y = np.exp(signal / 2) if is_regressor(estimator) else np.digitize(signal, cuts)
        if not tags.target_tags.single_output:
            y = np.c_[y, y[::-1]]
        if not tags.input_tags.two_d_array:
            X = np.array([" ".join(f"word{value:.0f}" for value in row) for row in X], object)
        elif is_second:
            X = sparse.csr_matrix(X) if tags.input_tags.sparse and may_be_sparse else X
        elif tags.input_tags.allow_nan:
            X[::7, 0] = np.nan
        is_weighted = is_second and "sample_weight" in inspect.signature(estimator.fit).parameters
        weights = {"sample_weight": random.uniform(0.5, 2, _N_ROWS)} if is_weighted else {}
        yield {"X": X, "y": y, **weights}


def _own_fit(fit: type[Fit], estimator: Any, rows: Fields) -> Any:
    if fit is LinearTraining:  # the kernel replaces `partial_fit`, not `fit`
        return _streamed(Training, estimator, rows).estimator
    return fit_in_memory(clone(estimator), rows)


def _scores_alike(own: Any, estimator: Any, rows: Fields) -> bool:
    """Training by epochs takes the rows in another order, so only its score can be compared."""
    ours = _streamed(Training, estimator, rows, AutoEpochs(_N_ROWS)).estimator
    if not (is_classifier(own) or is_regressor(own)):
        return True
    return bool(ours.score(rows["X"], rows["y"]) > own.score(rows["X"], rows["y"]) - _MOST_LOSS)


def _streamed(fit: type[Fit], estimator: Any, rows: Fields, epochs: int = 2) -> Fit:
    """Stream a copy by this fit alone, as on large data. Members are fitted in memory."""

    def choose(member: Any, last: bool) -> type[Fit]:
        return fit if type(member) is type(estimator) else InMemoryFit if last else OwnFit

    context, scan = small_run(rows, _BATCH_SIZE, choose, epochs)
    scan.run(learner := context.start(estimator))
    return learner
