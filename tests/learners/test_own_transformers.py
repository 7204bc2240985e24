"""A user's transformers and column selectors: stateless, in memory, refused or subsampled."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import sklearn.utils
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_array, validate_data

import oocml
from tests.doubles import Recording, Witness, numbered

X = pd.DataFrame({"a": np.arange(3000.0), "b": np.arange(3000.0) % 7, "late": 0.0})
X.loc[1400:1600:50, "late"] = 1
y = X.sum(axis=1).to_numpy()
LARGE = oocml.DataLoader((X, y), memory="60kB")


def learning(fit):
    """A transformer that keeps what this function returns."""

    class Own(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            self.learnt_ = fit(X, y)
            return self

        def transform(self, X):
            return X * 2

    return Own()


class Validating(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        validate_data(self, X)
        self.width_ = check_array(X).shape[1]
        return self

    def transform(self, X):
        return validate_data(self, X, reset=False) * self.width_


class ValidatingAndLearning(Validating):
    def fit(self, X, y=None):
        self.has_gaps_ = np.isnan(validate_data(self, X)).any()
        return self


def checked(X):
    return sklearn.utils.check_array(X)


class ValidatingElsewhere(Validating):
    def _validate(self, X):
        return validate_data(self, X)

    def fit(self, X, y=None):
        self.width_ = checked(self._validate(X)).shape[1]
        return self


class ValidatingElsewhereAndLearning(ValidatingElsewhere):
    def fit(self, X, y=None):
        self.has_gaps_ = np.isnan(checked(self._validate(X))).any()
        return self


def swallowing(X, y):
    with suppress(BaseException):
        return X.isna().any(axis=None) or None


def swallowing_the_length(X, y):
    with suppress(TypeError):
        return (list(X) and len(X) > 2000) or None


@pytest.mark.parametrize(
    "transformer",
    [
        learning(lambda X, y: None),
        learning(lambda X, y: (list(X), X.shape[1], hasattr(X, "iloc"), X["a"].dtype)),
        learning(lambda X, y: isinstance(X, pd.DataFrame) and X.select_dtypes("number").columns),
        Validating(),
        ValidatingElsewhere(),
    ],
)
def test_what_learns_only_the_columns_is_stateless(transformer):
    told = oocml.explain(make_pipeline(transformer, Ridge()), LARGE, cv=2)
    assert told.steps["fit"][0] == "stateless"


@pytest.mark.slow
def test_a_stateless_transformer_takes_no_pass_and_equals_its_fit():
    model = make_pipeline(learning(lambda X, y: X.columns), Validating(), Ridge())
    result = oocml.cross_validate_ooc(model, LARGE, cv=3, return_estimator=True)
    assert result.steps["fit"].tolist() == ["stateless", "stateless", "exact"]
    assert result.passes <= 2
    assert result["estimator"][0][1].feature_names_in_.tolist() == ["a", "b", "late"]
    assert_allclose(result["test_score"], cross_val_score(model, X, y, cv=3))


@pytest.mark.parametrize(
    "transformer",
    [
        learning(lambda X, y: [k for k, n in Counter(X["b"]).items() if n > 100]),
        learning(lambda X, y: len(X) > 2000),
        learning(lambda X, y: X.shape[0] > 2000),
        learning(lambda X, y: X.T.shape[1] > 2000),
        learning(lambda X, y: X),
        learning(lambda X, y: np.max(y) > 2000),
        learning(lambda X, y: X["late"].max() if type(X) is pd.DataFrame else None),
        learning(swallowing),
        learning(swallowing_the_length),
        ValidatingAndLearning(),
        ValidatingElsewhereAndLearning(),
    ],
)
def test_what_would_learn_from_more_rows_is_refused(transformer):
    with pytest.raises(ValueError, match=r"oocml\.Subsampled.*register_streaming_fit"):
        oocml.cross_validate_ooc(make_pipeline(transformer, Ridge()), LARGE, cv=2)


def test_a_refusal_after_other_user_code_comes_before_any_pass():
    source = Recording(X.to_numpy())
    model = make_pipeline(Validating(), learning(lambda X, y: X.max()), Ridge())
    with pytest.raises(ValueError, match="must fit in memory"):
        oocml.cross_validate_ooc(model, oocml.DataLoader((source, y), memory="60kB"), cv=2)
    assert source.rows_read < 1000


@pytest.mark.slow
def test_a_selector_that_looks_at_values_sees_all_rows_or_is_refused():
    def selecting(selector):
        return make_pipeline(make_column_transformer(("passthrough", selector)), Ridge())

    model = selecting(lambda X: X.columns[X.std() > 0].tolist())
    result = oocml.cross_validate_ooc(model, X, y, cv=3)
    assert_allclose(result["test_score"], cross_val_score(model, X, y, cv=3))
    assert result.passes == oocml.explain(model, X, y, cv=3).passes
    for function in (oocml.explain, oocml.cross_validate_ooc):
        with pytest.raises(ValueError, match="looks at the values.*Subsampled.*register_stream"):
            function(model, LARGE, cv=3)
    model.steps[0] = "sampled", oocml.Subsampled(model[0])
    assert oocml.cross_val_score_ooc(model, LARGE, cv=3).min() > 0.99
    by_name = selecting(lambda X: [name for name in X.columns if len(name) == 1])
    found = oocml.cross_val_score_ooc(by_name, LARGE, cv=3)
    assert_allclose(found, cross_val_score(by_name, X, y, cv=3))


def test_only_the_sampled_rows_get_the_output_of_fit_transform():
    class CrossFitting(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            self.rows_ = X[:, 0]
            return self

        def transform(self, X):
            return X

        def fit_transform(self, X, y):
            return -self.fit(X, y).transform(X)

    model = make_pipeline(oocml.Subsampled(CrossFitting(), n_rows=30), Witness())
    loader = oocml.DataLoader(numbered(100), 7, shuffle=False)
    fitted = oocml.Incremental(model, epochs=1).fit(loader)
    sample, witness = fitted.estimator_
    rows = np.arange(100)
    assert_allclose(witness.seen_, np.where(np.isin(rows, sample.rows_), -rows, rows))
    assert fitted.steps_["n_rows"][0] == 30


def test_a_cross_fitted_column_beside_text_reaches_the_training_rows():
    class CrossFitting(TransformerMixin, BaseEstimator):
        def transform(self, X):
            return pd.DataFrame({"code": X[:, 0], "text": "word"})

        def fit_transform(self, X, y):
            return self.transform(-X)

        fit = fit_transform

    loader = oocml.DataLoader(numbered(20), shuffle=False)
    fitted = oocml.Incremental(make_pipeline(CrossFitting(), Witness()), epochs=1).fit(loader)
    assert fitted.estimator_[-1].seen_.tolist() == [*range(0, -20, -1)]
