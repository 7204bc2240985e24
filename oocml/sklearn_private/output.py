"""Reading what `set_output` has set, for which scikit-learn has no public way."""

from __future__ import annotations

from typing import Any

from sklearn.utils._set_output import _get_output_config


def gives_polars(transformer: Any) -> bool:
    return bool(_get_output_config("transform", transformer)["dense"] == "polars")
