"""Whether the machine has room for a forest, which can be far larger than its data."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from oocml.sizes import format_bytes
from oocml.sklearn_private.trees import Tree, tree_bytes

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> float:
    """The memory that this process can still get, as far as the system tells."""
    limits = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, IndexError):
        limits.append(_entry("/proc/meminfo", "MemAvailable"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, IndexError, ValueError):
            limits.append(int(Path(path).read_text()) - _entry("/proc/self/status", "RssAnon"))
    return min(limits)


def _entry(path: str, name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+) kB", Path(path).read_text())[0])


def check_room_for_trees(first: Tree, n_trees: int, available: float) -> None:
    """Raise if so many trees like the first would not fit."""
    if (needed := n_trees * tree_bytes(first)) <= available:
        return
    # A tree has fewer than two nodes for each leaf. A fifth of the memory is left to spare.
    with_single_rows = needed * 2 * first.n_node_samples[0] / first.node_count
    raise MemoryError(
        f"A forest that is kept must fit in the machine's memory. The first tree takes "
        f"{format_bytes(tree_bytes(first))}, so {n_trees:,} take about {format_bytes(needed)}, but "
        f"{format_bytes(available)} is available. Use min_samples_leaf="
        f"{math.ceil(with_single_rows / (0.8 * max(1, available))):_}, or fewer trees. Trees are "
        "not kept for scores by name or for out-of-fold predictions."
    )
