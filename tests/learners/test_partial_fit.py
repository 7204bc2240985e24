"""Every scikit-learn estimator with `partial_fit`, at its defaults, scores as its own `fit`."""

import inspect
from functools import cache

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_clusterer, is_regressor
from sklearn.decomposition import sparse_encode
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.metrics import adjusted_rand_score
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import all_estimators

import oocml

N, N_SEEDS = 1000, 3
# The second budget holds about a third of the rows.
BUDGETS = {"in one batch": {}, "beyond the budget": {"memory": "21kB", "batch_size": 34}}
STREAMED = {name: kind for name, kind in all_estimators() if hasattr(kind, "partial_fit")}


RNG = np.random.default_rng(0)
RATES = np.array([[6, 5, 1, 1, 1, 1, 2, 2], [1, 1, 6, 5, 1, 1, 2, 2], [2, 1, 2, 1, 6, 4, 2, 2]])
LABELS = RNG.integers(3, size=2 * N)  # the second half is for testing
COUNTS = RNG.poisson(RATES[LABELS]).clip(0, 8).astype(float)
AMOUNT = (COUNTS[:, 0] - COUNTS[:, 2] + COUNTS[:, 6]) / 4 + RNG.normal(0, 0.3, 2 * N)


def problem(name):
    """The model, X and y."""
    kind = STREAMED[name]
    if "estimator" in inspect.signature(kind).parameters:
        model = kind(SGDRegressor() if "Regressor" in name else SGDClassifier())
    else:
        model = kind()
    X = COUNTS if name.endswith("NB") else COUNTS / 8
    if name == "MLPClassifier":  # centred, so that it converges sooner
        X = COUNTS - 3
    if name == "LatentDirichletAllocation":  # short texts, on which it is far quicker
        X = (COUNTS[:, ::2] > 5).astype(float)
    if name == "MiniBatchDictionaryLearning":  # few atoms, at a scale that suits alpha
        X = COUNTS[:, :4:2] / 2
    if name == "HashingVectorizer":
        X = np.array([f"w{a:.0f} v{b:.0f}" for a, b in COUNTS[:, :2]], object)
    if name == "MultiOutputRegressor":
        return model, X, np.c_[AMOUNT, -AMOUNT]
    if name == "MultiOutputClassifier":
        return model, X, np.c_[LABELS == 0, LABELS == 1].astype(int)
    if is_regressor(model):
        return model, X, AMOUNT
    return model, X, LABELS if is_classifier(model) or name == "SelectFromModel" else None


def quality(model, X, y):
    """On new rows; higher is better, and 1 is about the whole range."""
    name = type(model).__name__
    if is_classifier(model) or is_regressor(model):
        return model.score(X, y)
    if is_clusterer(model):
        is_k_means = hasattr(model, "score")
        return (
            model.score(X) / len(X) / X.var(axis=0).sum()
            if is_k_means
            else adjusted_rand_score(LABELS[N:], model.predict(X))
        )
    if name == "SGDOneClassSVM":  # its objective
        hinge = np.maximum(-model.decision_function(X), 0).mean()
        return -(hinge + model.nu * (model.coef_ @ model.coef_ / 2 - model.offset_[0]))
    if name == "LatentDirichletAllocation":
        return -np.log(model.perplexity(X))
    if name == "BernoulliRBM":  # the squared error of one step up and down
        visible = model.transform(X) @ model.components_ + model.intercept_visible_
        return -np.mean((1 / (1 + np.exp(-visible)) - X) ** 2) / X.var()
    if name == "MiniBatchNMF":
        return -np.mean((model.inverse_transform(model.transform(X)) - X) ** 2) / X.var()
    if name == "MiniBatchDictionaryLearning":  # its objective
        code = sparse_encode(X[:200], model.components_, algorithm="lasso_cd", alpha=1)
        error = np.square(code @ model.components_ - X[:200]).sum()
        return -np.log(error / 2 + np.abs(code).sum())
    if name == "SelectFromModel":  # the share of the weight that lies on the telling columns
        weights = np.abs(model.estimator_.coef_).sum(axis=0)
        return weights[:6].sum() / weights.sum()
    return None


def seeded(model, seed):
    names = [name for name in model.get_params() if name.endswith("random_state")]
    return clone(model).set_params(**dict.fromkeys(names, seed))


@cache
def own_fit(name, seed):
    model, X, y = problem(name)
    rows = np.random.default_rng(seed).permutation(N)  # some models depend only on this order
    return seeded(model, seed).fit(X[rows], None if y is None else y[rows])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Class PassiveAggressive")
@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("name", STREAMED)
def test_it_scores_as_its_own_fit_within_the_spread_over_seeds(name, budget):
    model, X, y = problem(name)
    data, options = X[:N] if y is None else (X[:N], y[:N]), BUDGETS[budget]
    if options and X.shape[1:] != (8,):  # the same share of narrower rows
        options = {"memory": "21kB" if X.ndim == 1 else X[:N].nbytes // 3, "batch_size": 30}
    streamed = (
        oocml.Incremental(seeded(model, seed), n_jobs=1)
        .fit(oocml.DataLoader(data, random_state=seed, num_workers=0, **options))
        .estimator_
        for seed in range(N_SEEDS)
    )
    X, y = X[N:], None if y is None else y[N:]
    own = cache(lambda seed: quality(own_fit(name, seed), X, y))
    if own(0) is None:  # nothing in it is random
        assert abs(next(streamed).transform(X) - own_fit(name, 0).transform(X)).max() < 1e-8
    else:  # the two ranges meet; no more models are fitted than it takes to see that
        found = (quality(each, X, y) for each in streamed)
        assert any(each >= own(seed) - 0.005 for each in found for seed in range(N_SEEDS))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("smoothing", [1e-9, 1e-2])
def test_gaussian_naive_bayes_smooths_by_the_variance_of_all_rows(smoothing, is_weighted):
    X = np.c_[COUNTS, np.random.default_rng(1).standard_cauchy(2 * N)]
    weights = {"sample_weight": 1.0 + LABELS} if is_weighted else {}
    own = GaussianNB(var_smoothing=smoothing).fit(X, LABELS, **weights)
    loader = oocml.DataLoader({"X": X, "y": LABELS}, batch_size=50)
    ours = oocml.Incremental(clone(own)).fit(loader, **weights).estimator_
    assert ours.get_params() == own.get_params()
    np.testing.assert_allclose(ours.epsilon_, own.epsilon_)
    np.testing.assert_allclose(ours.var_, own.var_)
