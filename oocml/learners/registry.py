"""Which fit each kind of estimator gets."""

from __future__ import annotations

from typing import Any

from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    dummy,
    ensemble,
    feature_selection,
    impute,
    kernel_approximation,
    linear_model,
    mixture,
    model_selection,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    pipeline,
    preprocessing,
    random_projection,
    svm,
)
from sklearn.feature_extraction import DictVectorizer, text
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from oocml.engine.dataset import Dataset
from oocml.learners.base import Fit
from oocml.learners.compiled.choice import compiles, is_covered
from oocml.learners.composite.branches import ByColumns, Union
from oocml.learners.composite.pipelines import Chain
from oocml.learners.composite.resampling import Resampling
from oocml.learners.estimators import has_own_fit, is_sampler
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.models.boosting.histogram import HistogramBoosting
from oocml.learners.models.boosting.lightgbm import LightGBM
from oocml.learners.models.boosting.xgboost import XGBoost
from oocml.learners.models.clusters.kmeans import Lloyd
from oocml.learners.models.clusters.mixture import ExpectationMaximization
from oocml.learners.models.epochs import Training
from oocml.learners.models.exact import classifiers, dummies, regressors
from oocml.learners.models.forests.fit import Forest, Isolation
from oocml.learners.models.incremental_pca import IncrementalComponents
from oocml.learners.models.naive_bayes import GaussianTraining
from oocml.learners.models.neighbors import Neighbors
from oocml.learners.models.neural import SkorchTraining, TorchTraining, refuse_bare_module
from oocml.learners.models.optimum.classifiers import Logistic, SupportVectors
from oocml.learners.models.optimum.glm import GeneralizedLinear
from oocml.learners.models.optimum.logistic_cv import LogisticPath
from oocml.learners.models.optimum.robust import HuberRegression, QuantileRegression
from oocml.learners.models.sgd import LinearTraining
from oocml.learners.parameters import is_from_library, unknown_parameters
from oocml.learners.plan import Way
from oocml.learners.transformers import quantiles, random_features
from oocml.learners.transformers.dicts import DictVectorizing
from oocml.learners.transformers.encoding import CategoryEncoding
from oocml.learners.transformers.imputing import Imputing
from oocml.learners.transformers.indicator import Indicating
from oocml.learners.transformers.own_fit import OwnFit
from oocml.learners.transformers.pca import PrincipalComponents
from oocml.learners.transformers.power import PowerTransforming
from oocml.learners.transformers.scalers import Scaling
from oocml.learners.transformers.selection import UnivariateSelection
from oocml.learners.transformers.spread import RobustScaling, VarianceSelection
from oocml.learners.transformers.stateless import Frozen, Stateless
from oocml.learners.transformers.svd import SingularVectors
from oocml.learners.transformers.target_encoding import TargetEncoding
from oocml.learners.transformers.text import TermWeighting, Vectorizing
from oocml.learners.verification import verified
from oocml.learners.wrappers import decisions, ensembles, targets
from oocml.learners.wrappers.elimination import Eliminating, EliminatingByFolds
from oocml.learners.wrappers.multilabel import OneVsRestTraining
from oocml.learners.wrappers.selection import ModelSelecting
from oocml.scoring.scorers import last_step
from oocml.sklearn_private import has_callbacks

