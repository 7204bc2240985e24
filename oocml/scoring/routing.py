"""The metadata that a scorer gets."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Any

from oocml.engine.metadata import (
    WEIGHTS,
    Routes,
    is_routing_enabled,
    named_parameters,
    requests_of,
    route,
)
from oocml.scoring.scorers import OwnScore, default_scorer, last_step, takes
from oocml.sklearn_private import scorer_parts


def scorer_routes(
    scorer: Any, estimator: Any, offered: Collection[str], *, weighted: bool = True
) -> Routes:
    """What the scorer gets when it scores this estimator. Raises if it then lacks an argument."""
    consumer = function = default_scorer(scorer, estimator)
    n_given, options = 3, {}
    if isinstance(consumer, OwnScore):
        consumer = last_step(estimator)
        function, n_given = getattr(consumer, "score", None), 2
    elif parts := scorer_parts(consumer):
        function, n_given, options = parts.metric, 2, parts.options
    # The parameters of scikit-learn's own metrics are options, and may share a fit's names.
    is_native = str(getattr(function, "__module__", "")).startswith("sklearn.")
    named = {} if is_native else named_parameters(function, n_given)
    parameters = {name: each for name, each in named.items() if name not in options}
    if is_routing_enabled():
        weighted = weighted and callable(function) and takes(function, WEIGHTS)
    requests = requests_of(consumer, "score") if offered else {}
    routes = route(offered, parameters, requests, weighted=weighted)
    is_decorated = hasattr(function, "__wrapped__")  # a decorator may supply arguments itself
    for name, parameter in parameters.items():
        if parameter.default is inspect.Parameter.empty and not (name in routes or is_decorated):
            alias = requests.get(name)
            key = alias if isinstance(alias, str) else name
            also = f", and call set_score_request({name}=True)" if key in offered else ""
            raise ValueError(
                f"The scorer {consumer!r:.80} needs {name}, but does not get it. Pass its values "
                f"or the name of its column, as in params={{{key!r}: {key!r}}}{also}."
            )
    return routes
