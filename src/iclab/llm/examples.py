"""Files of examples: CSV, TSV and JSON Lines, as people and spreadsheets save them."""

import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from iclab.core.errors import InputError

MAX_FILE_BYTES = 50_000_000
MAX_CELL_CHARACTERS = 100_000
_SEPARATORS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 30

# A line number, and the cells of the columns asked for.
_Record = tuple[int, list[str]]


class Example(NamedTuple):
    """An input and its answer. `wrong` is a plausible wrong answer, where one is known."""

    input: str
    output: str
    wrong: str | None = None

    @property
    def words(self) -> tuple[str, ...]:
        """The input without its letter case and spacing. Equal words mean the same question."""
        return tuple(self.input.casefold().split())


def read_examples(
    path: str | Path,
    input_column: str = "input",
    output_column: str = "output",
    wrong_column: str | None = None,
) -> list[Example]:
    """The examples in a UTF-8 file. Every cell stays text, less the space around it.

    Column names match in any letter case. Empty rows, and lines above the header, are skipped.
    """
    path = Path(path)
    columns = [input_column, output_column, *([wrong_column] if wrong_column else [])]
    if not path.exists() or path.is_dir():
        raise InputError(f"there is no file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    try:
        text = path.read_text("utf-8-sig")
        is_json = path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith("{")
        read = _json_records if is_json else _table_records
        examples = [_example(line, cells, columns) for line, cells in read(text, columns)]
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not examples:
        raise InputError(f"{path} holds no examples")
    return examples


def _example(line: int, cells: list[str], columns: Sequence[str]) -> Example:
    for column, cell in zip(columns, cells, strict=True):
        if not cell.strip():
            raise InputError(f"line {line} has nothing in the column {column!r}")
        if len(cell) > MAX_CELL_CHARACTERS:
            raise InputError(
                f"line {line} has more than {MAX_CELL_CHARACTERS:,} characters in {column!r}"
            )
    return Example(*(cell.strip() for cell in cells))


def _normalised(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def _matches(names: Sequence[str], columns: Sequence[str]) -> list[list[int]]:
    """For each column, the places in `names` that spell it."""
    names = [_normalised(name) for name in names]
    return [[i for i, name in enumerate(names) if name == _normalised(c)] for c in columns]


def _places(names: Sequence[str], columns: Sequence[str], line: int) -> list[int]:
    matches = _matches(names, columns)
    for column, places in zip(columns, matches, strict=True):
        if len(places) != 1:
            found = ", ".join(repr(name[:40]) for name in names if name.strip())
            problem = "more than one column" if places else "no column"
            raise InputError(f"{problem} named {column!r} on line {line}, which has: {found}")
    return [places[0] for places in matches]


def _json_records(text: str, columns: Sequence[str]) -> Iterator[_Record]:
    for line, source in enumerate(text.split("\n"), start=1):
        if not source.strip():
            continue
        try:
            record = json.loads(source, parse_int=str, parse_float=str, parse_constant=str)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"line {line} is not a JSON object; JSON Lines has one on each line")
        values = list(record.values())
        yield line, [_json_text(values[i], line) for i in _places(list(record), columns, line)]


def _json_text(value: Any, line: int) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"line {line} has a list or an object where text is needed")
    return json.dumps(value) if isinstance(value, bool) else value or ""


def _rows(text: str, separator: str) -> Iterator[_Record]:
    """The rows that aren't empty, each with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line} can't be read ({error}). A quoted cell must end at its closing quote, "
            "and a quote inside it must be doubled."
        ) from None


def _table_records(text: str, columns: Sequence[str]) -> Iterator[_Record]:
    # The header is the row, under any separator, that names the most of the columns.
    candidates = []
    for separator in _SEPARATORS:
        with contextlib.suppress(InputError):
            for line, row in itertools.islice(_rows(text, separator), _ROWS_SEARCHED_FOR_HEADER):
                named = sum(map(bool, _matches(row, columns)))
                candidates.append(((named, len(row) > 1, -line, len(row)), separator, line, row))
    if not candidates:
        return
    _, separator, header_line, header = max(candidates)
    places = _places(header, columns, header_line)

    for line, row in _rows(text, separator):
        if line <= header_line or row == header:
            continue
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(
                f"line {line} has more cells than the header. Quote any text with {separator!r}."
            )
        yield line, [row[place] if place < len(row) else "" for place in places]
