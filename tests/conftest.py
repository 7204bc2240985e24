"""Fixtures that several parts of the tests share."""

from contextlib import contextmanager

import pytest

from oocml.engine.resuming import checkpoints
from oocml.learners.compiled import choice
from oocml.learners.models.exact import products
from oocml.sources.filesystem import remote
from oocml.sources.staging import scratch
from oocml.sources.tables.text import lines
from tests.containers import MATRIX

SIZES = ["small", pytest.param("large", marks=pytest.mark.slow)]


@pytest.fixture(scope="session", params=MATRIX)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def container(kind, tmp_path_factory):
    return MATRIX[kind][0](tmp_path_factory.mktemp(kind))


@pytest.fixture(
    params=["small", pytest.param("large", marks=[pytest.mark.slow, pytest.mark.numba])]
)
def accelerate(request):
    """The option that has small data treated as small, or as if it were large."""
    return True if request.param == "large" else "auto"


@pytest.fixture(params=SIZES)
def either_size(request, monkeypatch):
    """As `accelerate`, but for every call of a test, and with the option left at its default."""
    if request.param == "large":
        monkeypatch.setattr(choice, "LARGE_ROWS", 0.5)
    return request.param


@pytest.fixture
def save_after_every_buffer(monkeypatch):
    """A checkpoint is otherwise saved once a minute within a pass."""
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr("oocml.engine.scanning.turns._ROUND_SECONDS", 0)


@pytest.fixture
def interrupt_after_save(monkeypatch):
    """Within `with interrupt_after_save(n)`, Ctrl-C follows the nth save of a checkpoint."""

    @contextmanager
    def interrupting(number):
        save, n_saves = checkpoints.Checkpoint.save, 0

        def save_and_interrupt(checkpoint, learner):
            nonlocal n_saves
            save(checkpoint, learner)
            n_saves += 1
            if n_saves >= number:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(checkpoints.Checkpoint, "save", save_and_interrupt)
            yield

    return interrupting


@pytest.fixture
def set_free_disk(monkeypatch):
    """Sets the number of bytes that seem to be free in scratch."""
    return lambda n_bytes: monkeypatch.setattr(scratch, "free_bytes", lambda _: n_bytes)


@pytest.fixture
def set_longest_row(monkeypatch):
    """Sets the number of bytes that a row of a text file may have."""
    return lambda n_bytes: monkeypatch.setattr(lines, "MOST_RECORD_BYTES", n_bytes)


@pytest.fixture
def retry_at_once(monkeypatch):
    """A failed request to a server is repeated as often as usual, but without a pause."""
    monkeypatch.setattr(remote, "_PAUSES", (0,) * 4)


@pytest.fixture
def matrices_within_memory(monkeypatch):
    """The matrices of least squares may otherwise take 256 MB, however small `memory` is."""
    monkeypatch.setattr(products, "_LEAST_LIMIT", 0)
