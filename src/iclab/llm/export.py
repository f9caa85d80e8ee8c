"""A checkpoint with attention temperatures folded into its weights."""

import importlib.metadata
import json
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.numpy import save_file

from iclab.core.errors import InputError
from iclab.llm.checkpoint import INDEX_FILE, WEIGHTS_FILE, Checkpoint, Tensors, damaged
from iclab.llm.hub import NotCachedError
from iclab.llm.loading import ARCHITECTURES
from iclab.llm.models import LanguageModel

RECORD, FORMAT_VERSION = "temperatures.json", 1
# One shard is in memory at a time.
_SHARD_BYTES = 2 * 10**9
_COPIED = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "chat_template.jinja",
    "generation_config.json",
)
_SHARDS = f"model-{5 * '[0-9]'}.safetensors"
# Only a folder that holds nothing else is ever replaced.
_WRITTEN = (RECORD, "config.json", WEIGHTS_FILE, INDEX_FILE, _SHARDS, *_COPIED)


def check_folder(folder: str | Path, source: str, overwrite: bool = False) -> Path:
    """The absolute path of `folder`, if the model from `source` may be saved there."""
    path = Path(folder).expanduser().resolve()
    if path.exists() and path == Path(source).expanduser().resolve():
        raise InputError(f"{folder} is the model that is being tuned. Choose another folder.")
    if path.exists() and not path.is_dir():
        raise InputError(f"{folder} exists, and is not a folder")
    if path.is_dir() and (entries := list(path.iterdir())):
        if not (path / RECORD).is_file():
            raise InputError(
                f"{folder} exists, and holds no {RECORD}, so iclab didn't write it and won't "
                "replace it. Choose another folder."
            )
        if not overwrite:
            raise InputError(
                f"{folder} holds a tuned model. To replace it, give --overwrite, or overwrite=True."
            )
        if others := [e.name for e in entries if not any(map(e.match, _WRITTEN))]:
            raise InputError(
                f"overwriting {folder} would delete {', '.join(sorted(others)[:5])}, "
                "which iclab didn't write. Move that away, or choose another folder."
            )
    if path == Path.cwd():
        raise InputError("the folder is replaced as a whole, so it can't be the current one")
    nearest = next(parent for parent in path.parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"can't create {folder}, since {nearest} is not a writable folder")
    return path


def save_folded(
    model: LanguageModel,
    temperatures: Any,
    folder: str | Path,
    overwrite: bool = False,
    notes: Mapping[str, Any] | None = None,
) -> None:
    """Write a Hugging Face folder whose model, at τ = 1, is `model` at these temperatures.

    The weights are read again from where `model` was loaded, and saved in float32. The
    temperatures and `notes` go in ``temperatures.json``. The folder appears whole or not at all.
    `overwrite` replaces a folder that this function wrote, and no other.
    """
    path = check_folder(folder, model.name, overwrite)
    by_head = np.array(model.by_head(temperatures))
    record = {
        "format_version": FORMAT_VERSION,
        "iclab": importlib.metadata.version("iclab"),
        "source": model.name,
        "revision": model.revision,
        **(notes or {}),
        "temperatures": by_head.tolist(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as work:
        draft = Path(work, "new")
        draft.mkdir()
        _write_checkpoint(source_of(model), by_head, draft)
        _write_json(draft / RECORD, record)
        # Another program may have taken the name in the meantime.
        _replace(check_folder(path, model.name, overwrite), draft, old=Path(work, "old"))


def read_temperatures(folder: str | Path) -> Float[np.ndarray, "layers heads"]:
    """The temperatures in a folder that `save_folded` wrote. They apply to the original model."""
    checkpoint = Checkpoint(folder)
    record = checkpoint.json(RECORD)
    try:
        version = record["format_version"]
        if version == FORMAT_VERSION:
            return np.array(record["temperatures"], np.float32)
    except (KeyError, ValueError, TypeError) as error:
        raise damaged(checkpoint.path(RECORD), error) from error
    raise InputError(
        f"{folder} has format version {version}, and this iclab reads version {FORMAT_VERSION}. "
        "Upgrade iclab to open it."
    )


def source_of(model: LanguageModel) -> Checkpoint:
    """The files that `model` was loaded from."""
    return model.checkpoint or Checkpoint(model.name)


def companions(source: Checkpoint) -> dict[str, Path]:
    """The tokenizer's and the generator's files. Those on the hub are downloaded."""
    found, unknown = {}, []
    for name in _COPIED:
        try:
            if path := source.find(name):
                found[name] = path
        except NotCachedError:
            unknown.append(name)
    if unknown:
        warnings.warn(
            f"the hub is out of reach, so if {source.name} has any of these files, the saved "
            f"model will lack them: {', '.join(unknown)}",
            stacklevel=1,
        )
    return found


def _write_checkpoint(source: Checkpoint, by_head: np.ndarray, draft: Path) -> None:
    config = source.json("config.json")
    architecture = ARCHITECTURES[config["model_type"]]

    def folded() -> Iterator[tuple[str, np.ndarray]]:
        for name, tensor in Tensors(source.weight_files(), architecture.TENSOR_PREFIX).rest():
            architecture.fold(name, tensor, by_head)
            yield name, tensor

    _write_weights(folded(), draft)
    # transformers 5 reads the first name, and older versions the second.
    _write_json(draft / "config.json", config | {"dtype": "float32", "torch_dtype": "float32"})
    for name, path in companions(source).items():
        shutil.copyfile(path, draft / name)
    # safetensors makes files that only their owner can read, whatever the umask.
    for weights in draft.glob("*.safetensors"):
        shutil.copymode(draft / "config.json", weights)


def _write_weights(tensors: Iterable[tuple[str, np.ndarray]], draft: Path) -> None:
    shard: dict[str, np.ndarray] = {}
    files: dict[str, str] = {}

    def flush(file: str) -> None:
        try:
            save_file(shard, draft / file, {"format": "pt"})
        except SafetensorError as error:
            raise OSError(f"could not write {file}: {error}") from error
        files.update(dict.fromkeys(shard, file))
        shard.clear()

    def next_shard() -> str:
        return f"model-{len(set(files.values())) + 1:05}.safetensors"

    total = 0
    for name, tensor in tensors:
        if shard and sum(held.nbytes for held in shard.values()) + tensor.nbytes > _SHARD_BYTES:
            flush(next_shard())
        shard[name], total = tensor, total + tensor.nbytes
    if not files:
        flush(WEIGHTS_FILE)
        return
    flush(next_shard())
    _write_json(draft / INDEX_FILE, {"metadata": {"total_size": total}, "weight_map": files})


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def _replace(path: Path, draft: Path, old: Path) -> None:
    if not path.exists():
        draft.rename(path)
        return
    try:
        path.rename(old)
        draft.rename(path)
    finally:
        if not path.exists():
            old.rename(path)
