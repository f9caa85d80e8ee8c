import itertools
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
import tiny_encoder
import tiny_models
from iclab import catalog
from iclab.core import plotted
from iclab.llm.encoder import DEFAULT_ENCODER
from iclab.llm.hub import PINNED
from tooling import notebooks, variations
from tooling.layout import Address, Book, BookError
from tooling.plain_markdown import Converter

pytestmark = pytest.mark.usefixtures("optimised")

BOOK = Book()
EVERY_CHAPTER = pytest.mark.parametrize("chapter", BOOK.chapters)


def run_nbval(book, chapter, env=None):
    command = [sys.executable, "-m", "pytest", "-x", "--color=no", book.notebook_path(chapter)]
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
    for cell in cells:
        assert cell.execution_count
        assert "NBVAL" not in cell.source
        assert not re.search(r" at 0x|widget-view|/home/|/root/|/tmp/", str(cell.outputs))
        if any(tag.startswith("nbval") for tag in cell.metadata.tags):
            assert all("iclab-slider" in output.data["text/html"] for output in cell.outputs)
        for output in cell.outputs:
            assert "image/png" not in output.get("data", ()) or plotted.KEY in output.metadata


@EVERY_CHAPTER
def test_the_chapter_has_the_books_shape(chapter):
    text = BOOK.source_path(chapter).read_text()
    for part in ("In this chapter", "slider(", "## Where it breaks", "## Takeaways"):
        assert part in text
    assert 3 <= text.count("{exercise}") == text.count("{solution-start}") <= 5


@EVERY_CHAPTER
def test_the_chapter_has_settings_diagrams_captions_problems_and_notes(chapter):
    notebook, text = notebooks.committed(BOOK, chapter), BOOK.source_path(chapter).read_text()
    suggested = notebooks.code_cells(variations.varied(BOOK, chapter))[0].source.splitlines()
    assert not [line for line in suggested if f"\n{line}  #" in text]
    assert any("diagram" in cell.metadata.get("tags", ()) for cell in notebook.cells)
    for cell, following in itertools.pairwise(notebook.cells):
        if "image/png" in str(cell.get("outputs", ())):
            assert following.source.startswith("**Figure ")
    assert text.count("{problem}") >= 3
    assert re.findall(r"^## .*", text, re.MULTILINE)[-1] == "## Notes"
    assert "**Sources.**\n\n- " in notebook.cells[-1].source


def test_a_chapter_is_run_with_its_suggested_settings(copy_book):
    book, chapter = copy_book(), "isserlis"
    header = book.source_path(chapter).read_text().partition("(isserlis)=")[0]
    settings = "dim = 5  # The dimension. Try 3.\nnoise = 0.5  # Its size. Try 0.25."
    cell = f"```{{code-cell}}\n:tags: [settings]\n\n{settings}\n```\n"
    book.source_path(chapter).write_text(f"{header}# T\n\n{cell}")
    assert variations.varied(book, chapter).cells[-1].source == "dim = 3\nnoise = 0.25"
    book.source_path(chapter).write_text(f"{header}# T\n\n{cell.replace(' Try 3.', '')}")
    with pytest.raises(BookError, match=r"dim = 5.* should read"):
        variations.varied(book, chapter)


def test_the_sources_are_the_works_that_the_chapter_cites(copy_book):
    book, chapter = copy_book(), "isserlis"
    book.source_path(chapter).write_text("{cite:t}`raventos2023` {cite:t}`demir2025` " * 2)
    lines = Converter(book, chapter)("```{sources}\n```").splitlines()[2:]
    assert [line[:40] for line in lines] == [
        "- Demir and Dogan (2025). [Optimal Atten",
        "- Raventós et al. (2023). [Pretraining T",
    ]
    assert "Non-Bayesian" in lines[1]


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
    assert source.count("2 * xp.trace(a @ f2 @ m)") == 1
    theory.write_text(source.replace("2 * xp.trace(a @ f2 @ m)", "2.01 * xp.trace(a @ f2 @ m)"))
    run = run_nbval(copy_book(), "approximate-softmax", os.environ | {"PYTHONPATH": str(tmp_path)})
    assert run.returncode == 1
    assert "Cell outputs differ" in run.stdout
    assert "formula" in run.stdout


def test_a_wrong_curve_fails_nbval(copy_book):
    book, chapter = copy_book(), "isserlis"
    header = book.source_path(chapter).read_text().partition("(isserlis)=")[0]
    code = (
        "from iclab.core import figures\nfigure, axes = figures.subplots()\n"
        "axes.plot([1, 4, 9])\nfigures.show(figure, alt='Squares')"
    )
    book.source_path(chapter).write_text(f"{header}# T\n\n```{{code-cell}}\n{code}\n```\n")
    notebooks.update(book, chapter)
    path = book.notebook_path(chapter)
    path.write_text(path.read_text().replace("[1, 4, 9]", "[1, 5, 9]"))
    assert "plotted values differ" in run_nbval(book, chapter).stdout


