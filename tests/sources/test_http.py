"""HTTP addresses, against a web server of the tests' own on the loopback interface."""

import itertools
import pickle
import threading
import traceback

import numpy as np
import pandas as pd
import pytest
import zarr
from werkzeug.serving import make_server
from werkzeug.utils import redirect, send_file
from werkzeug.wrappers import Request, Response

import oocml
from tests.sources.test_webdataset import write_shard

VALUES = np.arange(40.0).reshape(20, 2)
PAGE = '<!DOCTYPE html>\n<html><a href="a.npy">a.npy</a></html>\n'


class Server:
    """Serves a folder, and `get?id=name` as the file of that name, with no version."""

    def __init__(self, folder):
        self.folder, self.faults, self.folder_status = folder, iter(()), 200
        self.http = make_server("127.0.0.1", 0, Request.application(self.reply), threaded=True)
        self.url = f"http://127.0.0.1:{self.http.server_port}"

    def reply(self, request):
        path = self.folder / request.args.get("id", request.path.strip("/"))
        if status := next(self.faults, None) or (not path.exists() and 404):
            return Response(status=status)
        if path.is_file():
            reply = send_file(path, request.environ, etag=False)
            del reply.headers["Last-Modified"]
            if path.suffix == ".php":
                reply.mimetype = "text/html"
            return reply
        if self.folder_status == 200 and not request.path.endswith("/"):
            return redirect(f"{request.path}/")
        return Response(PAGE, self.folder_status, mimetype="text/html")


@pytest.fixture
def server(tmp_path, retry_at_once):
    np.save(tmp_path / "a.npy", VALUES)
    server = Server(tmp_path)
    threading.Thread(target=server.http.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.http.shutdown()


@pytest.mark.parametrize("n_good", range(3))
def test_a_busy_server_is_asked_again(server, n_good):
    view = oocml.open(f"{server.url}/a.npy")
    server.faults = iter([None] * n_good + [503, 503])
    np.testing.assert_array_equal(view.load(), VALUES)


@pytest.mark.parametrize(
    ("status", "kind"), [(403, PermissionError), (404, FileNotFoundError), (503, ConnectionError)]
)
def test_a_lasting_fault_has_its_own_error(server, status, kind):
    url = f"{server.url}/a.npy?token=dummy-secret"
    view = oocml.open(url)
    server.faults = itertools.repeat(status)
    for read in (view.load, lambda: oocml.open(url)):
        with pytest.raises(kind, match=r"a\.npy") as caught:
            read()
        assert "dummy-secret" not in str(traceback.format_exception(caught.value))


@pytest.mark.parametrize("form", ["tar", "parquet", "npy", "csv"])
def test_files_that_differ_in_their_query_alone(server, tmp_path, form):
    for n in (1, 2, 3):
        path, frame = tmp_path / f"{n}.{form}", pd.DataFrame({"cls": [n, n]})
        if form == "tar":
            write_shard(path, {key: {"cls": b"%d" % n} for key in "ab"})
        elif form == "npy":
            np.save(path, frame.to_records(index=False))
        else:
            getattr(frame, f"to_{form}")(path, index=False)
    urls = [f"{server.url}/get?id={n}.{form}" for n in (1, 2, 3)]
    view = pickle.loads(pickle.dumps(oocml.open(urls, X="cls")))
    assert view.load().tolist() == [1, 1, 2, 2, 3, 3]
    leaves = [list(oocml.open(url, X="cls")._source.walk())[-1] for url in urls]
    assert len({leaf.identity for leaf in leaves}) == 3  # or purging would mix up their rows
    assert "id=" not in str([view, *leaves, leaves[0].origin])


@pytest.mark.slow
@pytest.mark.parametrize("folder_status", [200, 403, 404])
@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_store(server, tmp_path, version, folder_status):
    server.folder_status = folder_status
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=version)
    X = group.create_array("X", data=VALUES, chunks=(8, 2))
    for values in (VALUES, -VALUES):  # the cache must not hide a change of the chunks
        X[:] = values
        view = oocml.open(f"{server.url}/a.zarr/", X="X", cache=tmp_path / "cache")
        np.testing.assert_array_equal(np.concatenate(list(oocml.DataLoader(view))), values)
    np.testing.assert_array_equal(oocml.open(f"{server.url}/a.zarr/X").load(), -VALUES)


def test_folders_and_pages_are_refused(server, tmp_path):
    (tmp_path / "parts").mkdir()
    for path in ("", "/parts", "/parts/"):
        with pytest.raises(ValueError, match="cannot be listed over HTTP.*list of the URLs"):
            oocml.open(server.url + path)
    (tmp_path / "login.php").write_text(PAGE)
    with pytest.raises(ValueError, match="a web page"):
        oocml.open(f"{server.url}/login.php")
    (tmp_path / "export.php").write_text("a,b\n1,2\n")
    assert oocml.open(f"{server.url}/export.php").load().to_dict("list") == {"a": [1], "b": [2]}
