"""The parameters that the streamed fit of each estimator understands.

A fit honours these, or declines in `suits`, or they cannot change its result, like `verbose`. Any
other parameter must be at its default. Names from all supported versions are listed together.
"""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

_SOLVER = "fit_intercept max_iter random_state tol verbose warm_start"
_LOGISTIC = f"{_SOLVER} class_weight dual intercept_scaling n_jobs penalty solver"
_GLM = f"{_SOLVER} alpha l1_ratio solver"
_RIDGE = "alpha copy_X fit_intercept max_iter positive random_state solver tol"
_COORDINATE_DESCENT = f"{_SOLVER} copy_X l1_ratio positive precompute selection"
_PATH = f"{_COORDINATE_DESCENT} alphas cv eps n_alphas n_jobs"
_STOPPING = "early_stopping n_iter_no_change validation_fraction"
_ONLINE = f"{_SOLVER} {_STOPPING} average class_weight epsilon loss n_jobs shuffle"
_SGD = f"{_ONLINE} alpha eta0 l1_ratio learning_rate penalty power_t"
_MLP = f"""{_STOPPING} activation alpha batch_size beta_1 beta_2 epsilon hidden_layer_sizes
    learning_rate learning_rate_init loss max_fun max_iter momentum nesterovs_momentum power_t
    random_state shuffle solver tol verbose warm_start"""
_COUNTS = "alpha class_prior fit_prior force_alpha"
_MINI_BATCH = "batch_size max_iter max_no_improvement random_state tol verbose"
_TREES = """categorical_features class_weight max_depth max_features max_leaf_nodes
    min_samples_leaf monotonic_cst random_state verbose warm_start"""
_HISTOGRAM = f"""{_TREES} {_STOPPING} interaction_cst l2_regularization learning_rate loss max_bins
    max_iter quantile scoring tol"""
_FOREST = f"""{_TREES} bootstrap ccp_alpha criterion max_samples min_impurity_decrease
    min_samples_split min_weight_fraction_leaf n_estimators n_jobs"""
_BOOSTER = """colsample_bytree importance_type learning_rate max_depth min_child_weight
    n_estimators n_jobs objective random_state reg_alpha reg_lambda subsample"""
_STACKING = "cv estimators final_estimator n_jobs passthrough stack_method verbose"
_VOTING = "estimators flatten_transform n_jobs verbose voting weights"
_BRANCHES = "n_jobs transformer_weights verbose verbose_feature_names_out"
_ENCODER = "categories dtype handle_unknown max_categories min_frequency"
_WORDS = """analyzer binary decode_error dtype encoding input lowercase max_df max_features min_df
    ngram_range preprocessor stop_words strip_accents token_pattern tokenizer vocabulary"""
_TFIDF = "norm smooth_idf sublinear_tf use_idf"

