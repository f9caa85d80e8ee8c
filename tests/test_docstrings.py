"""Everything in the reference explains each of its arguments, and its result."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import NamedTuple, Protocol

import pytest

import iclab

MANUAL = Path(__file__).parents[1] / "book" / "manual"
SUBPACKAGES = [module.name for module in pkgutil.iter_modules(iclab.__path__) if module.ispkg]
PROPERTIES = (property, functools.cached_property)


def public(module):
    own = (n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__)
    return getattr(module, "__all__", None) or [name for name in own if not name.startswith("_")]


def shown_in(manual, package):
    """The dotted names within `package` that the autodoc directives of a folder's pages show."""
    pages = "\n".join(path.read_text("utf-8") for path in sorted(manual.rglob("*.md")))
    directive = r"\.\. auto(module|class|function):: (\S+)((?:\n +\S.*)*)"
    for kind, name, options in re.findall(directive, pages):
        if not f"{name}.".startswith(f"{package}."):
            continue
        if kind != "module":
            yield name
        elif listed := re.search(r":members:([^:]*)", options):
            members = re.findall(r"\w+", listed[1]) or public(importlib.import_module(name))
            yield from (f"{name}.{member}" for member in members)


def section(docstring, title):
    """The indented lines under a heading."""
    found = re.search(rf"^{title}:\n((?: .*\n|\n)*)", f"{docstring}\n", re.MULTILINE)
    return inspect.cleandoc(f"\n{found[1]}") if found else ""


def explained(docstring):
    """The names that have a description under Args. One entry may describe several."""
    entries = re.findall(r"^(\S[^:\n]*):(?: +|\n +)\S", section(docstring, "Args"), re.MULTILINE)
    return [name.strip().lstrip("\\*") for entry in entries for name in entry.split(",")]


def argument_faults(docstring, parameters):
    entries = explained(docstring)
    if missing := [name for name in parameters if name not in entries]:
        yield f"Args lacks {', '.join(missing)}"
    if unknown := [name for name in entries if name not in parameters]:
        yield f"Args names {', '.join(unknown)}, which it doesn't take"


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def function_faults(function, docstring, is_method=False):
    if not docstring:
        yield "no docstring"
        return
    parameters = parameters_of(function)
    yield from argument_faults(docstring, parameters)
    returns = inspect.signature(function).return_annotation not in (None, "None")
    summary_will_do = is_method and not parameters
    described = section(docstring, "Returns") or section(docstring, "Yields")
    if returns and not summary_will_do and not described:
        yield "no Returns"


def constructor_faults(owner):
    docstring = inspect.cleandoc(owner.__doc__ or "")
    # Dataclasses and named tuples make up a docstring from their signature.
    if not docstring or docstring.startswith(f"{owner.__name__}("):
        yield "no docstring"
    elif issubclass(owner, tuple):
        yield from argument_faults(docstring, owner._fields)
    elif Protocol in owner.__bases__ or not inspect.isfunction(owner.__init__):
        yield from argument_faults(docstring, [])
    else:
        yield from argument_faults(docstring, parameters_of(owner.__init__))


def members(owner):
    """Each public method and property with its docstring, which an override may inherit."""
    package = owner.__module__.partition(".")[0]
    bases = [base for base in owner.__mro__ if base.__module__.partition(".")[0] == package]
    fields = getattr(owner, "__dataclass_fields__", ())
    for name in dict.fromkeys(name for base in bases for name in vars(base)):
        if name in fields or (name.startswith("_") and name != "__call__"):
            continue
        versions = [vars(base)[name] for base in bases if name in vars(base)]
        docstring = next((each.__doc__ for each in versions if each.__doc__), "")
        member = versions[0] if isinstance(versions[0], PROPERTIES) else getattr(owner, name)
        if isinstance(member, PROPERTIES) or is_function(member):
            yield name, member, inspect.cleandoc(docstring)


