"""Where the layer's weights come from: a closed form, or gradient descent."""

import functools
from collections.abc import Callable
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, optimizers, training
from iclab.core.errors import InputError
from iclab.core.estimates import monte_carlo
from iclab.core.formulas import formula
from iclab.core.precision import full_precision
from iclab.temperature.models import Weights, predict_softmax
from iclab.temperature.tasks import LinearPrior, check_length, check_prior, sample_queries
from iclab.temperature.theory import error


@full_precision
def pretrained_weights(
    law: LinearPrior, length: int, input_cov: ArrayLike | None = None
) -> Weights:
    """The weights with which the layer imitates Bayes ridge regression (Proposition 4.4).

    m11 = d (C + σ² Σ_w⁻¹ / l)⁻¹, v21 = σ² C⁻¹ Σ_w⁻¹ μ_w / (d l) and v22 = 1 / d.

    Args:
        law: The pretraining distribution: a `lab.LinearRegression` or a `Regression`.
        length: The number l of points in a prompt, the query included.
        input_cov: The covariance C. The default is that of `law`'s inputs.

    Returns:
        The weights.

    Examples:
        >>> from iclab import lab
        >>> weights = pretrained_weights(lab.LinearRegression(2, noise_std=1.0), length=4)
        >>> f"{weights.m11[0, 0]:.2f} {weights.v22:.2f}"
        '1.60 0.50'
    """
    check_prior(law)
    cov = law.cov_x if input_cov is None else checks.covariance("input_cov", input_cov, law.dim)
    m11, v21, needs_inverse = _closed_form(law, cov, check_length(length))
    if checks.known(needs_inverse) and any(map(_is_singular, (cov, law.cov_w))):
        raise InputError(
            "with a singular input or task covariance, the pretrained weights exist only if "
            "noise_std is positive and mean_w is zero"
        )
    return Weights(m11, v21, 1 / law.dim)


@formula
def _closed_form(
    xp: ModuleType, law: LinearPrior, cov: Array, length: Array
) -> tuple[Array, Array, Array]:
    ridge, dim = law.noise_std**2 / length, law.dim
    coupling, prior_pull = law.noise_std / xp.sqrt(length) * xp.eye(dim), ridge * law.mean_w
    for_x, for_w = checks.feature_scales(xp, cov), checks.feature_scales(xp, law.cov_w)
    # (C + ridge Σ_w⁻¹)⁻¹ is the first block of this one's inverse. That needs no Σ_w⁻¹, so either
    # covariance may be singular, and no Σ_w C, in which large features would swamp small ones.
    system = xp.block([[cov, coupling], [coupling, -law.cov_w]])
    scales = xp.append(xp.hypot(for_x, xp.diagonal(coupling) / for_w), for_w)
    m11 = dim * _solve(xp, system, xp.eye(2 * dim, dim), scales)[:dim]
    v21 = _solve(xp, cov, _solve(xp, law.cov_w, prior_pull[:, None], for_w), for_x)[:, 0] / dim
    # A singular covariance turns the solution for a zero mean into 0/0.
    v21 = xp.where(xp.isfinite(v21) | prior_pull.any(), v21, 0.0)
    return m11, v21, (ridge == 0) | prior_pull.any()


def _solve(xp: ModuleType, matrix: Array, right: Array, scales: Array) -> Array:
    """matrix⁻¹ right, with the matrix's rows and columns first divided by `scales`."""
    try:
        scaled = xp.linalg.solve(matrix / xp.outer(scales, scales), right / scales[:, None])
    except np.linalg.LinAlgError:
        # As JAX answers for a singular matrix.
        scaled = xp.full(right.shape, xp.nan)
    return scaled / scales[:, None]


def _is_singular(cov: Float[Array, "dim dim"]) -> bool:
    if (matrix := checks.known(cov)) is None:
        return False
    scales = checks.feature_scales(np, matrix)
    correlation = matrix / np.outer(scales, scales)
    return bool(np.linalg.matrix_rank(correlation, rtol=np.finfo(cov.dtype).eps) < len(matrix))


