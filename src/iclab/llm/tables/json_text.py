"""JSON Lines, and JSON with an array of records."""

import json
import re
from collections.abc import Iterator
from typing import Any

from iclab.core.errors import InputError
from iclab.llm.tables import headers, records
from iclab.llm.tables.base import Request, Row, quoted

# A bracket alone could open a column's name, as in {id}. Python's quotes get JSON's message.
START = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[\]{"])""")
# Comments and Markdown's fences may stand between the values.
_REMARK_OR_VALUE = re.compile(r"(#|//|```).*|\S")


def starts_after_remarks(text: str) -> bool:
    start = _next_value(text, 0)
    return start is not None and START.match(text, start) is not None


def _next_value(text: str, position: int) -> int | None:
    found = _REMARK_OR_VALUE.finditer(text, position)
    return next((each.start() for each in found if not each.group(1)), None)


def read(text: str, request: Request) -> Iterator[Row]:
    return records.rows(_records(text, request), request)


def _records(text: str, request: Request) -> Iterator[tuple[str, int, Any]]:
    count = 0
    for line, value, alone in _values(text):
        if alone and isinstance(value, dict):
            value = _unwrapped(value, request)
        if isinstance(value, list):
            for record in value:
                count += 1
                if not isinstance(record, dict):
                    raise InputError(
                        f"record {count}, in the array that starts on line {line}, "
                        "is not a JSON object"
                    )
                yield "record", count, record
        else:
            yield "line", line, value


def _values(text: str) -> Iterator[tuple[int, Any, bool]]:
    """Each top-level value, with the line that it starts on and whether it is the only one."""
    # Numbers stay as they are written.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    line, previous = 1, 0
    first = start = _next_value(text, 0)
    while start is not None:
        line += text.count("\n", previous, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"the JSON that starts on line {line} is not valid ({error.msg.removesuffix(' at')}"
                f" at line {error.lineno}, column {error.colno})"
            ) from None
        except RecursionError:
            raise InputError(f"the JSON that starts on line {line} is nested too deeply") from None
        following = _next_value(text, end)
        yield line, value, start == first and following is None
        previous = start
        start = following


def _unwrapped(value: dict[str, Any], request: Request) -> Any:
    """The array of records in an object such as ``{"data": [...]}``, or else the object."""
    columns = request.columns
    if headers.count_named(list(value), columns) == len(columns) or records.is_chat(value, request):
        return value
    arrays = {
        name: array
        for name, array in value.items()
        if isinstance(array, list) and array and isinstance(array[0], dict)
    }
    if len(arrays) < 2:
        return next(iter(arrays.values()), value)
    if request.sheet not in arrays:
        raise InputError(
            f"it has several arrays of records: {quoted(list(arrays))}. Choose one with --sheet."
        )
    return arrays[request.sheet]
