"""The transformer's affine maps, LayerNorm and GELU, initialised as PyTorch's are."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

_EPSILON = 1e-5
_FEWEST_DRAWS = 8192


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], bound: float) -> Float[Array, "*shape"]:
    """Draws between −bound and bound."""
    return jnp.asarray(_uniform(key, shape, bound))


def _uniform(key: PRNGKeyArray, shape: tuple[int, ...], bound: float) -> Array | np.ndarray:
    """Drawn flat, which XLA compiles faster for a CPU, and in NumPy unless the key is traced."""
    size = math.prod(shape)
    # Each size takes a compilation. JAX's default generator starts a longer draw in the same way.
    starts_alike = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    drawn = max(size, _FEWEST_DRAWS) if starts_alike else size
    draws = jax.random.uniform(key, (drawn,), jnp.float32, -1, 1)
    on_host = draws if isinstance(draws, jax.core.Tracer) else np.asarray(draws)
    return np.float32(bound) * on_host[:size].reshape(shape)


class Dense(eqx.Module):
    """The map x ↦ x weight + bias, along the last axis."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    @classmethod
    def random(
        cls, key: PRNGKeyArray, inputs: int, outputs: int, bound: float | None = None
    ) -> "Dense":
        """Weights and biases uniform within 1/√inputs. With a `bound` the biases start at zero."""
        draws = _uniform(key, (inputs + 1, outputs), bound or inputs**-0.5)
        bias = np.zeros(outputs, np.float32) if bound else draws[-1]
        return cls(jnp.asarray(draws[:-1]), jnp.asarray(bias))

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        product = x @ self.weight
        return product + jnp.broadcast_to(self.bias, product.shape)


class LayerNorm(eqx.Module):
    """Standardise the last axis, then scale and shift it."""

    scale: Float[Array, " width"]
    shift: Float[Array, " width"]

    @classmethod
    def identity(cls, width: int) -> "LayerNorm":
        """Scale one and shift zero."""
        return cls(jnp.ones(width, jnp.float32), jnp.zeros(width, jnp.float32))

    def __call__(self, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        scale, shift = (jnp.broadcast_to(part, x.shape) for part in (self.scale, self.shift))
        return _standardise(x)[0] * scale + shift


@jax.custom_jvp
def _standardise(x: Array) -> tuple[Array, Array]:
    centred = x - x.mean(-1, keepdims=True)
    inverse_std = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + _EPSILON)
    return centred * inverse_std, inverse_std


# Written in terms of the output, which saves autodiff several passes over the activations.
@_standardise.defjvp
def _standardise_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (y, inverse_std), (dx,) = _standardise(*primals), tangents
    along = (dx * y).mean(-1, keepdims=True)
    dy = inverse_std * (dx - dx.mean(-1, keepdims=True) - y * along)
    return (y, inverse_std), (dy, -(inverse_std**2) * along)


def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """x Φ(x), through erf, which on a CPU is twice as fast as the erfc in ``jax.nn.gelu``."""
    return x * 0.5 * (1 + jax.lax.erf(x * 2**-0.5))
