"""Checks on arguments.

Shapes are always checked. Values are checked when they are known, which they are not under
``jit``, ``vmap`` or ``grad``.
"""

import numbers
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from iclab.core.errors import InputError

# Wide enough for a covariance that was computed in float32.
_COVARIANCE_TOLERANCE = 1e-5


def known(value: ArrayLike) -> np.ndarray | None:
    """The value as a float64 NumPy array, or None while JAX is tracing it."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return None
    return np.asarray(value, dtype=np.float64)


def finite_array(
    name: str, value: ArrayLike, shape: tuple[int, ...] | None = None
) -> Float[Array, "..."]:
    """The value as a floating-point array, which must be finite and, if given, of this shape."""
    try:
        array = jnp.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a number or an array of numbers: {error}") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, but has shape {array.shape}")
    if (values := known(value)) is not None and not np.isfinite(values).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return array


def positive_array(name: str, value: ArrayLike) -> Float[Array, "..."]:
    """The value as a floating-point array, each of whose entries must be above zero."""
    array = finite_array(name, value)
    if (values := known(value)) is not None and (values <= 0).any():
        raise InputError(f"{name} must be positive, but got {values.min():g}")
    return array


def non_negative_scalar(name: str, value: ArrayLike) -> Float[Array, ""]:
    """The value as a floating-point scalar, which must be zero or more."""
    array = finite_array(name, value, ())
    if (values := known(value)) is not None and values < 0:
        raise InputError(f"{name} must not be negative, but got {values:g}")
    return array


def covariance(name: str, value: ArrayLike, dim: int) -> Float[Array, "dim dim"]:
    """The value as a symmetric, positive semi-definite matrix. It may be singular."""
    array = finite_array(name, value, (dim, dim))
    if (matrix := known(value)) is not None:
        if np.abs(matrix - matrix.T).max() > _COVARIANCE_TOLERANCE * np.abs(matrix).max():
            raise InputError(f"{name} must be symmetric, as a covariance matrix is")
        eigenvalues = np.linalg.eigvalsh(matrix)
        if eigenvalues[0] < -_COVARIANCE_TOLERANCE * np.abs(eigenvalues).max():
            raise InputError(
                f"{name} must be positive semi-definite, "
                f"but has the eigenvalue {eigenvalues[0]:.3g}"
            )
    return array


def count(name: str, value: int, least: int) -> int:
    """The value as a Python integer, which must be `least` or more."""
    number = value.item() if isinstance(value, np.ndarray | jax.Array) and not value.ndim else value
    if not isinstance(number, numbers.Real) or not float(number).is_integer() or number < least:
        raise InputError(f"{name} must be a whole number, at least {least}, but got {value!r}")
    return int(float(number))


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """The settings that differ between two JSON objects, in words. It is empty if none do.

    >>> differences({"steps": 5, "model": {"width": 4}}, {"steps": 5, "model": {"width": 8}})
    'model.width was 4 and is now 8'
    """
    return "; ".join(_differences(stored, current, prefix=""))


def _differences(
    stored: Mapping[str, Any], current: Mapping[str, Any], prefix: str
) -> Iterator[str]:
    for name in {**stored, **current}:
        old, new = stored.get(name), current.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{name}.")
        elif old != new:
            yield f"{prefix}{name} was {reprlib.repr(old)} and is now {reprlib.repr(new)}"
