"""A file's or a pipe's bytes, within the limit, and their text."""

import gzip
import io
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from iclab.core.errors import InputError
from iclab.llm.tables.base import MAX_FILE_BYTES, check_unpacked_size

_GZIP = b"\x1f\x8b"
_NOT_TEXT = (
    "it is not text in UTF-8, UTF-16 or Windows-1252, an Excel workbook, Parquet, or gzip of one "
    "of these. If it is text, name its encoding with --encoding."
)


def read_bytes(path: Path) -> bytes:
    """What `path` holds, unpacked if it is gzip. A pipe has no size, so the reading is limited."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    if data.startswith(_GZIP):
        try:
            with gzip.open(io.BytesIO(data)) as packed:
                data = packed.read(MAX_FILE_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"it is a damaged gzip file ({error})") from None
        check_unpacked_size(len(data))
    return data


def decode(data: bytes, encoding: str | None, warn: Callable[[str], None]) -> str:
    """The text in `data`, with "\\n" for each line's end and no byte-order marks."""
    text, used = (_decode_as(data, encoding), encoding) if encoding else _decode_any(data)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined have a byte-order mark each.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")
    if "\0" in text[:1000].partition("\n")[0]:
        raise InputError(f"it is not {encoding} text: check --encoding" if encoding else _NOT_TEXT)
    if not encoding and used != "utf_8":
        sample = re.search(r"[A-Za-z]{0,10}[^\x00-\x7f].{0,20}", text)
        shown = f", which gives {sample.group()!r}" if sample else ""
        warn(
            f"it is not UTF-8, and was read as {used.replace('_', '-')}{shown}. "
            "If that is wrong, name its encoding with --encoding."
        )
    return text


def _decode_any(data: bytes) -> tuple[str, str]:
    import charset_normalizer

    # With no sample to score, the library takes the first encoding that fits every byte: that of
    # a byte-order mark, then UTF-8. Its scores take short files for other code pages, even UTF-8.
    found = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=0,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise InputError(_NOT_TEXT)
    return str(found), found.encoding


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError:
        raise InputError(
            f"there is no encoding named {encoding!r}. --encoding takes a name such as utf-8, "
            "cp1252 or shift_jis."
        ) from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"line {line} is not {encoding} text: check --encoding") from None
    except UnicodeError:
        raise InputError(f"it is not {encoding} text: check --encoding") from None
