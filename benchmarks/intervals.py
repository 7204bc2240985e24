"""How often the interval from a single split covers the true score, and what it costs."""

import io
import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure
from scipy import signal, special
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer

import oocml
from benchmarks import data
from benchmarks.harness import best_of, measure, table, target
from oocml.evaluation.functions import validating

CLASSIFYING = ["accuracy", "neg_log_loss", "roc_auc", "average_precision"]
RMSE = ["neg_root_mean_squared_error"]
TRAINING_ROWS, TRUE_ROWS, GROUP_ROWS = 1000, 4_000_000, 25


class Scenario(NamedTuple):
    scoring: list[str]
    draws: int
    test_rows: int
    role: str | None = None  # what makes its rows depend on each other

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
        """X, y and their role. Half the variance of features and noise is shared under a role."""
        values, roles = rng.standard_normal((n, 3)), {}
        if self.role == "groups":  # of uneven sizes
            groups = np.cumsum(rng.random(n) < 1 / GROUP_ROWS)
            values = (values + rng.standard_normal((groups[-1] + 1, 3))[groups]) / 2**0.5
            roles = {"groups": groups}
        elif self.role == "time":
            slow = signal.lfilter([0.19**0.5], [1, -0.9], rng.standard_normal((n, 3)), axis=0)
            values, roles = (values + slow) / 2**0.5, {"time": np.arange(n)}
        y = values @ [2.25, 1.5, 1.5]
        if self.scoring is CLASSIFYING:
            y = (rng.random(n) < special.expit(y - 8.4)).astype(int)  # 1% are positive
        return values[:, :2], y, roles


SCENARIOS = {
    "1% positives": Scenario(CLASSIFYING, 700, 10_000),
    "1% positives, correlated in groups": Scenario(CLASSIFYING, 700, 40_000, "groups"),
    "independent rows": Scenario(RMSE, 300, 10_000),
    "correlated in groups": Scenario(RMSE, 300, 10_000, "groups"),
    "correlated in time": Scenario(RMSE, 300, 10_000, "time"),
}


def coverage(scenario: Scenario) -> dict[str, Any]:
    """For each metric, the share of intervals that hold the true score, and the true difference.

    The two models are fitted once, since the interval is for a model as fitted.
    """
    rng = np.random.default_rng(0)
    X, y, _ = scenario.draw(TRUE_ROWS, rng)
    kind = LogisticRegression if scenario.scoring is CLASSIFYING else LinearRegression
    fitted = {"both": kind().fit(X[:50_000], y[:50_000])}
    fitted["one"] = kind().fit(X[:50_000] * [1, 0], y[:50_000])
    true = {
        metric: {name: get_scorer(metric)(model, X, y) for name, model in fitted.items()}
        for metric in scenario.scoring
    }
    models = {name: FrozenEstimator(model) for name, model in fitted.items()}
    n = TRAINING_ROWS + scenario.test_rows
    split = [np.split(np.arange(n), [TRAINING_ROWS])]
    covered = {metric: np.zeros(2) for metric in scenario.scoring}
    for _ in range(scenario.draws):
        X, y, roles = scenario.draw(n, rng)
        result = oocml.compare_ooc(models, X, y, cv=split, scoring=scenario.scoring, **roles)
        alone = result["both"].summary()
        for metric, scores in true.items():
            own, paired = alone.loc[f"test_{metric}"], result.summary(metric=metric)
            best, other = paired.index
            difference = scores[other] - scores[best]
            covered[metric] += [
                own["low"] <= scores["both"] <= own["high"],
                paired.at[other, "low"] <= difference <= paired.at[other, "high"],
            ]
    return {metric: counts / scenario.draws for metric, counts in covered.items()}


def show_coverage() -> None:
    warnings.filterwarnings("ignore", "A model cannot learn a class")  # the models are frozen
    rows = [
        ([name, f"{scenario.draws} of {scenario.test_rows:,} rows", metric], shares)
        for name, scenario in SCENARIOS.items()
        for metric, shares in coverage(scenario).items()
    ]
    table(
        "Coverage of 95% intervals",
        ["data", "test sets", "scorer", "score", "paired difference"],
        ([*names, f"{own:.1%}", f"{paired:.1%}"] for names, (own, paired) in rows),
    )
    shares = np.array([row[1] for row in rows])
    target("lowest coverage", shares.min(), least=0.92)
    target("highest coverage", shares.max(), most=0.98)


def holdout(path: Path, scoring: Any, intervals: bool) -> None:
    """No option turns the intervals off, so the run without them is given no blocks."""
    loader, cv = oocml.DataLoader(oocml.open(path, X="X", y="y"), memory="64MB"), oocml.Holdout()
    with nullcontext() if intervals else patch.object(validating, "draw_blocks", return_value=None):
        result = oocml.cross_validate_ooc(LogisticRegression(), loader, cv=cv, scoring=scoring)
    assert result.summary()["low"].notna().all() == intervals


def show_cost(path: Path, repeats: int = 2) -> None:
    found = {
        ", ".join(scoring): [best_of(repeats, holdout, path, scoring, on) for on in (False, True)]
        for scoring in (["accuracy"], ["roc_auc"], [*CLASSIFYING, "neg_brier_score"])
    }
    table(
        "A holdout of LogisticRegression on 10,000,000 × 20, 64MB",
        ["scorers", "without intervals", "with intervals"],
        (
            [name, *(f"{each.seconds:.2f} s, {each.peak_mb:,.0f} MB" for each in pair)]
            for name, pair in found.items()
        ),
    )
    for name, (without, with_them) in found.items():
        target(f"time added to {name}", with_them.seconds / without.seconds - 1, most=0.2)


def plots(path: Path) -> list[list[str]]:
    loader = oocml.DataLoader(oocml.open(path, X="X", y="y"), memory="64MB")
    result = oocml.cross_validate_ooc(LogisticRegression(), loader, return_predictions=True)
    rows = []
    for kind in ("roc", "precision_recall", "calibration", "confusion"):
        began, image = time.perf_counter(), io.BytesIO()
        result.plot(kind, ax=Figure().subplots()).figure.savefig(image)
        rows.append([kind, f"{time.perf_counter() - began:.1f} s", f"{image.tell() / 1e3:.0f} kB"])
    return rows


def show_plots(path: Path) -> None:
    found = measure(plots, path)
    table("Plots of 10,000,000 predictions from five folds", ["kind", "time", "PNG"], found.value)
    print(f"\nThe run and its plots took {found.anonymous_mb:,.0f} MB beside mapped files.")


def main() -> None:
    show_coverage()
    path = data.hdf5(10_000_000, width=20)
    show_cost(path)
    show_plots(path)