def is_function(thing):
    """Compiled and partial functions count. Constants and type aliases don't."""
    return inspect.isroutine(inspect.unwrap(thing)) or isinstance(thing, functools.partial)


def faults(name, thing):
    """What the docstrings of a function, or of a class and its members, leave out."""
    if inspect.isclass(thing) and thing.__module__ != "jaxtyping":
        yield from (f"{name}: {fault}" for fault in constructor_faults(thing))
        for attribute, member, docstring in members(thing):
            if isinstance(member, PROPERTIES):
                found = [] if docstring else ["no docstring"]
            else:
                found = function_faults(member, docstring, is_method=True)
            yield from (f"{name}.{attribute}: {fault}" for fault in found)
    elif is_function(thing):
        yield from (f"{name}: {fault}" for fault in function_faults(thing, inspect.getdoc(thing)))


@pytest.mark.parametrize("subpackage", SUBPACKAGES)
def test_every_argument_and_result_is_explained(subpackage):
    package = importlib.import_module(f"iclab.{subpackage}")
    exported = (f"{package.__name__}.{name}" for name in getattr(package, "__all__", ()))
    names = sorted({*exported, *shown_in(MANUAL, package.__name__)})
    found = [fault for name in names for fault in faults(name, pkgutil.resolve_name(name))]
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def test_the_checker_reads_every_kind_of_directive_in_every_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "page.md").write_text(
        ".. automodule:: iclab.core.files\n   :members:\n\n"
        ".. automodule:: iclab.core.weights\n   :members: save,\n      read\n   :no-index:\n\n"
        ".. autoclass:: iclab.core.layers.Dense\n.. autofunction:: iclab.core.layers.gelu\n"
        ".. autofunction:: iclab.llm.load\n"
    )
    shown = {name.rpartition(".")[2] for name in shown_in(tmp_path, "iclab.core")}
    assert shown == {"check_writable", "write_atomically", "save", "read", "Dense", "gelu"}


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("Add.\n\nArgs:\n    x: One.\n    *rest:\n        More.\n\nReturns:\n    The sum.", []),
        ("Add.\n\nArgs:\n    x, rest: The terms.\n\nYields:\n    Sums.", []),
        (None, ["no docstring"]),
        ("Add `x` and `rest`.", ["Args lacks x, rest", "no Returns"]),
        (
            "Add.\n\nArgs:\n    x: One, and\n        rest: more.\n\nReturns:\n    It.",
            ["Args lacks rest"],
        ),
        ("Add.\n\nArgs:\n    x:\n    rest: More.\n\nReturns:", ["Args lacks x", "no Returns"]),
        (
            "Add.\n\nArgs:\n    x, y, rest: The terms.\n\nReturns:\n    The sum.",
            ["Args names y, which it doesn't take"],
        ),
    ],
)
def test_the_checker_finds_what_a_function_leaves_out(docstring, expected):
    def add(x, *rest) -> int: ...

    add.__doc__ = docstring
    assert list(faults("add", add)) == [f"add: {fault}" for fault in expected]


def test_the_checker_finds_what_a_class_leaves_out():
    class Pair(NamedTuple):
        left: int

    class Base:
        def area(self) -> float:
            """The area."""

        def scale(self, factor) -> None:
            """Scale it."""

    @dataclasses.dataclass
    class Box(Base):
        """A box.

        Args:
            width: Its width.
        """

        width: int
        height: int

        def __call__(self): ...

        def area(self) -> float: ...

        def _hidden(self): ...

        @property
        def volume(self): ...

        @classmethod
        def square(cls, side) -> "Box":
            """A square."""

    assert [*faults("Pair", Pair), *faults("Box", Box)] == [
        "Pair: no docstring",
        "Box: Args lacks height",
        "Box.__call__: no docstring",
        "Box.volume: no docstring",
        "Box.square: Args lacks side",
        "Box.square: no Returns",
        "Box.scale: Args lacks factor",
    ]
