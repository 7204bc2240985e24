"""`check_streaming_fit` compares an estimator's streamed fit with its own `fit`."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from oocml.engine.learner import Together
from oocml.engine.resuming import snapshots
from oocml.engine.scanning.scan import Scan
from oocml.learners.base import Fit, FitContext
from oocml.learners.plan import Way
from oocml.learners.registered import Registered
from oocml.learners.registry import choose
from oocml.learners.small_runs import Fields, fit_in_memory, responses, small_run
from oocml.learners.steps.transform import as_fitted
from oocml.loading.budget import Budget
from oocml.loading.plan import Plan
from oocml.scoring.scorers import last_step
from oocml.sources.batches import duplicate, take, to_numpy
from oocml.splitting.rowsets import RowSet, from_indices
from oocml.views.view import ObsView

_LEAST_ROWS, _N_BATCHES = 20, 8


def check_streaming_fit(
    estimator: Any, X: Any, y: Any = None, *, tolerance: float | None = None
) -> None:
    """Raise an `AssertionError` unless the streamed fit equals `fit` on these rows in memory.

    It must do so in any batches, merged in any order, resumed from a pickle, and with weights if
    both take them. Predictions or transformed rows are compared, and so are the fitted attributes
    that a registered fit sets. `tolerance` is relative to the largest value of each. It defaults
    to 1e-6, to 1e-3 for float32, and to 1e-2 for a model that is fitted to its optimum.

    >>> from sklearn.linear_model import Ridge
    >>> check_streaming_fit(Ridge(), *make_classification(200, random_state=0))
    """
    view = ObsView({"X": X} if y is None else {"X": X, "y": y})
    if (n := len(view)) < _LEAST_ROWS:
        raise ValueError(f"The check needs at least {_LEAST_ROWS} rows; got {n}. Give it more.")
    fields = view.load()
    if y is not None and (labels := to_numpy(fields["y"])).ndim == 1:
        fields = take(fields, labels.argsort(kind="stable"))  # so that batches lack some classes
    check, size = _Check(estimator, fields, tolerance), n // _N_BATCHES + 1
    fit = check.in_batches("in one batch", n)
    check.in_batches(f"in batches of {size} rows", size)
    check.in_batches(f"in a batch of {n - 1} rows and a batch of one", n - 1)
    check.merged(n)
    check.resumed(size)
    if has_fit_parameter(estimator, "sample_weight") and getattr(fit, "takes_weights", True):
        weighted = {**fields, "sample_weight": np.random.default_rng(0).uniform(0.1, 3, n)}
        _Check(estimator, weighted, tolerance).in_batches("with sample_weight", size)


class _Check:
    def __init__(self, estimator: Any, fields: Fields, tolerance: float | None) -> None:
        self.fields, self.tolerance = fields, tolerance
        choose(estimator, last=True)  # this raises if it is not an estimator
        self.estimator = (fold := self.start(1)[0].fold).seeded(estimator)
        self.own = fit_in_memory(fold.seeded(estimator), duplicate(fields))
        self.expected = responses(as_fitted(self.own), fields["X"])

    def start(self, batch_size: int, parts: Sequence[RowSet] = ()) -> tuple[FitContext, Scan]:
        context, scan = small_run(self.fields, batch_size, choose, parts=parts)
        scan.plan = Plan(scan.data.whole, _OneBatchPerBuffer(**vars(scan.plan.budget)))
        return context, scan

    def in_batches(self, case: str, batch_size: int) -> Fit:
        context, scan = self.start(batch_size)
        with self.failing(case):
            scan.run(fit := context.start(self.estimator))
            self.compare(fit)
        return fit

    def merged(self, n: int) -> None:
        """Let two fits merge the same parts, as folds do, to find a merge that alters its input."""
        edges = list(pairwise([0, n // 10, n // 4, 3 * n // 5, n]))
        parts = [from_indices(n, np.arange(*edges[number])) for number in (3, 1, 0, 2)]
        context, scan = self.start(n, parts)
        with self.failing("when its batches are merged in another order"):
            first, second = context.start(self.estimator), context.start(self.estimator)
            scan.run(Together([first, second]))
            self.compare(first)
        with self.failing("when batches are merged again, so merge must be changing `other`"):
            self.compare(second)

    def resumed(self, batch_size: int) -> None:
        context, scan = self.start(batch_size)
        saved: Any = _Snapshots([run := context.fold.run, run.data, run.targets])
        with self.failing("when it is pickled between batches and resumed"):
            scan.run(context.start(self.estimator), saved)
            for pickled in saved.pickles[2 :: len(saved.pickles) // 3 + 1]:
                scan.run(fit := snapshots.load(io.BytesIO(pickled), saved.known))
                self.compare(fit)

    @contextmanager
    def failing(self, case: str) -> Iterator[None]:
        rule = f"The streamed fit of {type(self.estimator).__name__} does not equal its fit {case}"
        try:
            yield
        except _Differs as difference:
            raise AssertionError(f"{rule}: {difference}") from None
        except Exception as error:
            raise AssertionError(f"{rule}: it raises {error!r}.") from error

    def compare(self, fit: Fit) -> None:
        ways = {step.fit: step.estimator for step in fit.report()}
        if name := ways.get(Way.IN_MEMORY):
            raise _Differs(f"{name} has no streamed fit. Add one with register_streaming_fit.")
        found = responses(as_fitted(fit.estimator), self.fields["X"])
        pairs = {name: (found[name], own) for name, own in self.expected.items()}
        if isinstance(fit.final, Registered):
            pairs = {**_attributes(fit.final.estimator, last_step(self.own)), **pairs}
        is_single = to_numpy(take(self.fields["X"], slice(1))).dtype == np.float32
        default = 1e-2 if Way.OPTIMUM in ways else 1e-3 if is_single else 1e-6
        for name, (ours, own) in pairs.items():
            tolerance = default if self.tolerance is None else self.tolerance
            _compare_values(name, to_numpy(ours), to_numpy(own), tolerance)


class _Differs(Exception):
    """Says what differs from the fit in memory, and by how much."""


class _OneBatchPerBuffer(Budget):
    """Makes each batch a buffer, since a scan merges shards and saves only between buffers."""

    def buffer_rows(self, n_runs: int) -> int:
        return self.batch_rows


class _Snapshots:
    """Stands in for a checkpoint, and keeps every state that it is given."""

    is_due = True

    def __init__(self, known: list[Any]) -> None:
        self.known, self.pickles = known, list[bytes]()

    def save(self, fit: Fit) -> None:
        snapshots.dump(fit, file := io.BytesIO(), self.known, by_name=True)
        self.pickles.append(file.getvalue())


def _attributes(ours: Any, own: Any) -> dict[str, tuple[Any, Any]]:
    """Pair the fitted arrays and numbers of both. `classes_` is required, as scorers need it."""
    return {
        name: (getattr(ours, name), value)
        for name, value in vars(own).items()
        if name.endswith("_")
        and isinstance(value, Number | np.ndarray | pd.Series | pd.DataFrame)
        and (hasattr(ours, name) or name == "classes_")
    }


def _compare_values(name: str, ours: Any, own: Any, tolerance: float) -> None:
    if ours.shape != own.shape:
        raise _Differs(f"{name} has the shape {ours.shape} instead of {own.shape}.")
    if n_missing := np.sum(pd.isna(ours) != pd.isna(own)):
        raise _Differs(f"{name} differs in whether {n_missing} of {own.size} values are missing.")
    ours, own, by_column = np.atleast_1d(ours), np.atleast_1d(own), name == "transform"
    present = np.asarray(pd.notna(own))
    differs = np.zeros(own.shape, bool)
    differs[present] = ours[present] != own[present]
    if own.dtype.kind == "f" and ours.dtype.kind in "biuf":
        # Values that are all near zero, such as the mean of centred rows, are only rounding error.
        sizes = np.where(np.isfinite(own), np.abs(own), 0)
        allowed = tolerance * sizes.max(0 if by_column else None, initial=tolerance)
        errors, allowed = np.abs(ours[differs] - own[differs]), (allowed + 0 * sizes)[differs]
        if (errors > allowed).any():
            worst = np.argmax(errors - allowed)
            raise _Differs(
                f"{name} differs by up to {errors[worst]:.3g}, and {allowed[worst]:.3g} is allowed."
            )
    elif differs.sum() > tolerance * own.size:
        raise _Differs(f"{name} differs in {differs.sum()} of {own.size} values.")
