"""The calls that a release made and that the tests repeat. Public API only.

A case that a release has stored must stay as it is. Nothing that is stored may hold a function or
class of the tests: a checkpoint's fingerprint would then depend on the version of Python.
"""

import inspect
import re

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LassoCV,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
    SGDRegressor,
)
from sklearn.model_selection import GroupKFold, ShuffleSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

import oocml
from oocml.callbacks import EarlyStopping, History


def numbers(n, width):
    """X, labels and a target, in random order. `RandomState` gives the same in every NumPy."""
    random = np.random.RandomState(0)
    X = random.normal(size=(n, width)) * np.linspace(1, 2, width)
    target = X @ random.normal(size=width) / width**0.5 + random.normal(size=n)
    return X.round(2), (target > 0).astype(np.int64), target.round(2)


def table(n):
    X, y, _ = numbers(n, 4)
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 2] > 1.5, np.nan, X[:, 1])})
    frame["city"] = np.array(["Lima", "Oslo", "Pune"])[np.digitize(X[:, 3], [-1, 1])]
    frame["text"] = [" ".join(f"w{i}x{round(x)}" for i, x in enumerate(row)) for row in X]
    return frame.assign(label=y)


def plain(batch):
    """A batch as JSON can hold it, with its containers and the types of its numbers."""
    if hasattr(batch, "_asdict"):
        return {"named tuple": plain(batch._asdict())}
    if isinstance(batch, dict):
        return {name: plain(each) for name, each in batch.items()}
    if isinstance(batch, list | tuple):
        return [plain(each) for each in batch]
    if isinstance(batch, pd.DataFrame):
        return {"frame": [[name, plain(column.to_numpy())] for name, column in batch.items()]}
    if isinstance(batch, pd.Series):
        return {"series": plain(batch.to_numpy())}
    if isinstance(batch, np.ndarray) and batch.dtype.kind == "M":
        return {"times": batch.astype("datetime64[s]").astype(str).tolist()}
    if sparse.issparse(batch):
        return {"sparse": plain(batch.toarray())}
    if isinstance(batch, np.ndarray):
        return {"text" if batch.dtype.kind in "OTU" else batch.dtype.name: batch.tolist()}
    return batch


def rows_of(view):
    return plain(list(view.epoch(0)) if isinstance(view, oocml.DataLoader) else view.load())


def sgd(**options):
    """Its small steps do not amplify rounding."""
    return SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.002, **options)


def logistic():
    """Any solver that meets this tolerance gives the same scores."""
    return LogisticRegression(tol=1e-10)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def by_columns():
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), RobustScaler()), ["a", "b"]),
        (SimpleImputer(strategy="most_frequent"), ["b"]),
        (OneHotEncoder(), ["city"]),
        (OrdinalEncoder(), ["city"]),
    )


def by_words():
    return make_union(TfidfVectorizer(), CountVectorizer(binary=True))


ALPHAS = {"sgdclassifier__alpha": [1e-3, 0.1, 1.0]}
ANY_ALPHA = {"sgdclassifier__alpha": stats.loguniform(1e-3, 1)}
SMOOTHING = {"gaussiannb__var_smoothing": [1e-9, 0.1]}

# For each search, the passes in which it was stopped. "Late" means that some folds were finished.
# In a "pull", XGBoost reads for itself.
STOPS = {
    "sgd": ["training", "scoring", "refit training", "finished"],
    "compiled": ["late training", "late scoring"],
    "merged": ["statistics", "refit statistics"],
    "columns": ["statistics", "late training"],
    "text": ["statistics", "refit statistics"],
    "sampled": ["pull", "refit training"],
    "bayes": ["training", "refit training"],
    "mlp": ["late training"],
    "xgboost": ["pull", "scoring", "refit pull"],
    "torch": ["late training"],
    "halving": ["late training", "late scoring"],
    "hyperband": ["late training"],
    "randomized": ["refit training"],
    "failed": ["training", "refit training"],
    "crowded": ["late training"],  # its models take turns, as those too large for memory do
    "ridge": ["statistics", "finished"],
    "logistic": ["statistics", "scoring", "refit statistics"],
    "histogram": ["pull", "refit pull"],
    "lightgbm": ["pull", "refit pull"],
    "forest": ["pull"],
    "neighbours": ["refit pull"],
    "subsampled": ["pull", "finished"],
    "calibrated": ["scoring", "refit statistics"],
    "stacked": ["scoring"],
    "encoded": ["statistics", "refit statistics"],
}
# The same for the other functions that take a checkpoint, which were stopped in their last save.
RUNS = ["cross-validation", "comparison", "predictions", "final fit"]


