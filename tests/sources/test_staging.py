import errno
import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

import oocml
from oocml import DataLoader, cross_validate_ooc
from oocml.sources.arrays import sliced
from oocml.sources.arrays.hdf5.chunks import Chunks
from oocml.sources.staging import copies, store
from oocml.sources.tables import parquet
from oocml.sources.tables.text import csv
from tests.doubles import Recording, Witness, blobs, scaled_sgd, write_hdf5

N = 20_000
ROWS = np.repeat(np.arange(N, dtype="f4")[:, None], 20, axis=1)


@pytest.fixture
def place(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def copies_in(place):
    return list(place.glob("*/*/done"))


def count_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or method(*args))
    return calls


def gzip_file(folder, chunks, rows=ROWS):
    return write_hdf5(folder / "a.h5", {"chunks": chunks, "compression": "gzip"}, X=rows)


def parquet_file(folder):
    pd.DataFrame(ROWS).rename(columns=str).to_parquet(folder / "a.parquet")
    return folder / "a.parquet"


def csv_file(folder):
    pd.DataFrame(ROWS[:, :3]).add_prefix("c").assign(text="x").to_csv(folder / "a.csv")
    return folder / "a.csv"


def npz_file(folder):
    np.savez_compressed(folder / "a.npz", X=np.asfortranarray(ROWS))
    return folder / "a.npz"


COARSE = {
    "one chunk": lambda folder: gzip_file(folder, ROWS.shape),
    "columns": lambda folder: gzip_file(folder, (N, 3)),
    "parquet": parquet_file,
    "csv": csv_file,
    "npz": npz_file,
}


def first_column(batches):
    return np.concatenate([np.asarray(batch)[:, 0] for batch in batches]).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("kind", COARSE)
def test_large_chunks_are_staged_and_mix_well(tmp_path, place, monkeypatch, kind):
    monkeypatch.setattr(sliced, "_HELD_BYTES", 100_000)
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 100_000)
    view = oocml.open(COARSE[kind](tmp_path))
    expected = view.load()
    loader = DataLoader(view, 500, shuffle=True, memory="1MB", scratch=place)
    with warnings.catch_warnings(action="error"):
        batches = list(loader)
    order = first_column(batches)
    assert np.array_equal(np.sort(order), np.arange(N))
    assert np.histogram(order[:500], 10, (0, N))[0].min() > 25
    assert np.array_equal(batches[3], np.asarray(expected)[order[1500:2000]])
    assert not [each for each in threading.enumerate() if each.name.startswith("oocml")]
    assert len(copies_in(place)) == 1
    del view, loader
    assert not copies_in(place)


@pytest.mark.slow
def test_a_sorted_giant_row_group_scores_as_if_shuffled(tmp_path):
    X, y = blobs(N, 50, sort=True)
    frame = pd.DataFrame(X).rename(columns=str).assign(y=y)
    scores = []
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        rows.to_parquet(tmp_path / "a.parquet")
        loader = DataLoader(oocml.open(tmp_path / "a.parquet", y="y"), 200, memory=X.nbytes // 8)
        with warnings.catch_warnings(action="error"):
            scores.append(cross_validate_ooc(scaled_sgd(), loader, cv=3, epochs=1)["test_score"])
    assert abs(scores[0].mean() - scores[1].mean()) < 0.02


def trained_on(view, place):
    loader = DataLoader(view, 500, memory="4MB", scratch=place)
    result = cross_validate_ooc(
        Witness(), loader, ROWS[:, 0], cv=2, epochs=2, return_estimator=True
    )
    return [np.concatenate(model.batches_).tolist() for model in result["estimator"]]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["no room", "disk fills up", "copy is deleted"])
def test_chunks_are_decoded_once_and_batches_never_depend_on_it(
    tmp_path, place, monkeypatch, trouble, set_free_disk
):
    path = gzip_file(tmp_path, (25, 20))
    decoded = count_calls(monkeypatch, Chunks, "_decode")
    expected = trained_on(oocml.open(path), place)
    assert len(decoded) == N // 25
    path.touch()

    def write(copy, part, start, records):
        raise OSError(errno.ENOSPC, "No space left on device")

    def read(copy, *args, read=copies.Copy.read):
        shutil.rmtree(copy.path)
        return read(copy, *args)

    if trouble == "no room":
        set_free_disk(1000)
    elif trouble == "disk fills up":
        monkeypatch.setattr(copies.OwnCopy, "write", write)
    else:
        monkeypatch.setattr(copies.Copy, "read", read)
    assert trained_on(oocml.open(path), place) == expected
    assert len(decoded) >= 4 * N // 25


