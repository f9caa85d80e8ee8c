"""The folder of a tuned model: which folders may be written, and how one is filled.

All the work is done inside the folder, since it may be a mount point, which can't be renamed, and
may be the only place that can be written.
"""

import contextlib
import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path

from iclab.core import files
from iclab.core.errors import InputError
from iclab.llm.checkpoint import CONFIG_FILE, GENERATION_FILE, INDEX_FILE, WEIGHTS_FILE

RECORD = "temperatures.json"
CHECKPOINT, DRAFT = "tuning.partial", "saving.partial"
COPIED = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "chat_template.jinja",
    GENERATION_FILE,
)
_SHARDS = f"model-{5 * '[0-9]'}.safetensors"
_WRITTEN = (RECORD, CONFIG_FILE, WEIGHTS_FILE, INDEX_FILE, _SHARDS, *COPIED)
# A folder with only these counts as empty. A new file system has the last.
_PASSED_OVER = (CHECKPOINT, f".{CHECKPOINT}.*.tmp", DRAFT, "lost+found")


def check_folder(folder: str | Path, source: str, overwrite: bool = False) -> Path:
    """The absolute path of `folder`, if the model from `source` may be saved there."""
    path = Path(folder).expanduser().resolve()
    if path.exists() and path == Path(source).expanduser().resolve():
        raise InputError(f"{folder} is the model that is being tuned. Choose another folder.")
    if path.exists() and not path.is_dir():
        raise InputError(f"{folder} exists, and is not a folder")
    entries = [entry for entry in path.glob("*") if not _is_one_of(entry, _PASSED_OVER)]
    if entries:
        if not (path / RECORD).is_file():
            raise InputError(
                f"{folder} exists, and holds no {RECORD}, so iclab didn't write it and won't "
                "replace it. Choose another folder."
            )
        cut_short = (path / DRAFT).exists() and not (path / CONFIG_FILE).exists()
        if not overwrite and not cut_short:
            raise InputError(
                f"{folder} holds a tuned model. To replace it, give --overwrite, or overwrite=True."
            )
        if others := [entry.name for entry in entries if not _is_one_of(entry, _WRITTEN)]:
            raise InputError(
                f"overwriting {folder} would delete {', '.join(sorted(others)[:5])}, "
                "which iclab didn't write. Move that away, or choose another folder."
            )
    files.check_writable(path)
    return path


@contextlib.contextmanager
def filling(path: Path) -> Iterator[Path]:
    """An empty draft folder. If the block ends without an error, its files become those of `path`.

    A draft that a killed program left is deleted first.
    """
    draft, is_new = path / DRAFT, not path.exists()
    draft.mkdir(parents=True, exist_ok=True)
    for stale in draft.iterdir():
        stale.unlink()
    try:
        yield draft
    except BaseException:
        shutil.rmtree(draft)
        if is_new and not any(path.iterdir()):
            path.rmdir()
        raise
    _move_in(draft, path)
    shutil.rmtree(draft)


def _move_in(draft: Path, path: Path) -> None:
    """Rename the draft's files into `path`, which at no moment loads as a mix of two models."""
    new = {file.name for file in draft.iterdir()} - {RECORD}
    old = {file.name for file in path.iterdir() if _is_one_of(file, _WRITTEN)} - {RECORD}
    # A model can't be loaded without its configuration, so that leaves first and comes back last.
    # There is no need if a single rename, of the weights, turns the old model into the new.
    small = new - {WEIGHTS_FILE}
    if old != new or filecmp.cmpfiles(draft, path, small, shallow=False)[0] != list(small):
        (path / CONFIG_FILE).unlink(missing_ok=True)
    (draft / RECORD).replace(path / RECORD)
    for name in old - new:
        (path / name).unlink()
    for name in [*sorted(new - {CONFIG_FILE}), CONFIG_FILE]:
        (draft / name).replace(path / name)


def _is_one_of(entry: Path, patterns: tuple[str, ...]) -> bool:
    return any(map(entry.match, patterns))
