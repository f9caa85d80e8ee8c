"""The tables in a Markdown text."""

import itertools
import re
from collections.abc import Iterator

from iclab.core.errors import InputError
from iclab.llm.tables import headers
from iclab.llm.tables.base import Places, Request, Row, has_text

# The parser keeps about a kilobyte for each cell.
MAX_CELLS = 300_000
# The line under a table's header, such as |---|:-:|.
RULE = re.compile(r"(?m)^(?=.*\|)(?=.*-)[ \t|:-]+$")
_BAR = re.compile(r"(?<!\\)\|")

_Table = list[tuple[int, list[str]]]


def read(text: str, request: Request) -> Iterator[Row]:
    """The rows of every table that has the columns, with each cell as it is written."""
    widest = max(rule.group().strip(" \t|").count("|") + 1 for rule in RULE.finditer(text))
    if widest * text.count("\n") > MAX_CELLS:
        raise InputError(f"it has more than Markdown's limit of {MAX_CELLS:,} cells. Use CSV.")
    lines = text.split("\n")
    tables, stray = _parse(text, lines)
    if not tables:
        raise InputError(
            "it has no Markdown table. The rule under a header needs a cell for each column."
        )
    named = [headers.count_named(table[0][1], request.columns) for table in tables]
    best = [table for table, count in zip(tables, named, strict=True) if count == max(named)]
    for table in best:
        for number, cells in table:
            # The parser drops the cells past the header's end.
            if has_text(_BAR.split(lines[number - 1].strip().removeprefix("|"))[len(cells) :]):
                raise InputError(
                    f"line {number} has more cells than the header. Write a bar in a cell as \\|."
                )
        rows = ((number, cells) for number, cells in table if not _is_rule(lines[number - 1]))
        yield from headers.rows_under(rows, "line", request)
    if stray:
        request.warn(f"rows outside any table were passed over on {stray}. An empty line ends one.")


def _is_rule(line: str) -> bool:
    """Joined tables leave a rule among the rows. A row of single dashes is an example."""
    return "--" in line and RULE.match(line) is not None


def _parse(text: str, lines: list[str]) -> tuple[list[_Table], Places]:
    """Each table's numbered rows, header first, and the lines that only look like rows."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["table", "fence", "heading"]).disable("inline")
    tables: list[_Table] = []
    stray = Places()
    for opening, token in itertools.pairwise(parser.parse(text)):
        if opening.type == "table_open":
            tables.append([])
        elif opening.type == "tr_open" and opening.map:
            tables[-1].append((opening.map[0] + 1, []))
        elif opening.type == "th_open":
            tables[-1][-1][1].append(token.content.strip("*`"))
        elif opening.type == "td_open":
            tables[-1][-1][1].append(token.content)
        elif opening.type in ("paragraph_open", "heading_open") and opening.map and tables:
            for index in range(*opening.map):
                if _BAR.search(lines[index]):
                    stray.add(f"line {index + 1}")
    return tables, stray
