"""The small transformer that the book trains, written to be read from top to bottom.

`Transformer.forward` is the whole computation. `shortcuts` finds the same outputs faster.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian, hooks, shortcuts
from iclab.core.errors import InputError
from iclab.core.hooks import Hook, unchanged
from iclab.core.layers import Dense, LayerNorm, gelu, uniform

Tokens = Float[Array, "*batch tokens inputs"]
Stream = Float[Array, "*batch tokens width"]
Heads = Float[Array, "*batch tokens heads head_width"]
Dropout = Callable[[Array], Array]
_POSITION_STD = 0.02


def no_dropout(x: Array) -> Array:
    """What dropout does outside training."""
    return x


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A transformer's sizes and options.

    Args:
        inputs: How many numbers a token has.
        outputs: How many numbers the model gives at each token.
        length: The most tokens in a sequence.
        layers: The number of layers.
        width: The width of the residual stream, a multiple of `heads`.
        heads: The number of attention heads in a layer.
        hidden: The width of the feed-forward sublayers.
        causal: Whether a token sees only itself and those before it.
        pre_norm: Whether LayerNorm comes before each sublayer and the readout, as in GPT-2.
            Otherwise it follows each residual sum.
        positions: Whether a learned vector for each position is added to the embedding.
        attention: "softmax", or "linear", whose weights are the scores over the number of keys.
        feed_forward: Whether a layer has a feed-forward sublayer after its attention.
        norm: Whether there is any LayerNorm.
        dropout: The probability that training drops an entry of the embedding, of the attention
            weights or of a sublayer's output, as in GPT-2.
    """

    inputs: int
    outputs: int
    length: int
    layers: int = 2
    width: int = 128
    heads: int = 4
    hidden: int = 512
    causal: bool = False
    pre_norm: bool = False
    positions: bool = True
    attention: str = "softmax"
    feed_forward: bool = True
    norm: bool = True
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs", "length", "layers", "width", "heads", "hidden"):
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least=1))
        if self.width % self.heads:
            raise InputError(f"width {self.width} is not a multiple of the {self.heads} heads")
        if self.attention not in ("softmax", "linear"):
            raise InputError(f"attention must be 'softmax' or 'linear', but got {self.attention!r}")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, but got {self.dropout}")


class Block(eqx.Module):
    """One layer: attention, and then a feed-forward network at each token.

    Keys have no bias, since softmax would ignore it.
    """

    query: Dense
    key: Float[Array, "width width"]
    value: Dense
    output: Dense
    attention_norm: LayerNorm | None
    expand: Dense | None
    contract: Dense | None
    feed_forward_norm: LayerNorm | None

    def __init__(
        self, key: PRNGKeyArray, width: int, hidden: int | None, norm: bool = True
    ) -> None:
        keys = jax.random.split(key, 6)
        # Glorot's bound for queries, keys and values taken as one matrix.
        bound = math.sqrt(6 / (4 * width))
        self.query = Dense.random(keys[0], width, width, bound)
        self.key = uniform(keys[1], (width, width), bound)
        self.value = Dense.random(keys[2], width, width, bound)
        self.output = Dense.random(keys[3], width, width, width**-0.5)
        self.attention_norm = LayerNorm.identity(width) if norm else None
        self.expand = Dense.random(keys[4], width, hidden) if hidden else None
        self.contract = Dense.random(keys[5], hidden, width) if hidden else None
        self.feed_forward_norm = LayerNorm.identity(width) if hidden and norm else None

    def source(self, stream: Stream, size: Architecture) -> Stream:
        """What attention reads from the residual stream."""
        return _normalised(self.attention_norm, stream) if size.pre_norm else stream

    def scores(
        self, source: Stream, scales: Float[Array, " heads"]
    ) -> Float[Array, "*batch tokens heads keys"]:
        """How well each token's query matches each token's key, times its head's scale."""
        by_head = (*source.shape[:-1], len(scales), -1)
        queries, keys = self.query(source).reshape(by_head), (source @ self.key).reshape(by_head)
        return jnp.einsum("...qhd,...khd,h->...qhk", queries, keys, scales)

    def attend(
        self, source: Stream, scales: Array, size: Architecture, hook: Hook, dropout: Dropout
    ) -> Heads:
        """Each head's output: the values of the visible tokens, weighted by their scores."""
        scores, tokens = self.scores(source, scales), source.shape[-2]
        visible = jnp.tri(tokens, dtype=bool) if size.causal else jnp.ones((tokens, tokens), bool)
        visible = jnp.broadcast_to(visible[:, None, :], scores.shape)
        if size.attention == "softmax":
            pattern = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
        else:
            pattern = jnp.where(visible, scores, 0.0) / visible.sum(axis=-1, keepdims=True)
        pattern = dropout(hook("pattern", pattern))
        values = self.value(source).reshape(*source.shape[:-1], size.heads, -1)
        return jnp.einsum("...qhk,...khd->...qhd", pattern, values)

    def update(
        self,
        stream: Stream,
        heads: Heads,
        size: Architecture,
        hook: Hook,
        dropout: Dropout = no_dropout,
    ) -> Stream:
        """The stream after adding the heads' outputs, and then the feed-forward network's."""
        stream += dropout(self.output(hook("heads", heads).reshape(stream.shape)))
        if not size.pre_norm:
            stream = _normalised(self.attention_norm, stream)
        stream = hook("attended", stream)

        if self.expand is not None and self.contract is not None:
            source = _normalised(self.feed_forward_norm, stream) if size.pre_norm else stream
            stream += dropout(self.contract(gelu(self.expand(source))))
            if not size.pre_norm:
                stream = _normalised(self.feed_forward_norm, stream)
        return hook("output", stream)


