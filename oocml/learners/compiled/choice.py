"""Whether a run, and a model in it, takes the compiled path. No features are read to decide."""

from __future__ import annotations

import gc
import sys
import warnings
from functools import cache
from importlib.util import find_spec
from numbers import Integral
from typing import Any

from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor

from oocml.engine.dataset import Dataset
from oocml.extras import require

# Loading compiled code takes about half a second, which smaller data would not repay.
LARGE_ROWS, LARGE_BYTES = 100_000, 32_000_000
_LONG_RUN = 50  # a run is long if `_size` × folds × epochs reaches this: several seconds

_SCHEDULES = ("constant", "optimal", "invscaling", "adaptive")


def check_accelerate(accelerate: bool | str) -> None:
    """Raise if `accelerate` is True and numba is not installed."""
    if accelerate is True:
        _load_numba()


def is_large(data: Dataset, accelerate: bool | str) -> bool:
    """Whether a run shares its folds' statistics and predicts directly, which needs no numba."""
    return accelerate is True or _size(data) >= 1


def allows_kernel(data: Dataset, accelerate: bool | str) -> bool:
    """Whether a run is set up for the compiled path. This does not import numba."""
    return bool(accelerate and is_large(data, accelerate) and find_spec("numba"))


def compiles(data: Dataset, accelerate: bool | str) -> bool:
    return allows_kernel(data, accelerate) and _has_numba()


def load_numba_for(model: Any, data: Dataset, accelerate: bool | str) -> None:
    """Import numba now if the kernel will train this model, so that its scaler gains too."""
    if is_covered(model):
        compiles(data, accelerate)


def is_numba_loaded() -> bool:
    return sys.modules.get("numba") is not None


def is_covered(model: Any) -> bool:
    """Whether the kernel can train this model. A run replaces a seed of None by a number."""
    return (
        type(model) in (SGDClassifier, SGDRegressor, Perceptron)
        and model.learning_rate in _SCHEDULES
        and not model.verbose
        and isinstance(model.random_state, Integral | None)
    )


def hint_at_numba(model: Any, data: Dataset, accelerate: bool | str, n_sweeps: int) -> None:
    """Suggest numba if it would speed up a long run. `n_sweeps` is epochs times folds."""
    is_long = _size(data) >= max(1, _LONG_RUN / n_sweeps)
    if accelerate and is_long and is_covered(model) and not _has_numba():
        warn_once(
            "With numba, oocml trains SGDClassifier, SGDRegressor and Perceptron several times "
            'faster, and grids of them ten times. Install it with pip install "oocml[fast]", or '
            "pass accelerate=False to silence this."
        )


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=3)


def _size(data: Dataset) -> float:
    """The size of the data, in units in which 1 or more counts as large."""
    return data.n * max(1 / LARGE_ROWS, data.whole.layout.batch_bytes / LARGE_BYTES)


def _load_numba() -> None:
    # Collecting garbage among the new modules would find none, and take as long as the import.
    pauses = "numba" not in sys.modules and gc.isenabled() and not gc.get_freeze_count()
    if pauses:
        gc.disable()
    try:
        require("numba", "fast", "accelerate=True")
    finally:
        if pauses:
            gc.freeze()
            gc.unfreeze()  # this moves the new objects to the oldest generation
            gc.enable()


@cache
def _has_numba() -> bool:
    try:
        _load_numba()
    except ImportError as error:
        if error.name != "numba":  # as when NumPy is newer than numba allows
            warn_once(
                f"numba is installed but cannot be imported ({error}), so training is slower than "
                "it could be. Upgrade numba, or pass accelerate=False to silence this."
            )
        return False
    return True