# Keys name classes of the `_LIBRARIES`. An entry also covers the subclasses of its class.
UNDERSTOOD = {
    # Exact models.
    "DummyClassifier": "constant random_state strategy",
    "DummyRegressor": "constant quantile strategy",
    "ElasticNet": f"{_COORDINATE_DESCENT} alpha",
    "ElasticNetCV": _PATH,
    "LassoCV": _PATH,
    "LinearDiscriminantAnalysis": "n_components priors shrinkage solver store_covariance tol",
    "LinearRegression": "copy_X fit_intercept n_jobs positive tol",
    "Ridge": _RIDGE,
    "RidgeCV": "alpha_per_target alphas cv fit_intercept gcv_mode scoring",
    "RidgeClassifier": f"{_RIDGE} class_weight",
    "RidgeClassifierCV": "alphas class_weight fit_intercept",
    # Optimum models.
    "GammaRegressor": _GLM,
    "LinearSVC": f"{_SOLVER} C class_weight dual intercept_scaling penalty",
    "LogisticRegression": f"{_LOGISTIC} C alpha l1_ratio",
    "LogisticRegressionCV": f"""{_LOGISTIC} Cs alphas cv l1_ratios refit scoring
        use_legacy_attributes""",
    "PoissonRegressor": _GLM,
    "TweedieRegressor": f"{_GLM} link power",
    # Trees.
    "ExtraTreesClassifier": _FOREST,
    "ExtraTreesRegressor": _FOREST,
    "HistGradientBoostingClassifier": _HISTOGRAM,
    "HistGradientBoostingRegressor": _HISTOGRAM,
    "LGBMModel": f"""{_BOOSTER} boosting_type class_weight min_child_samples min_split_gain
        num_leaves subsample_for_bin subsample_freq""",
    "RandomForestClassifier": _FOREST,
    "RandomForestRegressor": _FOREST,
    "XGBModel": f"""{_BOOSTER} base_score booster callbacks colsample_bylevel colsample_bynode
        device early_stopping_rounds enable_categorical eval_metric feature_types feature_weights
        gamma grow_policy interaction_constraints max_bin max_cat_threshold max_cat_to_onehot
        max_delta_step max_leaves missing monotone_constraints multi_strategy num_parallel_tree
        sampling_method scale_pos_weight tree_method validate_parameters verbosity""",
    # Estimators that train by their own `partial_fit`.
    "BernoulliNB": f"{_COUNTS} binarize",
    "BernoulliRBM": "batch_size learning_rate n_components n_iter random_state verbose",
    "Birch": "branching_factor compute_labels n_clusters threshold",
    "CategoricalNB": f"{_COUNTS} min_categories",
    "ComplementNB": f"{_COUNTS} norm",
    "GaussianNB": "priors var_smoothing",
    "IncrementalPCA": "batch_size copy n_components whiten",
    "LatentDirichletAllocation": """batch_size doc_topic_prior evaluate_every learning_decay
        learning_method learning_offset max_doc_update_iter max_iter mean_change_tol n_components
        n_jobs perp_tol random_state topic_word_prior total_samples verbose""",
    "MLPClassifier": _MLP,
    "MLPRegressor": _MLP,
    "MiniBatchDictionaryLearning": f"""{_MINI_BATCH} alpha dict_init fit_algorithm n_components
        n_jobs positive_code positive_dict shuffle split_sign transform_algorithm transform_alpha
        transform_max_iter transform_n_nonzero_coefs""",
    "MiniBatchKMeans": f"""{_MINI_BATCH} compute_labels init init_size n_clusters n_init
        reassignment_ratio""",
    "MiniBatchNMF": f"""{_MINI_BATCH} alpha_H alpha_W beta_loss forget_factor fresh_restarts
        fresh_restarts_max_iter init l1_ratio n_components transform_max_iter""",
    "MultinomialNB": _COUNTS,
    "OneVsOneClassifier": "estimator n_jobs",
    "PassiveAggressiveClassifier": f"{_ONLINE} C",
    "PassiveAggressiveRegressor": f"{_ONLINE} C",
    "Perceptron": _SGD,
    "SGDClassifier": _SGD,
    "SGDOneClassSVM": f"{_SOLVER} average eta0 learning_rate nu power_t shuffle",
    "SGDRegressor": _SGD,
    # Estimators around other estimators.
    "CalibratedClassifierCV": "cv ensemble estimator method n_jobs",
    "ColumnTransformer": f"""{_BRANCHES} force_int_remainder_cols remainder sparse_threshold
        transformers""",
    "FeatureUnion": f"{_BRANCHES} transformer_list",
    "FixedThresholdClassifier": "estimator pos_label response_method threshold",
    "FrozenEstimator": "estimator",
    "MultiOutputClassifier": "estimator n_jobs",
    "MultiOutputRegressor": "estimator n_jobs",
    "OneVsRestClassifier": "estimator n_jobs verbose",
    "Pipeline": "memory steps transform_input verbose",
    "SelectFromModel": "estimator importance_getter max_features norm_order prefit threshold",
    "StackingClassifier": _STACKING,
    "StackingRegressor": _STACKING,
    "TransformedTargetRegressor": "check_inverse func inverse_func regressor transformer",
    "TunedThresholdClassifierCV": """cv estimator n_jobs random_state refit response_method scoring
        store_cv_results thresholds""",
    "VotingClassifier": _VOTING,
    "VotingRegressor": _VOTING,
    # Samplers.
    "RandomOverSampler": "random_state sampling_strategy",
    "RandomUnderSampler": "random_state replacement sampling_strategy",
    # Transformers.
    "CountVectorizer": _WORDS,
    "GenericUnivariateSelect": "mode param score_func",
    "MaxAbsScaler": "clip copy",
    "MinMaxScaler": "clip copy feature_range",
    "OneHotEncoder": f"{_ENCODER} drop feature_name_combiner sparse_output",
    "OrdinalEncoder": f"{_ENCODER} encoded_missing_value unknown_value",
    "PCA": """copy iterated_power n_components n_oversamples power_iteration_normalizer
        random_state svd_solver tol whiten""",
    "PolynomialFeatures": "degree include_bias interaction_only order",
    "RobustScaler": "copy quantile_range unit_variance with_centering with_scaling",
    "SelectFdr": "alpha score_func",
    "SelectFpr": "alpha score_func",
    "SelectFwe": "alpha score_func",
    "SelectKBest": "k score_func",
    "SelectPercentile": "percentile score_func",
    "SimpleImputer": "add_indicator copy fill_value keep_empty_features missing_values strategy",
    "StandardScaler": "copy with_mean with_std",
    "TargetEncoder": "categories cv random_state shuffle smooth target_type",
    "TfidfTransformer": _TFIDF,
    "TfidfVectorizer": f"{_WORDS} {_TFIDF}",
    "VarianceThreshold": "threshold",
}

