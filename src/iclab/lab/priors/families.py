"""Families of functions whose posterior is exact under Gaussian noise, for a `FamilyMixture`."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.core.precision import full_precision
from iclab.lab.learners.linear import Features
from iclab.lab.priors import conditioning
from iclab.lab.priors.mixture import choose, probabilities

Pair = tuple[Array, Array]


class Forecast(NamedTuple):
    """One family's posterior. Entry k − 1 uses the first k examples, for k = 1, …, `length`.

    Args:
        mean: The posterior mean of f at the next input.
        variance: Its posterior variance.
        log_evidence: The family's log-density of the k labels.
    """

    mean: Float[Array, " length"]
    variance: Float[Array, " length"]
    log_evidence: Float[Array, " length"]


class Family(Protocol):
    """What a mixture needs of a family. Both methods take one prompt, and must work under `jit`."""

    def sample(self, key: PRNGKeyArray, xs: Float[Array, "points dim"]) -> Float[Array, " points"]:
        """Draw one function from the prior.

        Args:
            key: Decides the draw.
            xs: One prompt's inputs.

        Returns:
            The function's values at those inputs.
        """

    def forecast(
        self, xs: Float[Array, "length+1 dim"], ys: Float[Array, " length"], noise_std: Array
    ) -> Forecast:
        """Apply Bayes' rule within the family.

        Args:
            xs: The examples' inputs, and then one more.
            ys: The examples' labels.
            noise_std: The standard deviation of a label's noise. A mixture also passes an
                enormous one, to find the prior's own moments.

        Returns:
            The posterior after each of k = 1, …, `length` examples.
        """


class GaussianFamily(eqx.Module):
    """The functions f(x) = w · features(x), with w ~ N(mean, cov).

    Args:
        features: A function of one input, written with ``jax.numpy``.
        cov: The weights' covariance. It may be singular.
        mean: Their mean. The default is zero.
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
        """Draw one function from the prior.

        Args:
            key: Draws the weights.
            xs: One prompt's inputs.

        Returns:
            The function's values at those inputs.
        """
        design = _design(self.features, xs, len(self.mean))
        return design @ gaussian.sample(key, self.mean, self.root, ())

    def forecast(
        self, xs: Float[Array, "length+1 dim"], ys: Float[Array, " length"], noise_std: Array
    ) -> Forecast:
        """Make one rank-one update for each example.

        It updates a square root of the covariance (Potter's form), so that a variance can't
        round to below zero when the noise is small.

        Args:
            xs: The examples' inputs, and then one more.
            ys: The examples' labels.
            noise_std: The standard deviation of a label's noise.

        Returns:
            The posterior after each of k = 1, …, `length` examples.
        """

        def update(state: Pair, example: Pair) -> tuple[Pair, Pair]:
            return conditioning.condition(jnp, *state, *example, noise_std)

        examples = _design(self.features, xs, len(self.mean)), jnp.append(ys, 0.0)
        start = self.mean.astype(ys.dtype), self.root.astype(ys.dtype)
        forecasts: Pair = jax.lax.scan(update, start, examples)[1]
        means, variances = forecasts
        steps = stats.norm.logpdf(ys, means[:-1], jnp.sqrt(variances[:-1] + noise_std**2))
        return Forecast(means[1:], variances[1:], jnp.cumsum(steps))


class FiniteFamily(eqx.Module):
    """A list of functions. A fine grid of them approximates any family with one or two parameters.

    Args:
        members: ``members(x)`` returns every function's value at one input. Write it with
            ``jax.numpy``.
        weights: The functions' prior probabilities, up to a factor.
    """

    members: Features
    weights: Float[Array, " members"]

    def __init__(self, members: Features, weights: ArrayLike) -> None:
        self.members, self.weights = members, probabilities("weights", weights)

    def values(self, xs: Float[Array, "points dim"]) -> Float[Array, "points members"]:
        """Evaluate every member.

        Args:
            xs: The inputs.

        Returns:
            Each member's value at each input.
        """
        return _design(self.members, xs, len(self.weights))

    def sample(self, key: PRNGKeyArray, xs: Float[Array, "points dim"]) -> Float[Array, " points"]:
        """Draw one member by weight.

        Args:
            key: Decides the draw.
            xs: One prompt's inputs.

        Returns:
            The member's values at those inputs.
        """
        return self.values(xs)[:, choose(key, self.weights)]

    def forecast(
        self, xs: Float[Array, "length+1 dim"], ys: Float[Array, " length"], noise_std: Array
    ) -> Forecast:
        """Apply Bayes' rule over the members.

        Args:
            xs: The examples' inputs, and then one more.
            ys: The examples' labels.
            noise_std: The standard deviation of a label's noise.

        Returns:
            The posterior after each of k = 1, …, `length` examples.
        """
        values = self.values(xs)
        steps = stats.norm.logpdf(ys[:, None], values[:-1], noise_std)
        joint = jnp.log(self.weights)[None] + jnp.cumsum(steps, axis=0)
        mean, variance = conditioning.mixed_moments(jax.nn.softmax(joint), values[1:], 0.0)
        return Forecast(mean, variance, jax.nn.logsumexp(joint, axis=1))


def polynomial_family(degree: int, dim: int = 1) -> GaussianFamily:
    """Make the family of polynomials with standard normal coefficients and no cross terms.

    Args:
        degree: The highest power.
        dim: The dimension of an input.

    Returns:
        The family whose features are a constant and the powers of each coordinate.

    Examples:
        >>> polynomial_family(2).features(jnp.array([3.0])).tolist()
        [1.0, 3.0, 9.0]
    """
    degree, dim = checks.count("degree", degree, least=0), checks.count("dim", dim, least=1)
    return GaussianFamily(eqx.Partial(_powers, degree), jnp.eye(1 + degree * dim))


def fourier_family(frequencies: Sequence[float], dim: int = 1) -> GaussianFamily:
    """Make the family of sums of waves with standard normal coefficients.

    Args:
        frequencies: The waves' angular frequencies ω, which must be positive.
        dim: The dimension of an input.

    Returns:
        The family whose features are sin ωx and cos ωx, for each frequency and coordinate.
    """
    omegas = checks.positive_array("frequencies", jnp.ravel(jnp.asarray(frequencies)))
    size = 2 * checks.count("the number of frequencies", len(omegas), least=1)
    size *= checks.count("dim", dim, least=1)
    return GaussianFamily(eqx.Partial(_waves, omegas), jnp.eye(size))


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
