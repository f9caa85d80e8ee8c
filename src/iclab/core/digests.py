"""Content digests of data and weights, so that a run never resumes on different ones."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from iclab.core import checks
from iclab.core.errors import OtherSettingsError

# The entry of a run's settings that holds the digest of each thing that it reads.
ENTRY = "content"
_LENGTH = 16


def of_files(paths: Iterable[Path]) -> str:
    """A short SHA-256 digest of the files' bytes, in order. Their names play no part."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return of_json(digests)


def of_arrays(arrays: Iterable[np.ndarray]) -> str:
    """A short digest of the arrays' bytes, in order."""
    return of_json([hashlib.sha256(array.tobytes()).hexdigest() for array in arrays])


def of_json(value: Any) -> str:
    """A short digest of anything that can be written as JSON."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:_LENGTH]


def check_same_run(
    checkpoint: Path, stored: Mapping[str, Any], current: Mapping[str, Any], remedy: str
) -> None:
    """Refuse a `checkpoint` whose `stored` settings aren't the `current` ones, with a `remedy`.

    One that was written without digests is taken on trust, with a warning.
    """
    unverified = ENTRY in current and ENTRY not in stored
    if unverified:
        stored = {**stored, ENTRY: current[ENTRY]}
    if changed := checks.differences(stored, current):
        raise OtherSettingsError(f"{checkpoint} was made with other settings: {changed}. {remedy}")
    if unverified:
        warnings.warn(
            f"{checkpoint} has no record of the content of {', '.join(current[ENTRY])}, "
            "which is taken to be unchanged",
            stacklevel=1,
        )
