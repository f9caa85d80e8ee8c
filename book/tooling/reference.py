"""A Sphinx extension for the reference: a type beside each argument, and links to the source."""

import contextlib
import functools
import inspect
import pkgutil
import re
import types
import typing
from collections.abc import Sequence
from typing import Any

import jaxtyping
from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxRole

# Each is a union of many types, which would be unreadable in full.
_ALIASES = {name: getattr(jaxtyping, name) for name in ("ArrayLike", "PRNGKeyArray")}
_ARRAYS = {"jax": "Array", "jaxlib": "Array", "numpy": "np.ndarray"}


def type_text(annotation: Any) -> str:
    """An annotation much as a person would write it, but with iclab's classes by full name."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or annotation is types.NoneType:
        return "None"
    if annotation is Ellipsis:
        return "..."
    if isinstance(annotation, str):
        return annotation
    if isinstance(annotation, typing.ForwardRef):
        return annotation.__forward_arg__
    if isinstance(annotation, list):
        return f"[{', '.join(map(type_text, annotation))}]"
    if origin in (typing.Union, types.UnionType):
        return _union_text(arguments)
    if origin is typing.Literal:
        return " | ".join(repr(value).replace("'", '"') for value in arguments)
    if arguments:
        return f"{type_text(origin)}[{', '.join(map(type_text, arguments))}]"
    if _has_shape(annotation):
        array = type_text(annotation.array_type)
        return f'{annotation.dtype.__name__}[{array}, "{annotation.dim_str}"]'
    name = re.sub(r"\w+\.", "", getattr(annotation, "__name__", str(annotation)))
    module = getattr(annotation, "__module__", "")
    library = module.partition(".")[0]
    if library == "iclab" and inspect.isclass(annotation):
        return f"{module}.{name}"
    return _ARRAYS.get(library, name) if name in ("Array", "ndarray") else name


def _has_shape(annotation: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, jaxtyping.AbstractArray)


def _union_text(members: Sequence[Any]) -> str:
    """A union, with the members that make up an alias written as that alias."""
    aliases = dict(_ALIASES)
    for member in filter(_has_shape, members):
        name = f'{member.dtype.__name__}[ArrayLike, "{member.dim_str}"]'
        aliases[name] = member.dtype[jaxtyping.ArrayLike, member.dim_str]
    texts = [type_text(member) for member in members]
    for name, alias in aliases.items():
        parts = {type_text(part) for part in typing.get_args(alias)}
        if parts <= set(texts):
            texts = [name if text in parts else text for text in texts]
    return " | ".join(dict.fromkeys(texts))


class _TypeRole(SphinxRole):
    """A type as code, in which each of iclab's classes links to its entry if it has one."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        code = nodes.inline(classes=["annotation"])
        for part in re.split(r"(iclab[\w.]+)", self.text):
            if part.startswith("iclab"):
                label = nodes.Text(part.rpartition(".")[2])
                code += addnodes.pending_xref(
                    "", label, refdomain="py", reftype="class", reftarget=part
                )
            else:
                code += nodes.Text(part)
        code["support_smartquotes"] = False
        return [code], []


def _getter(thing: Any) -> Any:
    """The function behind a property, or else the thing itself."""
    if isinstance(thing, functools.cached_property):
        return thing.func
    return thing.fget if isinstance(thing, property) else thing


def _annotations(thing: Any) -> dict[str, Any]:
    """The types of a function's or a constructor's arguments, and of the result as "return"."""
    thing = _getter(thing)
    is_constructed = inspect.isclass(thing) and not issubclass(thing, tuple)
    function = thing.__init__ if is_constructed else thing
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return {}
    found = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    found["return"] = signature.return_annotation
    # A quoted name stays as text if only the type checker imports it.
    with contextlib.suppress(NameError, TypeError):
        found |= typing.get_type_hints(function)
    if inspect.isclass(thing) or found["return"] in (None, types.NoneType):
        del found["return"]
    return {name: value for name, value in found.items() if value is not signature.empty}


def _protect_colons(app: Sphinx, kind: str, name: str, _: Any, __: Any, lines: list[str]) -> None:
    """Napoleon takes what precedes a colon for a type, so give it an empty one to take."""
    if kind in ("property", "attribute", "data") and lines and lines[0]:
        lines[0] = f": {lines[0]}"
    for index, line in enumerate(lines[:-1]):
        if line in ("Returns:", "Yields:"):
            lines[index + 1] = re.sub(r"^( +)", r"\1: ", lines[index + 1])


def _add_types(app: Sphinx, kind: str, name: str, thing: Any, _: Any, lines: list[str]) -> None:
    """Put each annotation beside its description, where a phone has room for it."""
    if kind in ("module", "attribute", "data"):
        return
    shown = {key: f":annotation:`{type_text(value)}`" for key, value in _annotations(thing).items()}
    typed = []
    for line in lines:
        if (field := re.match(r":param ([\\*]*(\w+)):", line)) and field[2] in shown:
            typed.append(f":type {field[1]}: {shown[field[2]]}")
        elif (field := re.match(r":(returns|Yields):", line)) and "return" in shown:
            line = f":returns: {shown.pop('return')} –{line[field.end() :]}"
        typed.append(line)
    if "return" in shown:
        typed += ["", f":{'type' if kind == 'property' else 'returns'}: {shown['return']}", ""]
    lines[:] = typed


def _tidy_signature(
    app: Sphinx, kind: str, name: str, thing: Any, _: Any, signature: str | None, result: str | None
) -> tuple[str, str | None]:
    """Show a default function by its name, and no constructor for a protocol."""
    if typing.Protocol in getattr(thing, "__bases__", ()):
        return "", result
    return re.sub(r"<function (?:[\w.]+\.)?(\w+|<lambda>)>", r"\1", signature or ""), result


def _skip_tuple_fields(app: Sphinx, kind: str, name: str, member: Any, *_: Any) -> bool | None:
    """A named tuple's fields are under its Args, and their own docstrings say nothing."""
    return True if (member.__doc__ or "").startswith("Alias for field number") else None


def _find_definitions(app: Sphinx, doctree: nodes.document) -> None:
    """Tell viewcode where each entry is defined. Alone, it misses aliases and properties."""
    for entry in doctree.findall(addnodes.desc_signature):
        try:
            thing = _getter(pkgutil.resolve_name(f"{entry['module']}:{entry['fullname']}"))
            entry["module"], entry["fullname"] = thing.__module__, thing.__qualname__
        except AttributeError:
            continue


def _drop_back_links(app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any) -> None:
    """viewcode's links from the source lead nowhere for a name that a package re-exports."""
    if page.startswith("_modules/"):
        link = r'\n<a class="viewcode-back".*?</a>\n'
        context["body"] = re.sub(link, "", context["body"]).replace("</div>\n\n", "\n</div>")


def setup(app: Sphinx) -> dict[str, Any]:
    """Register the extension. Napoleon's and viewcode's own handlers have priority 500."""
    app.connect("autodoc-process-docstring", _protect_colons, priority=400)
    app.connect("autodoc-process-docstring", _add_types, priority=600)
    app.connect("autodoc-process-signature", _tidy_signature)
    app.connect("autodoc-skip-member", _skip_tuple_fields)
    app.connect("doctree-read", _find_definitions, priority=400)
    app.connect("html-page-context", _drop_back_links)
    app.add_role("annotation", _TypeRole())
    return {"parallel_read_safe": True}