def search(name, checkpoint=None):
    grid, halving = oocml.GridSearchCV, oocml.HalvingGridSearchCV
    kind, model, candidates, options = grid, scaled(sgd()), ALPHAS, {}
    match name:
        case "sgd":
            scoring = ["neg_log_loss", "roc_auc", "f1"]
            options = {"scoring": scoring, "refit": "neg_log_loss", "return_train_score": True}
        case "compiled":
            kind, options = halving, {"accelerate": True}
        case "merged":
            model = make_pipeline(make_union(StandardScaler(), PCA(2)), GaussianNB())
            candidates, options = SMOOTHING, {"accelerate": True, "cv": 3}
        case "columns":
            kind, model, options = halving, make_pipeline(by_columns(), sgd()), {"epochs": 1}
        case "text":
            model = make_pipeline(by_words(), MultinomialNB())
            candidates = {"multinomialnb__alpha": [0.1, 1.0]}
        case "sampled":
            model = make_pipeline(QuantileTransformer(n_quantiles=10), sgd())
        case "bayes":
            model, candidates = GaussianNB(), {"var_smoothing": [1e-9, 0.1]}
        case "mlp":
            kind, model, candidates = halving, MLPClassifier((4,)), {"alpha": [1e-3, 1.0, 10.0]}
            options = {"epochs": 3, "callbacks": [EarlyStopping(patience=1), History(every=2)]}
        case "xgboost":
            from xgboost import XGBClassifier

            model, candidates = XGBClassifier(n_estimators=3, n_jobs=1), {"max_depth": [1, 2]}
        case "torch":
            kind, model = halving, oocml.torch.TorchClassifier(module__hidden=4, device="cpu")
            candidates = {"lr": [1e-3, 1e-2, 3e-2]}
        case "halving":
            kind, options = halving, {"factor": 2, "cv": oocml.KFold(2, shuffle=True)}
        case "halving random":
            kind, candidates, options = oocml.HalvingRandomSearchCV, ANY_ALPHA, {"n_candidates": 3}
        case "hyperband":
            kind, candidates, options = oocml.HyperbandSearchCV, ANY_ALPHA, {"min_resources": 200}
        case "randomized":
            kind, candidates, options = oocml.RandomizedSearchCV, ANY_ALPHA, {"n_iter": 2}
        case "failed":  # one is refused at once, and one fails on its first batch
            candidates = [{"sgdclassifier__alpha": [1e-3, -1.0, 0.1]}]
            candidates += [{"sgdclassifier__class_weight": [{7: 2.0}]}]
        case "ridge":
            model, candidates = scaled(RidgeClassifier()), {"ridgeclassifier__alpha": [1.0, 100.0]}
            options = {"scoring": "roc_auc"}
        case "logistic":
            model = scaled(logistic())
            candidates = {"logisticregression__fit_intercept": [True, False]}
        case "histogram":
            model, candidates = HistGradientBoostingClassifier(max_iter=3), {"max_depth": [1, 2]}
        case "lightgbm":
            from lightgbm import LGBMClassifier

            model = LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1)
            candidates = {"max_depth": [1, 2]}
        case "forest":
            model, candidates = RandomForestClassifier(3, max_samples=50), {"max_depth": [1, 2]}
        case "neighbours":
            model, candidates = KNeighborsClassifier(), {"n_neighbors": [15, 25]}
        case "subsampled":
            model = oocml.Subsampled(KNeighborsClassifier(), n_rows=100)
            candidates = {"estimator__n_neighbors": [15, 25]}
        case "calibrated":
            model = CalibratedClassifierCV(RidgeClassifier(), cv=2)
            candidates = {"estimator__alpha": [1.0, 100.0]}
        case "stacked":
            members = [("ridge", RidgeClassifier()), ("bayes", GaussianNB())]
            model, candidates = (
                StackingClassifier(members, logistic(), cv=2),
                {"passthrough": [False, True]},
            )
        case "encoded":
            model = make_pipeline(make_column_transformer((TargetEncoder(), ["city"])), logistic())
            candidates = {"logisticregression__fit_intercept": [True, False]}
    usual = {"cv": 2, "epochs": 2, "scoring": "neg_log_loss", "n_jobs": 1}
    return kind(model, candidates, checkpoint=checkpoint, **{**usual, **options})


