"""The classical estimators that attention is compared with. Each takes one prompt."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from iclab.core import gaussian
from iclab.core.errors import InputError
from iclab.core.precision import full_precision
from iclab.temperature.tasks import Prompt, Regression


@full_precision
def least_squares(prompt: Prompt) -> Float[Array, ""]:
    """The prediction of the least-squares fit; of the shortest one, if there are many."""
    return jnp.linalg.lstsq(prompt.xs, prompt.ys)[0] @ prompt.query


@full_precision
def posterior_mean(law: Regression, prompt: Prompt) -> Float[Array, " dim"]:
    """E[w | examples] = (XᵀX + σ² Σ_w⁻¹)⁻¹ (Xᵀy + σ² Σ_w⁻¹ μ_w).

    It is solved as least squares in whitened coordinates, which needs no inverse, and so holds
    for a singular Σ_w and for σ = 0 as well.
    """
    if prompt.xs.shape != (len(prompt.ys), law.dim):
        raise InputError(
            f"{len(prompt.ys)} examples of dimension {law.dim} were expected, "
            f"but xs has shape {prompt.xs.shape}"
        )
    mean: Array = _posterior_mean(law, prompt)
    return mean


@jax.jit
def _posterior_mean(law: Regression, prompt: Prompt) -> Array:
    root = gaussian.square_root(law.cov_w)
    design = jnp.vstack([prompt.xs @ root, law.noise_std * jnp.eye(law.dim)])
    residuals = jnp.append(prompt.ys - prompt.xs @ law.mean_w, jnp.zeros(law.dim))
    return law.mean_w + root @ jnp.linalg.lstsq(design, residuals)[0]


@full_precision
def bayes_ridge(law: Regression, prompt: Prompt) -> Float[Array, ""]:
    """The prediction that has the least mean squared error under `law`."""
    return posterior_mean(law, prompt) @ prompt.query
