"""The checkpoint of a tuning run: its fit so far, and the grades that are done."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from iclab.core import digests, versions, weights


class SavedWork:
    """Named trees of arrays, which are written to `path` whenever one is stored.

    What `path` holds already is read, if it was made with the same `settings`, and is refused if
    it wasn't. With no path, nothing is written.
    """

    def __init__(self, path: Path | None = None, settings: Mapping[str, Any] | None = None) -> None:
        self._path = path
        self._settings = json.loads(json.dumps(settings, default=lambda array: array.tolist()))
        self._versions = versions.installed(versions.FOR_TRAINING)
        self._arrays: dict[str, np.ndarray] = {}
        if path and path.exists():
            stored = weights.read(path)
            remedy = "Delete it, give --overwrite, or choose another place, to start afresh."
            digests.check_same_run(path, stored.notes.get("settings", {}), self._settings, remedy)
            self._versions = versions.continued(path, stored.notes["versions"], self._versions)
            self._arrays = stored.arrays
        # Saving first finds an unwritable folder before any work is done.
        self._write()

    def find(self, name: str, like: Any) -> Any:
        """The tree that was stored as `name`, in the structure of `like`, or None if none was."""
        leaves, structure = jax.tree.flatten(like)
        keys = [f"{name}.{index}" for index in range(len(leaves))]
        if not all(key in self._arrays for key in keys):
            return None
        return jax.tree.unflatten(structure, [self._arrays[key] for key in keys])

    def store(self, name: str, tree: Any) -> None:
        """Keep the arrays of `tree` as `name`."""
        if self._path:
            leaves = enumerate(jax.tree.leaves(tree))
            self._arrays |= {f"{name}.{index}": np.asarray(leaf) for index, leaf in leaves}
            self._write()

    def _write(self) -> None:
        if self._path:
            notes = {"settings": self._settings, "versions": self._versions}
            weights.save(self._path, self._arrays, notes)
