"""Where the book's files are, in what order, and at what public address."""

import dataclasses
import functools
import re
from pathlib import Path

import jupytext
import yaml
from nbformat import NotebookNode


class BookError(Exception):
    """The book's sources can't be built as they stand."""


@dataclasses.dataclass(frozen=True)
class Book:
    """A checkout of the book."""

    root: Path = Path(__file__).parents[2]

    @functools.cached_property
    def chapters(self) -> list[str]:
        """The names of the numbered chapters, in order. Each has a notebook."""
        parts = yaml.safe_load((self.root / "_toc.yml").read_text("utf-8"))["parts"]
        numbered = (part["chapters"] for part in parts if part.get("numbered"))
        return [Path(entry["file"]).name for entries in numbered for entry in entries]

    @functools.cached_property
    def _settings(self) -> dict[str, str]:
        return dict(yaml.safe_load((self.root / "_config.yml").read_text("utf-8"))["repository"])

    @property
    def repository(self) -> str:
        """The address in _config.yml, or an empty string while there is none."""
        return (self._settings["url"] or "").rstrip("/")

    def source_path(self, chapter: str) -> Path:
        """The chapter's MyST file."""
        return self.root / "book" / f"{chapter}.md"

    def source(self, chapter: str) -> NotebookNode:
        """The chapter's MyST file, split into cells."""
        source: NotebookNode = jupytext.read(self.source_path(chapter), fmt="md:myst")
        return source

    def notebook_path(self, chapter: str) -> Path:
        """The chapter's generated notebook."""
        return self.root / "notebooks" / f"{chapter}.ipynb"

    def colab_url(self, chapter: str) -> str | None:
        """Where Colab opens the chapter's notebook. It can do so only from GitHub."""
        match = re.fullmatch(r"https://github\.com/([^/]+/[^/]+?)(\.git)?", self.repository)
        if not match:
            return None
        path = self.notebook_path(chapter).relative_to(self.root).as_posix()
        branch = self._settings["branch"]
        return f"https://colab.research.google.com/github/{match[1]}/blob/{branch}/{path}"
