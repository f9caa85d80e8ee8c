"""The paper's causal transformer, on interleaved inputs and labels."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.transformer import Architecture, Transformer
from iclab.diversity.tasks import check_examples

_BATCH = 250


class Regressor(eqx.Module):
    """Reads x₁, y₁, x₂, …, and predicts each label at its input's token.

    A label's token holds it in the first coordinate, and zeros in the others.
    """

    transformer: Transformer

    def __init__(self, key: PRNGKeyArray, dim: int, examples: int, **sizes: Any) -> None:
        size = Architecture(dim, 1, 2 * examples - 1, causal=True, pre_norm=True, **sizes)
        self.transformer = Transformer(key, size)

    def __call__(
        self,
        xs: Float[Array, "examples dim"],
        ys: Float[Array, " examples"],
        temperature: ArrayLike = 1.0,
    ) -> Float[Array, " examples"]:
        """For one prompt: each label's prediction from the examples before it."""
        return self.transformer(self.tokens(xs, ys), temperature, every=2)[:, 0]

    @staticmethod
    def tokens(
        xs: Float[Array, "examples dim"], ys: Float[Array, " examples"]
    ) -> Float[Array, "2*examples-1 dim"]:
        """One prompt as the transformer reads it, without the last label."""
        labels = jnp.pad(ys[:, None], ((0, 0), (0, xs.shape[1] - 1)))
        return jnp.stack([xs, labels], axis=1).reshape(-1, xs.shape[1])[:-1]

    def predict(
        self, xs: ArrayLike, ys: ArrayLike, temperature: ArrayLike = 1.0
    ) -> Float[np.ndarray, "*batch examples"]:
        """The same for any number of prompts, in batches of one shape. The last label is unused."""
        xs, ys = map(np.asarray, check_examples(xs, ys))
        size, (examples, dim) = self.transformer.architecture, xs.shape[-2:]
        if dim != size.inputs or not 0 < 2 * examples - 1 <= size.length or not ys.size:
            raise InputError(
                f"the model takes 1 to {(size.length + 1) // 2} inputs of dimension {size.inputs}, "
                f"but xs has shape {xs.shape}"
            )
        count = ys.size // examples
        batches = np.resize(np.arange(count), (math.ceil(count / _BATCH), _BATCH))
        flat_xs, flat_ys = xs.reshape(count, examples, dim), ys.reshape(count, examples)
        tau = checks.positive_array("temperature", temperature)
        found = [_predict(self, flat_xs[rows], flat_ys[rows], tau) for rows in batches]
        return checks.model_output(self, np.concatenate(found)[:count].reshape(ys.shape))


@eqx.filter_jit
def _predict(model: Regressor, xs: Array, ys: Array, temperature: Array) -> Array:
    return jax.vmap(model, (0, 0, None))(xs, ys, temperature)
