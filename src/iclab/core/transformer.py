"""The small transformer that the book trains, with hooks for reading and patching it.

It is written for one sequence: use ``jax.vmap`` for a batch.
"""

import dataclasses
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, fused, gaussian, precision
from iclab.core.errors import InputError
from iclab.core.layers import Dense, LayerNorm, gelu, uniform

Hook = Callable[[str, Array], Array]
Tokens = Float[Array, "tokens inputs"]
Stream = Float[Array, "tokens width"]
_POSITION_STD = 0.02


def unchanged(site: str, value: Array) -> Array:
    """The hook that reads nothing, so that attention may skip forming its pattern."""
    return value


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A transformer's sizes. A token has `inputs` numbers, and a sequence up to `length` tokens.

    `hidden` is the feed-forward width. With `pre_norm`, LayerNorm comes before each sublayer and
    the readout, as in GPT-2. Without it, LayerNorm follows each residual sum.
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

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs", "length", "layers", "width", "heads", "hidden"):
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least=1))
        if self.width % self.heads:
            raise InputError(f"width {self.width} is not a multiple of the {self.heads} heads")


class Block(eqx.Module):
    """One layer's weights. Keys have no bias, since softmax would ignore it."""

    query: Dense
    key: Float[Array, "width width"]
    value: Dense
    output: Dense
    attention_norm: LayerNorm
    expand: Dense
    contract: Dense
    feed_forward_norm: LayerNorm

    def __init__(self, key: PRNGKeyArray, width: int, hidden: int) -> None:
        keys = jax.random.split(key, 6)
        # Glorot's bound for queries, keys and values taken as one matrix.
        bound = math.sqrt(6 / (4 * width))
        self.query = Dense.random(keys[0], width, width, bound)
        self.key = uniform(keys[1], (width, width), bound)
        self.value = Dense.random(keys[2], width, width, bound)
        self.output = Dense.random(keys[3], width, width, width**-0.5)
        self.attention_norm = LayerNorm.identity(width)
        self.expand = Dense.random(keys[4], width, hidden)
        self.contract = Dense.random(keys[5], hidden, width)
        self.feed_forward_norm = LayerNorm.identity(width)


