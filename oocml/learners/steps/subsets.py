"""The features that are left at one step of a recursive elimination."""

from __future__ import annotations

from dataclasses import dataclass

from sklearn.utils import check_array

from oocml.engine.learner import Determinism, Sharing, Step
from oocml.sklearn_private.versions import RFE_KEEPS_FRAMES
from oocml.sources.batches import Batch, is_frame


@dataclass(unsafe_hash=True)
class FeatureSubset(Step):
    """Selects columns as `RFE` does for its model. Least squares applies this to its sums."""

    name = "a subset of the features"
    sharing, determinism = Sharing.STATISTICS, Determinism.PER_ROW
    positions: tuple[int, ...]

    def __call__(self, X: Batch) -> Batch:
        if RFE_KEEPS_FRAMES and is_frame(X):
            return X.iloc[:, list(self.positions)]
        return check_array(X, "csr", ensure_all_finite=False)[:, list(self.positions)]
