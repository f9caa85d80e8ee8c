"""A mixture of task families: the prompts that it makes, and its exact posterior."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from iclab.bayes.families import Family, Forecast, chances, choose, mixed_moments
from iclab.core import checks, gaussian
from iclab.core.errors import InputError

Inputs = Callable[[PRNGKeyArray, int], Float[Array, "points dim"]]


class Uniform(eqx.Module):
    """Inputs with each coordinate uniform within `radius` of `centre`.

    One key gives the same points, moved and stretched, for every centre and radius.
    """

    centre: Float[Array, ""]
    radius: Float[Array, ""]
    dim: int

    def __init__(self, centre: ArrayLike = 0.0, radius: ArrayLike = 1.0, dim: int = 1) -> None:
        self.centre = checks.finite_array("centre", centre, ())
        self.radius = checks.non_negative_scalar("radius", radius)
        self.dim = checks.count("dim", dim, least=1)

    def __call__(self, key: PRNGKeyArray, points: int) -> Float[Array, "points dim"]:
        unit = jax.random.uniform(key, (points * self.dim,), jnp.float32, -1, 1).astype(float)
        return self.centre + self.radius * unit.reshape(points, self.dim)


class Prompts(NamedTuple):
    """Inputs, noisy labels, the task's true values, and the index of its family."""

    xs: Float[Array, "*batch length+1 dim"]
    ys: Float[Array, "*batch length+1"]
    values: Float[Array, "*batch length+1"]
    family: Int[Array, "*batch"]

    @property
    def shown(self) -> tuple[Float[Array, "*batch length+1 dim"], Float[Array, "*batch length"]]:
        """A predictor's arguments: every input, and every label but the last."""
        return self.xs, self.ys[..., :-1]


class Posterior(NamedTuple):
    """After each number of examples: the moments of f at the next input, and each family's chance.

    `within` holds each family's own forecast, along a last axis.
    """

    mean: Float[Array, "*batch length"]
    variance: Float[Array, "*batch length"]
    family: Float[Array, "*batch length families"]
    within: Forecast


class Mixture(eqx.Module):
    """Draw a family by weight, f from the family, and examples y = f(x) + N(0, noise_std²).

    ``inputs(key, points)`` draws independent inputs, by default uniform on [−1, 1].

    >>> from iclab.bayes import polynomial
    >>> constants = Mixture([polynomial(0)], noise_std=1.0)
    >>> posterior = constants.posterior([[0.0], [0.0]], [3.0])
    >>> f"{posterior.mean[0]:.2f}, {posterior.variance[0]:.2f}"
    '1.50, 0.50'
    """

    families: tuple[Family, ...]
    noise_std: Float[Array, ""]
    weights: Float[Array, " families"]
    inputs: Inputs

    def __init__(
        self,
        families: Sequence[Family],
        noise_std: ArrayLike,
        weights: ArrayLike | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        if not isinstance(families, Sequence) or not families:
            raise InputError("families must be a list of at least one family")
        for family in families:
            if not all(hasattr(family, method) for method in ("sample", "forecast")):
                raise InputError(f"{family!r} is not a family: it needs `sample` and `forecast`")
        self.families = tuple(families)
        checks.finite_array("noise_std", noise_std, ())
        self.noise_std = checks.positive_array("noise_std", noise_std)
        self.weights = chances("weights", jnp.ones(len(families)) if weights is None else weights)
        if len(self.weights) != len(families):
            raise InputError(f"there are {len(families)} families, but {len(self.weights)} weights")
        self.inputs = Uniform() if inputs is None else inputs

    def replace(self, **changes: Any) -> "Mixture":
        """The mixture with some fields changed: a distribution shift."""
        return dataclasses.replace(self, **changes)

    def sample(self, key: PRNGKeyArray, length: int, prompts: int) -> Prompts:
        """A batch of prompts, each of `length` examples and one more input."""
        indices = jnp.arange(checks.count("prompts", prompts, least=1))
        return self.numbered(key, checks.count("length", length, least=1), indices)

    @eqx.filter_jit
    def numbered(self, key: PRNGKeyArray, length: int, indices: Int[Array, " batch"]) -> Prompts:
        """Some of the endless list of prompts that `key` defines. `sample` takes its first ones."""
        return jax.vmap(lambda index: self._draw(jax.random.fold_in(key, index), length))(indices)

    def posterior(self, xs: ArrayLike, ys: ArrayLike) -> Posterior:
        """The exact posterior after k = 1, …, p examples, in time linear in p.

        `ys` has p labels, and `xs` has p + 1 rows. Leading axes hold a batch of prompts.
        """
        return self._posterior(*check_prompts(xs, ys))

    def predict(self, xs: ArrayLike, ys: ArrayLike) -> Float[Array, "*batch length"]:
        """The Bayes predictor, which is the posterior mean."""
        return self.posterior(xs, ys).mean

    def _draw(self, key: PRNGKeyArray, length: int) -> Prompts:
        input_key, family_key, task_key, noise_key = jax.random.split(key, 4)
        xs = self.inputs(input_key, length + 1)
        if not isinstance(xs, jax.Array):
            # NumPy would draw once, while JAX traces, and every prompt would get those inputs.
            raise InputError("inputs must draw from its key with jax.random, and not with NumPy")
        if xs.ndim != 2 or len(xs) != length + 1:
            raise InputError(f"inputs must return {length + 1} rows, but gave shape {xs.shape}")
        # One key serves all families, since only one of their draws is kept.
        drawn = [
            _checked(family, "sample", family.sample(task_key, xs), length + 1)
            for family in self.families
        ]
        index = choose(family_key, self.weights)
        values = jnp.stack(drawn)[index]
        noise = self.noise_std * gaussian.standard_normal(noise_key, values.shape)
        return Prompts(xs, values + noise, values, index)

    @eqx.filter_jit
    def _posterior(self, xs: Array, ys: Array) -> Posterior:
        if ys.ndim > 1:
            return jax.vmap(self._posterior)(xs, ys)
        forecasts = [
            [_checked(f, "forecast", part, len(ys)) for part in f.forecast(xs, ys, self.noise_std)]
            for f in self.families
        ]
        within = Forecast(*(jnp.stack(parts, axis=-1) for parts in zip(*forecasts, strict=True)))
        family = jax.nn.softmax(jnp.log(self.weights)[None] + within.log_evidence)
        return Posterior(*mixed_moments(family, within.mean, within.variance), family, within)


def check_prompts(xs: ArrayLike, ys: ArrayLike) -> tuple[Array, Array]:
    """A predictor's arguments as arrays: finite, and with one more input than labels."""
    xs, ys = checks.finite_array("xs", xs), checks.finite_array("ys", ys)
    if not ys.ndim or not ys.shape[-1] or xs.shape[:-1] != (*ys.shape[:-1], ys.shape[-1] + 1):
        raise InputError(
            "for p ≥ 1 labels, ys must have shape (…, p) and xs shape (…, p + 1, dim), "
            f"but they have {ys.shape} and {xs.shape}"
        )
    return xs, ys


def _checked(family: Family, method: str, value: Array, size: int) -> Array:
    if jnp.shape(value) != (size,):
        raise InputError(
            f"{type(family).__name__}.{method} must give {size} numbers here, "
            f"but gave shape {jnp.shape(value)}"
        )
    return value