# A class of an optional library is listed by its dotted name. oocml's own estimators, in higher
# layers, name their fit in `_fit_class`. Of several fits, the first that suits is taken.
BY_CLASS: dict[type | str, type[Fit] | tuple[type[Fit], ...]] = {
    "skorch.net.NeuralNet": SkorchTraining,
    "imblearn.pipeline.Pipeline": Resampling,
    "lightgbm.sklearn.LGBMClassifier": LightGBM,
    "lightgbm.sklearn.LGBMRegressor": LightGBM,
    "xgboost.sklearn.XGBModel": XGBoost,
    ensemble.HistGradientBoostingClassifier: HistogramBoosting,
    ensemble.HistGradientBoostingRegressor: HistogramBoosting,
    ensemble.ExtraTreesClassifier: Forest,
    ensemble.ExtraTreesRegressor: Forest,
    ensemble.IsolationForest: Isolation,
    ensemble.RandomForestClassifier: Forest,
    ensemble.RandomForestRegressor: Forest,
    FrozenEstimator: Frozen,
    cluster.KMeans: Lloyd,
    mixture.GaussianMixture: ExpectationMaximization,
    neighbors.KNeighborsClassifier: Neighbors,
    neighbors.KNeighborsRegressor: Neighbors,
    naive_bayes.GaussianNB: GaussianTraining,
    linear_model.Perceptron: LinearTraining,
    linear_model.SGDClassifier: LinearTraining,
    linear_model.SGDRegressor: LinearTraining,
    linear_model.LogisticRegression: Logistic,
    linear_model.LogisticRegressionCV: LogisticPath,
    linear_model.GammaRegressor: GeneralizedLinear,
    linear_model.PoissonRegressor: GeneralizedLinear,
    linear_model.TweedieRegressor: GeneralizedLinear,
    linear_model.HuberRegressor: HuberRegression,
    linear_model.QuantileRegressor: QuantileRegression,
    svm.LinearSVC: SupportVectors,
    pipeline.Pipeline: Chain,
    discriminant_analysis.LinearDiscriminantAnalysis: classifiers.ExactDiscriminant,
    dummy.DummyClassifier: dummies.Baseline,
    dummy.DummyRegressor: dummies.Baseline,
    linear_model.ElasticNet: regressors.ExactRegressor,  # and its subclass Lasso
    linear_model.ElasticNetCV: regressors.ExactElasticNetCV,
    linear_model.LassoCV: regressors.ExactElasticNetCV,
    linear_model.LinearRegression: regressors.ExactRegressor,
    linear_model.Ridge: regressors.ExactRegressor,
    linear_model.RidgeCV: regressors.ExactRidgeCV,
    linear_model.RidgeClassifier: classifiers.ExactRidgeClassifier,
    linear_model.RidgeClassifierCV: classifiers.ExactRidgeClassifierCV,
    calibration.CalibratedClassifierCV: decisions.Calibrating,
    compose.TransformedTargetRegressor: targets.TargetTransforming,
    ensemble.StackingClassifier: ensembles.Stacking,
    ensemble.StackingRegressor: ensembles.Stacking,
    ensemble.VotingClassifier: ensembles.Voting,
    ensemble.VotingRegressor: ensembles.Voting,
    model_selection.FixedThresholdClassifier: decisions.FixedThreshold,
    model_selection.TunedThresholdClassifierCV: decisions.TunedThreshold,
    multiclass.OneVsRestClassifier: (OneVsRestTraining, targets.EachClass),
    multioutput.MultiOutputClassifier: targets.EachOutput,
    multioutput.MultiOutputRegressor: targets.EachOutput,
    feature_selection.GenericUnivariateSelect: UnivariateSelection,
    feature_selection.RFE: Eliminating,
    feature_selection.RFECV: EliminatingByFolds,
    feature_selection.SelectFdr: UnivariateSelection,
    feature_selection.SelectFpr: UnivariateSelection,
    feature_selection.SelectFromModel: ModelSelecting,
    feature_selection.SelectFwe: UnivariateSelection,
    feature_selection.SelectKBest: UnivariateSelection,
    feature_selection.SelectPercentile: UnivariateSelection,
    preprocessing.TargetEncoder: TargetEncoding,
    compose.ColumnTransformer: ByColumns,
    decomposition.IncrementalPCA: IncrementalComponents,
    decomposition.PCA: PrincipalComponents,
    decomposition.TruncatedSVD: SingularVectors,
    DictVectorizer: DictVectorizing,
    feature_selection.VarianceThreshold: VarianceSelection,
    impute.MissingIndicator: Indicating,
    impute.SimpleImputer: Imputing,
    kernel_approximation.Nystroem: random_features.KernelBasis,
    kernel_approximation.PolynomialCountSketch: random_features.RandomFeatures,
    kernel_approximation.RBFSampler: (random_features.RandomFeatures, random_features.ScaledRBF),
    kernel_approximation.SkewedChi2Sampler: random_features.RandomFeatures,
    pipeline.FeatureUnion: Union,
    preprocessing.KBinsDiscretizer: quantiles.Discretizing,
    preprocessing.MaxAbsScaler: Scaling,
    preprocessing.MinMaxScaler: Scaling,
    preprocessing.OneHotEncoder: CategoryEncoding,
    preprocessing.OrdinalEncoder: CategoryEncoding,
    preprocessing.PolynomialFeatures: Stateless,
    preprocessing.PowerTransformer: PowerTransforming,
    preprocessing.QuantileTransformer: quantiles.QuantileMapping,
    preprocessing.RobustScaler: RobustScaling,
    preprocessing.SplineTransformer: quantiles.SplineKnots,
    preprocessing.StandardScaler: Scaling,
    random_projection.GaussianRandomProjection: random_features.RandomFeatures,
    random_projection.SparseRandomProjection: random_features.RandomFeatures,
    text.CountVectorizer: Vectorizing,
    text.TfidfTransformer: TermWeighting,
    text.TfidfVectorizer: Vectorizing,
}
# These also serve a subclass that overrides `fit`, if they suit it.
_FOR_SUBCLASSES = (Chain, Frozen, SkorchTraining, TorchTraining, XGBoost)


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
    transforms = hasattr(estimator, "transform")
    if not (last or transforms or isinstance(estimator, pipeline.Pipeline | FrozenEstimator)):
        remedy = (
            "Use imblearn's Pipeline." if is_sampler(estimator) else "Remove it, or put it last."
        )
        raise TypeError(
            f"Every step before the last must have a transform method; {type(estimator).__name__} "
            f"has none. {remedy}"
        )
    is_transformer = transforms and not (last and hasattr(estimator, "predict"))
    fit, owner = _streamed_fit(estimator)
    if fit is None:
        return OwnFit if is_transformer else InMemoryFit
    if has_callbacks(estimator):
        raise ValueError(
            f"scikit-learn's callbacks follow an estimator's own fit, which this "
            f"{type(estimator).__name__} does not get, since it is streamed. Remove them with "
            "set_callbacks(), and pass progress=True or oocml's callbacks= to the run."
        )
    # Only oocml's fits for library classes are checked for unknown parameters and versions.
    if not (owner and is_from_library(owner) and fit.__module__.startswith("oocml.")):
        return fit
    trusted = None if unknown_parameters(estimator) else verified(fit, estimator)
    return trusted or (OwnFit if is_transformer else InMemoryFit)


