"""The sums of a LightGBM model's first trees, with the rounding of its own `predict`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, inv_boxcox

from oocml.engine.learner import Threads
from oocml.learners.models.boosting.responses import SharedTrees
from oocml.sources.batches import Batch, cut

_LEAVES_AT_ONCE = 1 << 18


def _exp(sums: NDArray[Any]) -> Any:
    """The C library's `exp`, which LightGBM calls. NumPy's own may round otherwise."""
    return inv_boxcox(sums, 0)


def _softmax(sums: NDArray[Any]) -> Any:
    powers = _exp(sums - sums.max(axis=1, keepdims=True))
    return powers / powers.cumsum(axis=1)[:, -1:]


# Keys are objectives as the text of a model names them, without the number of classes.
_LINKS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("regression", "regression_l1"), np.asarray),
    **dict.fromkeys(("fair", "huber", "mape", "quantile"), np.asarray),
    **dict.fromkeys(("gamma", "poisson", "tweedie"), _exp),
    "binary sigmoid:1": expit,
    "multiclass": _softmax,
}


class LightGBMTrees(SharedTrees):
    threads = Threads.ONE_AT_A_TIME

    def __init__(self, model: Any, counts: Sequence[int], link: Any, text: str) -> None:
        super().__init__(model, counts, link)
        trees = [line.split() for line in re.findall("^leaf_value=(.*)", text, re.MULTILINE)]
        self.values = np.array([float(value) for tree in trees for value in tree])
        self.starts = np.cumsum([0, *map(len, trees[:-1])])

    @classmethod
    def of(cls, model: Any, counts: Sequence[int]) -> SharedTrees | None:
        """None unless the model's output is a known function of the sum of its leaves."""
        text = model.booster_.model_to_string()
        found = re.search(r"^objective=(.*?)( num_class:\d+)?$", text, re.MULTILINE)
        is_sum = not ("\naverage_output" in text or "\nis_linear=1" in text)
        if found and found[1] in _LINKS and is_sum and not hasattr(model, "pred_early_stop"):
            return cls(model, counts, _LINKS[found[1]], text)
        return None

    def sums(self, X: Batch) -> Sequence[NDArray[Any]]:
        width = self.model.booster_.num_model_per_iteration()
        last = np.minimum(self.counts, len(self.starts) // width) - 1  # splits may run out
        threads = {"num_threads": 0} if self.model.n_jobs is None else {}  # as OpenMP allows
        pieces = []
        for piece in cut(X, 1 + _LEAVES_AT_ONCE // len(self.starts)):
            leaves = self.model.predict(piece, pred_leaf=True, **threads)
            values = self.values.take(leaves.reshape(len(leaves), -1) + self.starts)
            pieces.append(values.reshape(len(leaves), -1, width).cumsum(axis=1)[:, last])
        return list(np.concatenate(pieces).swapaxes(0, 1))
