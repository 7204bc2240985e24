"""A fitted model reads new data as it read its training data."""

import json
import pickle
from itertools import count

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import oocml
from tests.sources.test_text_files import plain

DAY = pd.Timestamp("2024-02-01")


@pytest.fixture
def opened(tmp_path):
    numbers = count()

    def opened(cells, suffix="csv", **options):
        path = tmp_path / f"{next(numbers)}.{suffix}"
        if suffix == "csv":
            path.write_text("a,b\n" + "".join(f'"{cell}",x\n' for cell in cells))
        elif suffix == "jsonl":
            path.write_text("".join(json.dumps({"a": cell, "b": "x"}) + "\n" for cell in cells))
        else:
            pd.DataFrame({"a": cells, "b": "x"}).to_parquet(path)
        return oocml.open(path, **options)

    return opened


def fitted(data):
    """A model whose `transform` shows what it is given."""
    return pickle.loads(pickle.dumps(oocml.Incremental(FunctionTransformer()).fit(data)))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("trained", "options", "new", "expected"),
    [
        (["02134", "10001"], {}, ["10001", "2134", "2134.0"], ["10001", "02134", "02134"]),
        (["07", "123"], {}, ["7", "123"], ["7", "123"]),
        (["A1", "1.50"], {}, ["1.50", "NA"], ["1.50", "NA"]),
        (["true", "maybe"], {}, ["true", "false"], ["true", "false"]),
        (["2024-02-01", "never"], {}, ["2024-02-01"], ["2024-02-01"]),
        (["1", "2"], {"dtype": str}, ["1"], ["1"]),
        (["7", "10"], {}, ["007", "1.5", ""], [7, 1.5, None]),
        (["0,5", "1.000,25"], {}, ["1.234", "2"], [1234, 2]),
        (["0,5"], {}, ["1,234"], [1.234]),
        (["0,5"], {}, ["1.234", "0.5"], [1.234, 0.5]),
        (["13/01/2024"], {}, ["01/02/2024"], [DAY]),
        (["01/03/2024"], {"dayfirst": False}, ["02/01/2024"], [DAY]),
        (["13/01/2024"], {}, ["2024-02-01"], [DAY]),
        (["-999", "3"], {"na_values": [-999]}, ["-999", "4"], [None, 4]),
    ],
    ids=ascii,
)
def test_new_text_is_read_as_in_training(opened, trained, options, new, expected):
    model = fitted(opened(trained, **options))
    assert plain(model.transform(opened(new)).load())["a"] == expected


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("trained", [["x"], ["2024-02-01"], [True, None], [0.5]], ids=ascii)
def test_an_empty_column_keeps_its_type(opened, trained, suffix):
    empty = "" if suffix == "csv" else None
    train = opened([empty if cell is None else cell for cell in trained], suffix)
    found = fitted(train).transform(opened([empty], suffix)).load()
    assert found["a"].isna().all()
    assert found["a"].dtype == train.load()["a"].dtype


