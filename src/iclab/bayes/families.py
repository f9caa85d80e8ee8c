"""Families of functions whose posterior is exact. The noise is Gaussian.

Entry k − 1 of a forecast uses the first k examples, and is about f at the next input.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.core.precision import full_precision

Features = Callable[[Float[Array, " dim"]], Float[Array, " features"]]
Pair = tuple[Array, Array]


class Forecast(NamedTuple):
    """One family's posterior mean and variance of f, and its log-density of the k labels."""

    mean: Float[Array, " length"]
    variance: Float[Array, " length"]
    log_evidence: Float[Array, " length"]


class Family(Protocol):
    """What a mixture needs of a family. Both methods take one prompt, and must work under `jit`."""

    def sample(self, key: PRNGKeyArray, xs: Float[Array, "points dim"]) -> Float[Array, " points"]:
        """Draw one function from the prior, and return its values at `xs`."""

    def forecast(
        self, xs: Float[Array, "length+1 dim"], ys: Float[Array, " length"], noise_std: Array
    ) -> Forecast:
        """The posterior after each of k = 1, …, `length` examples."""


class Gaussian(eqx.Module):
    """f(x) = w · features(x), with w ~ N(mean, cov). The covariance may be singular.

    Write `features` for one input, with ``jax.numpy``.
    """

    features: Features
    mean: Float[Array, " features"]
    root: Float[Array, "features features"]

    def __init__(self, features: Features, cov: ArrayLike, mean: ArrayLike | None = None) -> None:
        size = len(jnp.atleast_1d(checks.finite_array("cov", cov)))
        self.features = features
        self.root = gaussian.square_root(checks.covariance("cov", cov, size))
        self.mean = jnp.zeros(size) if mean is None else checks.finite_array("mean", mean, (size,))

    @full_precision
    def sample(self, key: PRNGKeyArray, xs: Float[Array, "points dim"]) -> Float[Array, " points"]:
        """The values at `xs` of one function from the prior."""
        design = _design(self.features, xs, len(self.mean))
        return design @ gaussian.sample(key, self.mean, self.root, ())

    def forecast(
        self, xs: Float[Array, "length+1 dim"], ys: Float[Array, " length"], noise_std: Array
    ) -> Forecast:
        """One rank-one update for each example.

        It updates a square root of the covariance (Potter's form), so that a variance can't
        round to below zero when the noise is small.
        """

        def update(state: Pair, example: Pair) -> tuple[Pair, Pair]:
            (mean, root), (row, y) = state, example
            # Sums, not products of matrices: tiny batched products are slow, and TF32 on a GPU.
            spread = jnp.sum(root * row[:, None], axis=0)
            gain = jnp.sum(root * spread[None, :], axis=1)
            predicted, variance = jnp.sum(mean * row), jnp.sum(spread**2)
            total = variance + noise_std**2
            mean += gain * (y - predicted) / total
            root -= jnp.outer(gain, spread) / (total + noise_std * jnp.sqrt(total))
            return (mean, root), (predicted, variance)

        examples = _design(self.features, xs, len(self.mean)), jnp.append(ys, 0.0)
        start = self.mean.astype(ys.dtype), self.root.astype(ys.dtype)
        forecasts: Pair = jax.lax.scan(update, start, examples)[1]
        means, variances = forecasts
        steps = stats.norm.logpdf(ys, means[:-1], jnp.sqrt(variances[:-1] + noise_std**2))
        return Forecast(means[1:], variances[1:], jnp.cumsum(steps))


class Finite(eqx.Module):
    """A list of functions, with ``members(x)``, in ``jax.numpy``, their values at x.

    `weights` are their prior chances, up to a factor. A fine grid of members approximates any
    family with one or two parameters.
    """

    members: Features
    weights: Float[Array, " members"]

    def __init__(self, members: Features, weights: ArrayLike) -> None:
        self.members, self.weights = members, chances("weights", weights)

    def values(self, xs: Float[Array, "points dim"]) -> Float[Array, "points members"]:
        """Every member's value at each input."""
        return _design(self.members, xs, len(self.weights))

    def sample(self, key: PRNGKeyArray, xs: Float[Array, "points dim"]) -> Float[Array, " points"]:
        """The values at `xs` of one member, drawn by weight."""
        return self.values(xs)[:, choose(key, self.weights)]

    def forecast(
        self, xs: Float[Array, "length+1 dim"], ys: Float[Array, " length"], noise_std: Array
    ) -> Forecast:
        """Bayes' rule over the members."""
        values = self.values(xs)
        steps = stats.norm.logpdf(ys[:, None], values[:-1], noise_std)
        joint = jnp.log(self.weights)[None] + jnp.cumsum(steps, axis=0)
        mean, variance = mixed_moments(jax.nn.softmax(joint), values[1:], 0.0)
        return Forecast(mean, variance, jax.nn.logsumexp(joint, axis=1))


def polynomial(degree: int, dim: int = 1) -> Gaussian:
    """A constant and the powers of each coordinate up to `degree`, with standard normal weights."""
    degree, dim = checks.count("degree", degree, least=0), checks.count("dim", dim, least=1)
    return Gaussian(eqx.Partial(_powers, degree), jnp.eye(1 + degree * dim))


def fourier(frequencies: Sequence[float], dim: int = 1) -> Gaussian:
    """sin ωx and cos ωx for each frequency and coordinate, with standard normal weights."""
    omegas = checks.positive_array("frequencies", jnp.ravel(jnp.asarray(frequencies)))
    size = 2 * checks.count("the number of frequencies", len(omegas), least=1)
    return Gaussian(eqx.Partial(_waves, omegas), jnp.eye(size * checks.count("dim", dim, least=1)))


def chances(name: str, weights: ArrayLike) -> Float[Array, " options"]:
    """Positive weights, scaled to sum to one."""
    array = checks.positive_array(name, weights)
    if array.ndim != 1 or not array.size:
        raise InputError(f"{name} must be a list of numbers, but has shape {array.shape}")
    return array / array.sum()


def choose(key: PRNGKeyArray, weights: Float[Array, " options"]) -> Array:
    """An index drawn by weight, the same one whether or not 64-bit floats are switched on."""
    return jnp.sum(jax.random.uniform(key, (), jnp.float32) >= jnp.cumsum(weights)[:-1])


def mixed_moments(weights: Array, means: Array, variances: ArrayLike) -> tuple[Array, Array]:
    """The mean and variance of a mixture along the last axis, by the law of total variance."""
    mean = jnp.sum(weights * means, axis=-1)
    return mean, jnp.sum(weights * (variances + (means - mean[..., None]) ** 2), axis=-1)


def _design(features: Features, xs: Array, size: int) -> Float[Array, "points size"]:
    design = jax.vmap(lambda x: jnp.asarray(features(x), float))(xs)
    if design.shape[1:] != (size,):
        raise InputError(
            f"the family's prior is over {size} numbers, but at an input of dimension "
            f"{xs.shape[1]} its function returns shape {design.shape[1:]}"
        )
    return design


def _powers(degree: int, x: Array) -> Array:
    return jnp.concatenate([jnp.ones(1), *(x**power for power in range(1, degree + 1))])


def _waves(frequencies: Array, x: Array) -> Array:
    phases = jnp.outer(frequencies, x).ravel()
    return jnp.concatenate([jnp.sin(phases), jnp.cos(phases)])
