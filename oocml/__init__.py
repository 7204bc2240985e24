"""Resample and evaluate scikit-learn models on data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oocml import moved as moved  # first: it serves only the modules that are imported after it
from oocml.loading.collation import pad_collate
from oocml.loading.loader import DataLoader, SubLoader
from oocml.views.concatenation import concat
from oocml.views.iterables import from_batches
from oocml.views.opening import open  # noqa: A004
from oocml.views.resampling import oversample, undersample
from oocml.views.saving import save
from oocml.views.view import ObsView
from oocml.views.windows import sliding_window

if TYPE_CHECKING:
    from oocml import callbacks as callbacks
    from oocml import torch as torch
    from oocml.evaluation.estimators.incremental import Incremental
    from oocml.evaluation.estimators.subsampled import Subsampled
    from oocml.evaluation.functions.comparing import compare_ooc
    from oocml.evaluation.functions.cross_validation import cross_val_score_ooc, cross_validate_ooc
    from oocml.evaluation.functions.explaining import explain
    from oocml.evaluation.functions.learning_curves import learning_curve_ooc
    from oocml.evaluation.functions.out_of_fold import cross_val_predict_ooc
    from oocml.evaluation.functions.significance import permutation_test_score_ooc
    from oocml.evaluation.functions.validation_curves import validation_curve_ooc
    from oocml.evaluation.inspection.partial_dependence import partial_dependence_ooc
    from oocml.evaluation.inspection.permutation import permutation_importance_ooc
    from oocml.evaluation.search.exhaustive import GridSearchCV, RandomizedSearchCV
    from oocml.evaluation.search.halving import (
        HalvingGridSearchCV,
        HalvingRandomSearchCV,
        HyperbandSearchCV,
    )
    from oocml.learners.checking import check_streaming_fit
    from oocml.learners.registered import register_streaming_fit
    from oocml.learners.transformers.channels import ChannelScaler
    from oocml.splitting.hashing import HashKFold
    from oocml.splitting.splitters import (
        Holdout,
        KFold,
        StratifiedKFold,
        TimeSeriesSplit,
    )
    from oocml.splitting.walk_forward import WalkForward

__version__ = "0.1.0"
__all__ = [
    "ChannelScaler",
    "DataLoader",
    "GridSearchCV",
    "HalvingGridSearchCV",
    "HalvingRandomSearchCV",
    "HashKFold",
    "Holdout",
    "HyperbandSearchCV",
    "Incremental",
    "KFold",
    "ObsView",
    "RandomizedSearchCV",
    "StratifiedKFold",
    "SubLoader",
    "Subsampled",
    "TimeSeriesSplit",
    "WalkForward",
    "check_streaming_fit",
    "compare_ooc",
    "concat",
    "cross_val_predict_ooc",
    "cross_val_score_ooc",
    "cross_validate_ooc",
    "explain",
    "from_batches",
    "learning_curve_ooc",
    "open",
    "oversample",
    "pad_collate",
    "partial_dependence_ooc",
    "permutation_importance_ooc",
    "permutation_test_score_ooc",
    "register_streaming_fit",
    "save",
    "sliding_window",
    "undersample",
    "validation_curve_ooc",
]

# These import scikit-learn, which takes a second that a reader process should not have to spend.
_ON_FIRST_USE = (
    "splitting.hashing",
    "splitting.splitters",
    "splitting.walk_forward",
    "learners.registered",
    "learners.checking",
    "learners.transformers.channels",
    "evaluation.functions.comparing",
    "evaluation.functions.cross_validation",
    "evaluation.functions.explaining",
    "evaluation.estimators.incremental",
    "evaluation.inspection.partial_dependence",
    "evaluation.inspection.permutation",
    "evaluation.functions.learning_curves",
    "evaluation.functions.out_of_fold",
    "evaluation.search.exhaustive",
    "evaluation.search.halving",
    "evaluation.estimators.subsampled",
    "evaluation.functions.significance",
    "evaluation.functions.validation_curves",
)


def _on_first_use(name: str) -> Any:
    if name in ("callbacks", "torch"):
        return import_module(f"oocml.{name}")
    if name in __all__:
        for module in _ON_FIRST_USE:
            if found := getattr(import_module(f"oocml.{module}"), name, None):
                globals()[name] = found
                return found
    raise AttributeError(f"module 'oocml' has no attribute {name!r}")


if not TYPE_CHECKING:  # else a type checker would accept any misspelt name
    __getattr__ = _on_first_use


def __dir__() -> list[str]:
    return __all__
