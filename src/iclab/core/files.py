"""Writing a file so that a crash leaves the old one or the new one, never half of either."""

import os
import re
import tempfile
from pathlib import Path

from iclab.core.errors import InputError


def check_writable(folder: Path) -> None:
    """Refuse a `folder` in which no file can be made. It needn't exist yet, and isn't created."""
    folder = folder.absolute()
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"can't write in {folder}, since {nearest} is not a writable folder ({error.strerror})"
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside `path`, then rename over it. Missing folders are created."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A program that was killed while it wrote has left its temporary file.
    leftovers = re.compile(rf"\.{re.escape(path.name)}\.\d+\.tmp")
    for hidden in path.parent.glob(".*.tmp"):
        if leftovers.fullmatch(hidden.name):
            hidden.unlink(missing_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