_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.", "imblearn.")


def is_from_library(kind: type) -> bool:
    return kind.__module__.startswith(_LIBRARIES)


def unknown_parameters(estimator: Any) -> dict[str, Any]:
    """The parameters that are not at their default and that the streamed fit does not know."""
    kind: type = type(estimator)
    understood, (defaults, takes_any) = understood_by(kind), _defaults(kind)
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in understood
        # A boosting library hands other keywords to its trainer, and so does its streamed fit.
        and (not _is_same(value, defaults[name]) if name in defaults else not takes_any)
    }


def describe_unknown(estimator: Any) -> str:
    """The unknown parameters as text, such as "oob_score=True"; empty for an unlisted class."""
    unknown = unknown_parameters(estimator) if understood_by(type(estimator)) else {}
    return ", ".join(f"{name}={value!r:.60}" for name, value in unknown.items())


def understood_by(kind: type) -> set[str]:
    declared = (base.__name__ for base in kind.__mro__ if is_from_library(base))
    return set(next((UNDERSTOOD[name] for name in declared if name in UNDERSTOOD), "").split())


def _defaults(kind: type) -> tuple[dict[str, Any], bool]:
    """The default of each parameter, and whether the class takes other keywords too."""
    defaults: dict[str, Any] = {}
    takes_any = False
    # A user's subclass cannot make an uncovered option harmless by making it the default.
    for base in sorted(kind.__mro__, key=is_from_library, reverse=True):
        for each in _parameters_of(vars(base).get("__init__")):
            if each.kind is each.VAR_KEYWORD:
                takes_any |= is_from_library(base)
            else:
                defaults.setdefault(each.name, each.default)
    return defaults, takes_any


@cache
def _parameters_of(constructor: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(constructor).parameters.values()) if constructor else []


def _is_same(value: Any, default: Any) -> bool:
    """Compare by `repr`, so that NaN equals itself and arrays need no special case."""
    return value is default or repr(value) == repr(default)
