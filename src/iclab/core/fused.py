"""cuDNN's fused attention, which never stores the scores. It works in bfloat16 alone."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from iclab.core import devices

_WIDEST_HEAD = 128


def kernel() -> Literal["cudnn", "xla"] | None:
    """The implementation that this device has: cuDNN's on NVIDIA's Ampere and later, else none."""
    return "cudnn" if devices.cuda_capability() >= 8 else None


def applies(head_width: int, mask_shape: tuple[int, ...] = ()) -> bool:
    """Whether there is a kernel, and it takes these sizes.

    `mask_shape` is the numbers of queries and keys, since under a gradient JAX refuses odd ones.
    Leave it out for causal attention, which `attend` can pad.
    """
    even = all(size % 2 == 0 for size in mask_shape)
    return even and head_width % 8 == 0 and head_width <= _WIDEST_HEAD and kernel() is not None


def attend(
    queries: Float[Array, "tokens heads head_width"],
    keys: Float[Array, "keys groups head_width"],
    values: Float[Array, "keys groups head_width"],
    visible: Bool[Array, "tokens keys"] | None = None,
    causal: bool = False,
) -> Float[Array, "tokens heads head_width"]:
    """Softmax attention, for queries that already hold the scale and the temperature."""
    # One more token at the end makes the length even, and no earlier token sees it.
    padding = ((0, len(queries) % 2 if causal else 0), (0, 0), (0, 0))
    rounded = (jnp.pad(part.astype(jnp.bfloat16), padding) for part in (queries, keys, values))
    mask = None if visible is None else visible[None, None]
    mixed: Array = jax.nn.dot_product_attention(  # type: ignore[call-overload]
        *rounded, mask=mask, scale=1.0, is_causal=causal, implementation=kernel()
    )
    return mixed[: len(queries)].astype(queries.dtype)
