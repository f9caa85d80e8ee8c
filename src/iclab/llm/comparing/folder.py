"""The folder of a comparison: JSON, safetensors, CSV and PNG. Opening it runs no code."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import iclab
from iclab.core import digests, files, weights
from iclab.core.errors import CorruptFileError, DownloadError, InputError
from iclab.llm import loading
from iclab.llm.checkpoint import CONFIG_FILE
from iclab.llm.comparing.features import Features
from iclab.llm.comparing.predictor import Predictor
from iclab.llm.comparing.tfidf import Tfidf
from iclab.llm.comparing.voters import DrawsVoter, LinearVoter, PromptVoter, Voter
from iclab.llm.encoder import SentenceEncoder, load_encoder
from iclab.llm.examples import Example
from iclab.llm.models import LanguageModel

FORMAT_VERSION = 1
PREDICTOR, ARRAYS = "predictor.json", "predictor.safetensors"
NUMBERS, FIGURE, SUSPECTS = "comparison.json", "comparison.png", "suspects.csv"
WRITTEN = (PREDICTOR, ARRAYS, NUMBERS, FIGURE, SUSPECTS)
CHECKPOINT = "comparing.partial"


def check_folder(folder: str | Path, overwrite: bool = False) -> Path:
    """The absolute path of `folder`, if a comparison may be saved there.

    An unfinished comparison may replace the files that it saved when its time ran out.
    """
    path = Path(folder).expanduser().resolve()
    if path.exists() and not path.is_dir():
        raise InputError(f"{folder} exists, and is not a folder")
    present = [name for name in WRITTEN if (path / name).exists()]
    if present and not overwrite and not (path / CHECKPOINT).is_dir():
        raise InputError(
            f"{folder} already holds {present[0]}. To replace it, give --overwrite, or "
            "overwrite=True."
        )
    files.check_writable(path)
    return path


def reference(model: LanguageModel | SentenceEncoder | None) -> dict[str, Any] | None:
    """What finds a model again, and tells whether it is the same."""
    if model is None:
        return None
    source, dtype = model.checkpoint, "float32"
    if isinstance(model, LanguageModel):
        dtype = model.decoder.blocks[0].attention.query.weight.dtype.name
    if source is None:
        return {"name": model.name, "revision": None, "digest": None, "dtype": dtype}
    name = model.name if source.commit else str(source.path(CONFIG_FILE).parent)
    return {"name": name, "revision": source.commit, "digest": source.digest, "dtype": dtype}


def save(
    path: Path,
    predictor: Predictor,
    numbers: Mapping[str, Any],
    figure: bytes,
    suspects: str | None,
) -> None:
    """Write the folder. Its predictor is whole, or is absent."""
    record, arrays = _described(predictor)
    (path / PREDICTOR).unlink(missing_ok=True)
    weights.save(path / ARRAYS, arrays, {})
    files.write_atomically(path / NUMBERS, _json({"format_version": FORMAT_VERSION, **numbers}))
    files.write_atomically(path / FIGURE, figure)
    if suspects is None:
        (path / SUSPECTS).unlink(missing_ok=True)
    else:
        files.write_atomically(path / SUSPECTS, suspects.encode())
    files.write_atomically(path / PREDICTOR, _json(record | {"digest": _digest(record, path)}))


def _json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def _described(predictor: Predictor) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The predictor as JSON and named arrays, with only the models that its voters need."""
    arrays, needed = {"weights": predictor.weights}, set()
    voters: list[dict[str, Any]] = []
    for index, voter in enumerate(predictor.voters):
        if isinstance(voter, LinearVoter):
            arrays[f"{index}.weight"] = voter.weight
            arrays[f"{index}.bias"] = voter.bias
            voters.append({"kind": "linear", "features": voter.features})
            needed.add(voter.features)
        elif isinstance(voter, DrawsVoter):
            arrays[f"{index}.offset"] = voter.offset
            draws = [_pairs(shown) for shown in voter.draws]
            voters.append({"kind": "channel" if voter.channel else "draws", "draws": draws})
        else:
            arrays[f"{index}.temperatures"] = voter.temperatures
            arrays[f"{index}.offset"] = voter.offset
            kind = "nearest" if voter.retriever else "prompt"
            voters.append({"kind": kind, "shots": voter.shots, "pool": _pairs(voter.pool)})
            needed.add("tfidf" if voter.retriever else "none")
    features = predictor.features
    tfidf = features.tfidf if "tfidf" in needed else None
    if tfidf:
        arrays |= {f"idf.{block}": idf for block, idf in tfidf.idf.items()}
    uses_model = any(voter.uses_model for voter in predictor.voters)
    record = {
        "format_version": FORMAT_VERSION,
        "iclab": iclab.__version__,
        "method": predictor.method,
        "labels": predictor.labels,
        "input_column": predictor.input_column,
        "template": features.template,
        **features.task().framing,
        "answer_tokens": predictor.answer_tokens,
        "model": reference(features.model if uses_model else None),
        "encoder": reference(features.encoder if "encoder" in needed else None),
        "voters": voters,
        "terms": tfidf.terms if tfidf else None,
    }
    return record, arrays