@full_precision
def estimate_input_cov(
    key: PRNGKeyArray, law: LinearPrior, length: int, prompts: int = 5000
) -> Float[Array, "dim dim"]:
    """Estimate the inputs' covariance, as the paper does for C in `pretrained_weights`.

    Args:
        key: Draws the prompts.
        law: The pretraining distribution: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        prompts: The number of prompts, at least 2.

    Returns:
        The centred covariance of all the inputs in those prompts.
    """
    check_prior(law)

    def moments(key: PRNGKeyArray, size: int) -> Float[Array, "size dim+1 dim+1"]:
        batch, _ = sample_queries(law, key, length, size)
        # The sample covariance is the same about any origin, and this one loses no digits.
        xs = jnp.hstack([batch.xs, batch.query[:, None]]) - law.mean_x[None, None]
        padded = jnp.pad(xs, ((0, 0), (0, 0), (1, 0)), constant_values=1.0)
        return padded.mT @ padded / length

    pooled = monte_carlo(key, moments, checks.count("prompts", prompts, least=2), 64).mean
    return pooled[1:, 1:] - jnp.outer(pooled[0, 1:], pooled[0, 1:])


def trained_weights(
    law: LinearPrior, length: int, steps: int = 2000, learning_rate: float = 0.02
) -> Weights:
    """Weights found by gradient descent on the exact error at τ = 1.

    That is pretraining on infinitely many prompts, so no key is needed.

    Args:
        law: The pretraining distribution: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        steps: The number of steps of Adam.
        learning_rate: The first rate, which falls to zero along half a cosine.

    Returns:
        The weights.
    """
    loss = eqx.Partial(_exact_loss, law, checks.count("length", length, least=2))
    return _trained(jax.random.key(0), loss, law, steps, learning_rate)


def train_softmax(
    key: PRNGKeyArray,
    law: LinearPrior,
    length: int,
    steps: int = 2000,
    learning_rate: float = 0.02,
    batch_size: int = 128,
) -> Weights:
    """Weights for `predict_softmax` at τ = 1, by stochastic gradient descent on fresh prompts.

    Args:
        key: Draws the prompts.
        law: The pretraining distribution: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        steps: The number of steps of Adam.
        learning_rate: The first rate, which falls to zero along half a cosine.
        batch_size: The number of prompts in a step.

    Returns:
        The weights.
    """
    sizes = checks.count("length", length, least=2), checks.count("batch_size", batch_size, least=1)
    return _trained(key, eqx.Partial(_softmax_loss, law, *sizes), law, steps, learning_rate)


def _exact_loss(law: LinearPrior, length: int, weights: Weights, _: PRNGKeyArray) -> Array:
    return error(weights, law, length, 1.0, exact=True)


def _softmax_loss(
    law: LinearPrior, length: int, batch_size: int, weights: Weights, key: PRNGKeyArray
) -> Array:
    prompts, labels = sample_queries(law, key, length, batch_size)
    predictions = jax.vmap(functools.partial(predict_softmax, weights))(prompts)
    return jnp.mean((predictions - labels) ** 2)


def _trained(
    key: PRNGKeyArray,
    loss: Callable[..., Array],
    law: LinearPrior,
    steps: int,
    learning_rate: float,
) -> Weights:
    """Adam with a cosine schedule, from a layer that averages the labels."""
    check_prior(law)
    steps = checks.count("steps", steps, least=1)
    checks.positive_array("learning_rate", learning_rate)
    if checks.known(learning_rate) is None:
        # A traced rate can't be a key of the cache.
        optimiser = optimizers.cosine_adam.__wrapped__(steps, learning_rate)
    else:
        optimiser = optimizers.cosine_adam(steps, float(learning_rate))
    start = Weights(jnp.zeros((law.dim, law.dim)), jnp.zeros(law.dim), 1.0)
    weights: Weights = training.descend(training.Job(start, loss, optimiser, key, steps))
    return checks.finite_result(
        weights, "training made weights that are NaN or infinite. Lower `learning_rate`."
    )
