"""Changing a configuration's settings by their dotted paths, as ``--set KEY=VALUE`` does.

A configuration has no schema. So the values that a setting has now, called its examples here, say
what kind of value it takes.
"""

import ast
import contextlib
import copy
import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from iclab.core import digests
from iclab.core.configs import Config
from iclab.core.errors import InputError

KeyPath = tuple[str, ...]
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a JSON object",
}
_READABLE_LENGTH = 60
_DIGEST_LENGTH = 8


def parse(
    assignments: Iterable[str], config: Config, sweepable: Sequence[str] = ()
) -> dict[str, Any]:
    """Read settings as they are typed on a command line.

    Args:
        assignments: Texts of the form ``KEY=VALUE``. A value is JSON, a Python literal, or plain
            text, and a list needs no brackets.
        config: The configuration that they will change. It says where a key that holds ``=``
            ends, and whether ``12`` is a number or text.
        sweepable: The top-level settings that may be added to the grid.

    Returns:
        The value for each key, as `apply` takes them.

    Examples:
        >>> parse(["grid.seed=0,1", "rate=1e-3"], {"grid": {"seed": [0]}, "rate": 0.1})
        {'grid.seed': [0, 1], 'rate': 0.001}
    """
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, text = _split(assignment, config, sweepable)
        if not text:
            raise InputError(f"{key} is given no value; for empty text, write {key}='\"\"'")
        value = _read(text, _examples(config, _path(key, config, sweepable), sweepable))
        if key in settings and settings[key] != value:
            raise InputError(f"{key} is set twice")
        settings[key] = value
    return settings


def apply(
    config: Config, settings: Mapping[str, Any], sweepable: Sequence[str] = ()
) -> tuple[Config, str]:
    """Change some settings of a configuration.

    Args:
        config: The configuration, which is left as it is.
        settings: The new value for each dotted path. One value serves for a list of one, and a
            dict changes only the entries that it names.
        sweepable: The top-level settings that may be added to the grid.

    Returns:
        The new configuration, and a label for the changes that is fit for a file name. Neither
        depends on the order of `settings`.
    """
    changes: dict[KeyPath, Any] = {}
    for path, given in _leaves(settings, config, sweepable):
        value = _conformed(given, _examples(config, path, sweepable), path, sweepable)
        if path in changes and changes[path] != value:
            raise InputError(f"{'.'.join(path)} is set twice")
        changes[path] = value
    for name in sweepable:
        if (name,) in changes and ("grid", name) in changes:
            raise InputError(f"set {name} or grid.{name}, not both")
    ordered = sorted(changes.items())
    varied = copy.deepcopy(config)
    for path, value in ordered:
        _at(varied, path[:-1])[path[-1]] = value
    if len(varied["grid"]) > len(config["grid"]):
        # A case's seeds stay side by side.
        varied["grid"]["seed"] = varied["grid"].pop("seed")
    return varied, _label(ordered)


def _label(changes: Sequence[tuple[KeyPath, Any]]) -> str:
    """The changes in words, which may be cut short, and a digest that tells any two apart."""
    words = []
    for path, value in changes:
        text = re.sub(r'[\[\]{}"]', "", json.dumps(value, separators=(",", "="), sort_keys=True))
        words.append(f"{'.'.join(path)}={text}")
    readable = re.sub(r"[^A-Za-z0-9.,=+_-]+", "_", "+".join(words))[:_READABLE_LENGTH]
    digest = digests.of_json(json.dumps(changes, sort_keys=True))[:_DIGEST_LENGTH]
    return f"{readable}-{digest}"


def _at(config: Config, path: KeyPath) -> Any:
    value: Any = config
    for name in path:
        value = value[name]
    return value


def _paths(config: Config, parent: KeyPath = ()) -> Iterator[KeyPath]:
    for name, value in config.items():
        yield (*parent, name)
        if isinstance(value, dict):
            yield from _paths(value, (*parent, name))


def _keys(config: Config, sweepable: Sequence[str]) -> dict[str, KeyPath]:
    """Every key that may be set, with the place that it changes."""
    keys = {".".join(path): path for path in _paths(config)}
    for name in sweepable:
        keys[f"grid.{name}"] = ("grid", name)
        if name in config["grid"] or name not in config:
            keys[name] = ("grid", name)
    return keys


def _path(key: str, config: Config, sweepable: Sequence[str]) -> KeyPath:
    keys = _keys(config, sweepable)
    if key in keys:
        return keys[key]
    close = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
    close = close or difflib.get_close_matches(key, keys, n=1, cutoff=0.8)
    hint = f" (did you mean {close[0]}?)" if close else ""
    parents = {path[:-1] for path in keys.values()}
    known = ", ".join(name for name, path in keys.items() if path not in parents)
    raise InputError(f"unknown setting {key!r}{hint}; there are {known}")