def _pairs(examples: Sequence[Example]) -> list[list[str]]:
    return [[example.input, example.output] for example in examples]


def load_predictor(
    folder: str | Path, model: str | Path | None = None, encoder: str | Path | None = None
) -> Predictor:
    """Open the winner that ``iclab compare`` or `Comparison.save` wrote, with any model it needs.

    A model whose files are not those that the winner was fitted with is refused.

    Args:
        folder: The comparison's folder.
        model: The language model's folder or name, if it is no longer where it was.
        encoder: The same for the sentence encoder.

    Returns:
        The predictor.
    """
    path = Path(folder).expanduser()
    record = _record(path)
    arrays = weights.read(path / ARRAYS).arrays
    terms, saved_model, saved_encoder = record["terms"], record["model"], record["encoder"]
    tfidf = Tfidf(terms, {block: arrays[f"idf.{block}"] for block in terms}) if terms else None
    voters = [_voter(each, arrays, index, tfidf) for index, each in enumerate(record["voters"])]

    found_model = found_encoder = chat = None
    if saved_encoder:
        found_encoder = _load_again("encoder", saved_encoder, encoder, load_encoder)
    if saved_model:
        load = functools.partial(loading.load, dtype=saved_model["dtype"])
        found_model = _load_again("model", saved_model, model, load)
        chat = found_model.chat_template() if "chat" in record else None
        if chat and chat.digest != record["chat"]:
            raise InputError(
                f"the chat template of {found_model.name} is not the one that the predictor was "
                "fitted with. Name the original model with --model, or run iclab compare again."
            )
    instruction = record.get("instruction", "")
    return Predictor(
        record["method"],
        record["labels"],
        voters,
        arrays["weights"],
        Features(record["template"], tfidf, found_encoder, found_model, instruction, chat),
        record["answer_tokens"],
        record["input_column"],
    )


def _record(path: Path) -> dict[str, Any]:
    """The predictor's JSON, once it and the arrays are known to be as they were saved."""
    if not (path / PREDICTOR).is_file():
        unfinished = (path / CHECKPOINT).is_dir()
        advice = (
            "Run iclab compare again to finish it." if unfinished else "iclab compare writes one."
        )
        raise InputError(f"there is no {PREDICTOR} in {path}. {advice}")
    try:
        record = dict(json.loads((path / PREDICTOR).read_bytes()))
        version = record["format_version"]
    except (ValueError, TypeError, KeyError) as error:
        raise CorruptFileError(f"{path / PREDICTOR} is damaged ({error!r})") from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path / PREDICTOR} has format version {version}, and this iclab reads version "
            f"{FORMAT_VERSION}. Upgrade iclab to open it."
        )
    if not (path / ARRAYS).is_file():
        raise CorruptFileError(f"{path} has no {ARRAYS}. Copy the whole folder.")
    if record.pop("digest", None) != _digest(record, path):
        raise CorruptFileError(
            f"{PREDICTOR} or {ARRAYS} in {path} is damaged, or was changed after it was saved. "
            "If a model has moved, name its new place with --model or --encoder."
        )
    return record


def _digest(record: Mapping[str, Any], path: Path) -> str:
    return digests.of_json([record, digests.of_files([path / ARRAYS])])


def _voter(
    saved: Mapping[str, Any], arrays: Mapping[str, np.ndarray], index: int, tfidf: Tfidf | None
) -> Voter:
    if saved["kind"] == "linear":
        return LinearVoter(saved["features"], arrays[f"{index}.weight"], arrays[f"{index}.bias"])
    if saved["kind"] in ("draws", "channel"):
        draws = [[Example(*pair) for pair in shown] for shown in saved["draws"]]
        return DrawsVoter(draws, saved["kind"] == "channel", arrays[f"{index}.offset"])
    return PromptVoter(
        [Example(*pair) for pair in saved["pool"]],
        saved["shots"],
        tfidf if saved["kind"] == "nearest" else None,
        arrays[f"{index}.temperatures"],
        arrays[f"{index}.offset"],
    )


def _load_again(
    role: str, saved: Mapping[str, Any], moved_to: str | Path | None, load: Callable[..., Any]
) -> Any:
    """The model that `saved` refers to. The digest covers its settings, so none is refused."""
    source, revision = moved_to or saved["name"], None if moved_to else saved["revision"]
    if not moved_to and Path(source).is_absolute() and not Path(source).is_dir():
        raise InputError(
            f"the {role} was in {source}, and isn't now. Name its place with --{role}."
        )
    try:
        loaded = load(source, ["*"], revision=revision)
    except (InputError, DownloadError):
        if revision is None:
            raise
        # Some mirrors serve only the main branch, which may well hold the same files.
        loaded = load(source, ["*"])
    if saved["digest"] not in (None, loaded.checkpoint.digest):
        raise InputError(
            f"the files of the {role} {source} are not those that the predictor was fitted with. "
            f"Name the original with --{role}, or run iclab compare again."
        )
    return loaded
