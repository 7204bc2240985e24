"""The attributes of a step by which a version 2 checkpoint fingerprints a transformed view."""

from __future__ import annotations

from typing import Any

from sklearn.preprocessing import OneHotEncoder

from oocml.engine.learner import Determinism
from oocml.learners.steps.direct import Direct, steps_of
from oocml.learners.steps.encoding import edges_of
from oocml.learners.steps.transform import Transform


def attributes_in_version_2(value: Transform | Direct) -> dict[str, Any]:
    if isinstance(value, Direct):
        last = steps_of(value.transformer)[-1]
        edges = edges_of(last) if type(last) is OneHotEncoder else None
        return {"transformer": value.transformer, "pays": True, "edges": edges}
    kept = ("transformer", "runner", "name", "__name__", "copies")
    return {name: getattr(value, name) for name in kept} | {
        "is_repeatable": value.determinism is Determinism.PER_ROW,
        "is_deterministic": value.determinism is not Determinism.NONE,
        "is_thread_safe": not value.copies,
        "n_calls": value.n_calls,
        "direct": None,
        "is_tried": False,
        "has_even_rows": False,
    }
