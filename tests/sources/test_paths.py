"""Folders, globs and URLs that need no server."""

import re
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.naive_bayes import GaussianNB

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
    write(f"{root}/plain.parquet", parquet(3))
    files = [f"{root}/lake/t/data/k=1/{name}.parquet" for name in ("old", "new")]
    for named in (files, files[0], [f"{root}/plain.parquet", files[1]]):
        with pytest.raises(ValueError, match=f"lake/t is a table in the {kind}.*own library"):
            oocml.open(named)


def test_folders_beside_a_table_are_read(tmp_path):
    write(f"{tmp_path}/t/{MARKERS['Delta']}", b"{}")
    write(f"{tmp_path}/plain/metadata/notes.json", b"{}")
    write(f"{tmp_path}/plain/data/a.parquet", parquet(1, 2))
    for path in ("plain", "t/../plain"):
        assert oocml.open(tmp_path / path, X="a").load().tolist() == [1, 2]


@pytest.mark.parametrize("path", ["", "/*.parquet"])
def test_listed_files_are_read_until_they_change(root, path):
    write(f"{root}/1.parquet", parquet(1, 2))
    write(f"{root}/2.parquet", parquet(3))
    view = oocml.open(root + path, X="a")
    assert view.load().tolist() == [1, 2, 3]
    write(f"{root}/2.parquet", parquet(4, 5))
    with pytest.raises(OSError, match=r"2\.parquet was changed"):
        view.load()


def test_a_file_url_is_decoded(tmp_path):
    for value, name in enumerate(["a b", "a%20b", "c%20d"]):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "x.npy", [value])
        url = (tmp_path / name).as_uri()
        for each in (f"{url}/x.npy", f"{url}/*.npy", url.replace("//", "//localhost", 1)):
            assert oocml.open(each).load().tolist() == [value]
    assert oocml.open(f"file://{tmp_path}/c%20d/*.npy").load().tolist() == [2]


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "tiff", "bmp", "webp"])
def test_images_are_refused_with_a_pointer_to_the_recipe(tmp_path, suffix):
    Image.new("RGB", (4, 4)).save(tmp_path / f"1.{suffix}")
    with pytest.raises(ValueError, match='an image.*"A folder of images"'):
        oocml.open(tmp_path)


def test_the_recipe_for_images(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/loaders.md").read_text()
    recipe = re.search(r"# A folder of images\n.*?```py\n(.*?)```", manual, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    for name, shade in (("cat", 0), ("dog", 200)):
        Path("images", name).mkdir(parents=True)
        for n in range(6):
            Image.new("L", (5 + n, 9), shade + n).save(f"images/{name}/{n}.png")
    exec(recipe, names := {})
    np.testing.assert_allclose(names["images"][7]["X"], np.full((32, 32, 3), 201 / 255))
    assert names["images"][7]["y"] == "dog"
    assert oocml.cross_val_score_ooc(GaussianNB(), names["rows"], cv=2).tolist() == [1, 1]
