"""Examples, and reading them from a file."""

import warnings
from pathlib import Path
from typing import NamedTuple

from iclab.core.errors import InputError
from iclab.llm.tables import read_rows
from iclab.llm.tables.base import Places
from iclab.llm.tables.headers import normalised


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
    encoding: str | None = None,
    sheet: str | None = None,
    quotes: str | None = None,
) -> list[Example]:
    """The examples in a file or a pipe, in its order, with each cell as text less its outer space.

    `path` holds CSV, TSV, a Markdown table, JSON, JSON Lines, Excel or Parquet, or gzip of one.
    `input_column`, `output_column` and `wrong_column` name the columns of the inputs, the answers
    and, if there is one, the plausible wrong answers, in any letter case. A row that lacks an input
    or an answer is passed over, with a warning.

    `encoding` names a text's encoding. Without it, the text is UTF-8 if it can be, and otherwise,
    with a warning, UTF-16 or Windows-1252. `sheet` chooses among a workbook's sheets, or among the
    arrays in a JSON object. `quotes` is "csv" if double quotes enclose cells, or "text" if they
    are part of the text, and is needed only if the file can be read both ways. A format that has
    no use for one of these three ignores it.
    """
    for role, column in (("inputs", input_column), ("wrong answers", wrong_column)):
        if column and normalised(column) == normalised(output_column):
            raise InputError(f"the column {column!r} can't hold both the {role} and the answers")
    columns = [input_column, output_column, *([wrong_column] if wrong_column else [])]
    examples = []
    empty = [Places() for _ in columns]
    for row in read_rows(path, columns, encoding, sheet, quotes):
        cells = [cell.strip() for cell in row.selected()]
        if not all(cells):
            empty[cells.index("")].add(row.place)
        if cells[0] and cells[1]:
            examples.append(Example(*filter(None, cells)))

    gaps = [
        f"the column {column!r} is empty on {places}" if places else ""
        for column, places in zip(columns, empty, strict=True)
    ]
    if not examples:
        raise InputError(": ".join(filter(None, [f"{path} holds no examples", *gaps])))
    outcomes = "are passed over", "are passed over", "have no wrong answer of their own"
    for gap, outcome in zip(gaps, outcomes, strict=False):
        if gap:
            warnings.warn(f"{path}: {gap}. Such rows {outcome}.", stacklevel=2)
    return examples
