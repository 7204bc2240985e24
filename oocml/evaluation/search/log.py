"""What a search prints for `verbose`, in the form that scikit-learn's searches use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oocml.evaluation.search.table import ResultRow


def print_plan(n_candidates: int, n_folds: int) -> None:
    total = n_candidates * n_folds
    print(f"Fitting {n_folds} folds for each of {n_candidates} candidates, totalling {total} fits")


def print_fits(
    results: Mapping[str, Any], entries: Sequence[ResultRow], *, with_scores: bool
) -> None:
    """Print a line for each fit. The fits share their passes, so all of them end together."""
    for row, (entry, params) in enumerate(zip(entries, results["params"], strict=True)):
        settings = ", ".join(f"{name}={params[name]}" for name in sorted(params))
        for fold, outcome in enumerate(entry.outcomes):
            prefix, label, scores = f"split{fold}_test_", "CV", ""
            if with_scores:
                label = f"CV {fold + 1}/{len(entry.outcomes)}"
                scores = "".join(
                    f", {key.removeprefix(prefix)}={values[row]:.3f}"
                    for key, values in results.items()
                    if key.startswith(prefix)
                )
            seconds = outcome.fit_time + outcome.score_time
            print(f"[{label}] END {settings};{scores} total time={seconds:6.1f}s")