def test_free_space_is_checked_first_for_the_rows_that_are_used(
    tmp_path, place, monkeypatch, set_free_disk
):
    monkeypatch.setattr(sliced, "UNIT_BYTES", 1)
    set_free_disk(1_000_000)
    decoded = count_calls(monkeypatch, Chunks, "_decode")
    view = oocml.open(gzip_file(tmp_path, (2000, 20)))
    loader = DataLoader(view, shuffle=True, memory="1MB", scratch=place)
    with pytest.raises(OSError, match=r"about 1\.6 MB, but .* has 1 MB free.*scratch="):
        next(iter(loader))
    assert not decoded
    assert sorted(first_column(loader[:6000])) == list(range(6000))
    assert len(decoded) == 3


def test_scattered_reads_soon_pay_for_a_copy(tmp_path, place, monkeypatch):
    monkeypatch.setattr(store, "_SLIGHT_BYTES", 0)
    decoded = count_calls(monkeypatch, Chunks, "_decode")
    view = oocml.open(gzip_file(tmp_path, (N // 2, 20)), scratch=place)
    assert [view[row][0] for row in range(0, N, 100)] == list(range(0, N, 100))
    assert len(decoded) <= 5


def test_a_users_array_is_staged_afresh_for_each_run():
    array = Recording(ROWS.copy(), 5000)
    loader = DataLoader(array, shuffle=True, memory="1MB")
    unfinished = iter(loader)
    assert first_column([next(unfinished)]).max() > N / 2
    assert array.rows_read == N
    array.array[:] = 7
    assert set(first_column(loader)) == {7}


def test_chunks_that_cannot_be_staged_still_warn():
    with pytest.warns(UserWarning, match="many times.*Raise memory"):
        list(DataLoader(Recording(ROWS[:, 0].astype(object), 500), shuffle=True, memory="1MB"))


def test_a_change_is_an_error_even_when_the_rows_come_from_a_copy(tmp_path):
    path = csv_file(tmp_path)
    batches = iter(DataLoader(oocml.open(path), memory="1MB", num_workers=0))
    next(batches)
    path.write_text("c0\n5\n")
    with pytest.raises(OSError, match=r"a\.csv was changed"):
        list(batches)
    assert first_column(DataLoader(oocml.open(path))).tolist() == [5]


def test_a_cache_serves_the_next_run_unless_it_is_stale_or_damaged(tmp_path, monkeypatch):
    path, cache = csv_file(tmp_path), tmp_path / "cache"
    parsed = count_calls(monkeypatch, csv.Csv, "_cells")

    def run(**options):
        parsed.clear()
        return pd.concat(list(DataLoader(oocml.open(path, cache=cache, **options))))

    expected = run()
    pd.testing.assert_frame_equal(run(), expected)
    assert not parsed
    next(cache.glob("oocml-cache-*/X")).write_bytes(b"cut")
    pd.testing.assert_frame_equal(run(), expected)
    path.write_text("c0\n5\n")
    assert run().to_dict("list") == {"c0": [5]}
    assert len(list(cache.glob("oocml-cache-*"))) == 2  # the types, and the rows
    assert run(dtype=str).to_dict("list") == {"c0": ["5"]}


@pytest.mark.slow
def test_leftovers_of_a_killed_run_are_cleared_and_no_others(tmp_path, place):
    path = csv_file(tmp_path)
    code = (
        f"import oocml; v = oocml.open({str(path)!r}, scratch={str(place)!r}); "
        "list(oocml.DataLoader(v)); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        (theirs,) = copies_in(place)
        list(DataLoader(oocml.open(path), scratch=place))
        assert theirs.exists()
        other.kill()
    list(DataLoader(oocml.open(path), scratch=place))
    assert not theirs.parents[1].exists()


def read_in_worker(pickled, place):
    return first_column([pickle.loads(pickled)[::1000].load()]).tolist(), copies_in(place)


@pytest.mark.slow
def test_a_worker_borrows_a_copy_or_makes_one_of_its_own_once(tmp_path, place):
    view = oocml.open(parquet_file(tmp_path), scratch=place)
    origin = json.dumps(view._source.origin)
    next(iter(DataLoader(view, shuffle=True, memory="1MB")))
    pickled, ours, expected = pickle.dumps(view), copies_in(place), list(range(0, N, 1000))
    assert len(pickled) < 10_000
    assert json.dumps(view._source.origin) == origin
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(read_in_worker, pickled, place).result() == (expected, ours)
        assert copies_in(place) == ours
        del view
        first, second = (pool.submit(read_in_worker, pickled, place).result() for _ in range(2))
    assert first == second
    assert (first[0], len(first[1])) == (expected, 1)
    assert first[1] != ours
