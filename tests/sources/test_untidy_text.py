"""Text files as people save them give the clean table, or an error that names the cause."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import oocml
from oocml.sources.tables.text import lines
from tests.sources import test_text_files
from tests.sources.test_text_files import jsonl, plain

read = test_text_files.read
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "shop": [f"shop {n}" for n in range(60)],
        "x": RANDOM.normal(size=60).round(4),
        "sales": RANDOM.uniform(0, 900, 60).round(2),
    }
)
CLEAN = TABLE.to_csv(index=False)
DAYS = [f"2024-03-{day:02}" for day in range(1, 21)]


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(lines, "block_bytes", lambda _: 250)


@pytest.fixture
def folder(tmp_path):
    def folder(*texts, suffix="csv", **options):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.{suffix}").write_text(text)
        return plain(oocml.open(tmp_path, **options).load())

    return folder


def with_row(row, at):
    rows = CLEAN.splitlines()
    return "\n".join([*rows[:at], row, *rows[at:]])


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize(
    ("row", "at", "cell"),
    [("s,unknown,1", 50, "unknown"), (",m,EUR", 1, "m")],
)
def test_a_word_among_numbers(read, row, at, cell):
    text = with_row(row, at)
    with pytest.raises(
        ValueError, match=f"'x'.*'{cell}' in row {at} of .*na_values.*dtype.*delete"
    ):
        read(text)
    assert read(text, X=["shop"])["shop"][-1] == "shop 59"
    assert read(text, X=["x"], dtype={"x": str})["x"][at - 1] == cell
    assert read(text, X=["x"], na_values=[cell])["x"][at - 1 : at + 1] == [None, TABLE.x[at - 1]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*["unknown"] * 40, *TABLE.x[:20]], "numbers and also 'unknown' in row 1"),
        ([*DAYS, "pending"], "dates and also 'pending' in row 21"),
        ([*DAYS, "2024-02-30"], "dates .* see '2024-02-30' in row 21"),
        (["13/01/2024", "01/13/2024"], "'01/13/2024' in row 2 .* and '13/01/2024' in row 1"),
        (["2024-01-01T10:00Z", "2024-01-01T10:00"], "dates .*'2024-01-01T10:00' in row 2"),
        (["1.5", "3,5"], "'3,5' in row 2 .* and '1.5' in row 1"),
        (["$1", "2 €"], "numbers of a file must be"),
    ],
    ids=lambda value: ascii(value[-1])[:20],
)
def test_a_column_that_is_nearly_numbers_or_dates(read, cells, message):
    text = "a,b\n" + "".join(f'"{cell}",x\n' for cell in cells)
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, dtype={"a": str})["a"] == list(map(str, cells))


def test_words_with_some_numbers_are_text(read):
    for cells in (["2", "4", "more"] * 20, [*TABLE.shop, *map(str, TABLE.x)]):
        assert read("a,b\n" + "".join(f"{cell},x\n" for cell in cells))["a"] == cells


def test_a_column_with_the_other_decimal_mark(read):
    with pytest.raises(ValueError, match="',' before their decimals.*'b'.*dtype"):
        read("a;b\n1,5;2.5\n")
    assert read("a;b\n1,5;2.5\n", dtype={"b": float}) == {"a": [1.5], "b": [2.5]}


def test_a_repeated_header(read):
    with pytest.raises(ValueError, match="'x' in row 30 of .* repeats it.*na_values.*dtype"):
        read(with_row("shop,x,sales", 30), X=["x"])
    with pytest.raises(ValueError, match=r"row 2 of .*a\.csv repeats it.*dtype=str"):
        read(text := "text,label\ngood,yes\n\ufefftext,label\nbad,no\n")
    assert read(text, dtype=str)["label"] == ["yes", "label", "no"]


X_SUM, SALES = TABLE.x.sum(), TABLE.sales.sum()
TOTALS = {
    "last": (f"{CLEAN}Total,{X_SUM},{SALES}\n", 61),
    "rounded": (f"{CLEAN}TOTAL:,,{SALES:.0f}\n", 61),
    "no label": (f"{CLEAN},{X_SUM:.4f},{SALES:.2f}\n", 61),
    "german": (f"{CLEAN}Gesamt,,{SALES:.2f}\n".replace(",", ";").replace(".", ","), 61),
    "formatted": (f'{CLEAN}Total,,"${SALES:,.2f}"\n', 61),
    "before others": (f"{CLEAN}Total,,{SALES}\nMean,,{SALES / 60}\n\nSource: tills,,\n", 61),
    "subtotals": (f"{with_row(f'All shops,,{SALES}', 30)}\nGrand total,,{SALES}\n", 62),
    "first": (with_row(f"Total,{X_SUM},{SALES}", 1), 1),
}


@pytest.mark.slow
@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("case", TOTALS)
def test_a_row_of_totals_is_refused(read, case):
    text, row = TOTALS[case]
    with pytest.raises(ValueError, match=rf"row {row} of .*a\.csv holds the sums.*Delete"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        f"{CLEAN}Total,0.5,12.5\n",
        "a,b\n1,x\n1,x\n1,x\n3,x\n",
        "a,b\n0,x\n1500.25,x\n0,x\n0,x\n1500.25,x\n",
        "a,b\n" + "".join(f"{2**n},x\n" for n in range(16)),
    ],
    ids=["a shop of that name", "small sums", "two equal amounts", "doubling"],
)
def test_rows_that_resemble_totals_are_data(read, tmp_path, text):
    assert read(text) == plain(pd.read_csv(tmp_path / "a.csv"))


def test_each_file_has_its_own_decimal_mark(folder):
    texts = "a,b\n1.5,1.234\n", 'a,b\n"3,5",1.234\n', "a,b\n7,\n", "a;b\n1.000,25;8\n"
    assert folder(*texts) == {"a": [1.5, 3.5, 7, 1000.25], "b": [1.234, 1234, None, 8]}
    with pytest.raises(ValueError, match=r"'2,500' in row 1 of .*4\.csv.*decimal="):
        folder(*texts, 'a,b\n"2,500",1\n')
    assert folder(decimal=".")["a"] == [1.5, 3.5, 7, 1000.25, 2500]


def test_a_mark_is_not_taken_from_a_file_with_another_separator(folder):
    assert folder("a;b\n3,5;x\n", "a,b\n1.234,x\n")["a"] == [3.5, 1.234]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_each_file_has_its_own_order_of_day_and_month(folder, tmp_path_factory, suffix):
    def file(*days):
        rows = [{"day": day, "n": 1} for day in days]
        return pd.DataFrame(rows).to_csv(index=False) if suffix == "csv" else jsonl(rows)

    texts = file("13/01/2024", "01/02/2024"), file("01/13/2024", "01/02/2024"), file("2024-05-06")
    expected = list(pd.to_datetime(["20240113", "20240201", "20240113", "20240102", "20240506"]))
    cache = tmp_path_factory.mktemp("cache")
    assert folder(*texts, suffix=suffix, cache=cache)["day"] == expected
    assert folder(cache=cache)["day"] == expected
    with pytest.raises(ValueError, match=rf"'03/04/2024' in row 1 of .*3\.{suffix}.*dayfirst"):
        folder(*texts, file("03/04/2024"), suffix=suffix)
    assert folder(dayfirst=True)["day"] == [*expected, pd.Timestamp("2024-04-03")]


def test_headers_that_differ_in_case(folder):
    assert folder("Age,y\n1,a\n", "Y,AGE\nb,2\n") == {"Age": [1, 2], "y": ["a", "b"]}


def test_columns_of_parquet_files_that_differ_in_case(tmp_path):
    pd.DataFrame({"Age": [1], "x": [2], "X": [3]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"age": [4], "x": [5], "X": [6]}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(ValueError, match="'Age' and others 'age'.*concat"):
        oocml.open(tmp_path).load()
    assert plain(oocml.open(tmp_path, X=["x", "X"]).load()) == {"x": [2, 5], "X": [3, 6]}
    files = sorted(tmp_path.iterdir())
    renamed = [oocml.open(file).map(lambda f: f.rename(columns={"Age": "age"})) for file in files]
    assert oocml.concat(renamed).load()["age"].tolist() == [1, 4]


@pytest.mark.slow
@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("sep", "\t,")
@pytest.mark.parametrize("last", [13, 40])
@pytest.mark.parametrize("closing", ["shop", "x"])
def test_stray_quotes_do_not_swallow_rows(read, sep, last, closing):
    table = TABLE.astype(str)
    table.loc[10, "shop"], table.loc[last, closing] = '"Best shop', '5"'
    text = "".join(sep.join(row) + "\n" for row in [table.columns, *table.to_numpy()])
    with pytest.raises(ValueError, match=r"line 12 of .*a\.csv.*quoted=False"):
        read(text)
    assert read(text, quoted=False, dtype=str) == plain(table)


def test_cells_of_several_lines_stay_whole(tmp_path):
    texts = ["Flat\n12, Main St", "def f():\n\ta\n\tb", "Hello\nAnn, hi\nBob, bye"]
    for table in (
        pd.DataFrame({"id": [1, 2, 3], "text": texts}),
        pd.DataFrame({"k": "a", "text": texts}),
    ):
        for sep in "\t,":
            table.to_csv(tmp_path / "a.csv", sep=sep, index=False)
            assert_frame_equal(oocml.open(tmp_path / "a.csv").load(), table, check_dtype=False)


ROWS = TABLE.to_dict("records")
DOCUMENTS = {
    "data": json.dumps({"total": 60, "data": ROWS}) + "\n",
    "indented": json.dumps({"data": ROWS}, indent=1),
    **{orient: TABLE.to_json(orient=orient) for orient in ("columns", "records", "split", "table")},
}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a"])
@pytest.mark.parametrize("form", DOCUMENTS)
def test_a_json_document_is_refused(read, name, form):
    with pytest.raises(ValueError, match="is .*JSON (document|array).*lines=True"):
        read(DOCUMENTS[form], name)


def test_a_lone_line_of_json(read):
    for text in (TABLE.to_json(orient="index"), json.dumps(TABLE.to_dict("list"))):
        with pytest.raises(ValueError, match="one JSON document.*single row.*jsonl"):
            read(text, "a.json")
    assert read('{"a": 1, "b": "x"}', "a.json") == {"a": [1], "b": ["x"]}
    assert read('{"turns": [{"a": 1}], "b": "x"}\n', "a.jsonl", X=["b"]) == {"b": ["x"]}


def test_a_json_array_that_is_longer_than_a_row_may_be(read, set_longest_row):
    set_longest_row(1 << 16)
    with pytest.raises(ValueError, match="JSON array.*lines=True"):
        read(json.dumps(ROWS * 100), "a.json")


def test_other_formats_are_named(read, tmp_path):
    orc = pytest.importorskip("pyarrow.orc")
    dataset = pytest.importorskip("pyarrow.dataset")
    TABLE.to_orc(path := tmp_path / "a.orc")
    with pytest.raises(ValueError, match="an ORC file"):
        oocml.open(path)
    rows = oocml.from_batches(dataset.dataset(path, format="orc")).load()
    assert plain(rows) == orc.read_table(path).to_pydict()
    assert read("ORCID,a\nx,1\n") == {"ORCID": ["x"], "a": [1]}
    starts = {b"Obj\x01\x04": "Avro", b"CDF\x01\0": "netCDF 3", b"% a\n@RELATION b": "ARFF"}
    for start, name in {**starts, b"\xe9\x81\0\x01\x02": "a format that"}.items():
        with pytest.raises(ValueError, match=name):
            read(start, "data")


def test_a_title_that_starts_with_total_is_no_row_of_totals(tmp_path):
    rows = ["Alien,1979,8.5,1", "Heat,1995,8.3,0", "Jaws,1975,8.1,1", "Total Recall,1990,7.5,2"]
    (path := tmp_path / "films.csv").write_text("\n".join(["title,year,rating,oscars", *rows]))
    assert oocml.open(path, y="oscars")["y"].load().tolist() == [1, 0, 1, 2]
