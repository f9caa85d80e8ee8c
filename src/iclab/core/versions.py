"""The versions of the libraries that a run has used, which may change while it is stopped."""

import importlib.metadata
import warnings
from collections.abc import Mapping
from pathlib import Path

from iclab.core import checks

FOR_MEASURING = ("iclab", "jax", "numpy")
FOR_TRAINING = (*FOR_MEASURING, "equinox", "optax", "scipy")
# Between the versions of a library that one run has used.
_THEN = ", then "


def installed(libraries: tuple[str, ...]) -> dict[str, str]:
    """The version of each of the `libraries`."""
    return {name: importlib.metadata.version(name) for name in libraries}


def changes(recorded: Mapping[str, str], current: Mapping[str, str]) -> str:
    """How the `current` versions differ from the last of those `recorded`, in words."""
    latest = {name: history.split(_THEN)[-1] for name, history in recorded.items()}
    return checks.differences(latest, current) if recorded else ""


def continued(
    checkpoint: Path, recorded: Mapping[str, str], current: Mapping[str, str]
) -> dict[str, str]:
    """The record of a run that goes on from `checkpoint`, with a warning if versions changed."""
    if changed := changes(recorded, current):
        warnings.warn(
            f"{checkpoint} was made with other versions: {changed}. It goes on with these, so its "
            "numbers may differ from those of a run with either alone.",
            stacklevel=1,
        )
    record = {**current, **recorded}
    for name, version in current.items():
        if record[name].split(_THEN)[-1] != version:
            record[name] += _THEN + version
    return record
