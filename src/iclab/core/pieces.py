"""A batch's loss and gradient, taken a piece at a time so that few activations are held."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Loss = Callable[..., Float[Array, ""]]


@eqx.filter_custom_vjp
def mean_loss(model: Any, loss: Loss, *pieces: Array) -> Float[Array, ""]:
    """The mean of ``loss(model, *piece)`` along the first axis of `pieces`.

    Only `model` gets a gradient. Differentiating a plain loop would store every piece's
    activations, or compute them twice. Here each piece's gradient is added as it goes by.
    """
    return jax.lax.map(lambda piece: loss(model, *piece), pieces).mean()


@mean_loss.def_fwd
def _forward(_: Any, model: Any, loss: Loss, *pieces: Array) -> tuple[Array, Any]:
    def add(total: Any, piece: tuple[Array, ...]) -> tuple[Any, Array]:
        value, gradient = eqx.filter_value_and_grad(loss)(model, *piece)
        return jax.tree.map(jnp.add, total, gradient), value

    zeros = jax.tree.map(jnp.zeros_like, eqx.filter(model, eqx.is_inexact_array))
    total, values = jax.lax.scan(add, zeros, pieces)
    return values.mean(), total


@mean_loss.def_bwd
def _backward(total: Any, slope: Array, _: Any, model: Any, loss: Loss, *pieces: Array) -> Any:
    return jax.tree.map(lambda part: part * slope / len(pieces[0]), total)
