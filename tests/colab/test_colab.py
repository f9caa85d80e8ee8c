"""Each notebook as a student runs it: alone, in Colab's versions, from its own install cell."""

import importlib.metadata
import json
import os
from pathlib import Path

import pytest
from nbclient import NotebookClient

import installing
from tooling import notebooks
from tooling.layout import Book

BOOK = Book()
COLAB_PYTHON = Path(os.environ["COLAB_ENV"], "bin", "python").absolute()
WIDGET = "application/vnd.jupyter.widget-view+json"


def packages(python):
    found = importlib.metadata.distributions(path=[str(installing.site_packages(python))])
    return {package.name.lower().replace("-", "_"): package.version for package in found}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return installing.publish(tmp_path_factory.mktemp("repository"))


def test_the_environment_is_colabs():
    lines = Path(__file__).with_name("requirements.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert installing.output(COLAB_PYTHON, "--version").startswith("Python 3.13.")
    assert pinned.items() <= packages(COLAB_PYTHON).items()
    assert not {"iclab", "equinox", "jaxtyping"} & packages(COLAB_PYTHON).keys()


@pytest.mark.download
@pytest.mark.parametrize("chapter", BOOK.chapters)
def test_the_notebook_installs_the_library_and_runs(chapter, address, tmp_path, monkeypatch):
    python = installing.environment_over(COLAB_PYTHON, tmp_path / "runtime")
    argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel, empty = tmp_path / "kernels" / "colab", tmp_path / "content"
    kernel.mkdir(parents=True)
    empty.mkdir()
    (kernel / "kernel.json").write_text(json.dumps({"argv": argv, "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.delenv("PYTHONPATH", raising=False)

    notebook = notebooks.committed(BOOK, chapter)
    install = next(cell for cell in notebook.cells if cell.cell_type == "code")
    install.source = install.source.replace(f"= {BOOK.repository!r}", f"= {address!r}")
    client = NotebookClient(notebook, kernel_name="colab")
    # Colab offers to answer input(), so there a slider is a live widget.
    client.on_notebook_start = lambda **_: setattr(client.kc, "allow_stdin", True)
    client.execute(cwd=empty)
    outputs = [output for cell in notebooks.code_cells(notebook) for output in cell.outputs]
    assert any(WIDGET in output.get("data", ()) for output in outputs)

    # pip can't touch the environment beneath, so another version of a package would land here.
    added = packages(python)
    assert "iclab" in added
    assert not added.keys() & packages(COLAB_PYTHON).keys()
