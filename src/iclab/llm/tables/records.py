"""Records with named fields, from JSON or Parquet, as rows. A chat becomes an input and output."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from iclab.core.errors import InputError
from iclab.llm.tables import headers
from iclab.llm.tables.base import Header, NotText, Places, Request, Row, has_text

_COLUMN_OF_ROLE = {
    "user": "input",
    "assistant": "output",
    "system": "system",
    "developer": "system",
}


def rows(numbered: Iterable[tuple[str, int, Any]], request: Request) -> Iterator[Row]:
    """A row for each unit, number and record. Some record must have all the columns."""
    header = Header((), [None] * len(request.columns))
    # The place and header of the first record that has the most of the columns.
    fullest: tuple[str, Header] | None = None
    instructed = Places()
    for unit, number, record in numbered:
        place = f"{unit} {number}"
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object")
        if is_chat(record, request):
            record = _chat_fields(record, place)
            if record.get("system") and not headers.count_named(["system"], request.columns):
                instructed.add(place)
        if tuple(record) != header.names:
            header = headers.match(tuple(record), request.columns, place)
        if fullest is None or header.indices.count(None) < fullest[1].indices.count(None):
            fullest = place, header
        cells = [_text(value, place) for value in record.values()]
        if has_text(cells):
            yield Row(unit, number, header, cells)
    if fullest:
        headers.require(fullest[1].names, request.columns, fullest[0])
    if instructed:
        request.warn(
            f"system messages were passed over on {instructed}. --template can hold instructions."
        )


def is_chat(record: dict[str, Any], request: Request) -> bool:
    """Whether the columns are to come from the record's messages."""
    if not isinstance(record.get("messages"), list):
        return False
    named = headers.count_named(list(record), request.columns)
    messages = record["messages"]
    has_roles = any(isinstance(message, dict) and "role" in message for message in messages)
    return has_roles and named < len(request.columns)


def _chat_fields(record: dict[str, Any], place: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for message in record["messages"]:
        role = message.get("role") if isinstance(message, dict) else None
        column = _COLUMN_OF_ROLE.get(str(role).lower())
        if column is None or column in fields or (column == "input" and "output" in fields):
            raise InputError(
                f"the messages on {place} are not one from the user and then one from the "
                "assistant, so they aren't one example"
            )
        content = message.get("content")
        if isinstance(content, list) and all(map(_is_text_part, content)):
            content = "".join(part["text"] for part in content)
        fields[column] = content
    return fields | {name: value for name, value in record.items() if name != "messages"}


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _text(value: Any, place: str) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, bytes):
        return NotText("(bytes)", "bytes that are not UTF-8")
    if not isinstance(value, list | dict):
        return str(value)
    try:
        return NotText(json.dumps(value, ensure_ascii=False, default=str), "a list or an object")
    except RecursionError:
        raise InputError(f"{place} is nested too deeply") from None