def _examples(config: Config, path: KeyPath, sweepable: Sequence[str]) -> list[Any]:
    if len(path) == 2 and path[0] == "grid" and (name := path[1]) in sweepable:
        values = [*config["grid"].get(name, ())]
        if name in config:
            values.append(config[name])
        return [values]
    return [_at(config, path)]


def _leaves(
    settings: Mapping[str, Any], config: Config, sweepable: Sequence[str]
) -> Iterator[tuple[KeyPath, Any]]:
    """Each setting's place and value, with a dict taken apart where it goes into another."""
    for key, given in settings.items():
        path = _path(key, config, sweepable)
        try:
            value = json.loads(json.dumps(given, allow_nan=False, default=_as_list))
        except (TypeError, ValueError):
            raise InputError(f"{key} must be finite, and fit for JSON, but got {given!r}") from None
        if isinstance(value, dict) and isinstance(_examples(config, path, sweepable)[0], dict):
            entries = {f"{key}.{name}": entry for name, entry in value.items()}
            yield from _leaves(entries, config, sweepable)
        else:
            yield path, value


def _as_list(value: Any) -> Any:
    """An array, a NumPy scalar or a range, in Python's own types."""
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError


def _items(examples: Sequence[Any]) -> list[Any]:
    return [item for example in examples if isinstance(example, list) for item in example]


def _conformed(value: Any, examples: Sequence[Any], path: KeyPath, sweepable: Sequence[str]) -> Any:
    """The value in the form that the examples have. One of another kind is refused."""
    if examples and all(isinstance(example, list) for example in examples):
        if value is None and path[0] != "grid":
            return None
        items = _items(examples)
        values = value if isinstance(value, list) else [value]
        nested = bool(items) and all(isinstance(item, list) for item in items)
        if nested and values and not any(isinstance(item, list) for item in values):
            values = [values]
        return [_conformed(item, items, path, sweepable) for item in values]
    if not examples or None in examples:
        return value
    kinds = dict.fromkeys(_KINDS[type(example)] for example in examples)
    # Null switches many a setting off, so the experiment decides, unless it would erase a group.
    if value is None and _KINDS[dict] not in kinds:
        return None
    if _KINDS.get(type(value)) not in kinds:
        key = ".".join(path)
        sweeps = isinstance(value, list) and key in sweepable
        hint = f". To try several values, set grid.{key}" if sweeps else ""
        raise InputError(f"{key} takes {' or '.join(kinds)}, but got {value!r}{hint}")
    return _number_like(value, examples) if type(value) in (int, float) else value


def _number_like(value: float, examples: Sequence[Any]) -> float:
    """Choose between 1 and 1.0, which give a case different random keys."""
    numbers = [example for example in examples if type(example) in (int, float)]
    if value in numbers:
        return numbers[numbers.index(value)]
    if all(isinstance(number, float) for number in numbers):
        return float(value)
    return int(value) if value == int(value) else value


def _split(assignment: str, config: Config, sweepable: Sequence[str]) -> tuple[str, str]:
    """The key and the text of its value. Either may hold an equals sign."""
    pairs = [
        (assignment[: sign.start()].strip(), assignment[sign.end() :].strip())
        for sign in re.finditer("=", assignment)
    ]
    if not pairs:
        raise InputError(f"a setting is written KEY=VALUE, but got {assignment!r}")
    keys = _keys(config, sweepable)
    return next((pair for pair in pairs if pair[0] in keys), pairs[0])


def _read(text: str, examples: Sequence[Any]) -> Any:
    """The value that was typed, read as the kind that the examples suggest."""
    items = _items(examples)
    if text in examples or text in items:
        return text
    if _only_text(examples):
        quoted = _scalar(text)
        return quoted if isinstance(quoted, str) or text in ("null", "None") else text
    parts = _parts(text)
    if parts == [text]:
        if text[0] + text[-1] not in ("[]", "()"):
            return _read(text, items) if items else _scalar(text)
        parts = _parts(text[1:-1])
    return [_read(part, items) for part in parts]


def _only_text(examples: Sequence[Any]) -> bool:
    return bool(examples) and all(isinstance(example, str) for example in examples)


def _parts(text: str) -> list[str]:
    """The text between those commas that are outside quotes and brackets."""
    parts, depth = [""], 0
    for token in re.findall(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", text, re.DOTALL):
        if token in ("[", "(", "{"):
            depth += 1
        elif token in ("]", ")", "}"):
            depth -= 1
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (int, float, json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text
