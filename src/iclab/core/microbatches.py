"""A batch's loss and gradient, taken a microbatch at a time so that few activations are held."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from iclab.core import devices

Loss = Callable[..., Float[Array, ""]]
# The most numbers in a microbatch's residual stream.
_NUMBERS = 2**17


def batch_loss(model: Any, loss: Loss, numbers_per_row: int, *batch: Array) -> Float[Array, ""]:
    """``loss(model, *batch)``, a mean over rows. A CPU takes a large batch in microbatches."""
    rows, most = len(batch[0]), max(2, _NUMBERS // numbers_per_row)
    if rows <= most or not devices.on_cpu():
        return loss(model, *batch)
    size = max(size for size in range(1, most + 1) if rows % size == 0)
    microbatches = (part.reshape(-1, size, *part.shape[1:]) for part in batch)
    mean: Array = mean_loss(model, loss, *microbatches)
    return mean


@eqx.filter_custom_vjp
def mean_loss(model: Any, loss: Loss, *microbatches: Array) -> Float[Array, ""]:
    """The mean of ``loss(model, *microbatch)`` along the first axis of `microbatches`.

    Only `model` gets a gradient. Differentiating a plain loop would store every microbatch's
    activations, or compute them twice. Here each one's gradient is added as it goes by.
    """
    return jax.lax.map(lambda microbatch: loss(model, *microbatch), microbatches).mean()


@mean_loss.def_fwd
def _forward(_: Any, model: Any, loss: Loss, *microbatches: Array) -> tuple[Array, Any]:
    def add(total: Any, microbatch: tuple[Array, ...]) -> tuple[Any, Array]:
        value, gradient = eqx.filter_value_and_grad(loss)(model, *microbatch)
        return jax.tree.map(jnp.add, total, gradient), value

    zeros = jax.tree.map(jnp.zeros_like, eqx.filter(model, eqx.is_inexact_array))
    total, values = jax.lax.scan(add, zeros, microbatches)
    return values.mean(), total


@mean_loss.def_bwd
def _backward(
    total: Any, cotangent: Array, _: Any, model: Any, loss: Loss, *microbatches: Array
) -> Any:
    return jax.tree.map(lambda part: part * cotangent / len(microbatches[0]), total)
