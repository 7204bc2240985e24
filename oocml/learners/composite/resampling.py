"""imbalanced-learn's Pipeline, whose samplers change the training rows of the steps after them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from oocml.engine.learner import Learner
from oocml.engine.storage.scratch_arrays import empty_columns
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.composite.pipelines import Chain, first_sampler
from oocml.learners.estimators import ByValue, has_own_fit, is_sampler, with_nested
from oocml.learners.fold import TrainingFold
from oocml.learners.parameters import unknown_parameters
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.transform import Steps
from oocml.learners.transformers.stateless import Peek
from oocml.sources.base import blocks
from oocml.sources.batches import Rows
from oocml.sources.staging.scratch import Scratch
from oocml.splitting.rowsets import Repeating, RowSet, from_indices

_CROSS_FITTED = (StackingClassifier, StackingRegressor, TargetEncoder)


class Resampling(Chain):
    """Streams the steps up to the first sampler that needs X.

    The steps from that sampler on are one member, whose name joins theirs with "+". That member has
    no streamed fit, and is fitted in memory.
    """

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        # `Chain` gets the steps up to the next sampler, since the fold changes there.
        self.later, self.unstarted = self.unstarted, []

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        has_sampler = first_sampler(estimator) is not None
        return has_sampler and _n_streamed(estimator) > 0 and not has_own_fit(estimator)

    @classmethod
    def members(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        if (n_streamed := _n_streamed(estimator)) == len(estimator.steps):
            return super().members(estimator, last)
        rest = estimator[n_streamed:]
        earlier = [m for m in super().members(estimator, last) if m[0] not in rest.named_steps]
        return [*earlier, ("+".join(rest.named_steps), rest, last)]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return super().plan(estimator, replace(context, choose=partial(_choose, context.choose)))

    @classmethod
    def params_of_member(cls, name: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        if "+" not in name:
            return super().params_of_member(name, params)
        return {k: v for k, v in params.items() if k.partition("__")[0] in name.split("+")}

    def proceed(self) -> Sequence[Learner]:
        if isinstance(self.inner, RandomSampling):
            self.context = replace(self.context, fold=self.inner.fold)
        while self.later and not RandomSampling.suits(self.later[0][1]):
            self.unstarted.append(self.later.pop(0))
        if self.unstarted or not self.later:
            return super().proceed()
        name, sampler, _ = self.later.pop(0)
        context = FitContext(self.context.fold, self.steps)
        key = context.before, ByValue.of(sampler).digest
        self.fits[name] = context.fold.shared(key, RandomSampling, sampler, context)
        return [self.fits[name]]

    def fitted_steps(self) -> dict[str, Any]:
        fitted = super().fitted_steps()
        is_streamed = _n_streamed(self.estimator) == len(self.estimator.steps)
        return fitted if is_streamed else {**fitted, **self.final.estimator.named_steps}


def _n_streamed(pipeline: Any) -> int:
    for place, (_, step) in enumerate(pipeline.steps):
        later = [each for _, each in pipeline.steps[place + 1 :]]
        if is_sampler(step) and not (RandomSampling.suits(step) and _can_follow(step, later)):
            return place
    return len(pipeline.steps)


def _can_follow(sampler: Any, later: Sequence[Any]) -> bool:
    """Whether these steps can be streamed. Cross-fitting would not tell a row's copies apart."""
    nested = (each for step in later if hasattr(step, "get_params") for each in with_nested(step))
    cross_fits = any(isinstance(each, _CROSS_FITTED) for each in nested)
    return bool(later) and not (cross_fits and getattr(sampler, "replacement", True))


def _choose(choose: Callable[[Any, bool], type[Fit]], estimator: Any, last: bool) -> type[Fit]:
    return RandomSampling if RandomSampling.suits(estimator) else choose(estimator, last)


