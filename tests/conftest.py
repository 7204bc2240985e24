import pytest

from oocml.learners.compiled import choice
from tests.containers import MATRIX


@pytest.fixture(scope="session", params=MATRIX)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def container(kind, tmp_path_factory):
    return MATRIX[kind][0](tmp_path_factory.mktemp(kind))


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    """Large data shares its folds' statistics and trains by compiled code; here all data may."""
    if request.param == "large":
        monkeypatch.setattr(choice, "LARGE_ROWS", 0.5)
    return request.param
