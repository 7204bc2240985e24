"""The losses of scikit-learn's SGD models, for each row."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def signs_of(y: Any, classes: NDArray[Any]) -> NDArray[np.float64]:
    """Encode y as 1 for a row's class and -1 for the others. Two classes give one column."""
    return np.where(y.reshape(-1, 1) == (classes[1:] if len(classes) == 2 else classes), 1.0, -1.0)


def linear_loss(name: str, epsilon: float, y: Any, scores: NDArray[Any]) -> Any:
    """The loss of each score. For a classifier, y must be 1 or -1."""
    agreement, error = y * scores, np.abs(y - scores)
    match name:
        case "log_loss":
            return np.logaddexp(0, -agreement)
        case "hinge":
            return np.maximum(1 - agreement, 0)
        case "perceptron":
            return np.maximum(-agreement, 0)
        case "squared_hinge":
            return np.maximum(1 - agreement, 0) ** 2
        case "modified_huber":
            return np.where(agreement < -1, -4 * agreement, np.maximum(1 - agreement, 0) ** 2)
        case "squared_error":
            return error**2 / 2
        case "huber":
            return np.where(error < epsilon, error**2 / 2, epsilon * (error - epsilon / 2))
        case "epsilon_insensitive":
            return np.maximum(error - epsilon, 0)
        case "squared_epsilon_insensitive":
            return np.maximum(error - epsilon, 0) ** 2
    raise ValueError(
        f'epochs="auto" and EarlyStopping watch the loss, but do not know {name!r}. Pass a number '
        "of epochs, and give EarlyStopping a scoring."
    )