class RandomSampling(Fit):
    """`RandomUnderSampler` and `RandomOverSampler`, which choose rows from the labels alone."""

    way = Way.EXACT

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        context.fold.targets.check_one_output(type(estimator).__name__, "Pass labels as y.")
        self.fold, self.head = context.fold, Peek(None, context)
        self.waiting = [self.head]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        kind: Any = type(estimator)
        return (
            kind.__module__.startswith("imblearn.")
            and kind.__name__ in ("RandomOverSampler", "RandomUnderSampler")
            and not unknown_parameters(estimator)
            and _draws_alike(kind)
        )

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return replace(super().plan(estimator, context), passes=())

    def proceed(self) -> Sequence[Learner]:
        sampler, fold, population = self.estimator, self.fold, self.fold.run.data.population
        validate_data(sampler, self.head.X, skip_check_array=True)
        labels = population.classes.values
        ranks = labels.argsort().argsort().astype(np.min_scalar_type(len(labels)))
        codes = np.concatenate([ranks[population.class_codes(r)] for r in _in_order(fold.rows)])
        chosen = _draw(sampler, codes, np.sort(labels), fold.scratch)
        order, rows = chosen.argsort(kind="stable"), np.empty_like(chosen)
        rows[order] = fold.rows.at(chosen[order])
        self.fold = TrainingFold(
            fold.run,
            from_indices(fold.rows.n, rows),
            fold.number,
            forward=fold.forward,
            is_fold=fold.is_fold,
        )
        self.fold.epochs = fold.epochs
        return ()

    @property
    def steps(self) -> Steps:
        return self.before


def _in_order(rows: RowSet) -> Iterator[Rows]:
    """The rows in the splitter's order, in blocks unless they have an order of their own."""
    if isinstance(rows, Repeating) or getattr(rows, "ordered", None):
        return iter([rows.indices()])
    return (block[rows.places(block)] for block in blocks(rows.n))


def _draw(sampler: Any, codes: NDArray[Any], labels: NDArray[Any], scratch: Scratch) -> Rows:
    """Fit the sampler, with the draws of its `fit_resample`, on y given as places in `labels`.

    The sampler's own code would hold a Python integer and several arrays for every row.
    """
    is_under = type(sampler).__name__ == "RandomUnderSampler"
    wanted = _rows_wanted(sampler, codes, labels, "under-sampling" if is_under else "over-sampling")
    random, every = check_random_state(sampler.random_state), np.unique(codes).tolist()
    chosen = [] if is_under else [np.arange(len(codes))]
    for code in every if is_under else wanted:
        members = _OfClass(codes, code)
        if code not in wanted:
            places = np.arange(members.size)
        elif not is_under or sampler.replacement:
            places = random.choice(members.size, wanted[code])
        else:
            places = _first_of_permutation(members.size, wanted[code], random, scratch)
        distinct, repeats = np.unique(places, return_inverse=True)
        chosen.append(members.at(distinct)[repeats])
    sampler.sampling_strategy_ = OrderedDict((labels[code], n) for code, n in wanted.items())
    sampler.sample_indices_ = positions = np.concatenate(chosen)
    if not is_under:
        sampler.shrinkage_ = None
    return positions


def _rows_wanted(sampler: Any, codes: NDArray[Any], labels: NDArray[Any], kind: str) -> Any:
    """How many rows the sampler's strategy draws of each class, by its code."""
    strategy = sampler.sampling_strategy
    strategy = strategy(labels[codes]) if callable(strategy) else strategy
    if isinstance(strategy, Mapping):
        present = np.unique(codes)
        code_of = dict(zip(labels[present].tolist(), present.tolist(), strict=True))
        if absent := [label for label in strategy if label not in code_of]:
            raise ValueError(
                f"sampling_strategy names classes of the training rows, but they lack {absent}. "
                "Leave those out, or use a stratified splitter."
            )
        strategy = {code_of[label]: n for label, n in strategy.items()}
    return import_module("imblearn.utils").check_sampling_strategy(strategy, codes, kind)


def _first_of_permutation(n: int, size: int, random: Any, scratch: Scratch) -> Rows:
    """`random.permutation(n)[:size]`, with the whole permutation in scratch."""
    places = empty_columns((n, 1), np.min_scalar_type(n), scratch)[:, 0]
    for block in blocks(n):
        places[block] = block
    random.shuffle(places)
    return places[:size].astype(np.int64)


class _OfClass(RowSet):
    def __init__(self, codes: NDArray[Any], code: int) -> None:
        self.n, self.codes, self.code = len(codes), codes, code

    def count(self, rows: Rows) -> NDArray[Any]:
        found: NDArray[Any] = self.codes[rows] == self.code
        return found


@cache
def _draws_alike(kind: type) -> bool:
    """Whether the installed sampler still draws its rows as `_draw` does."""
    y = np.random.RandomState(0).choice(3, 60, p=[0.6, 0.1, 0.3])
    own = kind(random_state=0)
    own.fit_resample(y[:, None], y)
    return np.array_equal(_draw(clone(own), y, np.arange(3), None), own.sample_indices_)
