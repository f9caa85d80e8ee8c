"""Monte Carlo estimates of the error: on whole prompts, or by a shortcut with no approximation."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.estimates import Estimate, monte_carlo
from iclab.core.precision import full_precision
from iclab.temperature.models import Weights
from iclab.temperature.tasks import LinearPrior, Prompt, check_prior, sample_queries

_NUMBERS_PER_BATCH = 2**20
# Temperatures come in blocks of this many, so that few shapes are compiled.
_TAU_BLOCK = 16


def simulate_predictor(
    key: PRNGKeyArray,
    predictor: Callable[[Prompt], Float[Array, "*shape"]],
    law: LinearPrior,
    length: int,
    prompts: int,
) -> Estimate:
    """Estimate the mean squared error of any predictor, on whole prompts of one length.

    `lab.evaluate` measures a learner after every number of examples.

    Args:
        key: Draws the prompts.
        predictor: A function of one `Prompt` that JAX can trace. It may return an array of
            predictions.
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        prompts: The number of prompts, at least 2.

    Returns:
        The error of each prediction, with its standard error.
    """
    check_prior(law)
    length = checks.count("length", length, least=2)
    prompts = checks.count("prompts", prompts, least=2)

    def squared_errors(key: PRNGKeyArray, size: int) -> Float[Array, "size *shape"]:
        batch, labels = sample_queries(law, key, length, size)
        return jax.vmap(lambda prompt, label: (predictor(prompt) - label) ** 2)(batch, labels)

    batch_size = max(1, _NUMBERS_PER_BATCH // (length * law.dim))
    return checks.finite_result(
        monte_carlo(key, squared_errors, prompts, batch_size),
        "for some prompt the predictor returned NaN or infinity, or a number so large that the "
        f"moments of its error overflow {law.cov_x.dtype}",
    )


@full_precision
def simulate(
    key: PRNGKeyArray, weights: Weights, law: LinearPrior, length: int, tau: ArrayLike, prompts: int
) -> Estimate:
    """Estimate the error of approximate-softmax attention from random prompts.

    Each prediction is drawn from its exact distribution with the task, the query and five more
    numbers, so time doesn't depend on `length`, nor memory on `prompts`.

    Args:
        key: Draws the prompts.
        weights: The layer's weights.
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        tau: The temperature, or an array of them, which all see the same prompts.
        prompts: The number of prompts, at least 2.

    Returns:
        The error at each temperature, with its standard error.

    Examples:
        >>> from iclab import lab, temperature
        >>> prior = lab.LinearRegression(5, noise_std=0.1)
        >>> weights = temperature.pretrained_weights(prior, 8)
        >>> estimate = simulate(jax.random.key(0), weights, prior, 8, 1.5, prompts=100_000)
        >>> estimate.agrees_with(temperature.error(weights, prior, 8, 1.5, exact=True))
        True
    """
    check_prior(law)
    weights.check_dim(law.dim)
    length = checks.count("length", length, least=2)
    prompts = checks.count("prompts", prompts, least=2)
    taus = checks.positive_array("tau", tau)
    roots = gaussian.square_root(law.cov_x), gaussian.square_root(law.cov_w)
    padded = _simulate(key, weights, law, roots, float(length), _padded(taus), prompts)
    estimate: Estimate = _unpadded(padded, taus)
    return checks.finite_result(
        estimate,
        f"the squared errors overflow {taus.dtype}: tau is too small, or the weights are too "
        "large for these inputs",
    )


@jax.jit
def _padded(taus: Float[Array, "*tau"]) -> Float[Array, " padded"]:
    return jnp.pad(taus.ravel(), (0, -taus.size % _TAU_BLOCK), constant_values=1)


@jax.jit
def _unpadded(estimate: Estimate, taus: Float[Array, "*tau"]) -> Estimate:
    return Estimate(*(part[: taus.size].reshape(taus.shape) for part in estimate))


@functools.partial(jax.jit, static_argnames="prompts")
def _simulate(
    key: PRNGKeyArray,
    weights: Weights,
    law: LinearPrior,
    roots: tuple[Array, Array],
    length: Array,
    tau: Array,
    prompts: int,
) -> Estimate:
    root_x, root_w = roots
    n = length - 1

    def squared_error(w: Array, query: Array, normals: Array, chi_square: Array) -> Array:
        # Given w and the query, an example's value u and score s are bivariate normal.
        value_direction = weights.v21 + weights.v22 * w
        score_direction = weights.m11 @ query
        white_u, white_s = value_direction @ root_x, query @ (weights.m11.T @ root_x)
        std_u = jnp.sqrt(white_u @ white_u + (weights.v22 * law.noise_std) ** 2)
        # s = along · (u's standard normal) + across · (an independent one), about its mean.
        along = white_u @ white_s / jnp.where(std_u > 0, std_u, 1.0)
        across = jnp.sqrt(jnp.maximum(white_s @ white_s - along**2, 0.0))

        mean_u = law.mean_x @ value_direction + std_u * normals[0] / jnp.sqrt(n)
        score_noise = (along * normals[0] + across * normals[1]) / jnp.sqrt(n)
        score_gap = (law.mean_x - query) @ score_direction + score_noise
        # Bartlett's decomposition of the examples' centred cross sum.
        cross_sum = std_u * (along * chi_square + across * jnp.sqrt(chi_square) * normals[2])

        query_u = weights.v21 @ query
        attended = cross_sum + n / length * (mean_u - query_u) * score_gap
        prediction = (n * mean_u + query_u + attended / tau) / length
        return (prediction - w @ query - law.noise_std * normals[3]) ** 2

    def squared_errors(key: PRNGKeyArray, size: int) -> Float[Array, "size *tau"]:
        # One draw serves them all, since each further one would add to the time to compile.
        widths = np.cumsum([law.dim, law.dim, 4, gaussian.NORMALS_PER_CHI_SQUARE]).tolist()
        draws = gaussian.standard_normal(key, (size, widths[-1]))
        for_w, for_query, normals, for_chi_square = jnp.split(draws, widths[:-1], axis=1)
        return jax.vmap(squared_error)(
            law.mean_w[None] + for_w @ root_w,
            law.mean_x[None] + for_query @ root_x,
            normals,
            gaussian.chi_square(for_chi_square, n - 1),
        )

    return monte_carlo(key, squared_errors, prompts)
