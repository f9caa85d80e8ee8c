"""An experiment's configuration: what makes one valid, and the cases of its grid."""

import itertools
import json
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from iclab.core.errors import InputError

Config = dict[str, Any]
Case = dict[str, Any]


def cases(grid: Mapping[str, Sequence[Any]]) -> list[Case]:
    """Every combination of a grid's values, in the order of a result's rows.

    Args:
        grid: The values that each name takes. The last name changes fastest.

    Returns:
        The cases, each of which maps the names to one value.

    Examples:
        >>> cases({"layers": [1, 2], "seed": [0]})
        [{'layers': 1, 'seed': 0}, {'layers': 2, 'seed': 0}]
    """
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def describe(case: Case) -> str:
    """A case as a message names it.

    Args:
        case: A value for each name of a grid.

    Returns:
        Text such as ``layers=1, seed=0``.
    """
    return ", ".join(f"{name}={value}" for name, value in case.items())


def checked(config: Any, owner: str) -> Config:
    """A configuration as it reads back from JSON, once it is known to have a usable grid.

    Args:
        config: The configuration.
        owner: The name of its experiment, for errors.

    Returns:
        A copy, which the caller may change.
    """
    if not isinstance(config, dict):
        raise InputError(f"the configuration of {owner} must be a dict, not {reprlib.repr(config)}")
    try:
        copy: Config = json.loads(json.dumps(config))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the configuration of {owner} is stored as JSON, which {_not_json(config)} is not "
            f"({error}). Use numbers, text, lists and dicts."
        ) from None
    grid = copy.get("grid")
    if not isinstance(grid, dict) or "seed" not in grid:
        raise InputError(
            f'the configuration of {owner} needs a "grid" with a list named "seed", '
            'such as "grid": {"seed": [0]}'
        )
    for name, values in grid.items():
        _check_values(f"grid.{name} of {owner}", values)
    if not all(isinstance(seed, int) for seed in grid["seed"]):
        raise InputError(f"grid.seed of {owner} must hold whole numbers, but is {grid['seed']}")
    return copy


def _check_values(label: str, values: Any) -> None:
    if not isinstance(values, list):
        raise InputError(f"{label} must be a list of values, but is {reprlib.repr(values)}")
    if not values:
        raise InputError(f"{label} is empty, so there is no case to run")
    try:
        written = [json.dumps(value, allow_nan=False) for value in values]
    except ValueError:
        raise InputError(f"{label} holds NaN or infinity, which a result can't store") from None
    # A repeated seed would pass for an independent sample.
    if len(set(written)) < len(written):
        raise InputError(f"{label} must not repeat a value, but is {reprlib.repr(values)}")


def _not_json(config: Config) -> str:
    """The dotted path of the first entry that can't be written as JSON."""
    for name, value in config.items():
        try:
            json.dumps({name: value})
        except TypeError:
            if isinstance(name, str) and isinstance(value, dict):
                return f"{name}.{_not_json(value)}"
            return str(name)
        except ValueError:
            return str(name)
    return "it"
