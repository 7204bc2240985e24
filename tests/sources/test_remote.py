"""URLs, against an S3 server of the tests' own on the loopback interface."""

import gc
import itertools
import json
import logging
import pickle
import threading
import traceback

import h5py
import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import oocml
from oocml.sources.filesystem import remote
from tests.doubles import blobs, scaled_sgd, write_hdf5

KEY, SECRET = "dummy-key-id", "dummy-secret-value"
NAMES = ["a.parquet", "parts", "a.csv.gz", "a.h5", "z.h5", "lzf.h5", "a.zarr"]


class Server:
    """moto, behind a layer that counts the bytes of replies and can spoil some."""

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.faults, self.n_spoiled, self.n_bytes = iter(()), 0, 0
        self.http = make_server("127.0.0.1", 0, self, threaded=True)
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        self.options = {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": self.url,
            "client_kwargs": {"region_name": "eu-west-1"},
            "config_kwargs": {"retries": {"total_max_attempts": 1}, "proxies": {}},
        }

    def __call__(self, request, start_response):
        fault = next(self.faults, None)
        self.n_spoiled += bool(fault)
        if fault == "drop":
            request["werkzeug.socket"].shutdown(2)
            raise ConnectionError
        if fault and fault != "cut":
            start_response(fault, [("Content-Type", "application/xml")])
            code = "AccessDenied" if "403" in fault else "InternalError"
            body = f"<Error><Code>{code}</Code><Message>{KEY}</Message></Error>".encode()
            return [b"" if request["REQUEST_METHOD"] == "HEAD" else body]
        body = b"".join(self.moto(request, start_response))
        self.n_bytes += len(body)
        return [body[: len(body) // 2] if fault else body]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    X, y = blobs(6000, 20)
    frame = pd.DataFrame(X).add_prefix("c").assign(y=y)
    frame.to_parquet(folder / "a.parquet", row_group_size=1000)
    frame.to_parquet(folder / "parts", partition_cols=["y"])
    frame.to_csv(folder / "a.csv.gz", index=False)
    for name, filters in (("a", None), ("z", "gzip"), ("lzf", "lzf")):
        write_hdf5(folder / f"{name}.h5", {"compression": filters}, X=X, y=y)
    group = zarr.create_group(folder / "a.zarr")
    group.create_array("X", data=X, chunks=(2000, 20))
    group.create_array("y", data=y)
    return folder


@pytest.fixture(scope="module")
def running(folder):
    server = Server()
    threading.Thread(target=server.http.serve_forever, daemon=True).start()
    files = s3fs.S3FileSystem(**server.options)
    files.mkdir("bucket")
    files.put(f"{folder}/", "bucket/", recursive=True)
    yield server
    server.http.shutdown()


@pytest.fixture
def server(running, monkeypatch, retry_at_once):
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)  # so that the retries are ours
    running.faults, running.n_spoiled, running.n_bytes = iter(()), 0, 0
    return running


def scores(path, **options):
    loader = oocml.DataLoader(oocml.open(path, y="y", **options), memory="2MB")
    return oocml.cross_validate_ooc(scaled_sgd(), loader, cv=2, epochs=1)["test_score"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_lost_replies_change_nothing(server, folder, name):
    faults = [None] * 30
    faults[2::10] = "drop", "500 Oops", "cut"
    server.faults = itertools.cycle(faults)
    assert scores(f"s3://bucket/{name}", storage_options=server.options) == scores(folder / name)
    assert server.n_spoiled


@pytest.mark.parametrize("name", ["a.parquet", "a.h5", "a.zarr"])
def test_only_the_ranges_needed_are_read(server, folder, name):
    view = oocml.open(f"s3://bucket/{name}", y="y", storage_options=server.options)
    found = pickle.loads(pickle.dumps(view))[5000:5003].load()
    np.testing.assert_array_equal(found.X, oocml.open(folder / name, y="y")[5000:5003].load().X)
    assert server.n_bytes < 0.5 * view["X"].load().__array__().nbytes


def test_a_glob_and_a_change(server):
    files = s3fs.S3FileSystem(**server.options)
    files.pipe({"bucket/new/p10.csv": b"a\n2\n", "bucket/new/p2.csv": b"a\n1\n"})
    view = oocml.open("s3://bucket/new/p*.csv", storage_options=server.options)
    assert view.load()["a"].tolist() == [1, 2]
    files.pipe("bucket/new/p2.csv", b"a\n3\n")
    with pytest.raises(OSError, match=r"s3://bucket/new/p2\.csv was changed"):
        view.load()
    with pytest.raises(FileNotFoundError, match=r"s3://bucket/nowhere\.csv"):
        oocml.open("s3://bucket/nowhere.csv", storage_options=server.options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.parquet", "z.h5", "a.zarr", "a.csv.gz"])
@pytest.mark.parametrize(
    ("fault", "kind"), [("500 Oops", ConnectionError), ("403 No", PermissionError)]
)
def test_retries_end_and_no_text_holds_a_credential(server, caplog, name, fault, kind):
    caplog.set_level(logging.INFO)
    view = oocml.open(f"s3://bucket/{name}", y="y", storage_options=server.options)
    leaves = [node for node in view._source.walk() if not node.children]
    texts = [repr(oocml.DataLoader(view)), json.dumps([leaf.origin for leaf in leaves])]
    server.faults = itertools.repeat(fault)
    with pytest.raises(kind, match=f"s3://bucket/{name}") as caught:
        view.load()
    assert server.n_spoiled < 40
    texts += [*traceback.format_exception(caught.value), repr(leaves[0].store.files), caplog.text]
    assert KEY not in str(texts)
    assert SECRET not in str(texts)


@pytest.mark.parametrize("name", ["z.h5", "lzf.h5"])
def test_no_garbage_is_collected_while_h5py_waits_for_a_reply(server, monkeypatch, name):
    """Freeing an h5py object in the I/O thread would wait for h5py's lock for ever."""
    could_collect, read = [], remote.RemoteDisk.read

    def watched(*arguments):
        if h5py._objects.phil._is_owned():
            could_collect.append(gc.isenabled())
        return read(*arguments)

    monkeypatch.setattr(remote.RemoteDisk, "read", watched)
    view = oocml.open(f"s3://bucket/{name}", y="y", storage_options=server.options)
    view.load()
    server.faults = itertools.repeat("403 No")
    with pytest.raises(PermissionError):
        view.load()
    assert set(could_collect) == {False}
    assert gc.isenabled()


def test_credentials_in_a_url_are_left_out(server):
    files = s3fs.S3FileSystem(**server.options)
    files.chmod("bucket/a.h5", "public-read")
    view = oocml.open(f"{server.url}/bucket/a.h5?token={SECRET}", y="y")
    assert view["X"]._source.origin["files"][0]["path"] == f"{server.url}/bucket/a.h5"
    assert len(view[:3].load().X) == 3
    server.faults = itertools.repeat("500 Oops")
    with pytest.raises(OSError, match=r"a\.h5") as caught:
        view.load()
    assert SECRET not in str([view, traceback.format_exception(caught.value)])
    assert remote.without_credentials("sftp://me:p@ss@host/a") == "sftp://host/a"


@pytest.mark.slow
def test_a_checkpoint_holds_no_credential(server, tmp_path):
    view = oocml.open("s3://bucket/a.parquet", y="y", storage_options=server.options)
    grid = {"sgdclassifier__alpha": [0.1, 0.01]}
    oocml.GridSearchCV(scaled_sgd(), grid, cv=2, epochs=1, checkpoint=tmp_path / "kept").fit(view)
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert kept
    assert KEY.encode() not in kept
    assert SECRET.encode() not in kept
