"""Matching column names, and telling a header from the rows under it."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from iclab.core.errors import InputError
from iclab.llm.tables.base import Header, Places, Request, Row, has_text, quoted

ROWS_SEARCHED = 100


def normalised(name: str) -> str:
    """A column's name without its letter case, and with underscores as spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()


def count_named(names: Sequence[str], columns: Sequence[str]) -> int:
    """How many of `columns` are among `names`."""
    found = {normalised(name) for name in names if name}
    return sum(normalised(column) in found for column in columns)


def match(names: Sequence[str], columns: Sequence[str], place: str) -> Header:
    """The header `names`, which may lack some of `columns` but has none of them twice."""
    found = [normalised(name) for name in names]
    indices: list[int | None] = []
    for column in columns:
        wanted = normalised(column)
        if found.count(wanted) > 1:
            raise InputError(
                f"more than one column named {column!r} on {place}, which has: {quoted(names)}"
            )
        indices.append(found.index(wanted) if wanted in found else None)
    return Header(names, indices)


def require(names: Sequence[str], columns: Sequence[str], place: str) -> Header:
    """The header `names`, which has each of `columns` once."""
    header = match(names, columns, place)
    for column, index in zip(columns, header.indices, strict=True):
        if index is None:
            raise InputError(f"no column named {column!r} on {place}, which has: {quoted(names)}")
    return header


def rows_under(
    numbered: Iterable[tuple[int, Sequence[str]]], unit: str, request: Request
) -> Iterator[Row]:
    """The rows that follow the first, which is their header. Empty rows are passed over.

    Joined files have a header each, so a later header holds for the rows under it.
    """
    wanted = {normalised(column) for column in request.columns}
    header = None
    reordered, doubtful = Places(), Places()
    for number, cells in numbered:
        if header is None:
            header = require(cells, request.columns, f"{unit} {number}")
            continue
        if not has_text(cells):
            continue
        if wanted <= set(map(normalised, cells)):
            place = f"{unit} {number}"
            if _is_another_header(cells, header):
                before, header = header, require(cells, request.columns, place)
                if header.indices != before.indices:
                    reordered.add(place)
                continue
            doubtful.add(place)
        yield Row(unit, number, header, cells)
    if reordered:
        request.warn(
            f"another header, on {reordered}, puts the columns in another order, which the rows "
            "under it were read in. If it is an example, give the columns other names."
        )
    if doubtful:
        request.warn(
            f"the columns' names are also on {doubtful}, which was read as an example. "
            "If it is another file's header, give both files the same columns."
        )


def _is_another_header(cells: Sequence[str], header: Header) -> bool:
    """Whether a row that names the columns asked for is a header, and not a question about them."""
    old, new = [*map(normalised, header.names)], [*map(normalised, cells)]
    in_place = [new[i : i + 1] == old[i : i + 1] for i in header.indices if i is not None]
    if len(in_place) > 1 and all(in_place):
        return True
    old_names, new_names = set(old) - {""}, set(new) - {""}
    return old_names <= new_names or new_names <= old_names
