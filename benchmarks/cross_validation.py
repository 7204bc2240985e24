"""Five folds of a scaler and logistic SGD on 2,000,000 × 100 float32."""

from benchmarks import data, ours, peers
from benchmarks.harness import compare, measure, target


def main() -> None:
    for layout, least in (("contiguous", 1.3), ("gzip", 2)):
        path = data.hdf5(2_000_000, gzip=layout == "gzip")
        results = {
            "hand-written loop": measure(peers.hand_loop, path),
            "dask-ml": measure(peers.dask_ml, path),
            "scikit-learn in memory": measure(peers.in_memory, path),
            "oocml": measure(ours.cross_validate, path, accelerate=False),
        }
        compare(f"Cross-validation, {layout} HDF5", results, "hand-written loop")
        ratio = results["hand-written loop"].seconds / results["oocml"].seconds
        target("against the hand-written loop", ratio, least=least)
