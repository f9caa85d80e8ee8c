"""The names that a checkout promises: those that its manual documents or its notebooks use."""

import ast
import contextlib
import inspect
import json
import pkgutil
import re

import iclab
from released import interface


def names(root):
    manual = "\n".join(path.read_text() for path in (root / "book" / "manual").glob("*.md"))
    programs = [ast.parse(code) for code in _programs(root, manual)]
    found = {*_in_the_reference(manual), *_in_the_prose(manual)}
    for program in programs:
        found.update(_used_by(program))
    for name in list(found):
        if inspect.isclass(owner := interface.find(name)):
            found.update(f"{name}.{member}" for member in _members(owner))

    # `model.codec.encode` uses a class that no import names, so it is found through annotations.
    nodes = (node for program in programs for node in ast.walk(program))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    waiting = list(found)
    while waiting:
        for name in _classes_named_by(interface.find(waiting.pop())):
            owner = interface.find(name)
            if any(interface.find(known) is owner for known in found):
                continue
            used = {f"{name}.{member}" for member in _members(owner) & attributes}
            waiting.extend(used - found)
            found |= used
    return sorted(found)


def _programs(root, manual):
    yield from re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    for path in (root / "notebooks").glob("*.ipynb"):
        cells = json.loads(path.read_text())["cells"]
        yield "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def _public(module):
    own = (n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__)
    return getattr(module, "__all__", None) or [name for name in own if not name.startswith("_")]


def _in_the_reference(manual):
    yield from re.findall(r"\.\. auto(?:class|function):: (\S+)", manual)
    for module, listed in re.findall(r"\.\. automodule:: (\S+)\n +:members:(.*)", manual):
        members = re.findall(r"\w+", listed) or _public(interface.find(module))
        yield from (f"{module}.{member}" for member in members)


def _in_the_prose(manual):
    """The prose names what is in `core` without its module."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    for module in pkgutil.iter_modules([f"{iclab.__path__[0]}/core"], "iclab.core."):
        yield from (
            f"{module.name}.{n}" for n in _public(interface.find(module.name)) if n in words
        )


def _used_by(program):
    imported = {}
    for node in ast.walk(program):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("iclab"):
            imported |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    yield from imported.values()
    for node in ast.walk(program):
        if isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) in imported:
            name = f"{imported[owner]}.{node.attr}"
            if inspect.ismodule(interface.find(imported[owner])):
                # A chapter may give a variable the name of a module that it imported.
                with contextlib.suppress(AttributeError):
                    interface.find(name)
                    yield name


def _members(owner):
    ours = (base for base in owner.__mro__ if base.__module__.startswith("iclab"))
    every = {name for base in ours for name in vars(base)}
    every.update(getattr(owner, "__dataclass_fields__", ()))
    return {name for name in every if not name.startswith("_") or name == "__call__"}


def _classes_named_by(thing):
    thing = getattr(thing, "fget", thing)
    annotations = repr(getattr(thing, "__annotations__", ""))
    return [name for name in re.findall(r"iclab[\w.]+", annotations) if "._" not in name]
