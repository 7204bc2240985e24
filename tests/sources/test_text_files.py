import bz2
import csv
import gzip
import io
import json
import lzma
import warnings
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oocml
from examples import text_classification
from oocml.sources.filesystem.files import LocalFile
from oocml.sources.tables.text import lines

PLAIN = 'id,price,city,day\n1,1234.5,Zürich,2024-01-31\n2,,"Rio, RJ",2024-02-01\n3,-0.25,NA,\n'
EXPECTED = {
    "id": [1, 2, 3],
    "price": [1234.5, None, -0.25],
    "city": ["Zürich", "Rio, RJ", "NA"],
    "day": [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01"), None],
}
GERMAN = "id;price;city;day\n1;1.234,5;Zürich;31.01.2024\n2;#NV;Rio, RJ;01.02.2024\n3;-0,25;NA;\n"
AMERICAN = (
    'id,price,city,day\n1,"1,234.50",Zürich,1/31/2024\n2,N/A,"Rio, RJ",2/1/2024\n3,−.25,NA,-\n'
)


def plain(frame):
    return {name: [None if pd.isna(v) else v for v in values] for name, values in frame.items()}


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return plain(oocml.open(tmp_path / name, **options).load())

    return read


def zipped(data):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", data)
    return out.getvalue()


SPELLINGS = {
    "plain": PLAIN,
    "german": GERMAN,
    "american": AMERICAN,
    "tabs": GERMAN.replace(";", "\t"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line break": PLAIN.strip(),
    "title": "Sales, by city\n\n" + PLAIN,
    "padded title": "Sales;;;\nMade on:;31.01.2024;;\n;;;\n" + GERMAN,
    "comments": "# one\n# two, three\n" + PLAIN,
    "excel hint": "sep=;\n" + GERMAN,
    "blank rows": PLAIN.replace("\n2", "\n\n,,,\n  \n,\n2") + ",,,\n\n",
    "spaces": PLAIN.replace(",", ", ").replace(",  RJ", ", RJ").replace("id", " id "),
    "last separator": PLAIN.replace("\n", ",\n"),
    "last separator of rows": PLAIN.replace("\n", ",\n").replace("day,", "day"),
    "named months": PLAIN.replace("2024-01-31", '"Jan 31, 2024"').replace("2024-02-01", "1-Feb-24"),
    **{name: PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    **{m.__name__: m.compress(PLAIN.encode()) for m in (gzip, bz2, lzma)},
    "zstd": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "zip": zipped(PLAIN),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_table_however_it_was_saved(read, spelling):
    assert read(SPELLINGS[spelling], "data") == EXPECTED


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["007", "10"], {}, ["007", "10"]),
        (["007", "10"], {"dtype": {"A": "int16"}}, [7, 10]),
        (["0x1F", "10"], {}, ["0x1F", "10"]),
        (["0", "0.5", "+2", "1e3", "-inf"], {}, [0, 0.5, 2, 1000, -np.inf]),
        ([str(2**62 + 1), "NA"], {}, [2**62 + 1, None]),
        ([str(2**64), "1"], {}, [str(2**64), "1"]),
        (["TRUE", "false", ""], {}, [True, False, None]),
        (["NA", "", "null", "x"], {}, ["NA", None, "null", "x"]),
        (["-999", "3"], {"na_values": [-999]}, [None, 3]),
        (["1.234", "2"], {}, [1.234, 2]),
        (["1.234", "2"], {"decimal": ","}, [1234, 2]),
        (["1,234", "2"], {"decimal": ","}, [1.234, 2]),
        (["1,234,567", "1 000"], {}, [1234567, 1000]),
        (["$1,200.50", "($3.00)", "4.5-", "１２"], {}, [1200.5, -3, -4.5, 12]),
        (["12,5 %", "100%"], {}, [0.125, 1]),
        (["(1)", "(2)"], {}, ["(1)", "(2)"]),
        (["01/02/2024"], {"dayfirst": True}, [pd.Timestamp("2024-02-01")]),
        (["1/2/24 12:05 AM"], {"dayfirst": False}, [pd.Timestamp("2024-01-02 00:05")]),
        (["2024/01/02 3:04:05.25 pm -05:30"], {}, [pd.Timestamp("2024-01-02 20:34:05.25Z")]),
        (["2024-01-02T03:04:05.1234567Z"], {}, [pd.Timestamp("2024-01-02 03:04:05.1234567Z")]),
        (["1.2.10", "1.3.11"], {}, ["1.2.10", "1.3.11"]),
    ],
)
def test_cells(read, cells, options, expected):
    text = "a,b\n" + "".join(f'"{cell}",x\n' for cell in cells)
    assert read(text, **options)["a"] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nx,01/02/2024\n", r"'01/02/2024' in row 1 of .*a\.csv.*dayfirst=True"),
        ('a,b\nx,5\nx,"1,234"\n', r"'1,234' in row 2 of .*a\.csv.*decimal="),
        ("a;b\nx;1.234\n", "decimal="),
        ("2019,2020\n5,7\n", "header=True or header=False"),
        ("a,b\n1,2\n\n3\n4,5\n", r"2 fields.*line 4 of .*a\.csv has 1"),
        ('a,b\n1,"x\ny"\n3,4,5\n6,7\n', r"line 4 of .*a\.csv has 3"),
        ("a,b\nx,y,z\nu,v,w\np,q,r\n", "line 2 of .* has 3"),
        ('a,b\n1,"open\n2,x\n', r"line 2 of .*a\.csv.*Close the quote"),
        ('a,b\n1,"open\n2,"closed"\n3,x\n', r"line 2 of .*Close the quote"),
        ("a,b\n1,2\n3,\0\0\n", r"line 3 of .*a\.csv"),
        (b"a,b\n1,\x81\n", r"Line 2 of .*a\.csv.*encoding="),
        (("a,b\n" + "1,é\n" * 20_000).encode() + b"2,\xe9\n", r"Line 20,002 of .*a\.csv"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], r"a\.csv is truncated"),
        ("", r"a\.csv is empty"),
        (",".join(f"c{n}" for n in range(100_001)), "at most 100,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_ambiguous_or_broken_is_refused(read, text, message):
    with pytest.raises((ValueError, OSError), match=message):
        read(text)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Zürich ™", "cp1252"), ("Wrocław", "cp1250"), ("Привет", "cp1251"), ("東京", "euc_jp")],
    ids=ascii,
)
def test_text_that_is_not_unicode_needs_its_encoding(read, name, word, encoding):
    text = f"a,b\n1,{word}\n" if name == "a.csv" else f'\n{{"a": 1, "b": "{word}"}}\n'
    assert read(text.encode(encoding), name, encoding=encoding)["b"] == [word]
    with pytest.raises(
        ValueError, match=f"Line 2 of .*{name}.*Excel on Windows.*encoding='cp1252'"
    ):
        read(text.encode(encoding), name)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["€5", "東京", "x😀", "xy😀😀"], ids=ascii)
