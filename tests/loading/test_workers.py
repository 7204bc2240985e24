import json
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import oocml
from oocml import DataLoader
from oocml.loading.processes import reading_in_processes
from oocml.sources.base import is_read_error
from oocml.sources.containers import as_source
from tests.containers import IDS, MATRIX, all_ids
from tests.doubles import Recording, our_threads

KINDS = [(0, "thread"), (1, "thread"), (3, "thread"), (1, "process"), (3, "process")]


def items(read, n=103):
    class Items:  # local, like a class defined in a notebook
        def __len__(self):
            return n

        def __getitem__(self, row):
            return read(row)

    return Items()


def assert_nothing_is_left():
    assert our_threads() == []
    assert [
        c for c in psutil.Process().children() if "oocml.loading" in " ".join(c.cmdline())
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "worker_kind"), KINDS[1:])
def test_every_kind_of_worker_gives_the_same_batches(workers, worker_kind):
    view = oocml.ObsView(items(lambda row: print("noise") or row)).map(lambda batch: batch + 0)
    order = all_ids(DataLoader(view, 8, shuffle=True, num_workers=workers, worker_kind=worker_kind))
    assert order == all_ids(DataLoader(view, 8, shuffle=True, num_workers=0))
    assert sorted(order) == IDS.tolist()
    assert_nothing_is_left()


@pytest.mark.slow
def test_processes_read_every_container_after_the_parent_did(tmp_path):
    everything = {name: make(tmp_path) for name, (make, _) in MATRIX.items()}
    serial = all_ids(DataLoader(everything, 8, shuffle=True, num_workers=0))
    assert (
        all_ids(DataLoader(everything, 8, shuffle=True, num_workers=2, worker_kind="process"))
        == serial
    )


def test_processes_read_windows():
    windows = oocml.sliding_window(IDS, 5, horizon=1).map(lambda X: -X, on="X")
    (batch,) = DataLoader(windows, num_workers=2, worker_kind="process")
    np.testing.assert_array_equal(batch.X, windows.load().X)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "worker_kind"), KINDS[:4])
def test_a_readers_error_arrives_with_its_type_frame_and_rows(workers, worker_kind):
    class AwkwardError(Exception):
        def __init__(self, what, where):
            super().__init__(f"{what} at {where}")

    def read_or_fail(row):
        if row == 31:
            raise AwkwardError("no good", row)
        return row

    loader = DataLoader(items(read_or_fail), 10, num_workers=workers, worker_kind=worker_kind)
    seen = []
    with pytest.raises(AwkwardError, match="no good at 31") as raised:
        seen.extend(loader)
    text = "".join(traceback.format_exception(raised.value))
    assert "in read_or_fail" in text
    assert "item 31" in text
    assert "rows 30-3" in text
    assert all_ids(seen) == list(range(30))
    assert_nothing_is_left()
    assert all_ids(loader[:20]) == list(range(20))


class Unpicklable(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.lock = threading.Lock()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: KeyError("a"), KeyError),
        (lambda: json.JSONDecodeError("no value", "", 0), json.JSONDecodeError),
        (lambda: Unpicklable("no good"), RuntimeError),
    ],
)
def test_a_read_error_stays_one_when_it_leaves_a_process(make, kind):
    def read_or_fail(row):
        if row == 31:
            raise make()
        return row

    with pytest.raises(kind, match="Raised while reading rows 30-39") as raised:
        list(DataLoader(items(read_or_fail), 10, worker_kind="process"))
    assert is_read_error(raised.value)


def test_a_notes_words_do_not_make_a_read_error():
    error = ValueError("no good")
    error.add_note("Raised while reading the model's settings.")
    assert not is_read_error(error)


def test_a_worker_that_dies():
    dying = items(lambda row: os._exit(3) if row == 31 else row)
    with pytest.raises(RuntimeError, match=r"died \(exit code 3\) while reading rows 30-34"):
        list(DataLoader(dying, 10, num_workers=2, worker_kind="process"))
    assert_nothing_is_left()


@pytest.mark.slow
def test_a_death_spares_the_earlier_rows_of_a_thread_that_lags():
    dying = as_source(items(lambda row: os._exit(3) if row == 31 else row))
    with reading_in_processes(dying, 2, epoch=0) as read, ThreadPoolExecutor(1) as other_thread:
        with pytest.raises(RuntimeError, match="while reading rows 30-34"):
            other_thread.submit(read, IDS[30:35]).result()
        earlier = [read(IDS[20:25]), read(IDS[25:30])]
    assert all_ids(earlier) == list(range(20, 30))


@pytest.mark.slow
def test_a_worker_that_is_killed_while_it_replies():
    def read(row):
        def send_half(pipe, message):
            pipe.write(pickle.dumps(message)[:20])
            pipe.flush()
            os.kill(os.getpid(), 9)

        if row == 31:
            sys.modules["oocml.loading.processes"]._send = send_half
        return row

    with pytest.raises(RuntimeError, match=r"died \(Killed.*\) while reading rows 30-34"):
        list(DataLoader(items(read), 10, num_workers=2, worker_kind="process"))
    assert_nothing_is_left()


@pytest.mark.slow
@pytest.mark.parametrize("worker_kind", ["thread", "process"])
def test_break_and_interrupt_leave_nothing(worker_kind):
    loader = DataLoader(items(int), 5, num_workers=2, worker_kind=worker_kind)
    files = psutil.Process().num_fds()

    def interrupted():
        for _ in loader:
            raise KeyboardInterrupt

    for _ in loader:
        break
    assert_nothing_is_left()
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert_nothing_is_left()
    assert psutil.Process().num_fds() <= files
    assert all_ids(loader) == IDS.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("worker_kind", ["thread", "process"])
def test_read_ahead_is_bounded(worker_kind, tmp_path):
    data = items(lambda row: (tmp_path / str(row)).touch() or row, 10_000)
    batches = iter(DataLoader(data, 10, num_workers=2, worker_kind=worker_kind))
    next(batches)
    time.sleep(0.3)
    assert len(list(tmp_path.iterdir())) < 100


def test_reading_happens_in_the_background():
    X = Recording(np.zeros(10_000))
    batches = iter(DataLoader(X, 10, memory="20kB"))
    next(batches)
    deadline = time.monotonic() + 10
    while len(X.reads) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(X.reads) == 2


SCRIPT = """
import time, oocml
class Stuck:
    def __len__(self): return 1000
    def __getitem__(self, row):
        time.sleep(600 * (10 < row < 30))
        return row
for batch in oocml.DataLoader(Stuck(), 10, num_workers=2, worker_kind="process"):
    print("running", flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal", [9, 2])
def test_no_orphan_when_the_parent_is_killed_or_interrupted(signal):
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert parent.stdout.readline() == b"running\n"
        workers = psutil.Process(parent.pid).children()
        parent.send_signal(signal)
    _, alive = psutil.wait_procs(workers, timeout=3)
    assert len(workers) == 2
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


def test_importing_oocml_imports_nothing_heavy():
    check = (
        "import oocml, sys; assert not {'torch', 'sklearn', 'pandas', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.slow
def test_importing_allocates_nothing_in_arrow():
    """Arrow's first allocation reserves 1 GB, so a run on HDF5 failed under `ulimit -d`."""
    check = (
        "import oocml, pyarrow; [getattr(oocml, name) for name in oocml.__all__]; "
        "assert pyarrow.default_memory_pool().max_memory() == 0"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
