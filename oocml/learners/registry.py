"""Choosing how to fit each estimator, and describing that choice before anything is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn import compose, decomposition, feature_selection, impute, pipeline, preprocessing
from sklearn.feature_extraction import text
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from oocml.learners.base import Fit
from oocml.learners.models.boosting import Boosting, is_xgboost
from oocml.learners.composite.branches import ByColumns, Union
from oocml.learners.transformers.encoding import Encoding
from oocml.learners.transformers.imputing import Imputing
from oocml.learners.transformers.pca import PrincipalComponents
from oocml.learners.transformers.spread import RobustScaling, VarianceSelection
from oocml.learners.transformers.text import TermWeighting, Vectorizing
from oocml.learners.compiled.choice import is_covered
from oocml.learners.models.sgd import LinearTraining
from oocml.learners.models.neural import neural_fit, refuse_bare_module
from oocml.learners.models.options import cannot_stream, refuse_own_fit
from oocml.learners.composite.pipelines import Chain
from oocml.learners.registered import REGISTERED, Registered
from oocml.learners.transformers.sampled import Sampled
from oocml.learners.transformers.scalers import Scaling
from oocml.learners.transformers.stateless import Frozen, Stateless
from oocml.learners.models.epochs import Training
from oocml.scoring.scorers import takes
from oocml.sklearn_private import check_parameters

# oocml's own meta-estimators add themselves.
BY_CLASS: dict[type, type[Fit]] = {
    compose.ColumnTransformer: ByColumns,
    decomposition.PCA: PrincipalComponents,
    feature_selection.VarianceThreshold: VarianceSelection,
    impute.SimpleImputer: Imputing,
    pipeline.FeatureUnion: Union,
    preprocessing.MaxAbsScaler: Scaling,
    preprocessing.MinMaxScaler: Scaling,
    preprocessing.OneHotEncoder: Encoding,
    preprocessing.OrdinalEncoder: Encoding,
    preprocessing.PolynomialFeatures: Stateless,
    preprocessing.RobustScaler: RobustScaling,
    preprocessing.StandardScaler: Scaling,
    text.CountVectorizer: Vectorizing,
    text.TfidfTransformer: TermWeighting,
    text.TfidfVectorizer: Vectorizing,
}


def check_estimator(estimator: Any) -> None:
    refuse_bare_module(estimator)
    if isinstance(estimator, type):
        raise TypeError(f"Pass an estimator, not its class: {estimator.__name__}().")
    if not (hasattr(estimator, "get_params") and hasattr(estimator, "__sklearn_tags__")):
        raise TypeError(
            f"A model must be a scikit-learn estimator; got {estimator!r:.80}. Derive its class "
            "from sklearn.base.BaseEstimator."
        )


def choose(estimator: Any, last: bool) -> type[Fit]:
    check_estimator(estimator)
    if isinstance(estimator, FrozenEstimator):
        return Frozen
    if isinstance(estimator, pipeline.Pipeline) or is_xgboost(estimator):
        refuse_own_fit(estimator)
    if isinstance(estimator, pipeline.Pipeline):
        return Chain
    transforms = hasattr(estimator, "transform")
    if not (last or transforms):
        raise TypeError(
            f"Every step before the last must have a transform method; {type(estimator).__name__} "
            "has none. Remove it, or put it last."
        )
    for base in type(estimator).__mro__:
        if base in REGISTERED:
            return Registered
        if base in BY_CLASS and BY_CLASS[base].suits(estimator):
            return BY_CLASS[base]
        if vars(base).keys() & {"fit", "fit_transform"}:  # a subclass that is fitted differently
            break
    if is_xgboost(estimator):
        return Boosting
    if transforms and not get_tags(estimator).requires_fit:
        return Stateless
    # A scaler's subclass has its parent's partial_fit, which knows nothing of its own fit.
    if hasattr(estimator, "partial_fit") and not isinstance(estimator, tuple(BY_CLASS)):
        return neural_fit(estimator) or (LinearTraining if is_covered(estimator) else Training)
    if transforms and not (last and hasattr(estimator, "predict")):
        return Sampled
    raise cannot_stream(estimator)


def is_weighted(last: Any) -> bool:
    """Whether the data's weights reach this last step. A mere transformer need not take them."""
    return (
        hasattr(last, "predict")
        or not hasattr(last, "transform")
        or takes(last.fit, "sample_weight")
    )


@dataclass(frozen=True)
class Outline:
    """How an estimator will be fitted."""

    path: str
    estimator: Any
    fit: type[Fit]
    passes: int
    parts: list[Outline]
    warnings: list[str]

    def walk(self) -> list[Outline]:
        return [self, *(each for part in self.parts for each in part.walk())]


def outline(
    estimator: Any,
    epochs: int,
    params: Mapping[str, Any],
    *,
    weighted: bool,
    last: bool = True,
    path: str = "",
) -> Outline:
    """Raises whatever can be known to fail without data."""
    fit = choose(estimator, last)
    check_parameters(estimator)
    epochs = fit.epochs_inside(estimator) or epochs
    parts = [
        outline(
            part,
            epochs,
            fit.params_of_part(name, params),
            weighted=weighted,
            last=is_last,
            path=f"{path}__{name}" if path else name,
        )
        for name, part, is_last in fit.parts(estimator, last)
    ]
    if last and weighted and is_weighted(estimator):
        params = fit.with_weights(params)
    warnings = list(fit.review(estimator, params))
    passes = fit.passes(estimator, epochs, [part.passes for part in parts])
    return Outline(path, estimator, fit, passes, parts, warnings)
