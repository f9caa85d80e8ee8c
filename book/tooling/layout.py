"""Where the book's files are, in what order, and at what public address."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import NamedTuple

import jupytext
import yaml
from nbformat import NotebookNode


class BookError(Exception):
    """The book's sources can't be built as they stand."""


_GITHUB = re.compile(
    r"(?:(?:https?|ssh|git)://)?(?:git@|www\.)?github\.com[:/](?P<owner>[\w-]+)/(?P<name>[\w.-]+?)"
    r"(?:\.git)?(?:/tree/(?P<branch>[\w./-]+?))?/?",
    re.IGNORECASE,
)


class Address(NamedTuple):
    """A repository that pip can install from, and the branch that its address named, if any."""

    url: str
    branch: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read any form in which GitHub shows a repository, or another host's whole URL."""
        text = text.strip()
        if match := _GITHUB.fullmatch(text):
            return cls(f"https://github.com/{match['owner']}/{match['name']}", match["branch"])
        is_url = re.fullmatch(r"(https?|ssh|git|file)://[\w.:/@~%+-]+", text)
        if not is_url or re.match(r"\w+://(git@|www\.)?github\.com(/|$)", text, re.IGNORECASE):
            raise BookError(
                f"{text!r} is not a repository's address, such as https://github.com/OWNER/NAME"
            )
        return cls(text.rstrip("/"))


@dataclasses.dataclass(frozen=True)
class Book:
    """A checkout of the book."""

    root: Path = Path(__file__).parents[2]

    @functools.cached_property
    def parts(self) -> list[list[str]]:
        """The names of each numbered part's chapters."""
        parts = yaml.safe_load((self.root / "_toc.yml").read_text("utf-8"))["parts"]
        numbered = (part["chapters"] for part in parts if part.get("numbered"))
        return [[Path(entry["file"]).name for entry in entries] for entries in numbered]

    @property
    def chapters(self) -> list[str]:
        """The names of the numbered chapters, in order. Each has a notebook."""
        return [chapter for part in self.parts for chapter in part]

    @functools.cached_property
    def _settings(self) -> dict[str, str]:
        return dict(yaml.safe_load((self.root / "_config.yml").read_text("utf-8"))["repository"])

    @property
    def repository(self) -> str:
        """The address in _config.yml, or an empty string while there is none."""
        return Address.parse(self._settings["url"]).url if self._settings["url"] else ""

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
        match = re.fullmatch(r"https://github\.com/(.+)", self.repository)
        if not match:
            return None
        path = self.notebook_path(chapter).relative_to(self.root).as_posix()
        branch = self._settings["branch"]
        return f"https://colab.research.google.com/github/{match[1]}/blob/{branch}/{path}"
