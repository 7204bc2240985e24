"""`python docs/models_table.py` writes the table in models.md anew, from the registry."""

import re
from pathlib import Path

from oocml.learners.registry import BY_CLASS

PAGE = Path(__file__).with_name("models.md")
TABLE = re.compile(r"^\| way \| estimators .*?\n(?=\n)", re.DOTALL | re.MULTILINE)

# For each way: what it takes beside the registered classes, and what comes out.
WAYS = {
    "exact": ("", "the model that `fit` gives, up to rounding"),
    "optimum": ("", "the minimum of the objective of `fit`, to its `tol`"),
    "binned": ("", "the library's own algorithm on all training rows"),
    "epochs": (
        "; anything else with `partial_fit`; [torch](torch.md)",
        "what shuffled passes give, until its own rule stops them or for `epochs`",
    ),
    "in memory": ("anything else whose training rows fit in `memory`", "its own `fit`"),
    "partitioned": (
        ", if their rows do not fit",
        "full trees on all their rows, whose first splits come from a sample",
    ),
    "sampled": (
        "; forests with a small `max_samples`; `oocml.Subsampled`",
        "its own `fit`, on a sample",
    ),
    "wrapper": ("", "scikit-learn's procedure, with each member fitted in its own way"),
}
NAMES = {"XGBModel": "XGBClassifier`, `XGBRegressor", "NeuralNet": "skorch.NeuralNet"}


def models_of(way: str) -> list[str]:
    names = []
    for kind, found in BY_CLASS.items():
        fit = found[-1] if isinstance(found, tuple) else found
        is_model = isinstance(kind, str) or hasattr(kind, "predict")
        if fit.way == way and is_model:
            name = kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__
            names += [NAMES.get(name, name), *["Lasso"] * (name == "ElasticNet")]
    return sorted(names)


def table() -> str:
    lines = ["| way | estimators | what comes out |", "|---|---|---|"]
    for way, (others, outcome) in WAYS.items():
        names = ", ".join(f"`{name}`" for name in models_of(way))
        link = "wrappers" if way == "wrapper" else way.replace(" ", "-")
        lines.append(f"| [{way}](#{link}) | {names}{others} | {outcome} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
