"""Any file with a table in it, as numbered rows of text."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from iclab.core.errors import InputError
from iclab.llm.tables import delimited, excel, headers, json_text, markdown, source
from iclab.llm.tables.base import MAX_CELL_CHARACTERS, Header, NotText, Request, Row

__all__ = ["Header", "Row", "read_rows"]

_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
# "PAR1" could also open a column's name, but no text has a control character next.
_PARQUET = re.compile(rb"PAR1[\x15\x19]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_rows(
    path: str | Path,
    columns: Sequence[str],
    encoding: str | None = None,
    sheet: str | None = None,
    quotes: str | None = None,
) -> Iterator[Row]:
    """The rows of a file or a pipe that aren't empty, each with its number and all of its cells.

    `columns` are the names that the header is found by, whose cells must be text within the limit.
    The other arguments are those of `read_examples`. Each row carries its header, since joined
    files and JSON records may differ in their other columns. Some faults are only raised or warned
    of after the last row, so read them all before acting on any.
    """
    path = Path(path)
    if quotes not in (None, "csv", "text"):
        raise InputError(f"--quotes is csv or text, but got {quotes!r}")
    if not path.exists() or path.is_dir():
        raise InputError(f"there is no file {path}")

    def warn(message: str) -> None:
        warnings.warn(f"{path}: {message}", stacklevel=1)

    try:
        for row in _rows(path, encoding, Request(columns, sheet, quotes, warn)):
            for column, cell in zip(columns, row.selected(), strict=True):
                if problem := _problem(cell):
                    raise InputError(f"{row.place} has {problem} in the column {column!r}")
            yield row
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _problem(cell: str) -> str | None:
    if isinstance(cell, NotText):
        return cell.description
    if len(cell) > MAX_CELL_CHARACTERS:
        return f"more than {MAX_CELL_CHARACTERS:,} characters"
    if not cell.isascii() and (half := _SURROGATE.search(cell)):
        return f"half of a character such as an emoji ({half.group()!a})"
    return None


def _rows(path: Path, encoding: str | None, request: Request) -> Iterator[Row]:
    """The content tells the format, since a pipe has no suffix and a suffix may be wrong."""
    data = source.read_bytes(path)
    if data.startswith(_ZIP):
        return excel.read(data, request)
    if data.startswith(_OLD_OFFICE):
        raise InputError(
            "it is an old Excel file (.xls), or one with a password. Save it as .xlsx with none."
        )
    if _PARQUET.match(data):
        from iclab.llm.tables import parquet  # It imports pyarrow, which is slow to load.

        return parquet.read(data, request)

    text = source.decode(data, encoding, request.warn)
    if json_text.START.match(text):
        return json_text.read(text, request)
    layout = delimited.find_layout(text, request.columns)
    if layout is None:
        return iter(())
    if markdown.RULE.match(text, layout.end + 1) and layout.separator == "|":
        return markdown.read(text, request)
    if headers.count_named(layout.names, request.columns) < len(request.columns):
        # With no header in sight, weaker signs of another format count.
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".json", ".jsonl", ".ndjson") or json_text.starts_after_remarks(text):
            return json_text.read(text, request)
        if suffix not in (".csv", ".tsv") and markdown.RULE.search(text):
            return markdown.read(text, request)
    return delimited.read(text, layout, request)
