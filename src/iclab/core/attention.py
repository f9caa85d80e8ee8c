"""Three ways to turn one query's scores into attention weights, each with a temperature."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from iclab.core import checks

Scores = Float[Array, "*batch keys"]
# Without jit, each of softmax's operations would compile separately for each shape.
_softmax = jax.jit(jax.nn.softmax)


def _scaled(scores: Scores, tau: ArrayLike) -> Scores:
    return jnp.asarray(scores) / checks.positive_array("tau", tau)


def softmax(scores: Scores, tau: ArrayLike = 1.0) -> Scores:
    """Attention weights proportional to exp(score / τ).

    Args:
        scores: One query's score for each key, along the last axis. A score of −∞ masks its key.
        tau: The temperature τ, which must be positive.

    Returns:
        A weight for each key. The weights sum to one.

    Examples:
        >>> softmax(jnp.array([1.0, 1.0, -jnp.inf]), tau=2.0).tolist()
        [0.5, 0.5, 0.0]
    """
    weights: Scores = _softmax(_scaled(scores, tau))
    return weights


def approximate_softmax(scores: Scores, tau: ArrayLike = 1.0) -> Scores:
    """Softmax to first order, (1 + (score − mean score) / τ) / keys.

    Args:
        scores: One query's score for each key, along the last axis.
        tau: The temperature τ, which must be positive.

    Returns:
        A weight for each key. The weights sum to one, but may be negative.

    Examples:
        >>> approximate_softmax(jnp.array([0.0, 1.0]), tau=1.0).tolist()
        [0.25, 0.75]
    """
    scaled = _scaled(scores, tau)
    return (1 + scaled - scaled.mean(axis=-1, keepdims=True)) / scaled.shape[-1]


def linear(scores: Scores, tau: ArrayLike = 1.0) -> Scores:
    """Linear attention, score / (τ · keys).

    Args:
        scores: One query's score for each key, along the last axis.
        tau: The temperature τ, which must be positive.

    Returns:
        A weight for each key. The weights are neither centred nor normalised.
    """
    scaled = _scaled(scores, tau)
    return scaled / scaled.shape[-1]
