"""A Sphinx extension: show the notebooks' outputs, link to the notebooks, and print the ledger."""

import gc
import shutil
from pathlib import Path
from typing import Any

from docutils import nodes
from jupyter_cache import get_cache
from jupyter_cache.base import CacheBundleIn
from sphinx.application import Sphinx
from sphinx.errors import ExtensionError
from sphinx.util.docutils import SphinxDirective

from tooling import notebooks
from tooling.layout import Book
from tooling.ledger_page import LedgerDirective


def _use_committed_outputs(app: Sphinx) -> None:
    """Fill myst-nb's cache from the notebooks, so that building the site executes nothing."""
    book = Book(Path(app.srcdir))
    cache = get_cache(app.env.mystnb_config.execution_cache_path)  # type: ignore[attr-defined]
    downloads = Path(app.outdir, "notebooks")
    downloads.mkdir(parents=True, exist_ok=True)
    for chapter in book.chapters:
        source = book.source(chapter)
        if not notebooks.copy_outputs(notebooks.committed(book, chapter), source):
            raise ExtensionError(f"notebooks/{chapter}.ipynb is stale: run `make notebooks`")
        bundle = CacheBundleIn(source, str(book.source_path(chapter)))
        cache.cache_notebook_bundle(bundle, check_validity=False, overwrite=True)
        shutil.copy(book.notebook_path(chapter), downloads)


def _add_alt_texts(app: Sphinx, doctree: nodes.document) -> None:
    """myst-nb drops the alt text that `figures.show` stores beside each image."""
    book, chapter = Book(Path(app.srcdir)), app.env.docname.removeprefix("book/")
    if chapter not in book.chapters:
        return
    cells = notebooks.code_cells(notebooks.committed(book, chapter))
    shown = (out for cell in cells for out in cell.outputs if "image/png" in out.get("data", ()))
    for image, output in zip(doctree.findall(nodes.image), shown, strict=True):
        image["alt"] = output.metadata["image/png"]["alt"]


def _add_buttons(app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any) -> None:
    """The theme's own buttons would lead to the MyST source, which Colab can't open."""
    book, chapter = Book(Path(app.srcdir)), page.removeprefix("book/")
    if chapter not in book.chapters:
        return
    download = context["pathto"](f"notebooks/{chapter}.ipynb", 1)
    links = [
        ("notebook", download, "Download the notebook", "fas fa-download"),
        ("colab", book.colab_url(chapter), "Run in Colab", "fas fa-rocket"),
    ]
    for label, url, tooltip, icon in links:
        if url:
            button = {"type": "link", "url": url, "tooltip": tooltip, "icon": icon}
            context["header_buttons"].insert(0, {**button, "label": f"{label}-button"})


class _GetTheBook(SphinxDirective):
    """How to get a copy of the repository, at the address in _config.yml."""

    def run(self) -> list[nodes.Node]:
        url = Book(Path(self.env.srcdir)).repository
        if not url:
            return self.parse_text_to_nodes(
                "This copy of the site was built with no public address. The folder that it was "
                "built in holds the book and the library."
            )
        command = f"git clone {url} iclab\ncd iclab"
        return self.parse_text_to_nodes(
            f"The book and the library are in one repository, <{url}>.\n\n```bash\n{command}\n```"
        )


def setup(app: Sphinx) -> dict[str, Any]:
    """Register the extension."""
    # A page is a large tree of small objects, so the usual threshold collects garbage too often.
    gc.set_threshold(100_000)
    app.connect("builder-inited", _use_committed_outputs, priority=900)
    app.connect("doctree-read", _add_alt_texts)
    app.connect("html-page-context", _add_buttons, priority=900)
    app.add_directive("claims-ledger", LedgerDirective)
    app.add_directive("get-the-book", _GetTheBook)
    return {"parallel_read_safe": True}
