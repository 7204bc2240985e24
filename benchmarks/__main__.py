"""`python -m benchmarks [NAME ...]` prints a Markdown table for each benchmark."""

import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

NAMES = [
    "linear",
    "permutations",
    "speed",
    "boosting",
    "boosting_searches",
    "clusters",
    "forests",
    "mixed",
    "wide_and_grouped",
    "shapes",
    "sparse",
    "decomposition",
    "memory",
    "budget",
    "long_texts",
    "loader",
    "pipelines",
    "halving",
    "intervals",
    "torch_mlp",
    "files",
    "soak",
    "cluster",
]

if __name__ == "__main__":
    libraries = ", ".join(f"{name} {version(name)}" for name in ("scikit-learn", "numpy", "h5py"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}")
    for name in sys.argv[1:] or NAMES:
        import_module(f"benchmarks.{name}").main()