class Transformer(eqx.Module):
    """A linear embedding with learned positions, GELU layers, and a linear readout.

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
        positions = _POSITION_STD * gaussian.standard_normal(keys[1], (size.length, size.width))
        self.positions = positions.astype(jnp.float32) if size.positions else None
        self.blocks = [Block(block_key, size.width, size.hidden) for block_key in keys[3:]]
        self.final_norm = LayerNorm.identity(size.width) if size.pre_norm else None
        self.readout = Dense.random(keys[2], size.width, size.outputs)

    def __call__(
        self,
        tokens: Tokens,
        temperature: ArrayLike = 1.0,
        hook: Hook = unchanged,
        last_only: bool = False,
        every: int = 1,
    ) -> Float[Array, "tokens outputs"]:
        """The output at each token, at every `every`-th from the first, or at the last only.

        The last layer computes only the rows that are asked for.

        `temperature` divides the attention scores: a scalar, (layers,) or (layers, heads).
        ``hook(site, value)`` returns what to use in place of `value`. The sites are "embedding"
        and, for layer 0, "0.pattern" (tokens, heads, keys), "0.heads" (tokens, heads, head width),
        and the residual stream after each sublayer, "0.attended" and "0.output".
        """
        size = self.architecture
        tokens = checks.finite_array("tokens", tokens)
        if tokens.shape[1:] != (size.inputs,) or not 0 < len(tokens) <= size.length:
            raise InputError(
                f"tokens must be 1 to {size.length} rows of {size.inputs} numbers, "
                f"but have shape {tokens.shape}"
            )
        every = checks.count("every", every, least=1)
        scales = 1 / (self._temperatures(temperature) * math.sqrt(size.width // size.heads))
        embedded = self._embed(tokens, self.embedding, self.positions)
        stream = _visit(hook, "embedding", embedded)

        for layer, block in enumerate(self.blocks):
            source = block.attention_norm(stream) if size.pre_norm else stream

            def visit(site: str, value: Array, layer: int = layer) -> Array:
                return _visit(hook, f"{layer}.{site}", value)

            if last_only and layer == size.layers - 1:
                stream, heads = stream[-1:], self._attend_last(block, source, scales[layer], visit)
            else:
                narrow = tokens if source is embedded and size.inputs < size.width else None
                step = every if layer == size.layers - 1 else 1
                watch = None if hook is unchanged else visit
                heads = self._attend(block, source, narrow, scales[layer], watch, step)
                stream = stream[::step]
            stream += block.output(visit("heads", heads).reshape(stream.shape))
            stream = visit("attended", stream if size.pre_norm else block.attention_norm(stream))

            source = block.feed_forward_norm(stream) if size.pre_norm else stream
            stream += block.contract(gelu(block.expand(source)))
            stream = visit("output", stream if size.pre_norm else block.feed_forward_norm(stream))
        return self.read(stream)

    def read(self, stream: Float[Array, "*rows width"]) -> Float[Array, "*rows outputs"]:
        """The readout of a residual stream. Applied to an early layer, it is the logit lens."""
        return self.readout(stream if self.final_norm is None else self.final_norm(stream))

    def activations(
        self, tokens: Tokens, temperature: ArrayLike = 1.0, last_only: bool = False
    ) -> dict[str, Array]:
        """The value at every site that a hook sees."""
        seen: dict[str, Array] = {}
        self(tokens, temperature, seen.setdefault, last_only)
        return seen

    def _temperatures(self, temperature: ArrayLike) -> Float[Array, "layers heads"]:
        values = checks.positive_array("temperature", temperature)
        shape = (self.architecture.layers, self.architecture.heads)
        if values.shape != shape[: values.ndim]:
            raise InputError(
                f"temperature must be a scalar, or have shape {shape[:1]} or {shape}, "
                f"but has shape {values.shape}"
            )
        return jnp.broadcast_to(values.reshape(len(values) if values.ndim else 1, -1), shape)

    @staticmethod
    def _embed(tokens: Tokens, embedding: Array, positions: Array | None) -> Stream:
        return (
            tokens @ embedding
            if positions is None
            else tokens @ embedding + positions[: len(tokens)]
        )

    def _attend(
        self,
        block: Block,
        source: Stream,
        narrow: Tokens | None,
        scales: Array,
        visit: Hook | None,
        every: int,
    ) -> Float[Array, "tokens heads head_width"]:
        def project(weight: Array, bias: Array | None = None, step: int = 1) -> Array:
            if narrow is None:
                rows = source[::step] @ weight
            else:
                # The source is linear in these few inputs, so the two maps are cheaper composed.
                positions = None if self.positions is None else self.positions @ weight
                rows = self._embed(narrow, self.embedding @ weight, positions)[::step]
            rows = rows if bias is None else rows + bias[None]
            return rows.reshape(len(rows), len(scales), -1)

        queries, keys = project(block.query.weight, block.query.bias, every), project(block.key)
        values, causal = project(block.value.weight, block.value.bias), self.architecture.causal
        fusable = fused.applies(keys.shape[-1], () if causal else (len(queries), len(keys)))
        if fusable and not visit and every == 1 and precision.in_bfloat16():
            return fused.attend(queries * scales[None, :, None], keys, values, causal=causal)
        scores = jnp.einsum("qhd,khd->hqk", queries, keys) * scales[:, None, None]
        if causal:
            scores = jnp.where(jnp.tri(len(source), dtype=bool)[None, ::every], scores, -jnp.inf)
        pattern = (visit or unchanged)("pattern", jax.nn.softmax(scores).swapaxes(0, 1))
        return jnp.einsum("qhk,khd->qhd", pattern, values)

    def _attend_last(
        self, block: Block, source: Stream, scales: Array, visit: Hook
    ) -> Float[Array, "1 heads head_width"]:
        # With one query, keys and values need not be formed: their maps act on it and on its mean.
        by_head = (source.shape[1], len(scales), -1)
        query = block.query(source[-1]).reshape(by_head[1:]) * scales[:, None]
        sought = jnp.einsum("hd,whd->hw", query, block.key.reshape(by_head))
        pattern = visit("pattern", jax.nn.softmax(sought @ source.T)[None])[0]
        heads = jnp.einsum("hw,whd->hd", pattern @ source, block.value.weight.reshape(by_head))
        return (heads + pattern.sum(-1, keepdims=True) * block.value.bias.reshape(heads.shape))[
            None
        ]


def _visit(hook: Hook, site: str, value: Array) -> Array:
    replaced = hook(site, value)
    if (shape := getattr(replaced, "shape", None)) != value.shape:
        raise InputError(f"at {site!r} the hook must return shape {value.shape}, but gave {shape}")
    return replaced
