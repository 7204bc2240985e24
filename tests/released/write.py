"""Has the newest release write the files that tests/compatibility/test_release_*.py open.

Add its commit to `RELEASES`, and run this from a checkout of it, so that its oocml is imported:

    git worktree add ../release 5c49ed6
    tests=$PWD/tests; cd ../release; PYTHONPATH=$tests python -m released.write

The files of earlier releases are never written again. It imports the release's internals inside
functions, since pytest imports this file too.
"""

import dataclasses
import inspect
import io
import json
import pickle
import shutil
import subprocess
import tarfile
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import oocml
from oocml.callbacks import History

from . import LIBRARIES, RELEASES, cases, folder_of, set_times, version_of
from . import WRITTEN_IN as FOLDER

STORED = folder_of(RELEASES[-1])
DATA = FOLDER / "data"
X, y, target = cases.numbers(600, 4)
ROWS = cases.table(12)
ROOM = 3500  # bytes, for some of the crowded search's models


def write_data():
    import anndata
    import zarr

    (DATA / "parts").mkdir(parents=True)
    for name, n, options in [
        ("train.h5", 600, {}),
        ("plain.h5", 12, {}),
        ("gzip.h5", 12, {"compression": "gzip"}),
    ]:
        with h5py.File(DATA / name, "w") as file:
            file.create_dataset("X", data=X[:n], **options)
            file.create_dataset("y", data=y[:n], **options)
    cases.table(1200).to_parquet(DATA / "train.parquet", row_group_size=100)
    np.save(DATA / "ids.npy", np.arange(5000, dtype=np.int16))
    np.save(DATA / "rows.npy", X[:12])
    np.savez_compressed(DATA / "rows.npz", X=X[:12], y=y[:12])
    zarr.save_group(str(DATA / "rows.zarr"), X=X[:12], y=y[:12])
    ROWS.astype({"city": "category"}).to_parquet(DATA / "rows.parquet", row_group_size=5)
    ROWS.to_feather(DATA / "rows.arrow")
    ROWS.to_csv(DATA / "rows.csv", index=False)
    ROWS.to_json(DATA / "rows.jsonl", orient="records", lines=True)
    for number in range(2):
        ROWS[number::2].to_parquet(DATA / f"parts/{number}.parquet", index=False)
    with tarfile.open(DATA / "shard.tar", "w") as shard:
        for row in range(12):
            add(shard, f"{row}.txt", ROWS["text"][row].encode())
            add(shard, f"{row}.cls", str(y[row]).encode())
    positive = sparse.csr_matrix(X[:12].clip(0))
    with pd.option_context("future.infer_string", False):  # anndata does not write Arrow's text
        cells = pd.DataFrame({"kind": pd.Categorical(ROWS["city"].tolist())}, list("abcdefghijkl"))
        anndata.AnnData(positive, cells).write_h5ad(DATA / "cells.h5ad")
    sparse.save_npz(DATA / "sparse.npz", positive)
    dump_svmlight_file(positive, y[:12], str(DATA / "rows.svm"))
    np.save(DATA / "fortran.npy", np.asfortranarray(X[:12]))
    with h5py.File(DATA / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((12, 4), float)
        layout[:] = h5py.VirtualSource("plain.h5", "X", (12, 4))
        file.create_virtual_dataset("X", layout)
    text = "Preise\n\nort;preis;tag\nKöln;1.234,5;31.01.2024\nZürich;2,5;01.02.2024\n"
    (DATA / "excel.csv").write_text(text, encoding="cp1252")
    set_times(FOLDER)


def add(archive, name, content):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def views():
    def arrays(name):
        return oocml.open(DATA / name, X="X", y="y")

    def columns(name):
        return oocml.open(DATA / name, y="label")

    view, npy = arrays("plain.h5"), oocml.open(DATA / "rows.npy")
    loader = oocml.DataLoader(view, batch_size=5, shuffle=True, random_state=3)
    days = pd.date_range("2024-03-25", periods=12, tz="Europe/Oslo")
    timed = ROWS[["a", "b"]].assign(label=np.arange(12) // 6, day=days)
    return {
        "npy": npy,
        "npz": arrays("rows.npz"),
        "hdf5": view,
        "hdf5 gzip": arrays("gzip.h5"),
        "zarr": arrays("rows.zarr"),
        "parquet": columns("rows.parquet"),
        "arrow": columns("rows.arrow"),
        "csv": columns("rows.csv"),
        "json lines": columns("rows.jsonl"),
        "webdataset": oocml.open(DATA / "shard.tar", X="txt", y="cls"),
        "folder": columns("parts"),
        "arrays": oocml.ObsView((X[:12], y[:12])),
        "frame": oocml.ObsView({"X": ROWS[["a", "b", "city"]], "y": ROWS["label"]}),
        "sparse": oocml.ObsView(sparse.csr_matrix(X[:12].clip(0))),
        "list": oocml.ObsView(list(X[:12])),
        "field": view["y"],
        "sliced": view[10:1:-2],
        "indexed": view[[7, 0, 7, -1]],
        "mapped": view.map(np.negative, on="X"),
        "filtered": view.filter(np.logical_not, on="y"),
        "flattened": oocml.ObsView(X[:12].reshape(12, 2, 2)).flatten(),
        "concatenated": oocml.concat([view[:3], arrays("gzip.h5")]),
        "oversampled": oocml.oversample(view[:11]),
        "windowed": oocml.sliding_window(npy, 3, stride=2, horizon=1),
        "loader": loader,
        "subloader": loader[[9, 2, 4, 4, 0, 11]],
        "h5ad": oocml.open(DATA / "cells.h5ad", y="obs/kind"),
        "sparse npz": oocml.open(DATA / "sparse.npz"),
        "svmlight": oocml.open(DATA / "rows.svm"),
        "fortran": oocml.open(DATA / "fortran.npy"),
        "virtual": oocml.open(DATA / "virtual.h5", X="X"),
        "remote": oocml.open(f"local://{DATA}/rows.parquet", y="label"),
        "arrow table": oocml.ObsView(pa.Table.from_pandas(ROWS)),
        "dropped": oocml.open(DATA / "rows.parquet", y="label", drop="text"),
        "categories": oocml.open(DATA / "rows.csv", dtype={"city": "category"}),
        "windows 1252": oocml.open(DATA / "excel.csv"),
        "timed windows": oocml.sliding_window(
            timed, 2, horizon=1, target="a", series="label", time="day", known="b"
        ),
    }


def splitters():
    return {
        "Holdout": oocml.Holdout(test_size=0.3, stratify=True),
        "KFold": oocml.KFold(3, shuffle=True, random_state=1),
        "StratifiedKFold": oocml.StratifiedKFold(3),
        "TimeSeriesSplit": oocml.TimeSeriesSplit(3, gap=1),
        "HashKFold": oocml.HashKFold(3, random_state=2),
        "WalkForward": oocml.WalkForward(3, test_size=4, gap=1),
    }


def models():
    from torch import nn

    loader = cases.search_data("sgd", FOLDER)
    searches = ["sgd", "randomized", "halving", "halving random", "hyperband"]
    incremental = oocml.Incremental(
        cases.scaled(cases.sgd()), epochs=2, callbacks=[History(every=2)]
    )
    classifier = oocml.torch.TorchClassifier(module__hidden=4, device="cpu")
    regressor = oocml.torch.TorchRegressor(nn.Linear(4, 1), device="cpu")
    csv = oocml.open(DATA / "rows.csv", X=["a", "b", "city"], y="label")
    kinds = ["ridge", "logistic", "histogram", "forest", "subsampled", "calibrated", "stacked"]
    return {
        "incremental": incremental.fit(loader),
        "from csv": oocml.Incremental(make_pipeline(cases.by_columns(), Ridge())).fit(csv),
        "subsampled": oocml.Subsampled(cases.logistic(), n_rows=100, random_state=0).fit(loader),
        "channels": oocml.Incremental(make_pipeline(oocml.ChannelScaler(), Ridge())).fit(loader),
        **{f"search {name}": cases.search(name).fit(loader) for name in kinds},
        **{f"search {name}": cases.search(name).fit(loader) for name in searches},
        "search own score": cases.search("halving").set_params(scoring=None).fit(loader),
        "torch classifier": classifier.fit(X, y),
        "torch regressor": regressor.fit(X, target),
    }


def write_pickles():
    """Each object is pickled after use, when it holds all that it has worked out."""

    def keep(objects, answer):
        answers = {name: answer(each) for name, each in objects.items()}
        for name, each in objects.items():
            (FOLDER / f"pickles/{name}.pickle").write_bytes(pickle.dumps(each))
        return answers

    (FOLDER / "pickles").mkdir()
    options = {"cv": 2, "epochs": 1, "return_estimator": True, "return_indices": True}
    result = oocml.cross_validate_ooc(cases.sgd(), X, y, callbacks=[History()], **options)
    comparison = oocml.compare_ooc({"sgd": cases.sgd(), "logistic": cases.logistic()}, X, y, cv=2)
    return {
        "views": keep(views(), cases.rows_of),
        "splitters": keep(splitters(), cases.folds),
        "models": keep(models(), lambda each: cases.responses(each, FOLDER)),
        **keep({"result": result}, lambda each: each.summary().to_numpy().tolist()),
        **keep({"comparison": comparison}, lambda each: each.summary()["mean"].to_dict()),
    }


def write_loader_files():
    loader = cases.shuffled_loader(FOLDER)
    list(loader)
    batches = iter(loader)
    list(islice(batches, 7))
    position = {"state": loader.state_dict(), "rest": [batch.tolist() for batch in batches]}
    cached, seen = {}, set()
    for name in cases.CACHED:
        loader = cases.cached_loader(name, FOLDER)
        list(loader)  # a compressed array is copied only when it is read again
        batches = cases.plain(list(loader))
        entries = {path.name for path in FOLDER.glob("cache/oocml-cache-*")} - seen
        assert entries
        cached[name], seen = [sorted(entries), batches], seen | entries
    for name in cases.SAVED:
        oocml.save(X[:12] if name.endswith("npy") else (X[:12], y[:12]), DATA / name)
    return {"position": position, "cached": cached}


class Stopped(BaseException):
    pass


def finished_folds(search):
    """The fit times of the folds that are finished, by their row in `cv_results_`."""
    rows = {row: entry.outcomes for row, entry in enumerate(search.entries)}
    if not search.plan.in_rounds:
        rows |= {row: [t.outcome for t in trials] for row, trials in search.trials.items()}
    times = {row: [o.fit_time for o in each if o and o.scores] for row, each in rows.items()}
    return {row: each for row, each in times.items() if each}


def write_checkpoint(name, stop):
    """Stop a search between two buffers of a pass, or after a model that reads for itself."""
    from oocml.engine import checkpoints, scan
    from oocml.evaluation.search import learner
    from oocml.learners.base import ModelMemory

    run, serve, running = scan.Scan.run, scan.Scan.serve, []

    def noting(self, learner, checkpoint=None):
        running.append(learner)
        run(self, learner, checkpoint)

    def stopping(self, readers, save=None):
        def save_and_stop():
            save()
            when = "refit " if running[0].refit else "late " * bool(finished_folds(running[0]))
            midway = any(r.request and 0 < r.seen < r.request.rows.size for r in readers)
            if when + stage == stop and (midway or stage != "training"):
                raise Stopped

        stage = readers[0].request.stage.name.lower()
        serve(self, readers, save_and_stop) if save else serve(self, readers)

    with ExitStack() as stack, suppress(Stopped):
        stack.enter_context(patch.object(checkpoints, "INTERVAL_SECONDS", 0))
        stack.enter_context(patch.multiple(scan.Scan, run=noting, serve=stopping))
        if name == "crowded":
            stack.enter_context(patch.object(learner, "ModelMemory", lambda _: ModelMemory(ROOM)))
        stopped = cases.search(name, FOLDER / f"checkpoints/{name}/{stop}")
        stopped.fit(cases.search_data(name, FOLDER))
        assert stop == "finished", f"The search {name!r} never came to {stop!r}."
    return finished_folds(running[0])


def write_run(name):
    """Stop another kind of run in its last pass but one."""
    from oocml.engine.checkpoints import Checkpoint

    save, states = Checkpoint.save, []

    def keeping(self, learner):
        save(self, learner)
        states.append(self.path.read_bytes())

    with patch.object(Checkpoint, "save", keeping):
        answer = cases.run(name, FOLDER, folder := FOLDER / f"checkpoints/{name}/finished")
    (earlier := folder.with_name("unfinished")).mkdir()
    (earlier / "state").write_bytes(states[-2])
    return answer


def signatures():
    """The arguments of each public function, class and method; None for other attributes."""
    found = {}
    for module in (oocml, oocml.callbacks, oocml.torch):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = cases.arguments(value)
            own = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("oocml")]
            for member in sorted({member for each in own for member in vars(each)}):
                is_public = member[0] != "_" or member in ("__len__", "__iter__", "__getitem__")
                if is_public and not member.endswith("_request"):  # scikit-learn adds those
                    method = getattr(value, member)
                    is_method = inspect.isfunction(method)
                    found[f"{path}.{member}"] = cases.arguments(method) if is_method else None
    return found


def main():
    commit = ["git", "-C", Path(oocml.__file__).parent, "rev-parse", "HEAD"]
    if not subprocess.check_output(commit, text=True).startswith(STORED.name):
        raise SystemExit(f"{oocml.__file__} is not of the release {STORED.name}.")
    STORED.mkdir(exist_ok=True)
    FOLDER.mkdir()
    try:
        write_data()
        finished = {
            f"{name}/{stop}": write_checkpoint(name, stop)
            for name, stops in cases.STOPS.items()
            for stop in stops
        }
        answers = {**write_pickles(), **write_loader_files(), "finished": finished}
        answers["runs"] = {name: write_run(name) for name in cases.RUNS}
        with tarfile.open(STORED / "files.tar.xz", "w:xz") as archive:
            add(archive, "answers.json", json.dumps(answers).encode())
            for path in sorted(filter(Path.is_file, FOLDER.rglob("*"))):
                if path.name != "lock":
                    add(archive, str(path.relative_to(FOLDER)), path.read_bytes())
    finally:
        shutil.rmtree(FOLDER)
    state = [field.name for field in dataclasses.fields(oocml.callbacks.State)]
    names = {
        kind: list(answers[kind]) for kind in ("views", "splitters", "models", "finished", "runs")
    }
    for name, entries in {
        "versions": {library: version_of(library) for library in LIBRARIES.split()},
        "signatures": signatures(),
        "names": {"state": [*state, "loss", "name"], "jobs": cases.JOBS, **names},
        "scores": {name: cases.job(name) for name in cases.JOBS},
    }.items():
        lines = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        (STORED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
