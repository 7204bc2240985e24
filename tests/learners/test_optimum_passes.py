"""The solver on awkward tables and many classes: scikit-learn's optimum, in few passes."""

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import oocml
from oocml.learners.models.optimum import products
from oocml.learners.models.optimum.start import SampleProblem
from oocml.learners.steps.codes import NumbersAndCodes
from oocml.learners.steps.direct import Direct
from tests.doubles import Recording
from tests.learners.objectives import objective
from tests.learners.test_optimum import check, labels, table

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "ignore:'C' was deprecated"
)

NUMBERS, TEXTS = ["month", "distance", "duration"], ["carrier", "city"]
EXACT = {"solver": "newton-cholesky", "tol": 1e-10}


def flights(n=3000, n_classes=2):
    """Rows in the order of time, with very uneven levels that all but settle two of the numbers."""
    rng = np.random.default_rng(0)
    city = np.minimum(rng.geometric(0.2, n), 40) - 1
    carrier = (city + (rng.random(n) < 0.2)) % 7
    distance = rng.lognormal(6, 0.7, 40)[city] + rng.integers(20, size=n)
    delay = rng.normal(size=n)
    X = pd.DataFrame(
        {
            "month": 12 * np.arange(n) // n,
            "distance": distance,
            "duration": np.where(rng.random(n) < 0.01, np.nan, distance / 8 + 5 * delay),
            "carrier": np.char.add("c", carrier.astype(str)).astype(object),
            "city": np.char.add("c", city.astype(str)).astype(object),
        }
    )
    odds = rng.normal(size=(40, n_classes))[city] + np.outer(delay, range(n_classes))
    return X, (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)


def encoded(*last, **options):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(**{"handle_unknown": "ignore", **options})
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (encoder, TEXTS)), *last)


def loader(X, y, memory="1MB"):
    return oocml.DataLoader((X, y), 500, memory=memory, num_workers=0)


def assert_optimal(model, X, y, memory="1MB"):
    ours = oocml.Incremental(model, n_jobs=1).fit(loader(X, y, memory)).estimator_
    Z = ours[:-1].transform(X)
    theirs = clone(model[-1]).set_params(**EXACT).fit(Z, y)
    assert objective(ours[-1], Z, y) == pytest.approx(objective(theirs, Z, y), rel=1e-6)
    return ours[-1]


def test_a_mixed_table_is_fitted_without_its_one_hot_matrix(monkeypatch):
    built, make = [], NumbersAndCodes.make
    monkeypatch.setattr(NumbersAndCodes, "make", lambda X: built.append(make(X)) or built[-1])
    assert_optimal(encoded(LogisticRegression()), *flights())
    assert max(each.shape[0] for each in built) <= 64  # the rows that are measured


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (encoded(LogisticRegression(class_weight="balanced"), drop="first"), 3),
        (encoded(LogisticRegression(fit_intercept=False), min_frequency=20), 2),
        (encoded(StandardScaler(), LogisticRegression(), sparse_output=False), 2),
        (encoded(PoissonRegressor(alpha=1e-3), dtype=np.int8), 4),
        (encoded(LogisticRegression(C=0.1)), 12),
    ],
    ids=["drop", "infrequent", "dense", "poisson", "classes"],
)
def test_the_options_of_an_encoder_and_a_model_are_honoured(model, n_classes):
    assert_optimal(model, *flights(n_classes=n_classes))


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_uneven_levels_and_collinear_numbers_take_few_passes(n_classes):
    X, y = flights(40_000, n_classes)
    assert assert_optimal(encoded(LogisticRegression()), X, y, "3MB").n_iter_ <= 4


@pytest.mark.slow
def test_rows_that_have_no_codes_change_no_result_on_any_worker():
    X, y = flights()
    X["city"] = X["city"].astype(object)
    # scikit-learn itself must encode these rows. The last is read only while fold 0 still trains.
    X.loc[[0, 1, 1500], "city"] = None
    model, options = encoded(LogisticRegression(tol=1e-8)), {"cv": 2, "scoring": "neg_log_loss"}

    def scores_and_coefficients(n_jobs):
        result = oocml.cross_validate_ooc(
            model, loader(X, y), n_jobs=n_jobs, return_estimator=True, **options
        )
        return np.hstack([result["test_score"], *(m[-1].coef_[0] for m in result["estimator"])])

    alone = scores_and_coefficients(1)
    theirs = cross_val_score(encoded(LogisticRegression(**EXACT)), X, y, **options)
    assert alone[:2] == pytest.approx(theirs, abs=1e-6)
    assert np.array_equal(scores_and_coefficients(3), alone)
    with joblib.parallel_config(backend="loky"):
        assert np.array_equal(scores_and_coefficients(2), alone)


