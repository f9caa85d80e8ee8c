"""Two networks that predict at every context length in one pass."""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.bayes.tasks import check_prompts
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.layers import Dense
from iclab.core.transformer import Architecture, Transformer
from iclab.lab import encodings

# Added to every feature before renormalising, so that all-zero features are no special case.
_FLOOR = 1e-2


class UniformAttention(eqx.Module):
    """ρ(mean of φ(xᵢ, yᵢ), query), where φ and ρ are ReLU networks and φ lies on a simplex.

    Args:
        key: Draws the initial weights.
        dim: The dimension of an input.
        features: The number of φ's coordinates, the paper's m.
        hidden: The width of the hidden layers, of which φ has two and ρ three.
        counts: Whether ρ is also given log k, which a mean hides and the paper's model doesn't see.
    """

    encoder: list[Dense]
    decoder: list[Dense]
    counts: bool = eqx.field(static=True)

    def __init__(
        self, key: PRNGKeyArray, dim: int, features: int, hidden: int, counts: bool = False
    ) -> None:
        dim, features = checks.count("dim", dim, 1), checks.count("features", features, 2)
        hidden = checks.count("hidden", hidden, 1)
        encoder_key, decoder_key = jax.random.split(key)
        self.encoder = _layers(encoder_key, dim + 1, hidden, hidden, features)
        given = features + dim + (1 if counts else 0)
        self.decoder = _layers(decoder_key, given, hidden, hidden, hidden, 1)
        self.counts = counts

    def encode(
        self, xs: Float[Array, "*rows dim"], ys: Float[Array, "*rows"]
    ) -> Float[Array, "*rows features"]:
        """Apply the encoder φ.

        Args:
            xs: The examples' inputs.
            ys: Their labels.

        Returns:
            Each example's features, which are positive and sum to one.
        """
        # The offset is a bias that starts at 1, so that no feature starts dead.
        raw = jax.nn.relu(1 + _apply(self.encoder, jnp.concatenate([xs, ys[..., None]], -1)))
        return (raw + _FLOOR) / jnp.sum(raw + _FLOOR, axis=-1, keepdims=True)

    def __call__(self, xs: ArrayLike, ys: ArrayLike) -> Float[Array, "*batch length"]:
        """Predict at every length, in one pass. `as_learner` makes this a learner of `iclab.lab`.

        Args:
            xs: The p + 1 inputs, as rows. Leading axes hold a batch of prompts.
            ys: The first p labels.

        Returns:
            The prediction after each of k = 1, …, p examples.
        """
        xs, ys = _check(xs, ys, len(self.encoder[0].weight) - 1)
        return checks.model_output(self, self._predict(xs, ys))

    @eqx.filter_jit
    def _predict(self, xs: Array, ys: Array) -> Array:
        features = self.encode(xs[..., :-1, :], ys)
        counts = jnp.broadcast_to(jnp.arange(1.0, ys.shape[-1] + 1), ys.shape)[..., None]
        means = jnp.cumsum(features, axis=-2) / counts
        # Centred and scaled to order one. The first layer could absorb this, but learns slowly.
        given = [features.shape[-1] * means - 1, 2 * xs[..., 1:, :]]
        if self.counts:
            given.append(jnp.log(counts) - 1)
        return _apply(self.decoder, jnp.concatenate(given, axis=-1))[..., 0]


class SoftmaxAttention(eqx.Module):
    """A causal pre-norm transformer. Token k holds example k and the next input.

    Args:
        key: Draws the initial weights.
        dim: The dimension of an input.
        length: The most examples in a prompt.
        width: The width of the residual stream, a multiple of its four heads.
        layers: The number of layers.
    """

    transformer: Transformer

    def __init__(
        self, key: PRNGKeyArray, dim: int, length: int, width: int, layers: int = 3
    ) -> None:
        size = Architecture(
            2 * dim + 1, 1, length, layers, width, 4, 2 * width, causal=True, pre_norm=True
        )
        self.transformer = Transformer(key, size)

    def __call__(self, xs: ArrayLike, ys: ArrayLike) -> Float[Array, "*batch length"]:
        """Predict at every length, in one pass. `as_learner` makes this a learner of `iclab.lab`.

        Args:
            xs: The p + 1 inputs, as rows. Leading axes hold a batch of prompts.
            ys: The first p labels.

        Returns:
            The prediction after each of k = 1, …, p examples.
        """
        xs, ys = _check(xs, ys, self.transformer.architecture.inputs // 2)
        return checks.model_output(self, self._predict(xs, ys))

    @eqx.filter_jit
    def _predict(self, xs: Array, ys: Array) -> Array:
        # The query's label is never read, and this model has no token for k = 0.
        labels = jnp.concatenate([ys, jnp.zeros_like(ys[..., :1])], axis=-1)
        tokens = encodings.paired(xs, labels[..., None])[..., 1:, :]
        return jax.vmap(self.transformer)(tokens.reshape(-1, *tokens.shape[-2:])).reshape(ys.shape)


def _check(xs: ArrayLike, ys: ArrayLike, dim: int) -> tuple[Array, Array]:
    xs, ys = check_prompts(xs, ys)
    if xs.shape[-1] != dim:
        raise InputError(f"the model takes inputs of dimension {dim}, but got {xs.shape[-1]}")
    return xs, ys


def _layers(key: PRNGKeyArray, *widths: int) -> list[Dense]:
    shapes, keys = [*itertools.pairwise(widths)], jax.random.split(key, len(widths) - 1)
    layers = [Dense.random(key, *shape) for key, shape in zip(keys, shapes, strict=True)]
    # He's scale for the hidden layers, which keeps a signal's size through a ReLU.
    return [Dense(math.sqrt(6) * layer.weight, layer.bias) for layer in layers[:-1]] + layers[-1:]


def _apply(layers: list[Dense], x: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    for layer in layers[:-1]:
        rows = jax.nn.relu(layer(rows))
    return layers[-1](rows).reshape(*x.shape[:-1], -1)
