"""Callbacks: plain objects that watch a model train, and may stop it.

Pass them as `callbacks=[...]` to any entry point. Each fold and candidate gets its own copies,
which are called in list order and outside autograd.
"""

from __future__ import annotations

import copy
import math
import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from oocml.arguments import check_count
from oocml.evaluation.reporting import plots
from oocml.evaluation.running.trial import check_one_metric
from oocml.extras import require
from oocml.learners.models.callbacks import State, ValidationData

__all__ = ["Callback", "EarlyStopping", "History", "StopOnNaN", "TensorBoard", "TimeLimit"]

_Hook = TypeVar("_Hook")
_FLUSH_SECONDS = 30


def _placeholder(hook: _Hook) -> _Hook:
    vars(hook)["does_nothing"] = True
    return hook


class Callback:
    """Override any of the four hooks. A true return stops this model, while the others go on.

    >>> class StopAfterThreeBatches(Callback):
    ...     def on_batch_end(self, state):
    ...         return state.batch == 3
    >>> loader = oocml.DataLoader(make_classification(1000), batch_size=10)
    >>> model = oocml.Incremental(SGDClassifier(), callbacks=[StopAfterThreeBatches()])
    >>> model.fit(loader).estimator_.t_ - 1
    30.0
    """

    @_placeholder
    def on_fit_begin(self, state: State) -> bool | None:
        """Called before the first batch, once the steps before the model are fitted."""

    @_placeholder
    def on_batch_end(self, state: State) -> bool | None:
        """Called after each batch, on a worker thread."""

    @_placeholder
    def on_epoch_end(self, state: State) -> bool | None:
        """Called after each whole epoch, once the validation rows are scored."""

    @_placeholder
    def on_fit_end(self, state: State) -> bool | None:
        """Called after the last epoch or a stop, unless the model failed or was dropped."""

    @property
    def _settings(self) -> dict[str, Any]:
        return {"class": type(self), **{k: v for k, v in vars(self).items() if k[-1] != "_"}}

    def __repr__(self) -> str:
        shown = [f"{k}={v!r}" for k, v in vars(self).items() if "_" not in (k[0], k[-1])]
        return f"{type(self).__name__}({', '.join(shown)})"


class EarlyStopping(Callback):
    """Stops when the validation score has not risen by `tol` for `patience` epochs.

    The validation rows are cut from the training rows: the latest under `WalkForward` or another
    forward split, over windows (of each series, if they are stacked) or with `shuffle=False`; whole
    groups if there are groups; otherwise a sample, stratified for a classifier.

    >>> X, y = make_classification(1000, random_state=0)
    >>> model = oocml.Incremental(SGDClassifier(), callbacks=[EarlyStopping(patience=2)])
    >>> model.fit(X, y).callbacks_[0].best_epoch_ < 48
    True

    Parameters
    ----------
    scoring
        A name or a scorer. By default it is the model's own metric, such as XGBoost's
        `eval_metric`, and else its loss, negated; for squared error that is R².
    tol
        The least gain. With the default `scoring`, it shrinks with a score that is nearer to 0
        than 1 is, since the whole loss of a rare class may be smaller than `tol`.
    restore_best
        End with the model as it was at `best_epoch_`, where it scored `best_score_`.
    validation_data
        A loader, a view or a pair (X, y) to validate on, so that no training rows are held out.
    """

    def __init__(
        self,
        *,
        patience: int = 3,
        tol: float = 1e-4,
        validation_fraction: float = 0.1,
        scoring: Any = None,
        restore_best: bool = True,
        validation_data: Any = None,
    ) -> None:
        if not 0 < validation_fraction < 1:
            raise ValueError(
                f"validation_fraction lies between 0 and 1; got {validation_fraction!r}."
            )
        check_one_metric(scoring, "EarlyStopping")
        self.patience, self.tol = check_count("patience", patience), tol
        self.validation_fraction, self.scoring = validation_fraction, scoring
        self.restore_best = restore_best
        if validation_data is not None:
            self.validation_data = ValidationData(validation_data)

    def on_fit_begin(self, state: State) -> None:
        self.best_score_, self.best_epoch_ = -math.inf, 0
        self._best: Any = None
        self._to_beat, self._waited = -math.inf, 0

    def on_epoch_end(self, state: State) -> bool:
        score = state.validation_score
        assert score is not None
        if math.isnan(score) and not self.best_epoch_:  # the rows cannot be scored yet
            return False
        if score > self.best_score_:
            self.best_score_, self.best_epoch_ = score, state.epoch
            if self.restore_best and not state._rewind:
                self._best = copy.deepcopy(state.model)
        self._waited += 1
        if score > self._to_beat:
            gain = self.tol * (min(1, abs(score)) if self.scoring is None else 1)
            self._to_beat, self._waited = score + gain, 0
        return self._waited >= self.patience

    def on_fit_end(self, state: State) -> None:
        if self._best is not None:
            state.model, self._best = self._best, None
        elif self.restore_best and self.best_epoch_ and state._rewind:
            state.model = state._rewind(state.model, self.best_epoch_)


class StopOnNaN(Callback):
    """Stops, with a warning, a model whose loss or coefficients are no longer finite.

    Its fold then scores NaN, or `error_score`, unless `EarlyStopping` has a best model to restore.

    >>> X, y = make_classification(100)
    >>> oocml.Incremental(SGDClassifier(), callbacks=[StopOnNaN()]).fit(X, y).callbacks_[0].batch_
    """

    batch_: int | None = None  # the batch at which it stopped

    def on_batch_end(self, state: State) -> bool:
        loss = state.loss
        fitted = (vars(state.model).get(name) for name in ("coef_", "cluster_centers_"))
        if any(value is not None and not np.isfinite(value).all() for value in (loss, *fitted)):
            self._diverge(state.batch)
        return self.batch_ is not None

    def _diverge(self, batch: int) -> None:
        self.batch_ = batch

    def on_fit_end(self, state: State) -> None:
        if self.batch_ is not None:
            warnings.warn(
                f"The model of {state.name} stopped at batch {self.batch_:,}, where it was not "
                "finite. Scale the features, or lower the learning rate.",
                stacklevel=2,
            )


