"""Faster ways to the outputs of `Transformer.forward`, which the tests hold them to.

1. The last layer computes only the rows that are asked for.
2. With one query, it forms no keys or values.
3. A first layer that reads the embedding as it is composes its maps with the embedding's.
4. In bfloat16 on a GPU, attention is fused, and never stores its scores.
5. On a CPU, long causal attention goes a block of queries at a time, and skips later keys.
"""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from iclab.core import devices, fused, hooks, precision
from iclab.core.hooks import Hook, unchanged

if TYPE_CHECKING:
    from iclab.core.transformer import Block, Transformer

Heads = Float[Array, "rows heads head_width"]
_FEWEST_BLOCKED_TOKENS, _QUERY_BLOCKS = 48, 3


def forward_each(
    model: "Transformer", tokens: Array, scales: Array, last_only: bool, every: int
) -> Float[Array, "*batch rows outputs"]:
    """`forward` with no hook, for each sequence along the leading axes of `tokens`."""
    if tokens.ndim == 2:
        return forward(model, tokens, scales, unchanged, last_only, every)
    return jax.vmap(lambda part: forward_each(model, part, scales, last_only, every))(tokens)


def forward(
    model: "Transformer",
    tokens: Float[Array, "tokens inputs"],
    scales: Float[Array, "layers heads"],
    hook: Hook,
    last_only: bool,
    every: int,
) -> Float[Array, "rows outputs"]:
    """The outputs of softmax attention at the last token only, or at every `every`-th."""
    size = model.architecture
    embedded = model.embed(tokens)
    stream = hook("embedding", embedded)
    for layer, block in enumerate(model.blocks):
        layer_hook, is_last = hooks.at_layer(hook, layer), layer == size.layers - 1
        source = block.source(stream, size)
        if is_last and last_only:
            heads = _attend_from_last(block, source, scales[layer], layer_hook)
            stream = stream[-1:]
        else:
            step = every if is_last else 1
            if source is embedded and size.inputs < size.width:
                projections = _project_tokens(model, block, tokens, step)
            else:
                projections = _project(block, source, step)
            heads = _attend(block, projections, scales[layer], size.causal, layer_hook, step)
            stream = stream[::step]
        stream = block.update(stream, heads, size, layer_hook)
    return model.read(stream)


def _project(block: "Block", source: Array, step: int) -> tuple[Array, Array, Array]:
    return source[::step] @ block.query.weight, source @ block.key, source @ block.value.weight


def _project_tokens(
    model: "Transformer", block: "Block", tokens: Array, step: int
) -> tuple[Array, Array, Array]:
    """The source is linear in the tokens' few inputs, so the two maps are cheaper composed."""

    def project(weight: Array) -> Array:
        rows = tokens @ (model.embedding @ weight)
        if model.positions is None:
            return rows
        return rows + (model.positions @ weight)[: len(tokens)]

    return project(block.query.weight)[::step], project(block.key), project(block.value.weight)


def _attend(
    block: "Block",
    projections: tuple[Array, Array, Array],
    scales: Float[Array, " heads"],
    causal: bool,
    hook: Hook,
    step: int,
) -> Heads:
    """Attention from every `step`-th token, given queries, keys and values without their biases."""
    queries, keys, values = projections
    biased = queries + block.query.bias[None], keys, values + block.value.bias[None]
    queries, keys, values = (rows.reshape(len(rows), len(scales), -1) for rows in biased)

    has_kernel = fused.applies(keys.shape[-1], () if causal else (len(queries), len(keys)))
    if has_kernel and hook is unchanged and step == 1 and precision.in_bfloat16():
        return fused.attend(queries * scales[None, :, None], keys, values, causal=causal)
    is_long = causal and len(keys) >= _FEWEST_BLOCKED_TOKENS
    if is_long and hook is unchanged and devices.on_cpu():
        return _attend_in_blocks(queries * scales[None, :, None], keys, values, step)
    scores = jnp.einsum("qhd,khd->hqk", queries, keys) * scales[:, None, None]
    if causal:
        scores = jnp.where(jnp.tri(len(keys), dtype=bool)[None, ::step], scores, -jnp.inf)
    pattern = hook("pattern", jax.nn.softmax(scores).swapaxes(0, 1))
    return jnp.einsum("qhk,khd->qhd", pattern, values)


def _attend_in_blocks(queries: Heads, keys: Heads, values: Heads, step: int) -> Heads:
    """Causal attention, for queries that hold their scales. Query i is that of token i · step."""
    queries, keys, values = (rows.swapaxes(0, 1) for rows in (queries, keys, values))
    tokens = step * np.arange(queries.shape[1])
    outputs = []
    for rows in np.array_split(np.arange(len(tokens)), min(_QUERY_BLOCKS, len(tokens))):
        seen = tokens[rows[-1]] + 1
        mask = jnp.where(tokens[rows, None] >= np.arange(seen), 0.0, -jnp.inf)
        scores = queries[:, rows[0] : rows[-1] + 1] @ keys[:, :seen].mT + mask[None]
        # Softmax, with its division put after the product, where there are fewer numbers.
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        outputs.append(weights @ values[:, :seen] / weights.sum(axis=-1, keepdims=True))
    return jnp.concatenate(outputs, axis=1).swapaxes(0, 1)


def _attend_from_last(block: "Block", source: Array, scales: Array, hook: Hook) -> Heads:
    """The key map acts on the one query, and the value map on the weighted mean of the source."""
    by_head = (source.shape[1], len(scales), -1)
    query = block.query(source[-1]).reshape(by_head[1:]) * scales[:, None]
    query_in_stream = jnp.einsum("hd,whd->hw", query, block.key.reshape(by_head))
    pattern = hook("pattern", jax.nn.softmax(query_in_stream @ source.T)[None])[0]
    heads = jnp.einsum("hw,whd->hd", pattern @ source, block.value.weight.reshape(by_head))
    # A hook's pattern need not sum to one.
    heads += pattern.sum(-1, keepdims=True) * block.value.bias.reshape(heads.shape)
    return heads[None]
