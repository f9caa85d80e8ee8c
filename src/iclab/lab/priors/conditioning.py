"""Bayes' rule, one example at a time: for Gaussian weights, and for mixtures.

`xp` is NumPy or ``jax.numpy``.
"""

from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from iclab.lab.protocols import Predictive

# Labels are float32, so even "noiseless" ones have about this relative error.
_ROUNDING = 1e-6


def condition(
    xp: ModuleType, mean: Any, root: Any, row: Any, y: Any, noise_std: Any
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Observe y = w·row + noise, where w ~ N(mean, root rootᵀ). Leading axes hold a batch.

    It returns the new (mean, root), and the (mean, variance) of w·row before y was seen. Updating
    a square root (Potter's form) keeps a variance from rounding to below zero.
    """
    # Sums, not products of matrices: tiny batched products are slow, and TF32 on a GPU.
    spread = xp.sum(root * row[..., :, None], axis=-2)
    gain = xp.sum(root * spread[..., None, :], axis=-1)
    predicted, variance = xp.sum(mean * row, axis=-1), xp.sum(spread**2, axis=-1)
    total = variance + noise_std**2
    mean = mean + gain * (y - predicted)[..., None] / total[..., None]
    damping = total + noise_std * xp.sqrt(total)
    root = root - gain[..., :, None] * spread[..., None, :] / damping[..., None, None]
    return (mean, root), (predicted, variance)


def noise_floor(noise_std: Any, mean_square: np.ndarray) -> np.ndarray:
    """The noise, or the rounding error of labels of this prior mean square if that is more."""
    rounding = _ROUNDING * np.sqrt(mean_square) + np.finfo(np.float32).tiny
    return np.maximum(float(noise_std), rounding)


def normal_log_density(y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The logarithm of the density of N(mean, variance) at y."""
    return -((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2


def mixed_moments(weights: Any, means: Any, variances: Any) -> tuple[Any, Any]:
    """The mean and variance of a mixture along the last axis, by the law of total variance."""
    mean = (weights * means).sum(axis=-1)
    return mean, (weights * (variances + (means - mean[..., None]) ** 2)).sum(axis=-1)


def mix_numbers(weights: Float[np.ndarray, " components"], parts: Predictive) -> Predictive:
    """A mixture's predictive distribution, from its components' along a last axis."""
    log_weights = _log_posterior_weights(weights, parts.log_density)
    posterior = np.exp(log_weights)
    return Predictive(
        *mixed_moments(posterior, parts.mean, parts.variance),
        (posterior * parts.noise_variance).sum(axis=-1),
        special.logsumexp(log_weights + parts.log_density, axis=-1),
    )


def mix_classes(
    weights: Float[np.ndarray, " components"],
    parts: Float[np.ndarray, "*batch points classes components"],
    ys: np.ndarray,
) -> Float[np.ndarray, "*batch points classes"]:
    """A mixture's log-probabilities, from its components' along a last axis."""
    of_labels = np.take_along_axis(parts, ys[..., None, None], axis=-2)[..., 0, :]
    log_weights = _log_posterior_weights(weights, of_labels)
    mixed: np.ndarray = special.logsumexp(log_weights[..., None, :] + parts, axis=-1)
    return mixed


def _log_posterior_weights(
    weights: np.ndarray, log_densities: Float[np.ndarray, "*batch points components"]
) -> Float[np.ndarray, "*batch points components"]:
    """Entry k has seen the k labels before it."""
    evidence = np.zeros_like(log_densities)
    evidence[..., 1:, :] = np.cumsum(log_densities[..., :-1, :], axis=-2)
    # Labels that no component can make give NaN from there on.
    with np.errstate(invalid="ignore"):
        log_weights: np.ndarray = special.log_softmax(np.log(weights) + evidence, axis=-1)
    return log_weights