class TimeLimit(Callback):
    """Stops a model `seconds` after its training began. Its result then depends on speed.

    >>> loader = oocml.DataLoader(make_classification(1000), batch_size=10)
    >>> model = oocml.Incremental(SGDClassifier(), callbacks=[TimeLimit(0)])
    >>> model.fit(loader).estimator_.t_ - 1
    10.0
    """

    def __init__(self, seconds: float) -> None:
        if not seconds >= 0:
            raise ValueError(f"seconds must be 0 or more; got {seconds!r}.")
        self.seconds = seconds

    def on_batch_end(self, state: State) -> bool:
        return state.seconds >= self.seconds

    on_epoch_end = on_batch_end


class _Recorder(Callback):
    """Takes the figures of every epoch, and of one batch in `every`."""

    def __init__(self, *, every: int = 10) -> None:
        self.every = check_count("every", every)

    def _record(self, state: State, figures: dict[str, float]) -> None:
        raise NotImplementedError

    def on_batch_end(self, state: State) -> None:
        if state.batch % self.every == 0:
            if (loss := state.loss) is not None:
                self._record(state, {"loss": loss})
            elif hasattr(state.model, "score"):
                self._record(state, {"batch_score": float(state.model.score(state.X, state.y))})

    def on_epoch_end(self, state: State) -> None:
        figures = {"loss": state.loss, "validation_score": state.validation_score}
        self._record(state, {name: value for name, value in figures.items() if value is not None})


class History(_Recorder):
    """Records the loss, or for a model that has none its score on the batch just trained, at one
    batch in `every`; and the validation score at each epoch.

    After a run, the `History` that was passed in holds the records of all its models.

    >>> history = History(every=5)
    >>> loader = oocml.DataLoader(make_classification(1000), batch_size=50)
    >>> _ = oocml.cross_validate_ooc(SGDClassifier(), loader, epochs=1, callbacks=[history])
    >>> history.summary().columns.tolist()
    ['candidate', 'fold', 'epoch', 'batch', 'rows', 'seconds', 'batch_score']
    """

    records_: Sequence[dict[str, Any]] = ()

    def on_fit_begin(self, state: State) -> None:
        self.records_ = []

    def _record(self, state: State, figures: dict[str, float]) -> None:
        place = ("name", "candidate", "fold", "epoch", "batch", "rows", "seconds")
        assert isinstance(self.records_, list)
        self.records_.append({**{name: getattr(state, name) for name in place}, **figures})

    def _collect(self, copies: Sequence[History]) -> None:
        self.records_ = [record for each in copies for record in each.records_]

    def summary(self) -> pd.DataFrame:
        """The records as a DataFrame, with one row for each."""
        return pd.DataFrame(self.records_).drop(columns="name", errors="ignore")

    def plot(self, figure: str | None = None, *, ax: Any = None) -> Any:
        """Draw "validation_score", "loss" or "batch_score" against the rows trained."""
        table = pd.DataFrame(self.records_)
        recorded = [name for name in ("validation_score", "loss", "batch_score") if name in table]
        figure = figure or next(iter(recorded), "loss")
        if figure not in recorded:
            raise ValueError(
                f"This history can plot {recorded or 'nothing'}; got {figure!r}. Pass it to a run "
                "first, with `every` below the number of batches, or beside EarlyStopping."
            )
        curves = dict(iter(table.dropna(subset=figure).groupby("name", sort=False)))
        return plots.history(curves, figure, ax)


class TensorBoard(_Recorder):
    """Writes what `History` records to TensorBoard, in a folder of `log_dir` for each model.

    >>> X, y = make_classification(100)
    >>> board = TensorBoard("logs", every=1)
    >>> _ = oocml.cross_validate_ooc(SGDClassifier(), X, y, cv=2, callbacks=[board])
    >>> sorted(os.listdir("logs"))
    ['fold-0', 'fold-1']
    """

    def __init__(self, log_dir: str | os.PathLike[str], *, every: int = 10) -> None:
        require("tensorboard.summary", "tensorboard", "Logging to TensorBoard")
        super().__init__(every=every)
        self.log_dir = Path(log_dir).expanduser().absolute()

    def on_fit_begin(self, state: State) -> None:
        self._folder = self.log_dir.joinpath(*state.name.replace(" ", "-").split(",-"))
        self._pending: list[tuple[str, float, int, float]] = []
        self._written = time.time()

    def _record(self, state: State, figures: dict[str, float]) -> None:
        self._pending += [(name, value, state.rows, time.time()) for name, value in figures.items()]
        if time.time() - self._written > _FLUSH_SECONDS:
            self._flush()

    def on_fit_end(self, state: State) -> None:
        self._flush()

    def _collect(self, copies: Sequence[TensorBoard]) -> None:
        for each in copies:  # dropped candidates never reach on_fit_end
            each._flush()

    def _flush(self) -> None:
        """Write the pending records. The writer is not kept, as it holds a thread and a file."""
        if self._pending:
            summary = require("tensorboard.summary", "tensorboard", "Logging to TensorBoard")
            writer = summary.Writer(str(self._folder))
            for name, value, step, wall_time in self._pending:
                writer.add_scalar(name, value, step, wall_time=wall_time)
            writer.close()
        self._pending, self._written = [], time.time()
