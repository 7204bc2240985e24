"""`ColumnTransformer` and `FeatureUnion`: branches that are fitted side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import sparray, spmatrix
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.preprocessing import OneHotEncoder

from oocml.engine.batch import FoldBatch, LazyFrame
from oocml.engine.learner import Determinism, Learner, Sharing, Stage, Step
from oocml.engine.pulling import Passes
from oocml.engine.statistic import Summary
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.composite.pipelines import Composite
from oocml.learners.estimators import AlreadyFitted, with_nested
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.in_memory.remedies import TooLargeForMemory
from oocml.learners.plan import FitPlan, Way, side_by_side
from oocml.learners.steps.training_rows import JoinedBranches
from oocml.learners.steps.transform import Steps, Transform
from oocml.learners.transformers.hidden_values import ignores_values
from oocml.learners.transformers.stateless import Peek
from oocml.scoring.scorers import last_step
from oocml.sources.batches import (
    Batch,
    duplicate,
    is_frame,
    is_polars,
    is_sparse,
    is_tensor,
    to_numpy,
)
from oocml.statistics.counts import StoredCounts

_WIDE = 1000


class Branches(Composite):
    """Looks at a few rows, fits every branch, and lets scikit-learn join the fitted ones."""

    way = Way.SIDE_BY_SIDE

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.head = Peek(None, FitContext(context.fold, self.before))
        self.waiting, self.stages = [self.head], ["start", "join"]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        members = cls.plan_members(estimator, context)
        return FitPlan(estimator, cls.way, side_by_side(members), members=members)

    def proceed(self) -> Sequence[Learner]:
        waiting: Sequence[Learner] = ()
        while self.stages and not waiting:
            waiting = getattr(self, self.stages.pop(0))()
        return waiting

    def branch(self, name: str, transformer: Any, *steps: Step) -> Fit:
        return self.start_member(name, clone(transformer), self.before.then(*steps), last=False)

    @cached_property
    def steps(self) -> Steps:
        before, branches = self.before, {}
        for name, fit in self.fits.items():
            own = fit.steps.training[len(before.training) :]
            if own != fit.steps.prediction[len(before.prediction) :]:
                branches[name] = own
        joined = JoinedBranches(self.step, self.estimator, branches) if branches else self.step
        return Steps((*before.training, joined), (*before.prediction, self.step))

    def frozen(self, name: str, transformer: Any) -> Any:
        return AlreadyFitted(self.fits[name].estimator) if name in self.fits else transformer

    def thawed(self, name: str, transformer: Any) -> Any:
        return self.fits[name].estimator if name in self.fits else transformer


def _is_estimator(transformer: Any) -> bool:
    return not isinstance(transformer, str)


class Union(Branches):
    @classmethod
    def members(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        return [
            (name, each, False) for name, each in estimator.transformer_list if _is_estimator(each)
        ]

    def start(self) -> list[Fit]:
        return [self.branch(name, each) for name, each, _ in self.members(self.estimator, False)]

    def join(self) -> list[Fit]:
        union, n_jobs = self.estimator, self.estimator.n_jobs
        union.transformer_list = [(n, self.frozen(n, each)) for n, each in union.transformer_list]
        union.set_params(n_jobs=None).fit(duplicate(self.head.X)).set_params(n_jobs=n_jobs)
        union.transformer_list = [(n, self.thawed(n, each)) for n, each in union.transformer_list]
        return []


@dataclass(unsafe_hash=True)
class ColumnSelection(Step):
    """Selects columns by position; an int drops the axis. Equal selections are computed once."""

    sharing, determinism = Sharing.STATISTICS, Determinism.PER_ROW
    row_bytes = 0.0  # so it is not measured on a few rows
    positions: int | tuple[int, ...]
    name: str = field(default="a choice of columns", compare=False)

    def apply(self, batch: FoldBatch) -> FoldBatch:
        X = batch.features
        if isinstance(X, LazyFrame) and X.chosen is None and isinstance(self.positions, tuple):
            return batch.with_features(replace(X, chosen=self.positions))
        return super().apply(batch)

    def __call__(self, X: Batch) -> Batch:
        chosen = self.positions if isinstance(self.positions, int) else list(self.positions)
        return X.iloc[:, chosen] if is_frame(X) else _as_table(X)[:, chosen]


def _as_table(X: Batch) -> Batch:
    return np.asarray(X, object) if isinstance(X, list) else to_numpy(X) if is_tensor(X) else X


def _columns(X: Batch, selection: Any) -> ColumnSelection:
    """Resolve a selection to positions, by letting scikit-learn apply it to the column numbers."""
    X = X.head(0).to_pandas() if is_polars(X) else X
    names: Any = X.columns if is_frame(X) else ()
    if isinstance(selection, list) and selection and len(names) and names.is_unique:
        places = names.get_indexer(selection) if all(type(s) is str for s in selection) else [-1]
        if min(places) >= 0:  # the usual case, for which scikit-learn would take milliseconds
            return ColumnSelection(tuple(map(int, places)))
    numbers: Any = np.arange(X.shape[1])[None]
    numbers = pd.DataFrame(numbers, columns=names) if is_frame(X) else numbers
    lone = np.isscalar(selection)
    chooser = ColumnTransformer([("chosen", "passthrough", [selection] if lone else selection)])
    found = chooser.set_output(transform="default").fit_transform(numbers)
    positions = np.asarray(found, int).ravel().tolist()
    return ColumnSelection(positions[0] if lone else tuple(positions))


def select_columns(X: Batch, selection: Any) -> Batch:
    X = _as_table(X)
    return _columns(X, selection(X) if callable(selection) else selection)(X)


def _may_read_values(selection: Any) -> bool:
    return callable(selection) and not isinstance(selection, make_column_selector)


def _reading_values(transformer: ColumnTransformer, X: Batch) -> dict[str, Any]:
    """The selectors that look at the values in a table like this one, by their branch's name."""
    return {
        name: selection
        for name, _, selection in transformer.transformers
        if _may_read_values(selection) and not ignores_values(selection, _as_table(X))
    }


