"""Excel workbooks: choosing the sheet, and each cell's text."""

import datetime
import decimal
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from iclab.core.errors import InputError
from iclab.llm.tables import headers
from iclab.llm.tables.base import NotText, Request, Row, check_unpacked_size, has_text, quoted

# Such as 000, 0.00, #,##0 and 0.0%.
_PLAIN_FORMAT = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%)?")

_Rows = Iterator[tuple[int, list[str]]]


def read(data: bytes, request: Request) -> Iterator[Row]:
    try:
        _check_archive(data)
        with warnings.catch_warnings():
            # openpyxl warns of the styles and extensions that it would lose on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            title, rows = _chosen_sheet(data, request)
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes it raise.
        raise InputError(f"it can't be read as an Excel workbook ({error})") from None
    return headers.rows_under(rows, f"sheet {title!r} row", request)


def _check_archive(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if not any(name.endswith("workbook.xml") for name in archive.namelist()):
            raise InputError(
                "it is a zip archive, but not an Excel workbook. Unpack it, or save it as .xlsx."
            )
        check_unpacked_size(sum(part.file_size for part in archive.infolist()))
        # This reads in small pieces, and finds a part that is larger than it claims.
        if damaged := archive.testzip():
            raise InputError(f"it is an Excel workbook whose part {damaged} is damaged")


def _chosen_sheet(data: bytes, request: Request) -> tuple[str, list[tuple[int, list[str]]]]:
    """The title of the sheet that has the columns, and its rows from the header on."""
    import openpyxl

    @functools.cache
    def workbook(data_only: bool) -> Any:
        file = io.BytesIO(data)
        return openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)

    titles = [sheet.title for sheet in workbook(False).worksheets]
    if request.sheet is not None:
        chosen = [title for title in titles if title.casefold() == request.sheet.casefold()]
        if not chosen:
            raise InputError(f"it has no sheet named {request.sheet!r}, only {quoted(titles)}")
        titles = chosen

    # For each sheet, the first row that names the most of the columns.
    candidates = []
    for title in titles:
        ranks = [
            (headers.count_named(cells, request.columns), len(cells) > 1, -number)
            for number, cells in itertools.islice(_rows(workbook, title), headers.ROWS_SEARCHED)
        ]
        if ranks:
            named, _, negated = max(ranks)
            candidates.append((named, title, -negated))
    if not candidates:
        return "", []
    complete = [title for named, title, _ in candidates if named == len(request.columns)]
    if len(complete) > 1:
        raise InputError(
            f"several sheets have the columns: {quoted(complete)}. Choose one with --sheet."
        )
    _, title, header = max(candidates, key=lambda candidate: candidate[0])
    rows = (row for row in _rows(workbook, title) if row[0] >= header)
    return title, list(rows if complete else itertools.islice(rows, 1))


def _rows(workbook: Callable[[bool], Any], title: str) -> _Rows:
    """A sheet's rows that aren't empty. openpyxl gives formulas or their values, but not both."""

    def numbered(data_only: bool) -> Iterator[tuple[int, Any]]:
        sheet = workbook(data_only)[title]
        sheet.reset_dimensions()  # Some programs record a smaller range than they fill.
        yield from enumerate(sheet.iter_rows(), start=1)

    computed = numbered(True)  # Read only as far as the last formula.
    size = 0
    for number, row in numbered(False):
        values = row
        if any(cell.data_type == "f" for cell in row):
            values = next(cells for other, cells in computed if other == number)
        texts = [
            _text(value, cell.data_type == "f") for cell, value in zip(row, values, strict=True)
        ]
        # A workbook stores a repeated text once, and an empty cell not at all.
        size += 1 + len(texts) + sum(map(len, texts))
        check_unpacked_size(size)
        if has_text(texts):
            yield number, texts


def _text(cell: Any, is_formula: bool) -> str:
    value = cell.value
    if value is None:
        # A formula whose value is the empty text has the type "str".
        if is_formula and cell.data_type != "str":
            return NotText("=", "a formula with no saved value (open and save it in Excel)")
        return ""
    if cell.data_type == "e":
        return NotText(value, f"the error {value}")
    if isinstance(value, str):
        # openpyxl leaves a carriage return as Excel escapes it.
        return value.replace("_x000D_\n", "\n").replace("_x000D_", "\n")
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _number(value: float, number_format: str) -> str:
    """A number as Excel shows it in a plain format, and otherwise to Excel's 15 digits."""
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"
    plain = _PLAIN_FORMAT.fullmatch(number_format)
    if not plain:
        return digits
    grouped, whole, fraction, percent = plain.groups("")
    number = decimal.Decimal(digits) * (100 if percent else 1)
    width = (number < 0) + len(whole) + (1 + len(fraction) if fraction else 0)
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        return f"{number:0{width}{',' if grouped else ''}.{len(fraction)}f}{percent}"
