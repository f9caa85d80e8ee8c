"""What the exact classifiers and the baselines share: one checked context, in float64."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core.errors import InputError


class Context(NamedTuple):
    """Labelled examples and a query. Leading axes, if any, run over episodes."""

    xs: Float[np.ndarray, "*batch examples dim"]
    ys: Float[np.ndarray, "*batch examples"]
    query: Float[np.ndarray, "*batch dim"]

    @classmethod
    def checked(cls, xs: ArrayLike, ys: ArrayLike, query: ArrayLike) -> "Context":
        """The three as float64 arrays, which must be finite, with labels 0 and 1."""
        try:
            context = cls(*(np.asarray(part, np.float64) for part in (xs, ys, query)))
        except (TypeError, ValueError) as error:
            raise InputError(f"xs, ys and query must be arrays of numbers: {error}") from None
        _check_shapes(*context)
        if not (np.isfinite(context.xs).all() and np.isfinite(context.query).all()):
            raise InputError("xs and query must be finite, but hold NaN or infinity")
        if (other := context.ys[~np.isin(context.ys, (0, 1))]).size:
            raise InputError(f"ys must hold only the labels 0 and 1, but holds {other[0]:g}")
        return context

    @property
    def members(self) -> Float[np.ndarray, "*batch 2 examples"]:
        """One where an example belongs to a class, and zero elsewhere."""
        return np.stack([1 - self.ys, self.ys], axis=-2)

    @property
    def counts(self) -> Float[np.ndarray, "*batch 2"]:
        """The number of examples in each class."""
        return self.members.sum(-1)

    @property
    def sums(self) -> Float[np.ndarray, "*batch 2 dim"]:
        """The sum of each class's examples."""
        return self.members @ self.xs

    @property
    def energies(self) -> Float[np.ndarray, "*batch 2"]:
        """The sum of the squared norms of each class's examples."""
        return (self.members @ np.einsum("...d,...d", self.xs, self.xs)[..., None])[..., 0]


def _check_shapes(xs: Any, ys: Any, query: Any) -> None:
    shape = xs.shape
    if (
        len(shape) < 2
        or not shape[-1]
        or (ys.shape, query.shape) != (shape[:-1], (*shape[:-2], shape[-1]))
    ):
        raise InputError(
            "xs, ys and query must have the shapes (examples, dim), (examples,) and (dim,), "
            f"but have {xs.shape}, {ys.shape} and {query.shape}"
        )


def apply(
    rule: Callable[[Context], np.ndarray], xs: ArrayLike, ys: ArrayLike, query: ArrayLike
) -> Any:
    """The logit that `rule` computes in NumPy. Under ``jit`` or ``vmap`` it runs as a callback."""
    if not any(isinstance(part, jax.core.Tracer) for part in (xs, ys, query)):
        return rule(Context.checked(xs, ys, query))[()]
    xs, ys, query = map(jnp.asarray, (xs, ys, query))
    _check_shapes(xs, ys, query)
    result = jax.ShapeDtypeStruct(query.shape[:-1], jnp.result_type(float))

    def on_host(*parts: Any) -> np.ndarray:
        context = Context(*(np.asarray(part, np.float64) for part in parts))
        return np.asarray(rule(context), result.dtype)

    return jax.pure_callback(on_host, result, xs, ys, query, vmap_method="broadcast_all")
