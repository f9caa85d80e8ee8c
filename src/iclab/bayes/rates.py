"""Exponents, fitted to a stored sweep over the width m, the prompts N and their length p."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core.errors import InputError
from iclab.core.results import Result

# The order of a sweep's grid, and so of its rows.
AXES = ("width", "length", "prompts")


def slope(x: ArrayLike, y: ArrayLike) -> Float[np.ndarray, "..."]:
    """The least-squares slope of y on x, along y's last axis.

    >>> float(slope(np.log([1, 10, 100]), np.log([1, 0.01, 0.0001])).round(9))
    -2.0
    """
    centred = np.asarray(x) - np.mean(x)
    return np.asarray(y) @ centred / (centred @ centred)


def exponent(x: ArrayLike | Sequence[float], y: ArrayLike) -> Float[np.ndarray, "..."]:
    """The power of x that y follows along its last axis."""
    if not (np.min(x) > 0 and np.min(y) > 0):
        raise InputError("a power can be fitted only to positive numbers")
    return slope(np.log(x), np.log(y))


def along(
    result: Result, axis: str, field: str = "gap", **case: Any
) -> Float[np.ndarray, "seeds n"]:
    """One line of the sweep: `field` at each value of `axis`, with the other axes as in `case`."""
    values = result.config["grid"][axis]
    return np.stack([result.values(field, **case, **{axis: value}) for value in values], axis=1)


def at_best_width(result: Result, field: str) -> Float[np.ndarray, "seeds length prompts"]:
    """For each seed, p and N, `field` at the width whose gap is least on validation prompts."""
    shape = [len(result.config["grid"][axis]) for axis in (*AXES, "seed")]
    chosen = result.values("validation_gap").reshape(shape).argmin(axis=0, keepdims=True)
    return np.moveaxis(np.take_along_axis(result.values(field).reshape(shape), chosen, 0)[0], -1, 0)
