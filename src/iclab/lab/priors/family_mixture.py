"""A mixture of families of functions: the prompts that it makes, and its exact posterior."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.priors.conditioning import mixed_moments
from iclab.lab.priors.families import Family, Forecast
from iclab.lab.priors.mixture import choose, probabilities
from iclab.lab.protocols import Inputs, Labels, Predictive, Prompts

InputSampler = Callable[[PRNGKeyArray, int], Float[Array, "points dim"]]
# A label with this much noise teaches nothing, and the noise's square still fits in float32.
_ENORMOUS_NOISE = 1e12


class UniformInputs(eqx.Module):
    """Inputs whose coordinates are independent and uniform.

    One key gives the same points, moved and stretched, for every centre and radius.

    Args:
        centre: The middle of each coordinate's range.
        radius: Half the width of that range.
        dim: The dimension of an input.
    """

    centre: Float[Array, ""]
    radius: Float[Array, ""]
    dim: int

    def __init__(self, centre: ArrayLike = 0.0, radius: ArrayLike = 1.0, dim: int = 1) -> None:
        self.centre = checks.finite_array("centre", centre, ())
        self.radius = checks.non_negative_scalar("radius", radius)
        self.dim = checks.count("dim", dim, least=1)

    def __call__(self, key: PRNGKeyArray, points: int) -> Float[Array, "points dim"]:
        """Draw one prompt's inputs.

        Args:
            key: Decides the draws.
            points: The number of inputs.

        Returns:
            The inputs.
        """
        return self.centre + self.radius * (2 * gaussian.unit_uniform(key, (points, self.dim)) - 1)


class FamilyMixture(eqx.Module):
    """Draw a family by weight, f from the family, and labels y = f(x) + N(0, noise_std²).

    Its sampler and its posterior can both be jitted and differentiated.

    Args:
        families: The families, such as a `GaussianFamily`, a `FiniteFamily` or your own `Family`.
        noise_std: The standard deviation of a label's noise, above zero.
        weights: The families' probabilities, up to a factor. The default is equal.
        inputs: ``inputs(key, points)`` draws one prompt's independent inputs with ``jax.random``.
            The default is uniform on [−1, 1].

    Examples:
        A constant from N(0, 1), before and after the label 3:

        >>> from iclab.lab import polynomial_family
        >>> constants = FamilyMixture([polynomial_family(0)], noise_std=1.0)
        >>> found = constants.posterior([[[0.0], [0.0]]], [[3.0, 0.0]])
        >>> [f"{m:.2f}, {v:.2f}" for m, v in zip(found.mean[0], found.variance[0])]
        ['0.00, 1.00', '1.50, 0.50']
    """

    families: tuple[Family, ...]
    noise_std: Float[Array, ""]
    weights: Float[Array, " families"]
    inputs: InputSampler

    def __init__(
        self,
        families: Sequence[Family],
        noise_std: ArrayLike,
        weights: ArrayLike | None = None,
        inputs: InputSampler | None = None,
    ) -> None:
        if not isinstance(families, Sequence) or not families:
            raise InputError("families must be a list of at least one family")
        for family in families:
            if not all(hasattr(family, method) for method in ("sample", "forecast")):
                raise InputError(f"{family!r} is not a family: it needs `sample` and `forecast`")
        self.families = tuple(families)
        checks.finite_array("noise_std", noise_std, ())
        self.noise_std = checks.positive_array("noise_std", noise_std)
        self.weights = probabilities(
            "weights", jnp.ones(len(families)) if weights is None else weights
        )
        if len(self.weights) != len(families):
            raise InputError(f"there are {len(families)} families, but {len(self.weights)} weights")
        self.inputs = UniformInputs() if inputs is None else inputs

    def replace(self, **changes: Any) -> "FamilyMixture":
        """Shift the distribution.

        Args:
            **changes: New values for any of the constructor's arguments.

        Returns:
            The mixture with those changes.
        """
        return dataclasses.replace(self, **changes)

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts. With a larger `count`, the same key gives these prompts and then more.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts, with their `clean` labels.
        """
        count, points = validation.sizes(count, points)
        return numbered(self, key, points, jnp.arange(count))[0]

    def sample_families(self, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
        """Tell which family each prompt comes from.

        Args:
            key: The key that was given to `sample` or `sample_labels`.
            count: The number of prompts.

        Returns:
            Each prompt's family, as an index into `families`.
        """
        indices = jnp.arange(checks.count("count", count, least=1))
        return jax.vmap(lambda index: choose(_keys(key, index).family, self.weights))(indices)

    def sample_inputs(
        self, key: PRNGKeyArray, count: int, points: int
    ) -> Float[Array, "count points dim"]:
        """Draw the inputs that `sample` draws from this key.

        Args:
            key: Decides the draws.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The inputs.
        """
        return jnp.asarray(self.sample(key, count=count, points=points).xs)

    @eqx.filter_jit
    def sample_labels(self, key: PRNGKeyArray, xs: Float[Array, "count points dim"]) -> Prompts:
        """Label given inputs, with the tasks and the noise that `sample` draws from this key.

        Args:
            key: Draws the families, the tasks and the noise.
            xs: The prompts' inputs.

        Returns:
            The prompts.
        """
        if (xs := jnp.asarray(xs, float)).ndim != 3:
            raise InputError(f"xs must have shape (count, points, dim), but has {xs.shape}")

        def label(index: Array, inputs: Array) -> Prompts:
            return _labelled(self, _keys(key, index), inputs)[0]

        return jax.vmap(label)(jnp.arange(len(xs)), xs)

    def posterior(self, xs: Inputs, ys: Labels) -> Predictive:
        """Weight each family's posterior by its evidence, in time linear in the number of points.

        Args:
            xs: The inputs of one prompt, or of many along leading axes.
            ys: Their labels.

        Returns:
            Each label's exact distribution.
        """
        return _infer(self, *_checked_examples(xs, ys)).overall

    def family_probabilities(self, xs: Inputs, ys: Labels) -> Float[Array, "count points families"]:
        """Find how probable each family is.

        Args:
            xs: The inputs of one prompt, or of many along leading axes.
            ys: Their labels.

        Returns:
            The posterior probabilities. Entry k follows k examples, so entry 0 is `weights`.
        """
        return _infer(self, *_checked_examples(xs, ys)).probabilities

    def within_families(self, xs: Inputs, ys: Labels) -> Predictive:
        """Find the posterior of a learner who is told the family.

        Args:
            xs: The inputs of one prompt, or of many along leading axes.
            ys: Their labels.

        Returns:
            Each label's distribution within each family, along a last axis.
        """
        return _infer(self, *_checked_examples(xs, ys)).within


class _Keys(NamedTuple):
    inputs: PRNGKeyArray
    family: PRNGKeyArray
    task: PRNGKeyArray
    noise: PRNGKeyArray


class _Inference(NamedTuple):
    overall: Predictive
    probabilities: Array
    within: Predictive


@eqx.filter_jit
def numbered(
    mixture: FamilyMixture, key: PRNGKeyArray, points: int, indices: Int[Array, " count"]
) -> tuple[Prompts, Int[Array, " count"]]:
    """Some of the endless list of prompts that `key` defines, and the family of each."""

    def draw(index: Array) -> tuple[Prompts, Array]:
        keys = _keys(key, index)
        xs = mixture.inputs(keys.inputs, points)
        if not isinstance(xs, jax.Array):
            # NumPy would draw once, while JAX traces, and every prompt would get those inputs.
            raise InputError("inputs must draw from its key with jax.random, and not with NumPy")
        if xs.ndim != 2 or len(xs) != points:
            raise InputError(f"inputs must return {points} rows, but gave shape {xs.shape}")
        return _labelled(mixture, keys, xs)

    return jax.vmap(draw)(indices)


def forecasts(families: Sequence[Family], xs: Array, ys: Array, noise_std: Array) -> Forecast:
    """Every family's forecast for one prompt, along a last axis."""
    each = [
        [_checked(family, "forecast", part, len(ys)) for part in family.forecast(xs, ys, noise_std)]
        for family in families
    ]
    return Forecast(*(jnp.stack(parts, axis=-1) for parts in zip(*each, strict=True)))


def combine(weights: Float[Array, " families"], within: Forecast) -> tuple[Array, Array, Array]:
    """From one prompt's `forecasts`, the mean and variance of f, and each family's probability."""
    posterior = jax.nn.softmax(jnp.log(weights)[None] + within.log_evidence)
    return *mixed_moments(posterior, within.mean, within.variance), posterior


def _keys(key: PRNGKeyArray, index: Array) -> _Keys:
    return _Keys(*jax.random.split(jax.random.fold_in(key, index), 4))


def _labelled(mixture: FamilyMixture, keys: _Keys, xs: Array) -> tuple[Prompts, Array]:
    # One key serves all families, since only one of their draws is kept.
    drawn = [
        _checked(family, "sample", family.sample(keys.task, xs), len(xs))
        for family in mixture.families
    ]
    index = choose(keys.family, mixture.weights)
    values = jnp.stack(drawn)[index]
    noise = mixture.noise_std * gaussian.standard_normal(keys.noise, values.shape)
    return Prompts(xs, values + noise, values), index


@eqx.filter_jit
def _infer(mixture: FamilyMixture, xs: Array, ys: Array) -> _Inference:
    if ys.ndim > 1:
        return jax.vmap(lambda *prompt: _infer(mixture, *prompt))(xs, ys)
    # A forecast starts at k = 1, so the prior's moments come from an example that teaches nothing.
    first_twice, enormous = jnp.stack([xs[0], xs[0]]), jnp.asarray(_ENORMOUS_NOISE, float)
    prior = forecasts(mixture.families, first_twice, jnp.zeros(1), enormous)
    prior = prior._replace(log_evidence=jnp.zeros_like(prior.log_evidence))
    # With one more input, the evidence takes in the last label too.
    later = forecasts(mixture.families, jnp.concatenate([xs, xs[-1:]]), ys, mixture.noise_std)
    within = Forecast(*map(jnp.concatenate, zip(prior, later, strict=True)))

    mean, variance, posterior = combine(mixture.weights, within)
    log_evidence = jax.nn.logsumexp(jnp.log(mixture.weights)[None] + within.log_evidence, axis=-1)

    def predictive(mean: Array, variance: Array, log_evidence: Array) -> Predictive:
        noise_variance = jnp.full_like(mean[:-1], mixture.noise_std**2)
        return Predictive(mean[:-1], variance[:-1], noise_variance, jnp.diff(log_evidence, axis=0))

    return _Inference(predictive(mean, variance, log_evidence), posterior[:-1], predictive(*within))


def _checked_examples(xs: Inputs, ys: Labels) -> tuple[Array, Array]:
    inputs, labels = validation.vector_examples(xs, ys)
    return jnp.asarray(inputs, float), jnp.asarray(labels, float)


def _checked(family: Family, method: str, value: Array, size: int) -> Array:
    if jnp.shape(value) != (size,):
        raise InputError(
            f"{type(family).__name__}.{method} must give {size} numbers here, "
            f"but gave shape {jnp.shape(value)}"
        )
    return value
