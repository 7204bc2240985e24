"""scikit-learn estimators that train a torch module, batch by batch."""

from oocml.extras import require

require("torch", "torch", "oocml.torch")

from oocml.torch.estimators import TorchClassifier, TorchRegressor  # noqa: E402

__all__ = ["TorchClassifier", "TorchRegressor"]