@pytest.mark.parametrize("n_rows", [1, 30_000])
def test_unicode_is_read_without_a_word(read, word, encoding, n_rows):
    with warnings.catch_warnings(action="error"):
        found = read(("a,b\n" + f"1,{word}\n" * n_rows).encode(encoding), dtype=str)
    assert found["b"] == [word] * n_rows


def test_other_columns_settle_a_doubt(read):
    found = read("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n")
    assert (found["a"], found["c"]) == ([1234], [pd.Timestamp("2024-02-01")])
    assert read("a,b\nx,01/02/2024\n", X=["a"]) == {"a": ["x"]}


def test_headers(read):
    assert read("5.1,3.5,setosa\n4.9,3.0,setosa\n")["0"] == [5.1, 4.9]
    assert read(",0,1\n0,7,8\n1,9,9\n") == {"0": [7, 9], "1": [8, 9]}
    assert read("5,,\n1.5,2,3\n", header=False)["0"] == [5, 1.5]
    assert read("# a,b\n1,2\n") == {"a": [1], "b": [2]}
    assert read("a,a\n1,2\n") == {"a": [1], "a.1": [2]}
    assert read("a,b\n") == {"a": [], "b": []}
    assert read("word\nx\n\ny\n") == {"word": ["x", "y"]}
    assert read("x,y\nu,v\n1,2\n", skip_rows=1) == {"u": [1], "v": [2]}


