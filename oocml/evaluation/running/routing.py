"""scikit-learn's metadata requests, which oocml follows only where they match its own rule."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object

from oocml.scoring.scorers import last_step


def check_requests(
    steps: Iterable[Any], estimator: Any, scorers: Iterable[Any], given: Collection[str]
) -> None:
    """Refuse a request for one of the `given` fields that would be ignored."""
    if not get_config()["enable_metadata_routing"]:
        return
    model = last_step(estimator)
    consumers = [(step, step is model) for step in steps] + [(each, True) for each in scorers]
    for consumer, is_weighted in consumers:
        routing = get_routing_for_object(consumer)
        if isinstance(routing, MetadataRouter):  # it may have requests of its own as well
            routing = next((pair.router for name, pair in routing if name == "$self_request"), None)
        for method in (
            ("fit", "partial_fit", "transform", "score") if type(routing) is MetadataRequest else ()
        ):
            for name, asked in getattr(routing, method).requests.items():
                wanted = name if isinstance(asked, bool) else asked
                gets = name == "sample_weight" and is_weighted and method != "transform"
                gets = gets or (consumer is estimator and name not in ("groups", "sample_weight"))
                if wanted in given and asked is not gets:
                    raise ValueError(
                        "oocml does not route metadata: sample_weight goes to the last step and to "
                        f"every scorer, and groups to the splitter. But {consumer!r:.60} requests "
                        f"{name}={asked!r} for {method}. Remove that request; a step takes a fit "
                        'parameter as params={"step__name": ...}.'
                    )
