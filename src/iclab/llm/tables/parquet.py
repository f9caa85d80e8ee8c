"""Parquet files: their size when unpacked, and each value's text."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from iclab.core.errors import InputError
from iclab.llm.tables import headers, records
from iclab.llm.tables.base import Request, Row, check_unpacked_size


def read(data: bytes, request: Request) -> Iterator[Row]:
    return records.rows(_records(data, request), request)


def _records(data: bytes, request: Request) -> Iterator[tuple[str, int, dict[str, Any]]]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        names = file.schema_arrow.names
        match = headers.match if "messages" in names else headers.require
        match(names, request.columns, "record 1")
        _check_size(data, file)
        number = 0
        for batch in _batches(file):
            for values in zip(*map(_values, batch.columns), strict=True):
                number += 1
                yield "record", number, dict(zip(names, values, strict=True))
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"it can't be read as Parquet ({cause})") from None


def _batches(file: Any, rows: int = 1024) -> Iterator[Any]:
    # A nested column's dictionary can't span row groups.
    for group in range(file.num_row_groups):
        yield from file.iter_batches(rows, row_groups=[group], use_threads=False)


def _check_size(data: bytes, file: Any) -> None:
    """Refuse a file that unpacks past the limit, without unpacking its repeated values."""
    stored = size = 0
    repeating, encodings = set(), set()
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for index in range(group.num_columns):
            chunk = group.column(index)
            stored += chunk.total_uncompressed_size
            # A value counts as its separator would in CSV. Text of any length is measured below.
            size += chunk.num_values * (1 + max(file.schema.column(index).length, 0))
            encodings.update(chunk.encodings)
            if {"PLAIN_DICTIONARY", "RLE_DICTIONARY"} & set(chunk.encodings):
                repeating.add(chunk.path_in_schema)
    check_unpacked_size(max(stored, size))
    packed = pq.ParquetFile(pa.BufferReader(data), read_dictionary=repeating)
    # Texts that share their beginnings can't be left packed, so few are unpacked at a time.
    for batch in _batches(packed, 16) if "DELTA_BYTE_ARRAY" in encodings else _batches(packed):
        size += sum(map(_text_bytes, batch.columns))
        check_unpacked_size(size)


def _text_bytes(array: Any) -> int:
    """The bytes of text in an array, counting a dictionary's entry each time it is used."""
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _text_bytes(array.values)
    is_dictionary = isinstance(array, pa.DictionaryArray)
    values = array.dictionary if is_dictionary else array
    if not _is_text_or_bytes(values.type):
        return 0
    lengths = pc.binary_length(values.cast(pa.large_binary()))
    return pc.sum(lengths.take(array.indices) if is_dictionary else lengths).as_py() or 0


def _is_text_or_bytes(kind: Any) -> bool:
    texts = pa.string(), pa.large_string(), pa.string_view()
    return kind in (*texts, pa.binary(), pa.large_binary(), pa.binary_view())


def _values(array: Any) -> list[Any]:
    """A column as text, where Arrow writes it better than Python does, or else as objects."""
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_floating(kind):
        # pandas writes NaN for a missing number.
        return [None if text == "nan" else text for text in array.cast(pa.string()).to_pylist()]
    if pa.types.is_duration(kind):
        return array.cast(pa.duration("us"), safe=False).to_pylist()
    if pa.types.is_temporal(kind):
        texts = pc.replace_substring_regex(array.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
        return pc.replace_substring_regex(texts, " 00:00:00$", "").to_pylist()
    if _is_text_or_bytes(kind):
        try:
            return array.cast(pa.large_string()).to_pylist()
        except pa.ArrowInvalid:
            return array.to_pylist()
    return array.to_pylist()
