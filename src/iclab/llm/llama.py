"""Llama's settings and tensor names."""

import re
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from iclab.core.errors import InputError
from iclab.llm.checkpoint import Tensors
from iclab.llm.decoder import ACTIVATIONS, Attention, Block, Decoder, FeedForward, Linear, Norm
from iclab.llm.settings import Settings, check_multiple

TENSOR_PREFIX = "model."


def builder(settings: Settings) -> Callable[[Tensors], Decoder]:
    """Read the settings now, so that a bad one is refused before any weights are downloaded."""
    vocabulary = settings.count("vocab_size", 32000)
    window = settings.count("max_position_embeddings", 2048)
    layers, heads = (
        settings.count("num_hidden_layers", 32),
        settings.count("num_attention_heads", 32),
    )
    groups = settings.count("num_key_value_heads", heads)
    check_multiple("num_attention_heads", heads, "num_key_value_heads", groups)
    width, inner = settings.count("hidden_size", 4096), settings.count("intermediate_size", 11008)
    head_dim = settings.count("head_dim", width // heads)
    if head_dim % 2:
        raise InputError(
            f"config.json's hidden_size, num_attention_heads and head_dim give heads of size "
            f"{head_dim}, and rotary positions need an even size"
        )
    activation = settings.choice("hidden_act", "silu", ACTIVATIONS)
    epsilon = settings.number("rms_norm_eps", 1e-6)
    biased = {
        "self_attn": settings.flag("attention_bias", False),
        "mlp": settings.flag("mlp_bias", False),
    }
    tied = settings.flag("tie_word_embeddings", False)
    frequencies = _rotary_frequencies(settings, head_dim, window)

    def build(tensors: Tensors) -> Decoder:
        def norm(name: str) -> Norm:
            return Norm(tensors.take(f"{name}.weight", width), None, epsilon)

        def block(index: int) -> Block:
            def linear(part: str, kind: str, inputs: int, outputs: int) -> Linear:
                name = f"layers.{index}.{part}.{kind}_proj"
                bias = tensors.take(f"{name}.bias", outputs) if biased[part] else None
                return Linear(tensors.matrix(f"{name}.weight", outputs, inputs).T, bias)

            attention = Attention(
                query=linear("self_attn", "q", width, heads * head_dim),
                key=linear("self_attn", "k", width, groups * head_dim),
                value=linear("self_attn", "v", width, groups * head_dim),
                output=linear("self_attn", "o", heads * head_dim, width),
                frequencies=frequencies,
                head_dim=head_dim,
            )
            feed_forward = FeedForward(
                up=linear("mlp", "up", width, inner),
                gate=linear("mlp", "gate", width, inner),
                down=linear("mlp", "down", inner, width),
                activation=activation,
            )
            return Block(
                norm(f"layers.{index}.input_layernorm"),
                attention,
                norm(f"layers.{index}.post_attention_layernorm"),
                feed_forward,
                jnp.float32(head_dim**-0.5),
            )

        embedding, unembedding = tensors.embeddings("embed_tokens.weight", vocabulary, width, tied)
        return Decoder(
            embedding=embedding,
            position_embedding=None,
            blocks=tuple(map(block, range(layers))),
            final_norm=norm("norm"),
            unembedding=unembedding,
            heads=heads,
            window=window,
        )

    return build


def fold(name: str, tensor: np.ndarray, by_head: Float[np.ndarray, "layers heads"]) -> None:
    """Divide a stored tensor that makes queries by their heads' temperatures."""
    if found := re.search(r"layers\.(\d+)\.self_attn\.q_proj\.", name):
        tensor.T[...] /= by_head[int(found[1])].repeat(len(tensor) // by_head.shape[1])


def _rotary_frequencies(settings: Settings, head_dim: int, window: int) -> Float[Array, " half"]:
    """Older checkpoints have rope_theta and rope_scaling; newer ones have rope_parameters."""
    newer = settings.group("rope_parameters")
    rope = Settings(settings.group("rope_scaling") or newer)
    usual_theta = settings.take("rope_theta", 10000.0)
    kind = rope.choice("rope_type", rope.take("type", "default"), ("default", "linear", "llama3"))
    rotated = rope.take("partial_rotary_factor", settings.take("partial_rotary_factor", 1.0))
    if rotated != 1:
        raise InputError(f"iclab doesn't implement partial_rotary_factor = {rotated!r}")

    def required(name: str, default: float | None = None) -> float:
        if (value := rope.take(name, default)) is None:
            raise InputError(f"config.json asks for {kind} rope scaling, but gives no {name}")
        try:
            return float(value)
        except (TypeError, ValueError):
            raise InputError(f"{name} in config.json must be a number, not {value!r}") from None

    frequencies = required("rope_theta", usual_theta) ** (-np.arange(0, head_dim, 2) / head_dim)
    if kind == "linear":
        frequencies /= required("factor")
    elif kind == "llama3":
        # Rotations that are slow over the original window are stretched, and fast ones are kept.
        turns = frequencies * required("original_max_position_embeddings", window) / (2 * np.pi)
        kept = np.interp(turns, [required("low_freq_factor"), required("high_freq_factor")], [0, 1])
        frequencies *= kept + (1 - kept) / required("factor")
    rope.refuse_unread()
    return jnp.asarray(frequencies, jnp.float32)
