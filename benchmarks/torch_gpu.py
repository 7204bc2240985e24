"""Five folds of a wide MLP on a GPU, against a hand-written loop whose data is already there.

`python -m benchmarks.torch_gpu [DEVICE [ROWS]]`; "cpu" tries the code where there is no GPU.
"""

import sys

from benchmarks import data
from benchmarks.harness import target
from benchmarks.torch_mlp import CLASSES, paired_ratio
from oocml.loading.devices import find_device


def find_gpu() -> str:
    if (kind := find_device("auto").type) == "cpu":
        sys.exit("This needs a GPU, but torch finds neither CUDA nor MPS. Install a build for one.")
    return kind


def main(device: str | None = None, n_rows: int = 2_000_000) -> None:
    device = device or find_gpu()
    ratio = paired_ratio(data.hdf5(n_rows, classes=CLASSES), device, width=4096, step=2048)
    target("time over that of the loop with its data on the device", ratio, most=1.1)


if __name__ == "__main__":
    main(*sys.argv[1:2], *map(int, sys.argv[2:]))
