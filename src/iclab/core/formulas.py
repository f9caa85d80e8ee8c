"""Formulas that are written once, for NumPy and for JAX."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")


def formula(function: Callable[..., T]) -> Callable[..., T]:
    """Turn ``function(xp, *arrays)``, where `xp` is either library, into one of the arrays alone.

    A small formula takes a second to compile for each new size, and a millisecond to evaluate. So
    NumPy evaluates it where the values are known, and JAX under ``jit``, ``vmap`` or ``grad``.
    The result is made of JAX arrays either way.
    """
    compiled = jax.jit(functools.partial(function, jnp))

    def evaluate(*arrays: Any) -> T:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays)):
            found: T = compiled(*arrays)
        else:
            found = jax.device_put(function(np, *jax.device_get(arrays)))
        return found

    return evaluate
