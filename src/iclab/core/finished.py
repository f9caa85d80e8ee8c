"""Finished results in a folder. The latest has the plain name, and earlier ones are numbered.

A result's trained models are in a folder beside it, and move with it.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from iclab.core import results
from iclab.core.errors import IclabError


def models_folder(result_path: Path) -> Path:
    """Where a result's trained models are.

    Args:
        result_path: The result's file.

    Returns:
        The folder beside it, which need not exist.
    """
    return result_path.with_suffix(".models")


def stored(path: Path) -> Iterator[tuple[Path, results.Result]]:
    """The readable results under a plain name and its numbered names.

    Args:
        path: The file with the plain name, which need not exist.

    Yields:
        Each file with its result, the latest first.
    """
    numbered = re.compile(rf"{re.escape(path.stem)}\.(\d+)\.json")
    matches = (numbered.fullmatch(file.name) for file in path.parent.glob("*.json"))
    numbers = sorted((int(match[1]) for match in matches if match), reverse=True)
    for file in [path, *(_numbered(path, number) for number in numbers)]:
        with contextlib.suppress(IclabError, OSError):
            yield file, results.read(file)


def set_aside(path: Path) -> Path:
    """Move a result, with its models, to the first free numbered name.

    Args:
        path: The result's file.

    Returns:
        Its new file.
    """
    names = (_numbered(path, number) for number in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    move(path, kept)
    return kept


def move(source: Path, target: Path) -> None:
    """Rename a result. Its models go first, so a move that is cut short can be done again.

    Args:
        source: The result's file.
        target: Its new file.
    """
    for model in models_folder(source).glob("*.safetensors"):
        models_folder(target).mkdir(exist_ok=True)
        model.replace(models_folder(target) / model.name)
    source.replace(target)
    with contextlib.suppress(OSError):
        models_folder(source).rmdir()


def remove(path: Path) -> None:
    """Delete a result, and its finished models.

    Args:
        path: The result's file.
    """
    for file in [path, *models_folder(path).glob("*.safetensors")]:
        file.unlink()


def _numbered(path: Path, number: int) -> Path:
    return path.with_name(f"{path.stem}.{number}.json")