def test_first_rows_that_are_not_covered_leave_the_direct_path_open():
    X = pd.DataFrame({"city": pd.Series([None, "a", "b"], dtype=object)})
    direct = Direct(OneHotEncoder(sparse_output=False).fit(X))
    assert direct.attempt(X) is None
    assert direct.attempt(X[1:]).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_a_missing_number_beside_codes_names_its_row():
    X, y = flights(1500)
    X.loc[1234, "distance"] = np.nan
    step = make_column_transformer(("passthrough", ["distance"]), (OneHotEncoder(), TEXTS))
    with pytest.raises(ValueError, match="NaN and infinity, which X has in row 1234"):
        oocml.Incremental(make_pipeline(step, LogisticRegression())).fit(loader(X, y))


@pytest.mark.parametrize(
    ("scalers", "own_passes"),
    [
        ([StandardScaler()], 0),
        ([MinMaxScaler(clip=True)], 1),
        ([MinMaxScaler(), StandardScaler()], 2),
    ],
    ids=["one", "clipping", "two"],
)
def test_a_scaler_shares_the_first_pass(scalers, own_passes):
    X = Recording(table(0))
    y, model = labels(X.array), make_pipeline(*scalers, LogisticRegression(tol=1e-8))
    ours = oocml.Incremental(model, n_jobs=1).fit(loader(X, y)).estimator_
    assert X.rows_read // len(y) <= own_passes + 1 + ours[-1].n_iter_[0]
    theirs = clone(model).set_params(logisticregression__solver="newton-cholesky").fit(X.array, y)
    assert ours.predict_proba(X.array) == pytest.approx(theirs.predict_proba(X.array), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"C": 0.1}, {"C": 10}, {"C": 1000}, {"fit_intercept": False}], ids=repr
)
def test_many_separable_classes_take_few_passes(options):
    rng = np.random.default_rng(0)
    y = np.minimum(rng.geometric(0.04, 1000), 30)
    factors = 1.5 * rng.normal(size=(31, 16))[y] + rng.normal(size=(len(y), 16))
    X = factors @ rng.normal(size=(16, 100)) / 4 + 0.3 * rng.normal(size=(len(y), 100))
    model = LogisticRegression(max_iter=1000, **options)
    assert check(model, X.astype(np.float32), y, times=1, slack=0)[0].n_iter_ <= 45


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize("accelerate", [False, True])
def test_wide_sparse_folds_reach_the_optimum_with_kernels_or_without(accelerate, monkeypatch):
    calls, by_pairs = [], products._by_pairs
    monkeypatch.setattr(products, "_by_pairs", lambda *each: calls.append(1) or by_pairs(*each))
    X = sparse.random(1500, 2100, 0.02, "csr", random_state=0)
    y = (X @ np.random.default_rng(0).normal(size=2100) > 0).astype(int)
    options = {"cv": KFold(3), "accelerate": accelerate, "return_estimator": True}
    result = oocml.cross_validate_ooc(LogisticRegression(), X, y, **options)
    assert bool(calls) == accelerate
    for ours, (rows, _) in zip(result["estimator"], KFold(3).split(X), strict=True):
        theirs = LogisticRegression().fit(X[rows], y[rows])
        assert objective(ours, X[rows], y[rows]) <= objective(theirs, X[rows], y[rows])


@pytest.mark.slow
def test_weak_penalties_share_a_start_and_reach_their_own_optimum(monkeypatch):
    found, minimum = [], SampleProblem._minimum
    monkeypatch.setattr(SampleProblem, "_minimum", lambda *each: found.append(1) or minimum(*each))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 8))
    y = (X[:, 0] + rng.logistic(size=len(X)) > 0).astype(int)
    grid, options = {"C": [0.001, 10, 100, 1000]}, {"cv": 2, "scoring": "neg_log_loss"}
    ours = oocml.GridSearchCV(LogisticRegression(), grid, refit=False, **options).fit(X, y)
    theirs = GridSearchCV(LogisticRegression(**EXACT), grid, **options).fit(X, y)
    scores = [each.cv_results_["mean_test_score"] for each in (ours, theirs)]
    np.testing.assert_allclose(*scores, rtol=1e-5)
    assert len(found) == 2 * 2
