"""GPT-2's settings and tensor names."""

import re
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from iclab.llm.checkpoint import Tensors
from iclab.llm.decoder import ACTIVATIONS, Attention, Block, Decoder, FeedForward, Linear, Norm
from iclab.llm.settings import Settings, check_multiple

TENSOR_PREFIX = "transformer."


def builder(settings: Settings) -> Callable[[Tensors], Decoder]:
    """Read the settings now, so that a bad one is refused before any weights are downloaded."""
    vocabulary, window = settings.count("vocab_size", 50257), settings.count("n_positions", 1024)
    layers, heads = settings.count("n_layer", 12), settings.count("n_head", 12)
    width = settings.count("n_embd", 768)
    check_multiple("n_embd", width, "n_head", heads)
    inner = settings.count("n_inner", 4 * width)
    activation = settings.choice("activation_function", "gelu_new", ACTIVATIONS)
    epsilon = settings.number("layer_norm_epsilon", 1e-5)
    scale = (width // heads) ** -0.5 if settings.flag("scale_attn_weights", True) else 1.0
    scale_by_depth = settings.flag("scale_attn_by_inverse_layer_idx", False)
    tied = settings.flag("tie_word_embeddings", True)

    def build(tensors: Tensors) -> Decoder:
        def linear(name: str, inputs: int, outputs: int) -> Linear:
            weight = tensors.matrix(f"{name}.weight", inputs, outputs)
            return Linear(weight, tensors.take(f"{name}.bias", outputs))

        def norm(name: str) -> Norm:
            gain = tensors.take(f"{name}.weight", width)
            return Norm(gain, tensors.take(f"{name}.bias", width), epsilon)

        def block(index: int) -> Block:
            name = f"h.{index}"
            joined = tensors.matrix(f"{name}.attn.c_attn.weight", width, 3 * width)
            biases = jnp.split(tensors.take(f"{name}.attn.c_attn.bias", 3 * width), 3)
            query, key, value = map(Linear, jnp.split(joined, 3, 1), biases)
            output = linear(f"{name}.attn.c_proj", width, width)
            up = linear(f"{name}.mlp.c_fc", width, inner)
            down = linear(f"{name}.mlp.c_proj", inner, width)
            return Block(
                norm(f"{name}.ln_1"),
                Attention(query, key, value, output, frequencies=None, head_dim=width // heads),
                norm(f"{name}.ln_2"),
                FeedForward(up, None, down, activation),
                jnp.float32(scale / (index + 1) if scale_by_depth else scale),
            )

        embedding, unembedding = tensors.embeddings("wte.weight", vocabulary, width, tied)
        return Decoder(
            embedding=embedding,
            position_embedding=tensors.take("wpe.weight", window, width),
            blocks=tuple(map(block, range(layers))),
            final_norm=norm("ln_f"),
            unembedding=unembedding,
            heads=heads,
            window=window,
        )

    return build


def fold(name: str, tensor: np.ndarray, by_head: Float[np.ndarray, "layers heads"]) -> None:
    """Divide the part of a stored tensor that makes queries by their heads' temperatures."""
    if found := re.search(r"h\.(\d+)\.attn\.c_attn\.", name):
        width = tensor.shape[-1] // 3
        tensor[..., :width] /= by_head[int(found[1])].repeat(width // by_head.shape[1])
