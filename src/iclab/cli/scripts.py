"""A user's Python file: importing it, finding its experiment, and knowing when it has changed."""

import ast
import contextlib
import re
import reprlib
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from iclab.core import digests
from iclab.core.errors import InputError
from iclab.core.experiments import Experiment, TrainingExperiment

# With a variation's label and a draft's suffix, two such names stay within 255 bytes.
_LONGEST_NAME = 80
_FIT_NAME = re.compile(r'(?!\.)[^/\\:*?"<>|\x00-\x1f]+')


class Script:
    """A file that defines experiments.

    Args:
        target: ``FILE.py``, or ``FILE.py:NAME`` with an experiment's variable or name.
    """

    def __init__(self, target: str) -> None:
        file, separator, name = target.partition(".py:")
        if separator and not Path(target).exists():
            self._shown, self._name = f"{file}.py", name
        else:
            self._shown, self._name = target, ""
        self._path = Path(self._shown).resolve()
        if not self._path.exists():
            raise InputError(f"there is no file {self._shown}")
        if not self._path.is_file() or not self._shown.endswith(".py"):
            raise InputError(f"{self._shown} is not a Python file, whose name ends in .py")
        self._texts = _own_code(self._path)

    def load(self) -> tuple[Experiment | TrainingExperiment, str]:
        """Import the file, and find the experiment.

        Returns:
            The experiment, and a digest of the file and the modules beside it that it imports.
        """
        variable, experiment = self._choose(_experiments(vars(self._import())))
        _check(experiment)
        texts = [text.hex() for text in self._texts.values()]
        # Two experiments of one file may have the same name and configuration.
        return experiment, digests.of_json([variable, texts])

    @contextlib.contextmanager
    def showing_tracebacks(self) -> Iterator[None]:
        """Exit with the traceback of an exception that passes through the user's code.

        Without this, an `OSError` or an `InputError` there would be reported with no line number.
        """
        try:
            yield
        except Exception as error:
            own = error.__traceback__
            while own and Path(own.tb_frame.f_code.co_filename) not in self._texts:
                own = own.tb_next
            if own is None and not isinstance(error, SyntaxError):
                raise
            traceback.print_exception(type(error), error, own)
            sys.exit(1)

    def _import(self) -> types.ModuleType:
        name = self._path.stem
        # A file such as random.py must not take the place of a module that is in use.
        if name in sys.modules or not name.isidentifier():
            name = "_iclab_experiment"
        module = types.ModuleType(name)
        module.__file__ = str(self._path)
        # Dataclasses and pickle look a class's module up by its name.
        sys.modules[name] = module
        sys.path.insert(0, str(self._path.parent))
        # What runs is the text that is digested, and never a stale compiled copy.
        exec(compile(self._texts[self._path], self._path, "exec"), vars(module))
        return module

    def _choose(
        self, found: Mapping[str, Experiment | TrainingExperiment]
    ) -> tuple[str, Experiment | TrainingExperiment]:
        if not found:
            raise InputError(
                f"{self._shown} defines no experiment. Assign an Experiment or a "
                "TrainingExperiment to a variable at its top level, outside any test of __name__."
            )
        # An experiment that several variables hold is known by the first.
        distinct: dict[int, str] = {}
        for variable, experiment in found.items():
            distinct.setdefault(id(experiment), variable)
        variables = list(distinct.values())
        known = ", ".join(f"{variable} ({found[variable].name})" for variable in variables)
        if self._name in found:
            variables = [distinct[id(found[self._name])]]
        elif self._name:
            variables = [variable for variable in variables if found[variable].name == self._name]
        if not variables:
            raise InputError(f"{self._shown} has no experiment {self._name!r}; it has {known}")
        if len(variables) > 1:
            raise InputError(f"choose an experiment with {self._shown}:NAME; it has {known}")
        return variables[0], found[variables[0]]


def _experiments(names: Mapping[str, Any]) -> dict[str, Experiment | TrainingExperiment]:
    """The experiments in these variables, and then those in lists and tuples, as the book's are."""
    candidates = dict(names)
    for variable, value in names.items():
        if isinstance(value, list | tuple):
            candidates |= {f"{variable}[{i}]": item for i, item in enumerate(value)}
    return {
        variable: value
        for variable, value in candidates.items()
        if isinstance(value, Experiment | TrainingExperiment)
    }


def _check(experiment: Experiment | TrainingExperiment) -> None:
    _check_name("an experiment's name", experiment.name)
    configs = experiment.configs
    if not isinstance(configs, Mapping) or not configs or "grid" in configs:
        raise InputError(
            f"the configs of {experiment.name} must map the name of each scale to its "
            'configuration, such as {"default": {"grid": {"seed": [0]}}}'
        )
    for scale in configs:
        _check_name("a scale's name", scale)
    if isinstance(experiment.sweepable, str):
        raise InputError(f"sweepable must be a list of names, but is {experiment.sweepable!r}")


def _check_name(what: str, name: Any) -> None:
    if not (
        isinstance(name, str) and _FIT_NAME.fullmatch(name) and len(name.encode()) <= _LONGEST_NAME
    ):
        raise InputError(
            f"{what} goes into a file name, so it must be text of at most {_LONGEST_NAME} bytes, "
            f'with no leading dot and none of / \\ : * ? " < > |, but is {reprlib.repr(name)}'
        )


def _own_code(path: Path) -> dict[Path, bytes]:
    """The text of a file, and of the modules in its folder that it imports, directly or not."""
    texts: dict[Path, bytes] = {}
    pending = [path]
    while pending:
        file = pending.pop()
        if file in texts or not file.is_file():
            continue
        texts[file] = file.read_bytes()
        pending += _imported(texts[file], file, path.parent)
    return texts


def _imported(text: bytes, file: Path, root: Path) -> Iterator[Path]:
    """Where each module that `file` imports could be, even if the import has yet to run."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return  # Importing it will show the error.
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        folder, package = root, []
        if isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            if 0 < node.level <= len(file.parents):
                folder = file.parents[node.level - 1]
        for alias in node.names:
            place = folder
            for name in package + alias.name.split("."):
                yield place / f"{name}.py"
                place = place / name
                yield place / "__init__.py"
