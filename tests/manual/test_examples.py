"""The README, the manual, the examples and the notebook, run as a reader would run them."""

import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from PIL import Image

import oocml
from examples import boosted_trees, demo, fashion_mnist, mixed_table
from oocml.learners.registry import BY_CLASS

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: blocks
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.numba] * ("accelerate=True" in "".join(blocks)))
        for page, blocks in sorted(PAGES.items())
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    if "import torch" in "".join(PAGES[page]):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(PAGES[page]))
    with mock.patch.dict(BY_CLASS):  # a page may register a fit
        assert runpy.run_path("page.py", run_name="__main__")["oocml"] is oocml


def test_every_public_name_has_an_example_and_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text()
    for module in (oocml, oocml.callbacks, *([oocml.torch] if find_spec("torch") else [])):
        for name in module.__all__:
            assert re.search(rf"\b{name}\b", reference), name
            assert ">>>" in getattr(module, name).__doc__, name


def test_the_table_of_models_is_that_of_the_registry():
    generator = runpy.run_path(ROOT / "docs/models_table.py")
    assert generator["table"]() in generator["PAGE"].read_text(), "run docs/models_table.py"


def test_the_demo(capsys):
    demo.main(60_000)
    printed = capsys.readouterr().out
    assert float(re.findall(r"accuracy \[([\d.]+)", printed)[0]) > 0.8
    assert "peak memory" in printed


@pytest.mark.slow
@pytest.mark.skipif(not Path(fashion_mnist.FOLDER).exists(), reason="needs dataset-fashion-mnist")
def test_sorted_fashion_mnist_is_learnt():
    with fashion_mnist.sorted_by_label() as data:
        assert fashion_mnist.accuracy(data) >= 0.805


@pytest.mark.slow
@pytest.mark.parametrize(("example", "n_rows"), [(mixed_table, 150_000), (boosted_trees, 60_000)])
def test_pipelines_score_as_in_memory(example, n_rows, monkeypatch):
    if example is mixed_table:  # the peer need not converge for long to be a fair yardstick
        whole = example.in_memory
        monkeypatch.setattr(example, "in_memory", lambda path: whole(path, max_iter=1, tol=None))
    streamed, in_memory = example.main(n_rows)
    assert streamed == pytest.approx(in_memory, abs=0.01)
    assert streamed > 0.75


WORKERS = """
class Squares:
    def __len__(self): return 6
    def __getitem__(self, row): return row * row
view = oocml.ObsView(Squares()).map(lambda batch: -batch)
batches = list(oocml.DataLoader(view, 3, num_workers=2, worker_kind="process"))
assert np.concatenate(batches).tolist() == [0, -1, -4, -9, -16, -25]
"""


@pytest.mark.slow
def test_the_notebook_runs_in_a_kernel_and_shows_progress(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "examples/grid_search.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(WORKERS))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    assert not [output["text"] for output in outputs if output.get("name") == "stderr"]
    assert any("application/vnd.jupyter.widget-view+json" in each for each in shown)
    assert any("10 candidates by score" in each.get("text/html", "") for each in shown)
    assert sum("image/png" in each for each in shown) == 5


@pytest.mark.slow
def test_the_notebook_of_the_whole_job(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "examples/whole_job.ipynb", 4)
    checks = "assert comparison.summary().index.tolist() == ['trees', 'logistic', 'baseline']"
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output["text"] for output in outputs if output.get("name") == "stderr"]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    scored, new = (pd.read_csv(tmp_path / name) for name in ("scored.csv", "new.csv"))
    assert scored["id"].equals(new["id"])


@pytest.mark.slow
def test_the_forecasts_beat_the_naive_one(tmp_path):
    pytest.importorskip("torch")
    from examples import forecasting

    summary, forecasts = forecasting.main(tmp_path, n_days=60, epochs=8)
    assert summary.index[-1] == "naive"
    assert forecasts["series"].nunique() == 3
    assert pd.to_datetime(forecasts["time_0"], utc=True).nunique() == 21 * 24


def test_the_recipe_for_a_folder_of_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("red", "blue"):
        Path("images", name).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (9 + number, 9), name).save(f"images/{name}/{number}.png")
    (recipe,) = re.findall(
        r"^```py\n(.*?)^```", (ROOT / "docs/loaders.md").read_text(), re.DOTALL | re.MULTILINE
    )
    exec(recipe, names := {})
    (batch,) = names["loader"]
    assert batch["X"].shape == (6, 3, 32, 32)
    assert (batch["X"][:, 0, 0, 0] == (batch["y"] == "red")).all()
