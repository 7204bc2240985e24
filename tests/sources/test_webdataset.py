import io
import json
import os
import pickle
import tarfile

import numpy as np
import pytest

import oocml


def sample(number):
    np.save(array := io.BytesIO(), np.full(3, number))
    return {
        "image.npy": array.getvalue(),
        "cls": b"%d\n" % number,
        "txt": f"é{number}".encode(),
        "json": json.dumps({"n": number}).encode(),
        "pkl": pickle.dumps(number),
    }


def write_shard(path, samples):
    with tarfile.open(path, "w") as archive:
        for key, fields in samples.items():
            for field, data in fields.items():
                member = tarfile.TarInfo(f"v1.0/{key}.{field}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path


@pytest.fixture
def shards(tmp_path):
    for shard, numbers in ((10, range(4, 9)), (2, range(4))):
        write_shard(tmp_path / f"shard-{shard}.tar", {n: sample(n) for n in numbers})
    return tmp_path


def test_fields_are_named_by_extension(shards):
    batch = pickle.loads(pickle.dumps(oocml.open(shards)[[7, 2, 7, -1]])).load()
    assert batch["image.npy"].tolist() == [[n] * 3 for n in (7, 2, 7, 8)]
    assert batch["cls"].tolist() == batch["json"]["n"].tolist() == [7, 2, 7, 8]
    assert batch["txt"][:2] == ["é7", "é2"]
    assert batch["pkl"][0] == pickle.dumps(7)
    assert len(list(shards.iterdir())) == 2


def test_roles_and_a_decoder(shards):
    def decode(field, data):
        return np.array([len(data), data[-1]]) if field == "txt" else None

    view = oocml.open(shards / "*.tar", X="txt", y="cls", decode=decode)
    (batch,) = oocml.DataLoader(view, shuffle=True)
    assert sorted(batch.y) == list(range(9))
    assert batch.X.tolist() == [[3, ord(str(n))] for n in batch.y]


def test_bad_shards(tmp_path):
    path = write_shard(tmp_path / "a.tar", {0: sample(0), 1: {"txt": b"x", "cls": b"1"}})
    assert len(oocml.open(path, X="txt", y="cls")) == 2
    with pytest.raises(ValueError, match=r"'v1\.0/1' in .*a\.tar has no 'image\.npy'"):
        oocml.open(path)
    for size in (2048, 1030, 600):  # between members, in a header, in data
        os.truncate(path, size)
        with pytest.raises(OSError, match=r"a\.tar is truncated or corrupt at byte"):
            oocml.open(path)
    np.save(objects := io.BytesIO(), np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle=False(?s:.*)npy at byte 512 of"):
        oocml.open(write_shard(path, {0: {"npy": objects.getvalue()}})).load()
    with tarfile.open(tmp_path / "b.tar.gz", "w:gz"), pytest.raises(ValueError, match="Decompress"):
        oocml.open(tmp_path / "b.tar.gz")


def test_a_shard_that_is_listed_twice_is_read_twice(shards):
    view = oocml.open([shards / "shard-2.tar"] * 2, X="cls")
    assert view.load().tolist() == [0, 1, 2, 3] * 2
