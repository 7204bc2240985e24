import pytest
from hypothesis import is_hypothesis_test

from oocml.learners.compiled import choice
from tests.containers import MATRIX

# These start processes, compile code or train many models.
SLOW_FILES = """
    after_a_score any_estimator boosting checkpoints columns compiled distributed epochs exact_runs
    examples foreign_tables in_memory incremental inspection mixed_tables mixing optimum_runs
    output_cache pipelines public_files release_files release_scores remote results shards staging
    together torch_estimators torch_evaluation torch_options type_drift workers wrappers
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if (
            item.path.stem.removeprefix("test_") in SLOW_FILES.split()
            or params.get("either_size") == "large"
            or is_hypothesis_test(getattr(item, "obj", None))
        ):
            item.add_marker(pytest.mark.slow)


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
