"""What is transformed once, for later passes or for all folds, changes no result."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

import oocml
from oocml.engine.scanning import outputs, scan
from oocml.engine.scanning.outputs import OutputCache
from oocml.engine.storage.row_store import RowStore, form_of
from oocml.learners.steps.tokens import share_tokens
from oocml.learners.steps.transform import Transform
from oocml.views.probing.probe import RowProbe

TERMS = np.random.default_rng(0).integers(200, size=(600, 12))
TEXTS = np.array([" ".join(f"w{term}" for term in row) for row in TERMS], object)
y = (TERMS < 100).sum(axis=1) > 6


def counting(monkeypatch, kind):
    """How many rows each call of `transform` gets."""
    counts, transform = [], kind.transform
    monkeypatch.setattr(
        kind, "transform", lambda self, X: counts.append(np.shape(X)[0]) or transform(self, X)
    )
    return counts


def coefficients(data, *steps):
    loader = oocml.DataLoader(data, 50)
    model = make_pipeline(*steps)
    result = oocml.cross_validate_ooc(model, loader, cv=3, epochs=6, return_estimator=True)
    return np.hstack([each[-1].coef_ for each in result["estimator"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("X", "steps"),
    [
        (TEXTS, [CountVectorizer(), TfidfTransformer(), SGDClassifier()]),
        (TEXTS, [CountVectorizer(), TfidfTransformer(), LogisticRegression()]),
        (TERMS / 100, [PCA(5), LogisticRegression()]),
    ],
    ids=["epochs", "solver", "dense"],
)
def test_rows_are_transformed_once_for_each_fold_in_memory_or_scratch(
    X, steps, monkeypatch, set_free_disk
):
    transformed = counting(monkeypatch, type(steps[-2]))
    monkeypatch.setattr(outputs, "_SECONDS_A_BYTE", 0)
    monkeypatch.setattr(outputs, "_SECONDS_A_SHUFFLED_ROW", 0)
    found = []
    for max_bytes in (10**8, 100_000, 0):  # in memory; some folds in scratch; all of them
        transformed.clear()
        monkeypatch.setattr(scan, "OutputCache", lambda data, _, n=max_bytes: OutputCache(data, n))
        found.append(coefficients((X, y), *steps))
        assert sum(transformed) < 3.3 * len(X)
    set_free_disk(0)
    expected = coefficients((X, y), *steps)
    assert sum(transformed) > 7 * len(X)
    for each in found:
        np.testing.assert_array_equal(each, expected)


@pytest.mark.slow
def test_the_users_own_code_runs_in_every_epoch(monkeypatch):
    transformed = counting(monkeypatch, TfidfTransformer)
    mapped = oocml.ObsView({"X": TEXTS, "y": y}).map(lambda texts: texts, on="X")
    for data, options in ((mapped, {}), ((TEXTS, y), {"preprocessor": str.lower})):
        transformed.clear()
        coefficients(data, CountVectorizer(**options), TfidfTransformer(), SGDClassifier())
        assert sum(transformed) > 6 * 2 * len(TEXTS)


def test_equal_choices_of_columns_after_different_steps_share_nothing():
    choice = make_column_transformer((Normalizer(), slice(0, 100)))
    model = make_pipeline(TfidfVectorizer(), choice, LogisticRegression(tol=1e-9))
    ours = oocml.cross_val_score_ooc(model, TEXTS, y, cv=3, scoring="neg_log_loss")
    theirs = cross_validate(model, TEXTS, y, cv=3, scoring="neg_log_loss")["test_score"]
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@given(seed=st.integers(0, 99), kind=st.sampled_from(["C", "F", "sparse"]), on_disk=st.booleans())
def test_a_store_gives_back_what_it_got(seed, kind, on_disk, tmp_path_factory):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 3)).astype(np.float32).clip(0)
    make = sparse.csr_matrix if kind == "sparse" else lambda rows: np.array(rows, order=kind)
    store = RowStore(40, form_of(make(X)), tmp_path_factory.getbasetemp() if on_disk else None)
    order = rng.permutation(40)
    for rows in np.split(order[:30], 3):
        store.add(rows, make(X[rows]))
    for rows in (order[5:15], rng.choice(order[:30], 12)):
        found = store.find(rows)
        assert form_of(found) == form_of(make(X))
        np.testing.assert_array_equal(found.toarray() if kind == "sparse" else found, X[rows])


def test_stateless_steps_run_once_for_all_folds(monkeypatch):
    hashed, seen = counting(monkeypatch, HashingVectorizer), []
    monkeypatch.setattr(RowProbe, "call", lambda _, fn, X: fn(X))  # without its extra calls

    def doubled(X):
        seen.append(X.shape[0])
        return 2 * X

    model = make_pipeline(
        HashingVectorizer(n_features=256),
        FunctionTransformer(doubled),
        SGDClassifier(random_state=0),
    )
    loader = oocml.DataLoader((TEXTS, y), 60, shuffle=False)
    result = oocml.cross_validate_ooc(
        model, loader, cv=5, epochs=1, return_estimator=True, return_indices=True
    )
    assert max(sum(hashed), sum(seen)) < 2.3 * len(y)  # for training, and for scoring
    for fitted, train in zip(result["estimator"], result["indices"]["train"], strict=True):
        expected = clone(model[-1])
        for rows in np.split(train, 8):
            expected.partial_fit(
                model[:-1].fit_transform(TEXTS[rows]), y[rows], classes=[False, True]
            )
        np.testing.assert_array_equal(fitted[-1].coef_, expected.coef_)


def test_a_text_is_tokenised_once_wherever_its_vectorizer_stands(monkeypatch):
    decoded, decode = [], TfidfVectorizer.decode
    monkeypatch.setattr(
        TfidfVectorizer, "decode", lambda s, doc: decoded.append(1) or decode(s, doc)
    )
    X = pd.DataFrame({"text": TEXTS, "count": TERMS[:, 0] / 200})
    branches = make_column_transformer(
        (TfidfVectorizer(min_df=25), "text"), remainder="passthrough"
    )
    model = make_pipeline(branches, MultinomialNB())
    ours = oocml.cross_val_score_ooc(model, X, y, scoring="neg_log_loss")
    assert len(decoded) < 1.3 * len(y)
    np.testing.assert_allclose(
        ours, cross_validate(model, X, y, scoring="neg_log_loss")["test_score"]
    )


@settings(max_examples=40)
@given(
    kind=st.sampled_from([CountVectorizer, TfidfVectorizer]),
    options=st.fixed_dictionaries(
        {
            "binary": st.booleans(),
            "ngram_range": st.sampled_from([(1, 1), (1, 2)]),
            "analyzer": st.sampled_from(["word", "char_wb"]),
            "max_features": st.sampled_from([None, 10]),
            "dtype": st.sampled_from([np.float32, np.float64]),
        }
    ),
    weighting=st.fixed_dictionaries({"use_idf": st.booleans(), "sublinear_tf": st.booleans()}),
    max_bytes=st.sampled_from([1000, 10**6]),
)
def test_shared_tokens_give_the_vectorizers_own_output(kind, options, weighting, max_bytes):
    vectorizer = kind(**options, **(weighting if kind is TfidfVectorizer else {})).fit(TEXTS[:20])
    tokens, step = share_tokens(vectorizer, max_bytes), Transform(vectorizer)
    for texts in ([""], [*TEXTS[15:30], "", "W1 w1 new"], TEXTS[10:40]):
        ours, theirs = step(texts), vectorizer.transform(texts)
        assert (type(ours), ours.dtype, ours.indices.dtype) == (
            type(theirs),
            theirs.dtype,
            theirs.indices.dtype,
        )
        np.testing.assert_array_equal(ours.indices, theirs.indices)
        np.testing.assert_array_equal(ours.data, theirs.data)
    assert tokens.terms


def test_a_pass_that_needs_nothing_but_kept_rows():
    """The solver has X kept, and the trees then ask for X alone."""
    X = pd.DataFrame(TERMS / 100).add_prefix("x")
    columns = make_column_transformer((StandardScaler(), ["x0", "x1"]))
    models = {
        "solver": make_pipeline(columns, LogisticRegression()),
        "trees": make_pipeline(columns, HistGradientBoostingClassifier(max_iter=3)),
    }
    found = oocml.compare_ooc(models, X, y, cv=2)["trees"]["test_score"]
    np.testing.assert_array_equal(found, cross_validate(models["trees"], X, y, cv=2)["test_score"])
