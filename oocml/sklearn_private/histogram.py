"""Running the `fit` of scikit-learn's histogram boosting without holding the rows in memory.

That `fit` reads X in two private methods alone: one converts it, and one bins it. Between them it
only splits rows off for validation, so row numbers can stand for X.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

BIN_SAMPLE_ROWS = 200_000

Positions = NDArray[np.int64]


class TrainingRows(Protocol):
    def read(
        self, convert: Callable[[Any], NDArray[Any]], positions: Positions | None = None
    ) -> Callable[[Positions], NDArray[Any]]:
        """Convert all rows, or some. The result gives any of them as a matrix in Fortran order."""


@dataclass(frozen=True)
class _RowNumbers:
    positions: Positions
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.positions), self.width

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, key: Any) -> _RowNumbers:
        return replace(self, positions=self.positions[key])


class _Bins(np.ndarray[Any, Any]):
    def __eq__(self, value: object) -> Any:
        """Compare column by column, since the mask that `fit` asks for would be as large as X."""
        return np.array([[(column == value).any() for column in np.asarray(self).T]])


def first_rounds(model: Any, n_rounds: int) -> Any:
    """A copy of a fitted model without its later trees."""
    model = copy.copy(model)
    model._predictors = model._predictors[:n_rounds]
    for name in ("train_score_", "validation_score_"):  # they begin before the first round
        setattr(model, name, getattr(model, name)[: n_rounds + 1])
    return model


def sums_of_rounds(model: Any, X: Any, counts: Iterable[int]) -> Iterator[NDArray[Any]]:
    """The raw predictions of a model's first rounds, for each of some increasing counts."""
    X, n_threads = model._preprocess_X(X, reset=False), _openmp_effective_n_threads()
    raw = _baseline(model, len(X))
    for start, stop in pairwise([0, *counts]):
        model._predict_iterations(X, model._predictors[start:stop], raw, False, n_threads)
        yield raw.copy("F")


def link_of(model: Any) -> Any:
    """The function from raw predictions to predictions or probabilities."""
    return model._loss.link.inverse


def _baseline(model: Any, n_rows: int) -> NDArray[Any]:
    return np.asfortranarray(model._baseline_prediction.repeat(n_rows, axis=0))


class BinnedFit:
    """Runs a model's `fit`. `once` shares the bins among models.

    `after_round` may stop it. It gets the model, and its output for the batches of `validation`.
    """

    def __init__(
        self,
        model: Any,
        rows: TrainingRows,
        once: Callable[[Hashable, Callable[[], Any]], Any],
        after_round: Callable[[Any, NDArray[Any] | None], bool] | None = None,
        validation: Iterable[Any] | None = None,
    ) -> None:
        self.model, self.rows, self.once, self.after_round = model, rows, once, after_round
        self.own, self.validation = type(model), validation
        self.raw: Any = None  # the sum of the trees so far, for the validation rows
        self.replaced: dict[str, Any] = {"_preprocess_X": self._preprocess, "_bin_data": self._bin}

    def categorical_columns(self, examples: Any) -> Positions:
        self.own._preprocess_X(self.model, examples, reset=True)
        chosen = self.model.is_categorical_
        return np.flatnonzero(() if chosen is None else chosen)

    def run(self, examples: Any, y: Any, weights: Any, earlier: Any = None) -> None:
        """Fit the model, or go on from an `earlier` one. `examples` hold every category."""
        model, self.examples, self.n_rows = self.model, examples, len(y)
        if earlier is not None:
            vars(model).update(vars(first_rounds(earlier, model.max_iter)), max_iter=model.max_iter)
            scores = model.validation_score_ if model._use_validation_data else model.train_score_
            if model.do_early_stopping_ and model._should_stop(scores):
                return
            self.replaced["warm_start"] = True
        stops = model.early_stopping
        self.stops_itself = self.n_rows > 10_000 if stops == "auto" else stops
        if self.after_round:
            self.replaced["_should_stop"] = self._end_round
        if self.after_round and not self.stops_itself:  # only early stopping calls the hook
            self.replaced.update(early_stopping=True, validation_fraction=None, scoring="loss")
            self.replaced["_check_early_stopping_loss"] = lambda **_: self._end_round([])
        self.params = {
            name: vars(model)[name] for name in self.replaced.keys() & vars(model).keys()
        }
        vars(model).update(self.replaced)
        try:
            model.fit(None, y, weights)
        finally:
            self._restore(model)

    def _restore(self, model: Any) -> Any:
        for name in (*self.replaced, "_in_fit"):
            vars(model).pop(name, None)
        vars(model).update(self.params)
        if "early_stopping" in self.params:
            model.do_early_stopping_, model.train_score_ = False, np.array([])
        return model

    def _preprocess(self, X: Any, *, reset: bool) -> Any:
        if not reset:
            return self.own._preprocess_X(self.model, X, reset=False)
        converted, categories = self.own._preprocess_X(self.model, self.examples, reset=True)
        return _RowNumbers(np.arange(self.n_rows), converted.shape[1]), categories

    def _convert(self, X: Any) -> NDArray[Any]:
        return np.asarray(self._preprocess(X, reset=False))

    def _to_bins(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.model._bin_mapper.transform(self._convert(X)))

    def _bin(self, X: _RowNumbers, *weights: Any, is_training_data: bool) -> NDArray[Any]:
        """Bin the rows, in place of `_bin_data`. scikit-learn passes weights from 1.9 on."""
        model = self.model
        if is_training_data:
            model._bin_mapper = self.once("edges", lambda: self._find_edges(X.positions, *weights))

        select = self.once("bins", lambda: self.rows.read(self._to_bins))
        bins: NDArray[Any] = self.once(("bins", is_training_data), lambda: select(X.positions))
        return bins.view(_Bins) if is_training_data else bins

    def _find_edges(self, positions: Positions, *weights: Any) -> Any:
        """Fit the bin mapper on the sample that it would draw itself."""
        mapper, options = (
            self.model._bin_mapper,
            dict(zip(["sample_weight"], weights, strict=False)),
        )
        if len(positions) > mapper.subsample:
            given = options.pop("sample_weight", None)
            chances = None if given is None else given / given.sum()
            random = np.random.RandomState(mapper.random_state)
            drawn = random.choice(len(positions), mapper.subsample, bool(weights), chances)
            positions = positions[np.sort(drawn)]
        return mapper.fit(self.rows.read(self._convert, positions)(positions), **options)

    def _end_round(self, scores: list[float]) -> bool:
        model = self.model
        if not model._predictors:  # the score before the first round
            return False
        assert self.after_round is not None
        so_far = self._restore(first_rounds(model, model.n_iter_))
        is_stopped = self.after_round(so_far, self._validation_output())
        return is_stopped or (self.stops_itself and self.own._should_stop(model, scores))

    def _validation_output(self) -> Any:
        """Add the last round's trees, and give the predictions or the probabilities."""
        if (batches := self.validation) is None:
            return None
        model = self.model
        bins = self.once("validation", lambda: np.vstack([self._to_bins(X) for X in batches]))
        if self.raw is None:
            self.raw = _baseline(model, len(bins))
        n_threads = _openmp_effective_n_threads()
        model._predict_iterations(bins, model._predictors[-1:], self.raw, True, n_threads)
        return link_of(model)(self.raw if self.raw.shape[1] > 1 else self.raw[:, 0])
