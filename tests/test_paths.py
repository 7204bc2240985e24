"""Folders, globs and URLs that need no server."""

import uuid

import fsspec
import pandas as pd
import pytest

import oocml

MARKERS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-a.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    if request.param == "local":
        yield str(tmp_path)
    else:
        yield (url := f"memory://{uuid.uuid4().hex}")
        fsspec.filesystem("memory").rm(url, recursive=True)


def write(url, data):
    with fsspec.open(url, "wb") as stream:
        stream.write(data)


def parquet(*values):
    return pd.DataFrame({"a": values}).to_parquet()


@pytest.mark.parametrize("kind", MARKERS)
def test_a_table_with_deleted_rows_is_refused_however_it_is_reached(root, kind):
    write(f"{root}/lake/t/{MARKERS[kind]}", b"{}")
    write(f"{root}/lake/t/data/k=1/old.parquet", parquet(1, 2))
    write(f"{root}/lake/t/data/k=1/new.parquet", parquet(1))
    for path in ("", "/t", "/t/data/k=1", "/t/data/*/*.parquet", "/**/*.parquet", "/*", "/t/*"):
        with pytest.raises(ValueError, match=f"lake/t is a table in the {kind}.*own library"):
            oocml.open(f"{root}/lake{path}")
    assert oocml.open([f"{root}/lake/t/data/k=1/new.parquet"], X="a").load().tolist() == [1]


def test_folders_beside_a_table_are_read(tmp_path):
    write(f"{tmp_path}/t/{MARKERS['Delta']}", b"{}")
    write(f"{tmp_path}/plain/metadata/notes.json", b"{}")
    write(f"{tmp_path}/plain/data/a.parquet", parquet(1, 2))
    for path in ("plain", "t/../plain"):
        assert oocml.open(tmp_path / path, X="a").load().tolist() == [1, 2]
