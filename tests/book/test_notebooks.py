import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError

import iclab
import installing
from iclab import catalog
from tooling import notebooks
from tooling.layout import Book, BookError
from tooling.plain_markdown import Converter

pytestmark = pytest.mark.usefixtures("optimised")

BOOK = Book()
EVERY_CHAPTER = pytest.mark.parametrize("chapter", BOOK.chapters)


def run_nbval(book, chapter, **environment):
    command = [sys.executable, "-m", "pytest", "-x", "--color=no", book.notebook_path(chapter)]
    env = os.environ | environment
    return subprocess.run(command, cwd=book.root, env=env, capture_output=True, text=True)


def append_to_chapter(book, chapter, text):
    with book.source_path(chapter).open("a") as file:
        file.write(text)


def test_there_is_one_notebook_for_each_chapter_and_each_rule_names_a_chapter():
    assert {path.stem for path in (BOOK.root / "notebooks").glob("*.ipynb")} == set(BOOK.chapters)
    assert {rule.chapter for rule in catalog.RULES} <= set(BOOK.chapters)


@EVERY_CHAPTER
def test_the_notebook_is_not_stale(chapter):
    assert notebooks.is_current(BOOK, chapter), "run `make notebooks`"


@EVERY_CHAPTER
def test_the_notebook_holds_plain_markdown(chapter):
    notebook = notebooks.committed(BOOK, chapter)
    nbformat.validate(notebook)
    myst = r"```\{|\{[\w:]+\}`|^:\w+:|^\(\S+\)=|^\$\$ \(|^:::"
    for cell in notebook.cells:
        assert cell.cell_type == "code" or not re.search(myst, cell.source, re.MULTILINE)


@EVERY_CHAPTER
def test_nbval_compares_every_number(chapter):
    notebook = notebooks.committed(BOOK, chapter)
    assert "widgets" not in notebook.metadata
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        assert cell.execution_count
        assert "NBVAL" not in cell.source
        assert not re.search(r" at 0x|widget-view|/home/|/root/|/tmp/", str(cell.outputs))
        kinds = {output.output_type for output in cell.outputs}
        if any(tag.startswith("nbval") for tag in cell.metadata.tags):
            assert all("iclab-slider" in output.data["text/html"] for output in cell.outputs)
        if kinds == {"display_data"}:
            assert "stream" in {output.output_type for output in following.outputs}


@EVERY_CHAPTER
def test_the_chapter_has_the_books_shape(chapter):
    text = BOOK.source_path(chapter).read_text()
    for part in ("In this chapter", "slider(", "## Where it breaks", "## Takeaways"):
        assert part in text
    assert 3 <= text.count("{exercise}") == text.count("{solution-start}") <= 5


def test_a_changed_constant_in_a_chapters_formula_fails_nbval(copy_book):
    book = copy_book()
    path = book.notebook_path("isserlis")
    # No assertion uses this cell's formula, so only the comparison of outputs can notice.
    path.write_text(path.read_text().replace("pairings([1, 2, 3, 4])", "pairings([1, 2, 3, 5])"))
    run = run_nbval(book, "isserlis")
    assert run.returncode == 1
    assert "Cell outputs differ" in run.stdout


def test_a_changed_constant_in_the_librarys_formula_fails_nbval(copy_book, tmp_path):
    theory = shutil.copytree(iclab.__path__[0], tmp_path / "iclab") / "temperature" / "theory.py"
    source = theory.read_text()
    assert source.count("2 * jnp.trace(a @ f2 @ m)") == 1
    theory.write_text(source.replace("2 * jnp.trace(a @ f2 @ m)", "2.01 * jnp.trace(a @ f2 @ m)"))
    run = run_nbval(copy_book(), "approximate-softmax", PYTHONPATH=str(tmp_path))
    assert run.returncode == 1
    assert "Cell outputs differ" in run.stdout
    assert "formula" in run.stdout


@pytest.mark.parametrize(("ci", "code"), [("", 0), ("true", 1)])
def test_a_missing_download_is_skipped_with_its_reason_except_in_ci(copy_book, tmp_path, ci, code):
    run = run_nbval(copy_book(), "real-model", ICLAB_DATA=str(tmp_path), CI=ci)
    assert run.returncode == code
    assert re.search(r"real-model.ipynb::Cell \d+ needs a download: ICLAB_DATA", run.stdout)


def test_new_prose_keeps_the_outputs_and_new_code_is_executed(copy_book):
    book, chapter = copy_book(), "isserlis"
    before = notebooks.code_cells(notebooks.committed(book, chapter))
    append_to_chapter(book, chapter, "\nOne more sentence.\n")
    assert not notebooks.is_current(book, chapter)
    notebooks.update(book, chapter)
    assert notebooks.is_current(book, chapter)
    assert notebooks.code_cells(notebooks.committed(book, chapter)) == before

    header = book.source_path(chapter).read_text().partition("(isserlis)=")[0]
    book.source_path(chapter).write_text(f"{header}# T\n\n```{{code-cell}}\nprint(6 * 7)\n```\n")
    notebooks.update(book, chapter)
    append_to_chapter(book, chapter, "\n```{code-cell}\n1 / 0\n```\n")
    with pytest.raises(CellExecutionError):
        notebooks.update(book, chapter)
    (cell,) = notebooks.code_cells(notebooks.committed(book, chapter))
    assert cell.outputs[0].text == "42\n"


@pytest.mark.parametrize("myst", ["```{note}\nx\n```", "{term}`x`", "{eq}`no-such-label`"])
def test_syntax_with_no_plain_form_is_refused(myst):
    with pytest.raises(BookError, match="no plain Markdown form"):
        Converter(BOOK, "isserlis")(myst)


def test_with_no_address_the_install_cell_says_what_to_do(copy_book, tmp_path):
    python = installing.environment_over(sys.executable, tmp_path)
    install = notebooks.generate(copy_book(), "isserlis").cells[1].source
    run = subprocess.run([python, "-c", install], cwd=tmp_path, capture_output=True, text=True)
    assert "Set REPOSITORY above" in run.stderr