def run(name, folder, checkpoint=None):
    """The numbers that one of the `RUNS` gives."""
    loader, model = search_data("sgd", folder), scaled(logistic())
    options = {"n_jobs": 1, "checkpoint": checkpoint}
    scored = {"cv": 2, "scoring": "neg_log_loss", **options}
    match name:
        case "cross-validation":
            result = oocml.cross_validate_ooc(model, loader, return_estimator=True, **scored)
            return [*result["test_score"], *result["estimator"][0][-1].coef_[0]]
        case "comparison":
            models = {"logistic": model, "bayes": GaussianNB()}
            return list(oocml.compare_ooc(models, loader, **scored).summary()["mean"])
        case "predictions":
            options["method"] = "predict_proba"
            return oocml.cross_val_predict_ooc(model, loader, cv=2, **options)[:, 1].tolist()
        case "final fit":
            return oocml.Incremental(model, **options).fit(loader).estimator_[-1].coef_[0].tolist()


def search_data(name, folder):
    """Each pass over it takes several buffers."""
    if name in ("columns", "text", "encoded"):
        X = "text" if name == "text" else ["a", "b", "city"]
        view = oocml.open(folder / "data/train.parquet", X=X, y="label")
        return oocml.DataLoader(view, batch_size=200, memory="200kB")
    view = oocml.open(folder / "data/train.h5", X="X", y="y")
    if name == "bayes":  # data in memory has another kind of fingerprint
        view = oocml.ObsView(numbers(600, 4)[:2])
    return oocml.DataLoader(view, batch_size=100, memory="80kB")


def shuffled_loader(folder):
    view = oocml.open(folder / "data/ids.npy")
    return oocml.DataLoader(view, batch_size=500, shuffle=True, memory="200kB")


CACHED = {"rows.csv": {"y": "label"}, "gzip.h5": {"X": "X", "y": "y"}}
SAVED = {"saved.h5": {"X": "X", "y": "y"}, "saved.parquet": {"y": "y"}, "saved.npy": {}}


def cached_loader(name, folder):
    view = oocml.open(folder / "data" / name, cache=folder / "cache", **CACHED[name])
    return oocml.DataLoader(view, batch_size=5)


def responses(model, folder=None):
    """What a fitted model says of some rows; of a file's, if it was fitted on one with names."""
    X = numbers(600, 4)[0][:20]
    if hasattr(model, "feature_names_in_"):
        X = oocml.open(folder / "data/rows.csv", X=["a", "b", "city"])
    methods = [name for name in ("predict", "predict_proba") if hasattr(model, name)]
    return {name: np.asarray(getattr(model, name)(X)).tolist() for name in methods}


def folds(splitter):
    X, y, _ = numbers(30, 4)
    if isinstance(splitter, oocml.WalkForward):
        X = oocml.ObsView({"X": X, "time": np.arange(30)})
    return [[np.asarray(side).tolist() for side in fold] for fold in splitter.split(X, y)]


def scores_of(results):
    """The scores in `cv_results_`, or in the result of a cross-validation."""
    keys = [key for key in results if re.match(r"(split\d+_)?(test|train)_", key)]
    return {key: np.asarray(results[key]).tolist() for key in keys}


def _loader(data, **options):
    return oocml.DataLoader(data, batch_size=500, memory="600kB", **options)


def _validate(model, data, scoring="neg_log_loss", cv=3, epochs=1, **options):
    loader = data if isinstance(data, oocml.DataLoader) else _loader(data)
    options = {"scoring": scoring, "cv": cv, "epochs": epochs, "n_jobs": 1, **options}
    return scores_of(oocml.cross_validate_ooc(model, loader, **options))


JOBS = [
    "sgd",
    "compiled",
    "regression",
    "in order",
    "weights and groups",
    "three classes",
    "pca",
    "columns",
    "text",
    "mlp",
    "halving",
    "learning curve",
    "ridge",
    "lasso path",
    "logistic",
    "poisson",
    "histogram",
    "forest",
    "calibrated",
    "walk forward",
]


