"""Holding priors and prompts to the convention, with errors that say what is wrong."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab.protocols import Prior, Prompts


def as_prior(prior: Any) -> Prior:
    """The prior itself, or what its `as_prior` gives, as the parts' own classes have it."""
    if isinstance(prior, type):
        raise InputError(f"a prior must be an object, not a class: write {prior.__name__}(...)")
    if hasattr(prior, "as_prior"):
        prior = prior.as_prior()
    if not callable(getattr(prior, "sample", None)):
        raise InputError(
            f"a prior needs a method sample(key, *, count, points), which {type(prior).__name__} "
            "lacks"
        )
    checked: Prior = prior
    return checked


def sizes(count: int, points: int) -> tuple[int, int]:
    """The numbers of prompts and of points, as positive integers."""
    return checks.count("count", count, least=1), checks.count("points", points, least=1)


def size_field(name: str, least: int, **options: Any) -> Any:
    """A static field of an Equinox module that holds a whole number, `least` or more."""
    converter = functools.partial(checks.count, name, least=least)
    return eqx.field(converter=converter, static=True, **options)


def by_coordinate(name: str, value: ArrayLike, dim: int) -> Float[Array, " dim"]:
    """A vector, from itself or from one number for all its coordinates."""
    if checks.finite_array(name, value).ndim == 0:
        return jnp.full(dim, value, float)
    return checks.finite_array(name, value, (dim,))


def draw(prior: Prior, key: PRNGKeyArray, count: int, points: int) -> Prompts:
    """The prior's prompts, checked."""
    drawn: Any = prior.sample(key, count=count, points=points)
    if isinstance(drawn, tuple) and len(drawn) in (2, 3):
        drawn = Prompts(*drawn)
    if not isinstance(drawn, Prompts):
        raise InputError(f"sample must return lab.Prompts(xs, ys), not {type(drawn).__name__}")
    if (shape := np.shape(drawn.ys)) != (count, points):
        raise InputError(
            f"the prior's ys must have shape (count, points) = {(count, points)}, but has {shape}"
        )
    return checked_prompts(drawn)


def checked_prompts(prompts: Prompts) -> Prompts:
    """The prompts as arrays that obey the convention."""
    xs, ys = examples(*prompts)
    clean = None if prompts.clean is None else _array("clean", prompts.clean)
    if clean is not None and clean.shape != ys.shape:
        raise InputError(f"clean must have the shape of ys, {ys.shape}, but has {clean.shape}")
    return Prompts(xs, ys, clean)


def examples(xs: Any, ys: Any) -> tuple[Any, Any]:
    """A learner's arguments as finite arrays, in NumPy unless they are being traced.

    Any leading axes hold a batch of prompts.
    """
    xs, ys = _array("xs", xs), _array("ys", ys)
    are_tokens = xs.shape == ys.shape and is_discrete(xs)
    if not ys.ndim or not ys.size or not (are_tokens or xs.shape[:-1] == ys.shape):
        hint = " Inputs of one number need a last axis of size 1." if xs.shape == ys.shape else ""
        raise InputError(
            "ys must have shape (count, points), and xs shape (count, points, dim) or, for "
            f"integer tokens, that of ys, but they have {ys.shape} and {xs.shape}.{hint}"
        )
    if not are_tokens and is_discrete(xs):
        xs = xs.astype(np.float32)
    return xs, ys


def vector_examples(xs: Any, ys: Any, dim: int | None = None) -> tuple[Any, Any]:
    """`examples` whose inputs must be vectors, of `dim` if it is given."""
    xs, ys = examples(xs, ys)
    if has_tokens(xs, ys):
        raise InputError("regression needs inputs of shape (count, points, dim), and not tokens")
    if dim not in (None, xs.shape[-1]):
        raise InputError(f"the inputs must have dimension {dim}, but xs has shape {xs.shape}")
    return xs, ys


def regression_examples(xs: Any, ys: Any, dim: int | None = None) -> tuple[Any, Any]:
    """`vector_examples` in float64."""
    xs, ys = vector_examples(xs, ys, dim)
    return xs.astype(np.float64), ys.astype(np.float64)


def is_discrete(array: Any) -> bool:
    """Whether the array holds classes or tokens."""
    return not jnp.issubdtype(array.dtype, jnp.inexact)


def has_tokens(xs: Any, ys: Any) -> bool:
    """Whether checked inputs are tokens."""
    return bool(xs.ndim == ys.ndim)


def is_next_token(prompts: Prompts) -> bool:
    """Whether the prompts are sequences, in which each label is the next input."""
    xs, ys = prompts
    return has_tokens(xs, ys) and is_discrete(ys) and np.array_equal(ys[:, :-1], xs[:, 1:])


def check_range(name: str, values: Any, size: int) -> None:
    """Raise unless the values are whole numbers from 0 to size − 1."""
    if not is_discrete(values):
        raise InputError(f"{name} must be integers that number {size} classes, not {values.dtype}")
    known = checks.known(values)
    if known is not None and not 0 <= known.min() <= known.max() < size:
        worst = known.min() if known.min() < 0 else known.max()
        raise InputError(f"{name} must lie between 0 and {size - 1}, but hold {worst:.0f}")


def _array(name: str, value: Any) -> Any:
    array = value if isinstance(value, jax.core.Tracer) else np.asarray(value)
    if array.dtype == bool:
        return array.astype(np.int32)
    if not jnp.issubdtype(array.dtype, jnp.number):
        raise InputError(f"{name} must be an array of numbers, but has the type {array.dtype}")
    return checks.finite_result(array, f"{name} must be finite, but holds NaN or infinity")
