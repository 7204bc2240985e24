"""What a killed run leaves is removed by the next, and nothing else is."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import oocml

# It stops with XGBoost's pages in scratch, or with predictions there and half of a file.
PROGRAM = """
import sys, threading, numpy as np, oocml, xgboost
from sklearn.naive_bayes import GaussianNB
from oocml.sources.staging import scratch

def stop(*_, **__):
    print(flush=True)
    threading.Event().wait()

scratch.flush_to_disk = xgboost.train = stop
X = np.random.default_rng(0).normal(size=(20_000, 20))
loader = oocml.DataLoader((X, X[:, 0] > 0), memory="300kB", scratch="scratch")
model = oocml.Incremental(GaussianNB()).fit(loader)
threading.Thread(target=model.predict, args=[loader], kwargs={"out": "out/p.npy"}).start()
oocml.Incremental(xgboost.XGBClassifier()).fit(loader)
"""


@pytest.mark.slow
def test_the_next_run_removes_what_a_killed_one_left(tmp_path):
    scratch, out = tmp_path / "scratch", tmp_path / "out"
    mine = [scratch / "oocml-notes" / "lock", out / ".p.npy.0123abcd.part"]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.touch()

    def run_and_list():
        loader = oocml.DataLoader((np.eye(4), np.arange(4) % 2), scratch=scratch)
        model = oocml.Incremental(GaussianNB()).fit(loader)
        in_scratch = set(scratch.iterdir()) - {mine[0].parent}
        model.predict(loader, out=out / "other.npy").unlink()
        return len(in_scratch), len(set(out.iterdir()) - {mine[1]})

    command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}\n{PROGRAM}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.read(2) == b"\n\n"
            assert run_and_list() == (2, 1)
        finally:
            other.kill()
    assert run_and_list() == (0, 0)
    assert all(path.exists() for path in mine)
