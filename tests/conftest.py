import pytest

from tests.containers import MATRIX


@pytest.fixture(scope="session", params=MATRIX)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def container(kind, tmp_path_factory):
    return MATRIX[kind][0](tmp_path_factory.mktemp(kind))