@pytest.mark.parametrize("before", ["csv", "jsonl", "parquet", "frame"])
@pytest.mark.parametrize("after", ["csv", "jsonl"])
def test_the_training_data_may_have_any_format(opened, before, after):
    train = opened(["02134", "10001"], "parquet" if before == "frame" else before)
    model = fitted(train.load().astype(object) if before == "frame" else train)
    assert plain(model.transform(opened([10001], after)).load())["a"] == ["10001"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trained", "new", "suffix", "message"),
    [
        (["1", "2"], ["1", "oops"], "csv", "numbers in the column 'a'.*'oops' in row 2.*na_values"),
        (["", ""], ["x"], "csv", "numbers in the column 'a'.*holds text"),
        (["true"], ["yes"], "csv", "column 'a'.*'yes'"),
        (["2024-02-01"], [20240201], "jsonl", "dates.*column 'a'"),
        (["2024-02-01"], ["2024-02-01T00:00Z"], "csv", "without a time zone.*'a'.*with a time"),
        (["2024-02-01"], ["01/02/2024"], "csv", "column 'a'.*dayfirst"),
        (["02134"], [10001], "parquet", "text in the column 'a'.*numbers, such as 10001"),
        (["7"], ["7"], "parquet", "numbers in the column 'a'.*text, such as '7'"),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("X", [None, "a"])
def test_what_cannot_be_reconciled_is_refused(opened, trained, new, suffix, message, X):
    model = fitted(opened(trained, X=X))
    with pytest.raises(ValueError, match=message):
        model.transform(opened(new, suffix, X=X))


def test_the_remedies_work(opened):
    found = fitted(opened([1, 2])).transform(opened([1, "oops"], na_values="oops"))
    assert plain(found.load())["a"] == [1, None]
    as_text = opened([10001], "parquet").map(lambda frame: frame.astype(str))
    assert plain(fitted(opened(["02134"])).transform(as_text).load())["a"] == ["10001"]


def test_frames_are_checked(opened):
    model = fitted(opened(["02134"]))
    for values in ([10001], np.array([10001], object)):
        with pytest.raises(ValueError, match="text in the column 'a'"):
            model.transform(pd.DataFrame({"a": values, "b": "x"}))
    assert model.transform(pd.DataFrame({"a": [np.nan], "b": "x"}))["a"].dtype == object


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_categories_keep_their_codes(opened, suffix):
    model = fitted(opened(pd.Categorical(["s", "m"], ["s", "m", "l"]), "parquet"))
    found = model.transform(opened(pd.Categorical(["l", "xl", "s"]), suffix)).load()["a"]
    assert (found.tolist(), found.cat.codes.tolist()) == (["l", "xl", "s"], [2, 3, 0])


def test_views_of_the_new_file_are_kept(opened):
    def upper(frame):
        return frame.assign(b=frame["b"].str.upper())

    model = fitted(opened(["02134"]).map(upper))
    view = oocml.concat([opened([1, 2, 3])[::-2], opened([4])]).map(upper)
    (batch,) = model.transform(oocml.DataLoader(view))
    assert plain(batch) == {"a": ["00003", "00001", "00004"], "b": ["X"] * 3}
    assert plain(view.load())["a"] == [3, 1, 4]


def test_a_file_may_hold_what_a_map_made_in_training(opened):
    model = fitted(opened(["s", "ml"]).map(lambda frame: frame.assign(a=frame["a"].str.len())))
    assert plain(model.transform(opened([2])).load())["a"] == [2]


def zip_model(how, train):
    steps = SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    pipeline = make_pipeline(*steps, SGDClassifier(loss="log_loss"))
    model = oocml.Incremental(pipeline, epochs=2)
    if "search" in how:
        model = oocml.GridSearchCV(pipeline, {"sgdclassifier__alpha": [1e-3]}, cv=2, epochs=2)
    if "nested" in how:
        return oocml.cross_validate_ooc(model, train, cv=2, return_estimator=True)["estimator"][0]
    return model.fit(train)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["incremental", "search", "nested", "nested search"])
def test_zip_codes_and_labels_without_a_leading_zero(tmp_path, how):
    (tmp_path / "train.csv").write_text("zip,y\n" + "02134,01\n10001,10\n94110,20\n" * 40)
    (tmp_path / "new.csv").write_text("zip,y\n94110,20\n10001,10\n")
    train, new = (oocml.open(tmp_path / name, y="y") for name in ("train.csv", "new.csv"))
    model = pickle.loads(pickle.dumps(zip_model(how, train)))
    assert model.predict(new).tolist() == ["20", "10"]
    assert model.predict_proba(oocml.DataLoader(new)).argmax(axis=1).tolist() == [2, 1]
    assert model.score(new) == model.score(new["X"], new["y"]) == 1
    del model._schema  # as in a pickle from before models had one
    assert model.score(train) == 1


def test_a_cache_keeps_both_readings_apart(opened, tmp_path):
    new = opened([10001], cache=tmp_path / "cache")
    for _ in range(2):
        (batch,) = oocml.DataLoader(fitted(opened(["02134"])).transform(new))
        assert plain(batch)["a"] == ["10001"]
        assert plain(next(iter(oocml.DataLoader(new))))["a"] == [10001]