def accelerates(estimator: Any, data: Dataset, accelerate: bool | str) -> bool:
    """Whether the kernel trains this model, or the one that ends this Pipeline."""
    model = last_step(estimator)
    is_linear = is_covered(model) and choose(model, last=True) is LinearTraining
    return is_linear and compiles(data, accelerate)


def _streamed_fit(estimator: Any) -> tuple[type[Fit] | None, type | None]:
    """The first fit that suits the estimator, and the class whose `fit` it replaces."""
    is_overridden = has_exact_parent = False
    for base in type(estimator).__mro__:
        name = f"{base.__module__}.{base.__name__}"
        found = BY_CLASS.get(base) or BY_CLASS.get(name) or vars(base).get("_fit_class") or ()
        fits: tuple[type[Fit], ...] = found if isinstance(found, tuple) else (found,)
        for fit in fits:
            if (issubclass(fit, _FOR_SUBCLASSES) or not is_overridden) and fit.suits(estimator):
                return fit, base
            has_exact_parent |= fit.way in (Way.EXACT, Way.OPTIMUM)
        is_overridden |= bool(vars(base).keys() & {"fit", "fit_transform"})
    if hasattr(estimator, "transform") and not get_tags(estimator).requires_fit:
        return Stateless, None
    # An inherited partial_fit knows nothing of a subclass's own fit.
    if hasattr(estimator, "partial_fit") and not (has_exact_parent or has_own_fit(estimator)):
        owners = (base for base in type(estimator).__mro__ if "partial_fit" in vars(base))
        return Training, next(owners, None)
    return None, None
