"""Scores of X alone, against scikit-learn on the whole fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import oocml

X, _ = make_blobs(600, 6, centers=3, shuffle=False, random_state=0)
FOLDS = model_selection.KFold(2, shuffle=True, random_state=0)
NAMES = ["calinski_harabasz_score", "neg_davies_bouldin_score"]


def small(data=X):
    return oocml.DataLoader(data, 40, memory="14kB")


def test_the_likelihood_of_pca_chooses_its_components():
    model, grid = make_pipeline(StandardScaler(), PCA()), {"pca__n_components": [1, 2]}
    ours = oocml.GridSearchCV(model, grid, cv=FOLDS, refit=False).fit(small())
    own = model_selection.GridSearchCV(model, grid, cv=FOLDS).fit(X)
    assert_allclose(ours.cv_results_["mean_test_score"], own.cv_results_["mean_test_score"])
    assert ours.passes_ == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (make_pipeline(StandardScaler(), GaussianMixture(3)), X + 1e6),
        (make_pipeline(MaxAbsScaler(), KMeans(4, max_iter=1)), sparse.csr_array(X.clip(0))),
        (oocml.Subsampled(make_pipeline(StandardScaler(), KMeans(3))), X),
    ],
    ids=["mixture", "sparse", "subsampled"],
)
def test_each_score_is_that_of_the_whole_fold(model, data):
    scoring = {"own": None, **dict(zip(NAMES, NAMES, strict=True))}
    result = oocml.cross_validate_ooc(
        model, small(data), cv=FOLDS, scoring=scoring, return_estimator=True
    )
    fitted, rows = result["estimator"][0], data[next(FOLDS.split(X))[1]]
    fitted = getattr(fitted, "estimator_", fitted)
    features, labels = sparse.csr_array(fitted[0].transform(rows)).toarray(), fitted.predict(rows)
    expected = [
        fitted.score(rows),
        calinski_harabasz_score(features, labels),
        -davies_bouldin_score(features, labels),
    ]
    assert_allclose([result[f"test_{name}"][0] for name in scoring], expected)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", [*NAMES, lambda model, X, y: -model.bic(X)])
def test_a_search_finds_the_number_of_clusters(scoring):
    grid = {"n_components": [2, 3, 6]}
    search = oocml.GridSearchCV(GaussianMixture(tol=0.1), grid, cv=FOLDS, scoring=scoring)
    assert search.fit(small()).best_params_ == {"n_components": 3}
    assert search.score(small()) == pytest.approx(search.scorer_(search.best_estimator_, X, None))


@pytest.mark.slow
def test_explain_counts_the_second_pass_of_a_score():
    arguments = FrozenEstimator(KMeans(3).fit(X)), small()
    options = {"cv": FOLDS, "scoring": NAMES}
    told = oocml.explain(*arguments, **options)
    assert told.passes == oocml.cross_validate_ooc(*arguments, **options).passes == 2


@pytest.mark.slow
def test_what_cannot_be_scored_is_refused():
    with pytest.raises(ValueError, match="from 2 to n - 1 clusters"):
        oocml.cross_val_score_ooc(KMeans(1), X, scoring=NAMES[0], cv=2)
    with pytest.raises(ValueError, match="needs predict, which PCA lacks"):
        oocml.cross_val_score_ooc(PCA(1), X, scoring=NAMES[1])
    with pytest.raises(ValueError, match="cannot take it"):
        oocml.cross_val_score_ooc(
            KMeans(), X, scoring=NAMES[0], params={"sample_weight": np.ones(600)}
        )
