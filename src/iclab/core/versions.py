"""The versions of the libraries and code that a run has used, which may change while it stops."""

import importlib.metadata
import warnings
from collections.abc import Mapping
from pathlib import Path

from iclab.core import checks

FOR_MEASURING = ("iclab", "jax", "numpy")
FOR_TRAINING = (*FOR_MEASURING, "equinox", "optax", "scipy")
# The entry that holds the digest of a user's own code, beside the libraries' versions.
SOURCE = "source"
# Between the versions of a library that one run has used.
_THEN = ", then "


def installed(libraries: tuple[str, ...]) -> dict[str, str]:
    """The versions that are installed.

    Args:
        libraries: The names of distributions.

    Returns:
        The version of each.
    """
    return {name: importlib.metadata.version(name) for name in libraries}


def changes(recorded: Mapping[str, str], current: Mapping[str, str]) -> str:
    """How the libraries have changed since a run last used them.

    Args:
        recorded: The run's record. Where it has several versions of a library, the last counts.
        current: The versions in use now.

    Returns:
        The differences in words, or empty text if there are none or nothing was recorded.
    """
    if not recorded:
        return ""
    before = {name: _latest(history) for name, history in recorded.items() if name != SOURCE}
    now = {name: version for name, version in current.items() if name != SOURCE}
    return checks.differences(before, now)


def same_source(recorded: Mapping[str, str], current: Mapping[str, str]) -> bool:
    """Whether a user's code is as it was when a run last used it.

    Args:
        recorded: The run's record.
        current: The versions in use now.

    Returns:
        True if the digests are equal, or if neither has one.
    """
    return _latest(recorded.get(SOURCE, "")) == current.get(SOURCE, "")


def warn_of_reuse(path: Path, recorded: Mapping[str, str], current: Mapping[str, str]) -> None:
    """Warn if a finished result was made, even in part, with other versions.

    Args:
        path: The result's file.
        recorded: Its record.
        current: The versions in use now.
    """
    if changed := changes(recorded, current):
        warnings.warn(f"{path} was made with other versions: {changed}", stacklevel=1)
    if _THEN in recorded.get(SOURCE, ""):
        warnings.warn(f"{path} was begun before the experiment's file last changed", stacklevel=1)


def continued(
    checkpoint: Path, recorded: Mapping[str, str], current: Mapping[str, str]
) -> dict[str, str]:
    """The record of a run that goes on from a checkpoint, with a warning if versions changed.

    Args:
        checkpoint: The checkpoint's file, which the warning names.
        recorded: Its record.
        current: The versions in use now.

    Returns:
        Each library's versions in the order of their use, such as ``"0.7.2, then 0.10.2"``.
    """
    if changed := changes(recorded, current):
        warnings.warn(
            f"{checkpoint} was made with other versions: {changed}. It goes on with these, so its "
            "numbers may differ from those of a run with either alone.",
            stacklevel=1,
        )
    if not same_source(recorded, current):
        warnings.warn(
            f"the experiment's file has changed since {checkpoint} was made. The run goes on, and "
            "keeps the measurements and the training that the earlier code did.",
            stacklevel=1,
        )
    record = {**current, **recorded}
    for name, version in current.items():
        if _latest(record[name]) != version:
            record[name] += _THEN + version
    return record


def _latest(history: str) -> str:
    return history.split(_THEN)[-1]
