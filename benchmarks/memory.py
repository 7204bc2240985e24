"""Peak resident memory with a budget of 64 MB, at one size and at ten times that."""

from benchmarks import data, ours
from benchmarks.harness import measure, table, target


def main() -> None:
    sizes = (400_000, 4_000_000)
    runs = [measure(ours.cross_validate, data.hdf5(n), "64MB", ["accuracy"]) for n in sizes]
    table(
        'Memory with memory="64MB"',
        ["rows", "file", "time", "peak memory"],
        (
            [f"{n:,}", f"{n * 404 / 1e6:,.0f} MB", f"{run.seconds:.1f} s", f"{run.peak_mb:.0f} MB"]
            for n, run in zip(sizes, runs, strict=True)
        ),
    )
    target("peak in MB", runs[1].peak_mb, most=400)
    target("growth in MB", runs[1].peak_mb - runs[0].peak_mb, most=40)
