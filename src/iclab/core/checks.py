"""Checks on arguments.

Shapes are always checked. Values are checked when they are known, which they are not under
``jit``, ``vmap`` or ``grad``.
"""

import numbers
import reprlib
import warnings
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from iclab.core.errors import InputError, OutOfRangeError

T = TypeVar("T")
# Wide enough for a covariance that was computed in float32.
_COVARIANCE_TOLERANCE = 1e-5
# Wider, since a small variance may be a difference of large numbers.
_CORRELATION_TOLERANCE = 1e-3
_FLOAT32_ROUNDING = 2 * float(np.finfo(np.float32).eps)
# A feature's scale is at least this share of the largest, so that rounding error isn't magnified.
SMALLEST_SCALE = 1e-6


def known(value: ArrayLike) -> np.ndarray | None:
    """The value as a float64 NumPy array, or None while JAX is tracing it."""
    return None if _is_traced(value) else np.asarray(value, dtype=np.float64)


def _is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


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


def feature_scales(xp: ModuleType, cov: Any) -> Any:
    """Each feature's standard deviation, kept above zero, with `xp` as NumPy or ``jax.numpy``.

    Dividing `cov` by their outer product gives the correlation matrix, which has no units.
    """
    variances = xp.abs(xp.diagonal(cov))
    least = xp.maximum(SMALLEST_SCALE**2 * variances.max(), np.finfo(cov.dtype).tiny)
    return xp.sqrt(xp.where(variances.any(), xp.maximum(variances, least), 1.0))


def covariance(name: str, value: ArrayLike, dim: int) -> Float[Array, "dim dim"]:
    """The value as a symmetric, positive semi-definite matrix. It may be singular."""
    array = finite_array(name, value, (dim, dim))
    if (matrix := known(value)) is not None:
        if fault := _covariance_fault(name, "has", matrix, _COVARIANCE_TOLERANCE):
            raise InputError(fault)
        # Beside a large variance, any fault among the small ones passes for rounding error.
        scales = feature_scales(np, matrix)
        correlation = matrix / np.outer(scales, scales)
        has = "its correlation matrix has"
        if fault := _covariance_fault(name, has, correlation, _CORRELATION_TOLERANCE):
            if _covariance_fault(name, has, matrix, _FLOAT32_ROUNDING):
                raise InputError(fault)
            message = f"{fault}. Beside the largest variance, this is taken for rounding error."
            warnings.warn(message, stacklevel=2)
    return array


def _covariance_fault(name: str, has: str, matrix: np.ndarray, tolerance: float) -> str | None:
    if np.abs(matrix - matrix.T).max() > tolerance * np.abs(matrix).max():
        return f"{name} must be symmetric, as a covariance matrix is"
    eigenvalues = np.linalg.eigvalsh(matrix)
    if eigenvalues[0] < -tolerance * np.abs(eigenvalues).max():
        return (
            f"{name} must be positive semi-definite, but {has} the eigenvalue {eigenvalues[0]:.3g}"
        )
    return None


def index(name: str, value: Any, shape: tuple[int, ...]) -> None:
    """Raise unless the value indexes an array of this shape. JAX would take the nearest entry."""
    if not _is_traced(value):
        try:
            np.broadcast_to(False, shape)[value]
        except IndexError as error:
            raise OutOfRangeError(f"{name} is not a valid index: {error}") from None


def finite_result(result: T, cause: str) -> T:
    """The result, a tree of arrays. If it holds NaN or infinity, `cause` is the error's message."""
    if not _is_traced(result) and first_not_finite(result) is not None:
        raise InputError(cause)
    return result


def model_output(model: Any, output: T) -> T:
    """The output of `model`, a tree of arrays. If it isn't finite, the error says why."""
    if _is_traced(output) or first_not_finite(output) is None:
        return output
    if (weight := first_not_finite(model)) is not None:
        raise InputError(f"the weight model{weight} holds NaN or infinity, and so does the output")
    raise InputError(
        "the model's output overflowed to NaN or infinity, though its weights are finite: "
        "an input or a weight is too large, or a temperature too small"
    )


def first_not_finite(tree: Any) -> str | None:
    """The path of the first array in `tree` that holds NaN or infinity, or None if none does.

    >>> first_not_finite({"bias": np.zeros(2), "scale": np.array([1.0, np.inf])})
    "['scale']"
    """
    for path, leaf in jax.tree.leaves_with_path(tree):
        is_floating = isinstance(leaf, float) or eqx.is_inexact_array(leaf)
        if is_floating and not np.isfinite(np.asarray(leaf)).all():
            return jax.tree_util.keystr(path)
    return None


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
