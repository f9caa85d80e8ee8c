"""What the readers of every format share: the request, the rows, and the limits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from iclab.core.errors import InputError

MAX_FILE_BYTES = 50_000_000
MAX_CELL_CHARACTERS = 100_000


class Request(NamedTuple):
    """The arguments of `read_rows` that a format's reader needs, and where its warnings go."""

    columns: Sequence[str]
    sheet: str | None
    quotes: str | None
    warn: Callable[[str], None]


class Header(NamedTuple):
    """The names of all the columns, and the index of each one that was asked for.

    An index is None where a JSON record lacks that key.
    """

    names: Sequence[str]
    indices: Sequence[int | None]


class Row(NamedTuple):
    """A row's cells as text, under its header. `unit` is what `number` counts, such as "line"."""

    unit: str
    number: int
    header: Header
    cells: Sequence[str]

    @property
    def place(self) -> str:
        """Where the row starts, for a message."""
        return f"{self.unit} {self.number}"

    def selected(self) -> list[str]:
        """The cells of the columns that were asked for. A missing cell is empty."""
        return [
            self.cells[index] if index is not None and index < len(self.cells) else ""
            for index in self.header.indices
        ]


class NotText(str):
    """A stand-in for a list, an Excel error or the like. A column that is asked for has none."""

    description: str

    def __new__(cls, shown: str, description: str) -> Self:
        cell = super().__new__(cls, shown)
        cell.description = description
        return cell


class Places:
    """The rows that share a warning, of which only the first few are named."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[str] = []

    def add(self, place: str) -> None:
        self.count += 1
        if len(self._first) < 5:
            self._first.append(place)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        more = self.count - len(self._first)
        return ", ".join(self._first) + (f" and {more:,} more" if more else "")


def check_unpacked_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"it unpacks to more than the limit of {MAX_FILE_BYTES // 10**6} MB")


def has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def quoted(names: Sequence[str]) -> str:
    """Names from a file, short enough for a message."""
    shown = [repr(name.strip()[:40]) for name in names if name.strip()]
    return ", ".join(shown[:30]) + (", ..." if len(shown) > 30 else "")
