"""Metadata: what a call gives beside X and y, and which function gets which of it."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from oocml.sources.record import ROLES

WEIGHTS = "sample_weight"

Routes: TypeAlias = dict[str, str]  # for each parameter, the name of the metadata that it gets


@dataclass(frozen=True)
class Metadata:
    """Named values. Each is either the same for all rows, or read as a field of the data."""

    fields: Mapping[str, str] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)

    def __iter__(self) -> Iterator[str]:
        return iter((*self.fields, *self.constants))

    def __bool__(self) -> bool:
        return bool(self.fields or self.constants)

    def __or__(self, other: Metadata) -> Metadata:
        return Metadata({**self.fields, **other.fields}, {**self.constants, **other.constants})

    def along(self, routes: Routes) -> Metadata:
        """What these routes deliver, under the names of their parameters."""
        return Metadata(
            {to: self.fields[name] for to, name in routes.items() if name in self.fields},
            {to: self.constants[name] for to, name in routes.items() if name in self.constants},
        )


def is_routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def requests_of(consumer: Any, method: str) -> dict[str, bool | str | None]:
    """The consumer's own requests, which count only while scikit-learn's routing is enabled."""
    if not is_routing_enabled():
        return {}
    routing = get_routing_for_object(consumer)
    if isinstance(routing, MetadataRouter):
        routing = next((pair.router for name, pair in routing if name == "$self_request"), None)
    return {} if routing is None else dict(getattr(routing, method).requests)


def named_parameters(function: Any, n_given: int) -> dict[str, inspect.Parameter]:
    """The parameters that a function takes by name, once it has `n_given` arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # compiled functions may have no signature
        return {}
    return {
        each.name: each
        for place, each in enumerate(parameters)
        if each.kind is each.KEYWORD_ONLY
        or (each.kind is each.POSITIONAL_OR_KEYWORD and place >= n_given)
    }


def route(
    offered: Collection[str],
    parameters: Mapping[str, inspect.Parameter],
    requests: Mapping[str, bool | str | None],
    *,
    weighted: bool,
) -> Routes:
    """Follow the requests that are set, and give any other parameter the metadata of its name.

    The roles are offered whether or not the user thought of this function. So without a request, it
    gets one only if it requires it, or else the weights if it is to be `weighted`.
    """
    wanted: dict[str, Any] = {
        name: name not in ROLES or each.default is each.empty for name, each in parameters.items()
    }
    wanted |= {WEIGHTS: True} if weighted else {}
    if stated := {name: request for name, request in requests.items() if request is not None}:
        wanted = {name: wanted.get(name) for name in requests} | stated
    names = {to: to if request is True else request for to, request in wanted.items()}
    return {to: name for to, name in names.items() if name in offered}