def job(name):
    """The scores of a seeded run on about four times its `memory`."""
    X, y, target = numbers(18_000, 16)
    regressor = SGDRegressor(learning_rate="constant", eta0=0.001)
    match name:
        case "sgd":
            scoring = ["accuracy", "roc_auc", "neg_log_loss"]
            return _validate(scaled(sgd()), (X, y), scoring, epochs=2, random_state=7)
        case "compiled":
            return _validate(scaled(sgd()), (X, y), epochs=2, accelerate=True)
        case "regression":
            model, cv = make_pipeline(MinMaxScaler(), regressor), oocml.KFold(3, shuffle=True)
            return _validate(model, (X, target), ["r2", "neg_median_absolute_error"], cv)
        case "in order":
            model, data = make_pipeline(MaxAbsScaler(), regressor), (X, target)
            return _validate(model, _loader(data, shuffle=False), "r2", oocml.TimeSeriesSplit(3))
        case "weights and groups":
            rows = np.arange(len(y))
            data = {"X": X, "y": y, "sample_weight": 1.0 + rows % 3, "groups": rows % 7}
            return _validate(sgd(), data, cv=GroupKFold(2))
        case "three classes":
            data = X, np.array(["low", "middle", "high"])[np.digitize(target, [-1, 0.5])]
            model, scoring = sgd(class_weight="balanced"), ["f1_macro", "neg_log_loss"]
            return _validate(model, data, scoring, oocml.Holdout(test_size=0.3, stratify=True))
        case "pca":
            model = make_pipeline(VarianceThreshold(1.5), PCA(4), GaussianNB())
            return _validate(model, (X, y), cv=oocml.HashKFold(3), return_train_score=True)
        case "columns" | "text":
            frame, is_text = table(len(y)), name == "text"
            model = make_pipeline(by_words() if is_text else by_columns(), sgd())
            data = frame["text" if is_text else ["a", "b", "city"]], frame["label"]
            loader = oocml.DataLoader(data, batch_size=1000, memory="1MB" if is_text else "600kB")
            return _validate(model, loader, cv=oocml.Holdout(test_size=0.5))
        case "mlp":
            model = scaled(MLPClassifier((4,), activation="tanh", solver="sgd"))
            cv, callbacks = ShuffleSplit(1, random_state=0), [EarlyStopping()]
            return _validate(model, (X, y), cv=cv, epochs=2, callbacks=callbacks)
        case "halving":
            return scores_of(search(name).set_params(refit=False).fit(_loader((X, y))).cv_results_)
        case "learning curve":
            options = {"cv": 2, "epochs": 1, "scoring": "neg_log_loss", "n_jobs": 1}
            curve = oocml.learning_curve_ooc(
                sgd(), _loader((X, y)), train_sizes=[0.5, 1.0], **options
            )
            return {"train": curve[1].tolist(), "test": curve[2].tolist()}
        case "ridge":
            return _validate(scaled(Ridge()), (X, target), ["r2", "neg_mean_absolute_error"])
        case "lasso path":
            return _validate(LassoCV(alphas=5, cv=2, tol=1e-12), (X, target), "r2")
        case "logistic":
            return _validate(scaled(logistic()), (X, y))
        case "poisson":
            data = X, np.exp(target / 3).round()
            return _validate(PoissonRegressor(alpha=0.01, tol=1e-10), data, "r2")
        case "histogram":
            return _validate(HistGradientBoostingClassifier(max_iter=3), (X, y), cv=2)
        case "forest":
            return _validate(RandomForestClassifier(3, max_samples=200, max_depth=3), (X, y))
        case "calibrated":
            model = CalibratedClassifierCV(RidgeClassifier(), cv=2)
            return _validate(model, (X, y), cv=oocml.Holdout())
        case "walk forward":
            data = {"X": X, "y": target, "time": np.arange(len(y)) // 7}
            return _validate(Ridge(), data, "r2", oocml.WalkForward(3, gap=2))


def arguments(function):
    """As text: "x", "x=default", "*args", "**options" or "*". A positional-only one ends in "/"."""
    shown = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(text[0] == "*" for text in shown):
            shown.append("*")
        text = str(each.replace(annotation=each.empty, default=each.empty))
        if each.default is not each.empty:
            text += f"={getattr(each.default, '__name__', None) or repr(each.default)}"
        shown.append(text + "/" * (each.kind is each.POSITIONAL_ONLY))
    return shown