@contextmanager
def _blaming(selectors: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except TooLargeForMemory as error:
        raise TooLargeForMemory(
            f"The column selector of {', '.join(map(repr, selectors))} looks at the values in X. "
            f"List its columns instead. As it is, {error}"
        ) from None


class _SelectingInMemory(InMemoryFit):
    """Shows all training rows to the selectors that look at values."""

    def __init__(self, estimator: Any, context: FitContext, selectors: dict[str, Any]) -> None:
        super().__init__(estimator, context)
        self.selectors = selectors

    def pull(self, passes: Passes) -> None:
        with _blaming(self.selectors):
            X = passes.resources.once("table", partial(self.load, passes))["X"]
        self.found = {name: each(_as_table(duplicate(X))) for name, each in self.selectors.items()}
        self.ask(None)


def _may_give_sparse(step: Any) -> bool:
    """Whether a step may give sparse output whose density is known only by counting."""
    if isinstance(step, OneHotEncoder):
        return step.sparse_output and step.drop is not None
    is_vectorizer = type(step).__module__.startswith("sklearn.feature_extraction")
    return is_vectorizer or getattr(step, "encode", None) == "onehot"


def columns_taken(transformer: ColumnTransformer, header: Batch) -> list[str]:
    """The names of the columns that the transformer uses; all of them if that is not known yet."""
    everything = list(header.columns)
    with suppress(TypeError, ValueError, KeyError, IndexError):  # its own fit reports these
        selections = [each for _, step, each in transformer.transformers if step != "drop"]
        if transformer.remainder == "drop" and not any(
            _may_read_values(each) for *_, each in transformer.transformers
        ):
            chosen = [
                _columns(header, each(header) if callable(each) else each) for each in selections
            ]
            return [everything[int(n)] for each in chosen for n in np.ravel(each.positions)]
    return everything


class ByColumns(Branches):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.stages = ["select", "start", "join", "choose_container"]
        self.n_rows = context.fold.rows.size
        self.selecting: _SelectingInMemory | None = None
        # Columns that the transformer drops may not have been read.
        self.header = None if self.before.training else context.fold.run.data.header
        self.counted: dict[str, Summary[StoredCounts]] = {}

    @classmethod
    def members(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        every = [*estimator.transformers, ("remainder", estimator.remainder, None)]
        return [(name, each, False) for name, each, _ in every if _is_estimator(each)]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = super().plan(estimator, context)
        if any(_may_read_values(selection) for *_, selection in estimator.transformers):
            plan = cls._with_selectors(plan, context)
        spec = context.run and context.run.data.field("X").spec
        has_sparse_X = issubclass(getattr(spec, "container", object), sparray | spmatrix)
        may_be_sparse = has_sparse_X or any(map(_may_give_sparse, with_nested(estimator)))
        if estimator.sparse_threshold and may_be_sparse:
            return replace(plan, depends_on="the density of sparse output")
        return plan

    @classmethod
    def _with_selectors(cls, plan: FitPlan, context: PlanContext) -> FitPlan:
        if not (context.size and context.size.few_rows):
            return replace(plan, needs_size=True, depends_on="whether a selector looks at values")
        if selectors := _reading_values(plan.estimator, context.size.few_rows.X):
            with _blaming(selectors):
                InMemoryFit.plan(plan.estimator, replace(context, params={}))
            return replace(plan, passes=[Stage.PULL, *plan.passes])
        return plan

    def select(self) -> list[Fit]:
        self.head.X = _as_table(self.head.X)
        if not (selectors := _reading_values(self.estimator, self.head.X)):
            return []
        context = FitContext(self.context.fold, self.before)
        self.selecting = _SelectingInMemory(self.estimator, context, selectors)
        return [self.selecting]

    def start(self) -> list[Fit]:
        self.selections = {
            name: self._resolve(name, s) for name, _, s in self.estimator.transformers
        }
        dropping = [(name, "drop", selection) for name, selection in self.selections.items()]
        probe = ColumnTransformer(dropping).set_output(transform="default").fit(self._padded())
        selections = {name: selection for name, _, selection in probe.transformers_}
        return [
            self.branch(name, each, chosen)
            for name, each, _ in self.members(self.estimator, False)
            if name in selections and (chosen := self._choose(selections[name])).positions != ()
        ]

    def _padded(self) -> Batch:
        """The first rows, with blanks for any columns that were not read."""
        X = self.head.X
        return X if self.header is None else X.reindex(columns=self.header.columns)

    def _choose(self, selection: Any) -> ColumnSelection:
        if self.header is None:
            return _columns(self.head.X, selection)
        found = _columns(self.header, selection).positions
        names = self.header.columns[np.array(found, int).ravel()]
        read = tuple(self.head.X.columns.get_loc(name) for name in names)
        return ColumnSelection(read if isinstance(found, tuple) else read[0])

    def _resolve(self, name: str, selection: Any) -> Any:
        if not callable(selection):
            return selection
        if self.selecting and name in self.selecting.found:
            return self.selecting.found[name]
        return selection(self.head.X if self.header is None else self.header)

    def join(self) -> list[Summary[StoredCounts]]:
        joined, options = self.estimator, self.estimator.get_params(deep=False)
        joined.transformers = [
            (name, self.frozen(name, each), self.selections[name])
            for name, each, _ in joined.transformers
        ]
        joined.remainder, joined.n_jobs = self.frozen("remainder", joined.remainder), None
        joined.fit(duplicate(self._padded()))
        joined.transformers_ = [(n, self.thawed(n, each), s) for n, each, s in joined.transformers_]
        vars(joined).update(options)
        self._count_where_needed()
        return list(self.counted.values())

    def _count_where_needed(self) -> None:
        """Count sparse branches' entries if their density may decide whether output is sparse."""
        joined, n = self.estimator, self.head.X.shape[0]
        self.entries: dict[str, float] = {}  # the entries in a row of each branch's output
        uncertain = {}
        for name, transformer, selection in joined.transformers_:
            if (span := joined.output_indices_[name]).stop > span.start:
                last = last_step(transformer)
                if type(last) is OneHotEncoder and last.drop is None and last.sparse_output:
                    self.entries[name] = last.n_features_in_
                    continue
                steps = (self._choose(selection), Transform(transformer))
                output = steps[1](steps[0](self.head.X))
                self.entries[name] = output.nnz / n if is_sparse(output) else output.shape[1]
                if is_sparse(output):
                    uncertain[name] = FitContext(self.context.fold, self.before.then(*steps))
        self.width = max(span.stop for span in joined.output_indices_.values())
        certain = sum(value for name, value in self.entries.items() if name not in uncertain)
        limit = joined.sparse_threshold * self.width
        far_below = self.width >= _WIDE and sum(self.entries.values()) < limit / 10
        if certain < limit and not far_below:
            self.counted = {
                name: each.summarize(partial(StoredCounts)) for name, each in uncertain.items()
            }

    def choose_container(self) -> list[Fit]:
        if self.counted:
            self.entries.update(
                {n: c.result.counts.sum() / self.n_rows for n, c in self.counted.items()}
            )
            density = sum(self.entries.values()) / self.width
            self.estimator.sparse_output_ = density < self.estimator.sparse_threshold
        return []