def test_other_ways_with_quotes(read):
    assert read('a,b\n1,"say \\"hi\\", go"\n')["b"] == ['say "hi", go']
    assert read('a,b\n1,5" nail\n2,"x\ny"\n')["b"] == ['5" nail', "x\ny"]
    assert read('a\tb\n1\t"Go," he said\n2\t"No\n', "a.tsv")["b"] == ['"Go," he said', '"No']


@pytest.mark.parametrize("sep", ",\t")
def test_stray_spaces_make_no_class(read, sep):
    cells = ["yes", "no"] * 20 + ["yes ", " no", '"yes "', "no\xa0", " ", " unknown"]
    text = f"a{sep}label\n" + "".join(f"1{sep}{cell}\n" for cell in cells)
    assert read(text)["label"] == ["yes", "no"] * 22 + [None, "unknown"]
    assert read(text, na_values="unknown")["label"] == ["yes", "no"] * 22 + [None, None]


def test_what_comes_after_two_megabytes_counts(tmp_path):
    n = 250_000
    rows = "".join(f"{row},,plain\n" for row in range(n))
    (tmp_path / "a.csv").write_bytes(f'a,b,c\n{rows}1.5,late,"café\nau lait"\n'.encode("cp1252"))
    frame = oocml.open(tmp_path / "a.csv", encoding="cp1252").load()
    np.testing.assert_array_equal(frame["a"], [*range(n), 1.5])
    assert plain(frame[-2:][["b", "c"]]) == {"b": [None, "late"], "c": ["plain", "café\nau lait"]}


CELLS = st.text('ab,;"\n\r é', max_size=6).map(lambda text: f"x{text}x")


@pytest.mark.slow
@given(
    st.lists(st.tuples(CELLS, st.integers(-99, 2**60), CELLS), min_size=1, max_size=12),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 40),
)
def test_rows_survive_wherever_blocks_are_cut(tmp_path_factory, rows, quoting, size):
    path = tmp_path_factory.getbasetemp() / f"{abs(hash((tuple(rows), quoting, size)))}.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=quoting).writerows([("a", "b", "c"), *rows])
    pieces = lines._pieces
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_pieces", lambda file, encoding, _: pieces(file, encoding, size))
        frame = oocml.open(path).load()
    assert list(frame.itertuples(index=False, name=None)) == rows


def test_a_row_has_a_limit(read, set_longest_row):
    assert len(read(f'a,b\n1,"{"x" * 5_000_000}"\n')["b"][0]) == 5_000_000
    set_longest_row(1 << 20)
    with pytest.raises(ValueError, match="at most 1 MiB.*line 2 of"):
        read('a,b\n1,"open\n' + "2,x\n" * 1_000_000)


def test_a_long_row_is_not_searched_again_for_each_piece(tmp_path):
    (tmp_path / "a.csv").write_text('"' + "x\n" * 500_000)
    searched = []

    def no_end(block, is_last):
        searched.append(len(block.data))
        return 0

    list(lines.blocks(LocalFile.at(tmp_path / "a.csv"), None, no_end, size=1000))
    assert max(searched) > 1_000_000
    assert sum(searched) < 4_000_000


def test_text_is_not_scanned_until_it_is_needed(tmp_path):
    (tmp_path / "a.csv").write_text("a,Label\n" + "1,2\n" * 100_000 + "3\n")
    loader = oocml.DataLoader(oocml.open(tmp_path / "a.csv", y="label"))
    with pytest.raises(KeyError, match="no column 'b' for y.*'a', 'Label'"):
        oocml.open(tmp_path / "a.csv", y="b")
    with pytest.raises(ValueError, match="line 100,002"):
        len(loader)


