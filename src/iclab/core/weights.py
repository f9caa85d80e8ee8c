"""Trees of arrays in safetensors files, with a format version and notes in JSON."""

import json
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from iclab.core.errors import CorruptFileError, InputError
from iclab.core.files import write_atomically

FORMAT_VERSION = 1
Tree = TypeVar("Tree")


class Stored(NamedTuple):
    """A file's arrays, each named by its path in the tree, and its notes."""

    path: Path
    arrays: dict[str, np.ndarray]
    notes: dict[str, Any]

    def fill(self, like: Tree) -> Tree:
        """The tree `like`, with the stored array in place of each array or shape that it holds."""

        def stored(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
            if not (eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)):
                return leaf
            name = _name(path)
            if name not in self.arrays or self.arrays[name].shape != leaf.shape:
                raise InputError(f"{self.path} has no array {name} of shape {leaf.shape}")
            return jnp.asarray(self.arrays[name])

        return jax.tree.map_with_path(stored, like)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def save(path: Path, tree: Any, notes: dict[str, Any]) -> None:
    """Write the arrays of `tree` atomically."""
    leaves = jax.tree.leaves_with_path(eqx.filter(tree, eqx.is_array))
    arrays = {_name(at): np.asarray(leaf, order="C") for at, leaf in leaves}
    header = json.dumps({"format_version": FORMAT_VERSION, **notes})
    write_atomically(path, safetensors.numpy.save(arrays, {"iclab": header}))


def read(path: str | Path) -> Stored:
    """The contents of a file that `save` wrote."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["iclab"])
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        version = notes.pop("format_version")
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise CorruptFileError(f"{path} is damaged, or is not from iclab ({error})") from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this iclab reads version {FORMAT_VERSION}. "
            "Upgrade iclab to open it."
        )
    return Stored(Path(path), arrays, notes)
