"""A call's `params`: which are read for each row, and which go straight to the estimator."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from oocml.engine.metadata import WEIGHTS, Metadata, is_routing_enabled, requests_of
from oocml.learners.base import PerRow
from oocml.learners.models.callbacks import check_callbacks
from oocml.learners.plan import FitPlan, Way
from oocml.learners.routing import fit_routes
from oocml.scoring.routing import scorer_routes
from oocml.scoring.scorers import Wrapper, name_scorers
from oocml.sources.base import Source, load, scan
from oocml.sources.batches import to_numpy
from oocml.sources.record import ROLES
from oocml.sources.tables.columns import EXACT_IN_FLOAT
from oocml.views.mapped import Mapped
from oocml.views.named_columns import column_names, named_column

_NEVER_PER_ROW = ("classes", "eval_X", "eval_y")  # even if they happen to be as long as the data


def sort_params(params: Mapping[str, Any], source: Source) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split off the per-row values as fields. In the other parameters, `PerRow` stands for them."""
    fields, rest = {}, {}
    for name, value in params.items():
        if value is None and name in ROLES:
            continue
        is_weights = name.endswith(f"__{WEIGHTS}")
        shape = getattr(value, "shape", None) or (len(value) if isinstance(value, list) else -1,)
        if name in ROLES[2:]:
            fields[name] = list(value) if isinstance(value, tuple) else value
        elif isinstance(value, str) and (is_weights or value in column_names(source)):
            column = _as_arrays(*named_column(source, value, name))
            fields[name], rest[name] = column, PerRow(name)
        elif is_weights or (shape[0] == len(source) and not name.endswith(_NEVER_PER_ROW)):
            fields[name], rest[name] = value, PerRow(name)
        else:
            rest[name] = value
    return fields, rest


def _as_arrays(name: Hashable, column: Source) -> Source:
    """An array is indexed by position, as a Series of scattered rows would not be."""
    dtype = load(column, np.arange(0)).dtype
    is_whole = hasattr(dtype, "na_value") and dtype.kind in "biu"
    if is_whole and not any(batch.hasnans for _, batch in scan(column)):
        return Mapped(column, partial(_as_array, dtype=dtype.numpy_dtype))
    if is_whole and any((abs(_as_array(each)) >= EXACT_IN_FLOAT).any() for _, each in scan(column)):
        raise ValueError(
            f"Metadata with missing values is passed as floats, which would round the large "
            f"integers in {name!r}. Fill them in, or convert the column to text, with view.map."
        )
    return Mapped(column, _as_array)


def _as_array(column: Any, dtype: Any = None) -> Any:
    if dtype is not None:
        return column.to_numpy(dtype)
    is_nullable = hasattr(column.dtype, "na_value") and column.dtype.kind in "biuf"
    return column.to_numpy(float, na_value=np.nan) if is_nullable else to_numpy(column)


def as_metadata(params: Mapping[str, Any]) -> Metadata:
    """The parameters that are not addressed to a step, as `step__name` is."""
    open_to_all = {name: value for name, value in params.items() if "__" not in name}
    return Metadata(
        {name: name for name, value in open_to_all.items() if isinstance(value, PerRow)},
        {name: value for name, value in open_to_all.items() if not isinstance(value, PerRow)},
    )


def taken_by_scorers(
    models: Sequence[FitPlan], scorers: Iterable[Any], callbacks: Sequence[Any], offered: Metadata
) -> set[str]:
    """The metadata that any scorer gets, also one of a callback or inside a model."""
    pairs = [(scorer, model.estimator) for scorer in scorers for model in models]
    pairs += [pair for model in models for pair in _inner_scorers(model, callbacks)]
    return {name for pair in pairs for name in _taken_by_scorer(*pair, offered)}


def check_taken(
    names: Iterable[str], scorers: Collection[Any], estimator: Any, offered: Metadata
) -> None:
    """Refuse metadata that these scorers would all ignore, in a call that fits nothing."""
    taken = {name for each in scorers for name in _taken_by_scorer(each, estimator, offered)}
    if unused := [name for name in names if name not in taken]:
        shown = ", ".join(map(repr, scorers))
        raise TypeError(f"The scorer {shown:.80} takes no {', '.join(unused)}. Leave it out.")


def _taken_by_scorer(scorer: Any, estimator: Any, offered: Metadata) -> Collection[str]:
    routes = scorer_routes(scorer, estimator, list(offered), weighted=False)
    for name in routes.values():
        if isinstance(text := offered.constants.get(name), str):
            raise KeyError(
                f"The data has no column {text!r} for the scorer's {name}. Correct the name; or, "
                "if it is no column, give it to make_scorer."
            )
    return routes.values()


def _inner_scorers(model: FitPlan, callbacks: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for plan in model.walk():
        owners = [*callbacks] if plan is model else []
        if plan.way.has_members or plan.way is Way.OPTIMUM:  # other fits score by their own code
            owners.append(plan.estimator)
        if isinstance(plan.estimator, Wrapper) and plan.way.has_members:
            owners += check_callbacks(plan.estimator.callbacks)
        for scoring in (getattr(owner, "scoring", None) for owner in owners):
            if callable(scoring) or isinstance(scoring, Mapping):
                yield from ((each, plan.estimator) for each in name_scorers(scoring).values())


def taken_by_splitters(models: Sequence[FitPlan], cv: Any) -> set[str]:
    """The other names under which the run's splitter, or one inside a model, requests groups."""
    inner = (getattr(each.estimator, "cv", None) for model in models for each in model.walk())
    requests = (requests_of(each, "split").get("groups") for each in (cv, *inner))
    return {name for name in requests if isinstance(name, str)}


def fit_parameters(
    params: Mapping[str, Any], offered: Metadata, taken: Collection[str], models: Sequence[FitPlan]
) -> dict[str, Any]:
    """The parameters that the estimator must take, given what scorers and splitters have `taken`.

    With scikit-learn's routing, the fits ask for the rest themselves, and all of it must be wanted.
    """
    if not is_routing_enabled():
        return {name: value for name, value in params.items() if name not in taken}
    names = list(offered)
    for model in models:
        used = {*taken, "groups", "time"}
        for each in model.walk():
            is_last = each is model.final or hasattr(each.estimator, "predict")
            used.update(fit_routes(each.estimator, each.way, names, is_last=is_last).values())
        if unused := [name for name in names if name not in used]:
            raise TypeError(
                f"All metadata must be requested, but no scorer, splitter or fit in this "
                f"{type(model.estimator).__name__} requests {', '.join(unused)}. Call "
                "set_fit_request or set_score_request on what needs it, or leave it out."
            )
    return addressed(params)


def addressed(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that name their step."""
    return {name: value for name, value in params.items() if "__" in name}