def test_files_of_a_folder_share_their_types(tmp_path):
    (tmp_path / "part-10.csv").write_text("b;a\nx;2.5\n")
    (tmp_path / "part-2.csv").write_text("a,b\n1,\n")
    (tmp_path / "README.txt").write_text("notes")
    assert plain(oocml.open(tmp_path).load()) == {"a": [1, 2.5], "b": [None, "x"]}
    (tmp_path / "part-3.csv").write_text("a,c\n1,2\n")
    with pytest.raises(ValueError, match=r"part-3\.csv and .* differ in b, c"):
        len(oocml.open(tmp_path))


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_json_lines(read):
    rows = [
        {"id": 1, "price": 1234.5, "city": "Zürich", "day": "2024-01-31"},
        {"day": "2024-02-01", "id": 2, "price": "N/A", "city": "Rio, RJ"},
        {"id": 3, "price": -0.25, "city": "NA"},
    ]
    text = jsonl(rows).replace("\n", "\r\n\r\n")
    for content in (text, text.encode("utf-16"), gzip.compress(text.encode("utf-8-sig"))):
        assert read(content, "data") == EXPECTED
    odd = [{"a": "5", "b": 2**70, "c": "2024-01-01", "d": "NA"}, {"a": "6", "b": 1, "c": "x"}]
    assert read(jsonl(odd), "a.jsonl", dtype={"a": str}) == {
        "a": ["5", "6"],
        "b": [str(2**70), "1"],
        "c": ["2024-01-01", "x"],
        "d": ["NA", None],
    }


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_marker_of_missing_numbers_in_text_must_be_settled(read, name):
    frame = pd.DataFrame({"age": [31, "NA", 22], "land": ["NO", "IN", "NA"], "y": ["NA", "a", "b"]})
    text = frame.to_csv(index=False) if name == "a.csv" else jsonl(frame.to_dict("records"))
    with pytest.raises(ValueError, match=r"'land'.*na_values=\['NA'\].*dtype=.*too: y"):
        read(text, name)
    assert read(text, name, na_values=["NA"])["land"] == ["NO", "IN", None]
    assert read(text, name, dtype={"land": str, "y": str})["land"] == ["NO", "IN", "NA"]


def test_json_numbers_in_quotes_must_be_settled(read):
    codes = {"zip": ["02134", "10001"], "id": [str(2**60), "7"], "flag": ["true", "false"]}
    text = pd.DataFrame({"a": ["5", "6.5"], **codes}).to_json(orient="records", lines=True)
    with pytest.raises(ValueError, match="'a' of .* holds numbers in quotes.*for text.\n"):
        read(text, "a.jsonl")
    assert read(text, "a.jsonl", dtype={"a": float}) == {"a": [5, 6.5], **codes}


def test_json_types_come_from_the_whole_file(tmp_path):
    early = jsonl([{"n": 1, "v": [1, 2], "o": {"a": 1}, "t": None}]) * 50_000
    late = jsonl([{"n": 0.5, "v": [0.5, 1], "o": {"b": "2024-01-01"}, "t": "x", "new": True}])
    (tmp_path / "a.jsonl").write_text(early + late)
    X, y = oocml.open(tmp_path / "a.jsonl", y="v")[[0, -1]].load()
    assert y.tolist() == [[1, 2], [0.5, 1]]
    assert plain(X) == {
        "n": [1, 0.5],
        "o": [{"a": 1, "b": None}, {"a": None, "b": "2024-01-01"}],
        "t": [None, "x"],
        "new": [None, True],
    }
    assert oocml.open(tmp_path / "a.jsonl", X="n", y="new")[-1] == (0.5, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": \n{"a": 3}\n', r"line 2 of .*a\.jsonl"),
        ('{"a": 1}\nnull\n', "line 2 of"),
        ('{"a": 1}\n{"a": true}\n', "'a' mixes several: see 'true' in row 2"),
        ('{"Age": 1}\n{"age": 2}\n', "some rows have 'Age' and some 'age'"),
        ('{"a": 1, "a": 2}', "line 1 of .*twice"),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "at most 32 deep.*line 1 of"),
        (jsonl({f"k{n}": 1} for n in range(50_000)), "share their keys"),
        ('{"a": [1]}' + " " * 2_100_000 + "\n" * 2_100_000 + '{"a": 2}\n', "one type.*'a'"),
        ("", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_broken_json_lines(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, "a.jsonl")


def test_options_are_checked(read):
    with pytest.raises(TypeError, match="no option 'delimiter'. Did you mean 'sep'"):
        read(PLAIN, delimiter=";")
    for options in ({"sep": "::"}, {"encoding": "x"}, {"decimal": ";"}, {"dtype": "date"}):
        with pytest.raises(ValueError, match=f"{next(iter(options))}.* got"):
            read(PLAIN, **options)


def test_the_example_tells_the_topics(capsys):
    text_classification.main(3000)
    printed = capsys.readouterr().out
    assert "twice': billing" in printed
    assert "again': delivery" in printed