class Transformer(eqx.Module):
    """A linear embedding with learned positions, a stack of layers, and a linear readout.

    Args:
        key: Draws the initial weights.
        architecture: The sizes and options.

    Examples:
        >>> model = Transformer(jax.random.key(0), Architecture(inputs=3, outputs=1, length=8))
        >>> model(jnp.ones((5, 3))).shape, model.activations(jnp.ones((5, 3)))["1.heads"].shape
        ((5, 1), (5, 4, 32))
    """

    embedding: Float[Array, "inputs width"]
    positions: Float[Array, "length width"] | None
    blocks: list[Block]
    final_norm: LayerNorm | None
    readout: Dense
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray, architecture: Architecture) -> None:
        size = self.architecture = architecture
        keys = jax.random.split(key, size.layers + 3)
        self.embedding = uniform(keys[0], (size.inputs, size.width), size.inputs**-0.5)
        self.positions = None
        if size.positions:
            draws = gaussian.standard_normal(keys[1], (size.length, size.width))
            self.positions = (_POSITION_STD * draws).astype(jnp.float32)
        hidden = size.hidden if size.feed_forward else None
        self.blocks = [Block(block_key, size.width, hidden, size.norm) for block_key in keys[3:]]
        self.final_norm = LayerNorm.identity(size.width) if size.pre_norm and size.norm else None
        self.readout = Dense.random(keys[2], size.width, size.outputs)

    def forward(
        self,
        tokens: Tokens,
        scales: Float[Array, "layers heads"],
        hook: Hook = unchanged,
        dropout: Dropout = no_dropout,
    ) -> Float[Array, "*batch tokens outputs"]:
        """The plain computation, with no check and no shortcut.

        Args:
            tokens: One sequence, or many along leading axes.
            scales: What each head's scores are multiplied by, as from `scales`.
            hook: Reads or changes the activations.
            dropout: Applied to each array that training drops entries of.

        Returns:
            The output at each token.
        """
        size = self.architecture
        stream = dropout(hook("embedding", self.embed(tokens)))
        for layer, block in enumerate(self.blocks):
            layer_hook = hooks.at_layer(hook, layer)
            source = block.source(stream, size)
            heads = block.attend(source, scales[layer], size, layer_hook, dropout)
            stream = block.update(stream, heads, size, layer_hook, dropout)
        return self.read(stream)

    def embed(self, tokens: Tokens) -> Stream:
        """The first state of the residual stream.

        Args:
            tokens: One sequence, or many along leading axes.

        Returns:
            Each token's projection, plus the vector of its position.
        """
        stream = tokens @ self.embedding
        if self.positions is None:
            return stream
        return stream + jnp.broadcast_to(self.positions[: tokens.shape[-2]], stream.shape)

    def read(self, stream: Float[Array, "*rows width"]) -> Float[Array, "*rows outputs"]:
        """The readout. Applied to an early layer, it is the logit lens.

        Args:
            stream: States of the residual stream.

        Returns:
            The output for each state.
        """
        return self.readout(_normalised(self.final_norm, stream))

    def scales(self, temperature: ArrayLike = 1.0) -> Float[Array, "layers heads"]:
        """What multiplies each head's scores.

        Args:
            temperature: A scalar, or of shape (layers,) or (layers, heads).

        Returns:
            1 / (temperature √head width).
        """
        size, values = self.architecture, checks.positive_array("temperature", temperature)
        shape = (size.layers, size.heads)
        if values.shape != shape[: values.ndim]:
            raise InputError(
                f"temperature must be a scalar, or have shape {shape[:1]} or {shape}, "
                f"but has shape {values.shape}"
            )
        by_head = jnp.broadcast_to(values[:, None] if values.ndim == 1 else values, shape)
        return 1 / (by_head * math.sqrt(size.width // size.heads))

    def __call__(
        self,
        tokens: Tokens,
        temperature: ArrayLike = 1.0,
        hook: Hook = unchanged,
        last_only: bool = False,
        every: int = 1,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "*batch rows outputs"]:
        """Check the arguments, and compute `forward` by the fastest way that applies.

        Args:
            tokens: One sequence, or many along leading axes.
            temperature: Divides the attention scores: a scalar, (layers,) or (layers, heads).
            hook: Reads or changes the activations at the sites of `iclab.core.hooks`.
            last_only: Return the last token's output alone.
            every: Return the output at every `every`-th token, from the first. With this or
                `last_only`, one sequence's last layer computes no other row, and so shows no
                other to a hook.
            key: Switches dropout on, and draws what it drops.

        Returns:
            The output at each token that is asked for.
        """
        size = self.architecture
        tokens = checks.finite_array("tokens", tokens)
        is_rows = tokens.ndim >= 2 and tokens.shape[-1] == size.inputs
        if not is_rows or not 0 < tokens.shape[-2] <= size.length:
            raise InputError(
                f"tokens must be 1 to {size.length} rows of {size.inputs} numbers, "
                f"but have shape {tokens.shape}"
            )
        every = checks.count("every", every, least=1)
        scales, hook = self.scales(temperature), hooks.checked(hook, size.layers)
        dropout = _dropout(key, size.dropout)

        if size.attention == "softmax" and dropout is no_dropout:
            if hook is unchanged:
                return shortcuts.forward_each(self, tokens, scales, last_only, every)
            if tokens.ndim == 2 and (last_only or every > 1):
                return shortcuts.forward(self, tokens, scales, hook, last_only, every)
        rows = slice(-1, None) if last_only else slice(None, None, every)
        return self.forward(tokens, scales, hook, dropout)[..., rows, :]

    def activations(
        self, tokens: Tokens, temperature: ArrayLike = 1.0, last_only: bool = False
    ) -> dict[str, Array]:
        """Run the model, and keep what a hook sees.

        Args:
            tokens: One sequence, or many along leading axes.
            temperature: Divides the attention scores: a scalar, (layers,) or (layers, heads).
            last_only: For one sequence, compute only the last token's row in the last layer.

        Returns:
            The value at every site.
        """
        seen: dict[str, Array] = {}
        self(tokens, temperature, seen.setdefault, last_only)
        return seen


def _normalised(norm: LayerNorm | None, stream: Array) -> Array:
    return stream if norm is None else norm(stream)


def _dropout(key: PRNGKeyArray | None, rate: float) -> Dropout:
    if key is None or rate == 0:
        return no_dropout
    calls = itertools.count()

    def dropout(x: Array) -> Array:
        draws = gaussian.unit_uniform(jax.random.fold_in(key, next(calls)), x.shape)
        return jnp.where(draws < rate, 0.0, x / (1 - rate))

    return dropout
