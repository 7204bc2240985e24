"""Measuring a job in a fresh process, and printing tables."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from joblib.externals.loky import get_reusable_executor


class Measured(NamedTuple):
    seconds: float  # of the call alone, after its module's imports
    peak_mb: float  # resident, mapped pages and child processes included
    value: Any
    anonymous_mb: float = 0.0  # the most that was seen of the job's own process, without files


def _timed(job: Callable[..., Any], args: Any, options: Any) -> Measured:
    began = time.perf_counter()
    value = job(*args, **options)
    seconds = time.perf_counter() - began
    if multiprocessing.active_children():
        get_reusable_executor().shutdown(kill_workers=True)
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Measured(seconds, int(peak_kb) * 1024 / 1e6, value)


def measure(job: Callable[..., Any], *args: Any, **options: Any) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(_pid).result())
        running, together = pool.submit(_timed, job, args, options), 0
        anonymous = 0
        while not running.done():
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                together = max(together, sum(each.memory_info().rss for each in family))
                own = process.memory_info()
                anonymous = max(anonymous, own.rss - own.shared)
            time.sleep(0.1)
        result = running.result()
    return result._replace(
        peak_mb=max(result.peak_mb, together / 1e6), anonymous_mb=anonymous / 1e6
    )


def best_of(repeats: int, job: Callable[..., Any], *args: Any, **options: Any) -> Measured:
    return min((measure(job, *args, **options) for _ in range(repeats)), key=lambda m: m.seconds)


def _pid() -> int:
    return psutil.Process().pid


def table(title: str, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    header = list(header)
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def compare(title: str, results: dict[str, Measured], baseline: str) -> None:
    """Each job's time, its speed against a baseline, its memory, and its value as a score."""
    table(
        title,
        ["", "time", f"speed against {baseline}", "peak memory", "score"],
        (
            [
                name,
                f"{each.seconds:.1f} s",
                f"{results[baseline].seconds / each.seconds:.1f}×",
                f"{each.peak_mb:,.0f} MB",
                "" if each.value is None else f"{each.value:.4f}",
            ]
            for name, each in results.items()
        ),
    )


def target(
    what: str, value: float, *, least: float | None = None, most: float | None = None
) -> None:
    met = (least is None or value >= least) and (most is None or value <= most)
    bound = f"at most {most:g}" if least is None else f"at least {least:g}"
    print(f"- {what}: {value:.3g} ({bound}: {'met' if met else 'MISSED'})", flush=True)
