"""The classical estimators for one prompt. Unlike the lab's, JAX can trace them."""

import jax
from jaxtyping import Array, Float

from iclab.core import gaussian
from iclab.core.errors import InputError
from iclab.core.precision import full_precision
from iclab.lab.learners.traced_fits import ridge_weights
from iclab.temperature.tasks import LinearPrior, Prompt, check_prior


@full_precision
def least_squares(prompt: Prompt) -> Float[Array, ""]:
    """Predict with the least-squares fit; with the shortest one, if there are many.

    `lab.least_squares` does the same after every number of examples.

    Args:
        prompt: One prompt.

    Returns:
        The prediction of the query's label.
    """
    return ridge_weights(prompt.xs, prompt.ys, 0.0) @ prompt.query


@full_precision
def posterior_mean(law: LinearPrior, prompt: Prompt) -> Float[Array, " dim"]:
    """E[w | examples] = (XᵀX + σ² Σ_w⁻¹)⁻¹ (Xᵀy + σ² Σ_w⁻¹ μ_w).

    It is solved as ridge regression in whitened coordinates, which needs no inverse, and so holds
    for a singular Σ_w and for σ = 0 as well.

    Args:
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        prompt: One prompt.

    Returns:
        The task's posterior mean.
    """
    check_prior(law)
    if prompt.xs.shape != (len(prompt.ys), law.dim):
        raise InputError(
            f"{len(prompt.ys)} examples of dimension {law.dim} were expected, "
            f"but xs has shape {prompt.xs.shape}"
        )
    mean: Array = _posterior_mean(law, gaussian.square_root(law.cov_w), prompt)
    return mean


@jax.jit
def _posterior_mean(law: LinearPrior, root: Array, prompt: Prompt) -> Array:
    residuals = prompt.ys - prompt.xs @ law.mean_w
    whitened = ridge_weights(prompt.xs @ root, residuals, law.noise_std)
    return law.mean_w + root @ whitened


@full_precision
def bayes_ridge(law: LinearPrior, prompt: Prompt) -> Float[Array, ""]:
    """Predict with the least mean squared error under `law`.

    `lab.bayes_predictor` does the same after every number of examples.

    Args:
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        prompt: One prompt.

    Returns:
        The prediction of the query's label.
    """
    return posterior_mean(law, prompt) @ prompt.query
