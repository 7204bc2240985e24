"""The long jobs of boosting: a search over six candidates, and ten times the rows."""

from benchmarks import data
from benchmarks.boosting import GRID, MODELS, compare, ten_times


def main(n_rows: int = 2_000_000) -> None:
    for name in MODELS:
        compare(name, data.correlated(n_rows), GRID)
    ten_times(n_rows)
