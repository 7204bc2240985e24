"""The metadata that an estimator's fit gets."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from oocml.engine.metadata import (
    WEIGHTS,
    Routes,
    is_routing_enabled,
    named_parameters,
    requests_of,
    route,
)
from oocml.learners.plan import Way
from oocml.scoring.scorers import Wrapper, takes


def takes_weights(last: Any) -> bool:
    """Whether the data's weights go to this last step. A transformer may do without them."""
    return hasattr(last, "predict") or not hasattr(last, "transform") or takes(last.fit, WEIGHTS)


def requests_weights(estimators: Iterable[Any]) -> bool:
    """Whether any of them requests weights under a name of their own."""
    return any(isinstance(requests_of(each, "fit").get(WEIGHTS), str) for each in estimators)


def fit_routes(estimator: Any, way: Way, offered: Collection[str], *, is_last: bool) -> Routes:
    """What the estimator's own fit gets. Members that are fitted apart have routes of their own."""
    if not offered or way is Way.FROZEN:
        return {}
    while isinstance(estimator, Wrapper) and not way.has_members:
        estimator = estimator._inner
    methods = ["partial_fit", "fit"] if way is Way.EPOCHS else ["fit"]
    parameters, requests = dict[str, Any](), dict[str, Any]()
    for method in methods:
        parameters |= named_parameters(getattr(estimator, method, None), 2)
        for name, request in requests_of(estimator, method).items():
            requests[name] = requests.get(name) if request is None else request
    weighted = is_last and takes_weights(estimator)
    if not is_routing_enabled():
        return route(offered, parameters, requests, weighted=weighted)
    _refuse_transform_requests(estimator, offered)
    routing = get_routing_for_object(estimator)
    own = route(offered, parameters, requests, weighted=weighted and WEIGHTS in parameters)
    if isinstance(routing, MetadataRouter) and way in (Way.EPOCHS, Way.IN_MEMORY, Way.SAMPLED):
        own = _routes_within(routing, methods[0], offered) | own
        if way is Way.EPOCHS and (lost := routing.consumes("fit", offered) - {*own.values()}):
            raise ValueError(
                f"{type(estimator).__name__} trains by partial_fit, but its model requests "
                f"{', '.join(sorted(lost))} for fit alone. Call set_partial_fit_request too."
            )
    return own


def _routes_within(router: MetadataRouter, method: str, offered: Collection[str]) -> Routes:
    """The metadata that a meta-estimator's own method hands on to the objects inside it."""
    routed = router.route_params(caller=method, params={name: name for name in offered})
    return {
        name: name
        for by_method in routed.values()
        for callee, params in by_method.items()
        for name in params.values()
        if (callee, name) != ("split", "groups")  # its folds are drawn for it, from the groups
    }


def _refuse_transform_requests(estimator: Any, offered: Collection[str]) -> None:
    for to, name in route(offered, {}, requests_of(estimator, "transform"), weighted=False).items():
        raise ValueError(
            f"Metadata goes to fits, scorers and splitters, but {type(estimator).__name__} "
            f"requests {name!r} for transform. Let it take that column from X, and call "
            f"set_transform_request({to}=False)."
        )
