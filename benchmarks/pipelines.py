"""The two pipeline examples at 5,000,000 rows, beside the same calls in memory."""

from functools import partial

from benchmarks import data
from benchmarks.harness import compare, measure, target
from examples import boosted_trees, mixed_table


def main(n: int = 5_000_000) -> None:
    path = data.cached(f"orders-{n}.parquet", partial(mixed_table.write_orders, n_rows=n))
    peer = "scikit-learn in memory, one epoch"
    results = {
        peer: measure(mixed_table.in_memory, path, n_jobs=-1, max_iter=1, tol=None),
        "oocml": measure(mixed_table.streamed, path, "256MB", 32_768),
    }
    compare(f"A mixed table of {n:,} rows, grouped folds (AUC)", results, peer)
    target("speed against scikit-learn", results[peer].seconds / results["oocml"].seconds, least=1)
    target("difference in AUC", abs(results[peer].value - results["oocml"].value), most=0.01)

    path = data.cached(f"interactions-{n}.h5", partial(boosted_trees.write_interactions, n_rows=n))
    peer = "XGBoost in memory"
    results = {
        peer: measure(boosted_trees.in_memory, path),
        "oocml": measure(boosted_trees.streamed, path, "128MB"),
    }
    compare(f"XGBoost on {n:,} × 30, three folds (accuracy)", results, peer)
    target("difference in accuracy", abs(results[peer].value - results["oocml"].value), most=0.01)