def write_notebook(book, *cells):
    """Each cell is its code, what it prints, and a tag."""
    v4, notebook = nbformat.v4, nbformat.v4.new_notebook()
    for code, text, tag in cells:
        outputs = [v4.new_output("stream", text=f"{text}\n")]
        notebook.cells.append(v4.new_code_cell(code, execution_count=1, outputs=outputs))
        notebook.cells[-1].metadata.tags = [tag]
    nbformat.write(notebook, book.notebook_path("short"))


@pytest.mark.parametrize(("ci", "code"), [("", 0), ("true", 1)])
def test_a_missing_download_is_skipped_with_its_reason_except_in_ci(copy_book, tmp_path, ci, code):
    book = copy_book()
    write_notebook(book, ("print(1)", 1, "hide-input"), ("1 / 0", "", "needs-sciq"))
    run = run_nbval(book, "short", os.environ | {"ICLAB_DATA": str(tmp_path), "CI": ci})
    assert run.returncode == code
    assert re.search(r"short.ipynb::Cell 1 needs a download: ICLAB_DATA", run.stdout)
    assert "1 passed" in run.stdout


def test_a_cell_that_loads_a_model_passes_without_a_token_or_a_data_set(copy_book, hub, tmp_path):
    book, name = copy_book(), "openai-community/gpt2"
    hub.add(name, tiny_models.write(tmp_path / "model"), PINNED[name])
    code = f"from iclab import llm\nprint(llm.load({name!r}).layers)"
    write_notebook(book, (code, 2, "needs-gpt2"))
    run = run_nbval(book, "short", hub.environment(ICLAB_DATA=str(tmp_path)))
    assert "1 passed" in run.stdout
    assert any("model.safetensors" in path for path in hub.requests)


def test_a_cell_that_loads_the_encoder_shows_no_download(copy_book, hub, tmp_path):
    book = copy_book()
    hub.add(DEFAULT_ENCODER, tiny_encoder.write(tmp_path / "encoder"), PINNED[DEFAULT_ENCODER])
    code = "from iclab import llm\nprint(llm.load_encoder().name)"
    write_notebook(book, (code, DEFAULT_ENCODER, "needs-minilm"))
    run = run_nbval(book, "short", hub.environment())
    assert "1 passed" in run.stdout
    assert any("1_Pooling" in path for path in hub.requests)


@pytest.mark.parametrize(
    ("text", "branch"),
    [
        ("https://github.com/a/b.c", None),
        ("https://github.com/a/b.c.git/", None),
        (" http://www.GitHub.com/a/b.c ", None),
        ("github.com/a/b.c", None),
        ("git@github.com:a/b.c.git", None),
        ("ssh://git@github.com/a/b.c.git", None),
        ("https://github.com/a/b.c/tree/main", "main"),
        ("https://github.com/a/b.c/tree/course/2027", "course/2027"),
    ],
)
def test_every_form_of_a_github_address_gives_the_same_buttons(text, branch):
    assert Address.parse(text) == ("https://github.com/a/b.c", branch)


@pytest.mark.parametrize(
    "url", ["https://example.org/a/b", "ssh://git@example.org/a/b.git", "https://me@example.org/b"]
)
def test_another_hosts_url_is_kept(url):
    assert Address.parse(url) == (url, None)


@pytest.mark.parametrize(
    "text",
    [
        "a/b",
        "https://github.com",
        "https://github.com/a",
        "https://github.com/a/b/issues",
        "https://x.org/a b",
    ],
)
def test_what_is_no_repositorys_address_is_refused_and_changes_nothing(copy_book, text):
    book = copy_book()
    before = (book.root / "_config.yml").read_text()
    command, env = [sys.executable, "-m", "tooling.address", text], {"PYTHONPATH": "book"}
    run = subprocess.run(command, cwd=book.root, env=env, capture_output=True, text=True)
    assert run.stderr.startswith(f"Error: {text!r} is not a repository's address")
    assert (book.root / "_config.yml").read_text() == before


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


@pytest.mark.parametrize("myst", ["`Q: {input}` and `x`", "```text\n{input}`x`\n```"])
def test_braces_in_code_are_not_a_role(myst):
    assert Converter(BOOK, "isserlis")(myst + " {doc}`A <a>`") == myst + " A"


def test_with_no_address_the_install_cell_says_what_to_do(copy_book, tmp_path):
    python = installing.environment_over(sys.executable, tmp_path)
    install = notebooks.generate(copy_book(), "isserlis").cells[1].source
    run = subprocess.run([python, "-c", install], cwd=tmp_path, capture_output=True, text=True)
    assert "Set REPOSITORY above" in run.stderr
