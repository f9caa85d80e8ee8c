"""What a program can rely on, as JSON, and the ways in which a later version may break it."""

import dataclasses
import inspect
import pkgutil
import re

import typer

from iclab import catalog, cli

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_OPEN_ENDED = ("VAR_POSITIONAL", "VAR_KEYWORD")


def find(name):
    """The object with a dotted name. A dataclass's field need not be an attribute of its class."""
    owner, _, last = name.rpartition(".")
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        fields = getattr(pkgutil.resolve_name(owner), "__dataclass_fields__", {})
        if last in fields:
            return fields[last]
        raise


def describe(thing):
    """A callable's parameters as [name, kind] and any default, and how a class can be used."""
    described = {}
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return {"caught as": [base.__name__ for base in thing.__mro__[1:-2]]}
    if inspect.isclass(thing) and issubclass(thing, tuple):
        described["unpacks to"] = list(thing._fields)
    if inspect.isclass(thing) or (inspect.isroutine(thing) and callable(thing)):
        constructed = inspect.isclass(thing) and dataclasses.is_dataclass(thing)
        parameters = inspect.signature(thing.__init__ if constructed else thing).parameters
        described["takes"] = [_parameter(p) for p in parameters.values() if p.name != "self"]
    return described


def _parameter(parameter):
    described = [parameter.name, parameter.kind.name]
    if parameter.default is not parameter.empty:
        described.append(getattr(parameter.default, "__name__", repr(parameter.default)))
    return described


def breaks(old, new):
    """How code that was written for the description `old` can fail with `new`."""
    if old.get("unpacks to", new.get("unpacks to")) != new.get("unpacks to"):
        yield f"no longer unpacks to {old['unpacks to']}"
    for base in old.get("caught as", ()):
        if base not in new.get("caught as", ()):
            yield f"is no longer a {base}"
    if "takes" in old and "takes" not in new:
        yield "can no longer be called"
    elif "takes" in old:
        yield from _broken_calls(old["takes"], new["takes"])


def _broken_calls(old, new):
    now = {name: (place, kind, default) for place, (name, kind, *default) in enumerate(new)}
    for place, (name, kind, *default) in enumerate(old):
        if name not in now:
            yield f"lost the argument {name}"
            continue
        new_place, new_kind, new_default = now.pop(name)
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"takes {name} in another way"
        elif kind in _POSITIONAL and new_place != place:
            yield f"moved the argument {name}"
        if default and new_default != default:
            yield f"changed the default of {name}"
    for name, (_, kind, default) in now.items():
        if not default and kind not in _OPEN_ENDED:
            yield f"now requires {name}"


def commands():
    """Each command's flags, described as a function's arguments are."""

    def flags(command):
        for parameter in command.params:
            kind = "POSITIONAL_ONLY" if parameter.param_type_name == "argument" else "KEYWORD_ONLY"
            default = [] if parameter.required else [str(parameter.default)]
            yield from ([flag, kind, *default] for flag in parameter.opts)

    every = typer.main.get_command(cli.app).commands
    return {name: {"takes": [*flags(command)]} for name, command in every.items()}


def experiments():
    return [f"{name} {scale}" for name, e in catalog.EXPERIMENTS.items() for scale in e.configs]


def make_targets(root):
    return re.findall(r"(?m)^([a-z][\w-]*):", (root / "Makefile").read_text())
