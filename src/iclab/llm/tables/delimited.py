"""CSV, TSV and other separated text: the separator, and what the quotes mean."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from iclab.core.errors import InputError
from iclab.llm.tables import headers
from iclab.llm.tables.base import MAX_CELL_CHARACTERS, Places, Request, Row, has_text

_SEPARATORS = ",;\t|"
_LINE = re.compile(r".*\n|.+")
_LINE_WITH_TEXT = re.compile(r'(?m)^(?=.*[^\s,;|"]).+')
_CHOICE = (
    "Give --quotes csv if quotes enclose cells, or --quotes text if they are part of the text."
)


class Layout(NamedTuple):
    """A text's header: its names, its separator, and its line, which is ``text[start:end]``."""

    names: list[str]
    separator: str
    line: int
    start: int
    end: int


class _Record(NamedTuple):
    line: int
    cells: list[str]
    source: list[str]


def find_layout(text: str, columns: Sequence[str]) -> Layout | None:
    """The first row, under any separator, that names the most of `columns`.

    Each line is tried afresh, so that a quote in a title can't hide the header.
    """
    best, best_rank = None, (-1, False, 0, 0)
    for found in itertools.islice(_LINE_WITH_TEXT.finditer(text), headers.ROWS_SEARCHED):
        start, end = found.span()
        line = text.count("\n", 0, start) + 1
        # Each try is bounded, since the text may be one huge line.
        window = text[start : start + 10 * MAX_CELL_CHARACTERS]
        for separator in _SEPARATORS:
            try:
                names = next(_records(window, Layout([], separator, line, 0, 0), "csv")).cells
            except InputError:
                names = window.partition("\n")[0].split(separator)
            rank = (headers.count_named(names, columns), len(names) > 1, -line, len(names))
            if rank > best_rank:
                best, best_rank = Layout(names, separator, line, start, end), rank
        if best_rank[:2] == (len(columns), True):
            break
    return best


def read(text: str, layout: Layout, request: Request) -> Iterator[Row]:
    headers.require(layout.names, request.columns, f"line {layout.line}")
    quotes = request.quotes or _meaning_of_quotes(text, layout, request)
    record = None

    def numbered() -> Iterator[tuple[int, list[str]]]:
        nonlocal record
        for record in _records(text, layout, quotes):
            yield record.line, record.cells

    advice = f"Quote any text with {layout.separator!r}."
    # Rows that are odd only if others differ, since some programs end every row with a separator.
    wide, shifted, surpluses = Places(), Places(), set()
    unnamed_has_text = False
    for row in headers.rows_under(numbered(), "line", request):
        assert record is not None
        names = row.header.names
        surplus = len(row.cells) - len(names)
        surpluses.add(surplus)
        # An unquoted separator in a sentence pushes the cells to the right, past the last column.
        last = max(index or 0 for index in row.header.indices)
        pushed = has_text(row.cells[last + 1 :]) and _has_prose(record.source, text, layout)
        if surplus > 0 and (pushed or has_text(row.cells[len(names) :])):
            raise InputError(f"{row.place} has more cells than the header. {advice}")
        if surplus > 0:
            wide.add(row.place)
        elif pushed:
            shifted.add(row.place)
            unnamed_has_text |= not names[last + 1].strip()
        yield row
    uneven = len(surpluses) > 1
    if wide and uneven:
        request.warn(f"empty cells past the header's end were passed over on {wide}. {advice}")
    if shifted and (uneven or unnamed_has_text):
        request.warn(f"a sentence may have been split into two cells on {shifted}. {advice}")


def _records(text: str, layout: Layout, quotes: str) -> Iterator[_Record]:
    """The header and every row after it, each with the lines that it was read from."""
    source: list[str] = []

    def lines() -> Iterator[str]:
        for found in _LINE.finditer(text, layout.start):
            source.append(found.group())
            yield source[-1]

    reader = csv.reader(
        lines(),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if quotes == "csv" else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = layout.line
    try:
        for cells in reader:
            yield _Record(line, cells, source)
            line += len(source)
            source = []
    except csv.Error as error:
        if "field limit" in str(error):
            unclosed = ", or a quote that is never closed" if len(source) > 1 else ""
            raise InputError(
                f"line {line} has more than {MAX_CELL_CHARACTERS:,} characters in a cell{unclosed}"
            ) from None
        raise InputError(
            f"line {line} can't be read ({error}). A quoted cell must end at its closing quote, "
            "and a quote inside it must be doubled. If no cell is quoted, give --quotes text."
        ) from None


def _meaning_of_quotes(text: str, layout: Layout, request: Request) -> str:
    """Whether quotes enclose cells ("csv"), or were written like any other character ("text")."""
    if '"' not in text:
        return "csv"
    fused = Places()
    try:
        for record in _records(text, layout, "csv"):
            if _looks_like_several_rows(record, text, layout, request.columns):
                fused.add(f"lines {record.line} to {record.line + len(record.source) - 1}")
    except InputError as error:
        if not _fits_unquoted(text, layout, request.columns):
            raise
        cells = (cell for record in _records(text, layout, "text") for cell in record.cells)
        if any(cell.startswith('"') and cell.endswith('"') for cell in cells):
            cause = str(error).partition(" (")[0]
            request.warn(f"all quotes were kept as text, since otherwise {cause}. {_CHOICE}")
        return "text"
    if fused:
        problem = f"the quotes are ambiguous on {fused}, which may be one row or several"
        # CSV has a standard that quotes. TSV is written both ways, so neither can be presumed.
        if layout.separator == "\t" and _fits_unquoted(text, layout, request.columns):
            raise InputError(f"{problem}. {_CHOICE}")
        request.warn(f"{problem}, and were read as one. {_CHOICE}")
    return "csv"


def _looks_like_several_rows(
    record: _Record, text: str, layout: Layout, columns: Sequence[str]
) -> bool:
    """Whether most of the lines of one record would each be a whole row by themselves."""
    if len(record.source) < 2:
        return False
    indices = headers.match(layout.names, columns, f"line {layout.line}").indices
    lines = [line for line in record.source if line.strip()]
    whole = 0
    for line in lines:
        cells = line.split(layout.separator)
        if len(cells) == len(layout.names) and not _has_prose(
            [line.replace('"', "")], text, layout
        ):
            whole += all(cells[index or 0].strip(' "\n') for index in indices)
    return whole > max(1, len(lines) / 2)


def _fits_unquoted(text: str, layout: Layout, columns: Sequence[str]) -> bool:
    """Whether the text could come from a program that never quotes a cell."""
    records = _records(text, layout, "text")
    try:
        names = next(records).cells
        for record in records:
            counts = [cell.count('"') for cell in record.cells]
            if any(counts) and len(counts) != len(names):
                return False
            # Outside TSV, a lone quote is more likely a quoted cell that was cut short.
            if layout.separator != "\t" and any(
                cell.startswith('"') and cell.count('"') % 2 for cell in record.cells
            ):
                return False
    except InputError:
        return False
    return headers.count_named(names, columns) == len(columns)


def _has_prose(source: list[str], text: str, layout: Layout) -> bool:
    """Whether an unquoted separator has a space after it, as in a sentence and not the header."""
    spaced = layout.separator + " "
    if layout.separator == "\t" or spaced in text[layout.start : layout.end]:
        return False
    unquoted = "".join("".join(source).split('"')[::2])
    return spaced in unquoted.rstrip()
