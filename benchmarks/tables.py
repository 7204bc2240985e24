"""oocml's side of the file benchmarks, apart from the peers so that their imports do not count."""

import tempfile
from pathlib import Path

import oocml
from benchmarks.ours import METRICS, model


def cross_validate(
    path: Path, memory: str, scoring: list[str] = METRICS, **run: object
) -> tuple[float, float]:
    """The accuracy, and the megabytes of scratch in use at the end."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        loader = oocml.DataLoader(oocml.open(path, y="y"), memory=memory, scratch=scratch)
        result = oocml.cross_validate_ooc(model(), loader, scoring=scoring, epochs=1, **run)
        used = sum(file.stat().st_size for file in Path(scratch).rglob("*") if file.is_file())
    return result["test_accuracy"].mean(), used / 1e6
