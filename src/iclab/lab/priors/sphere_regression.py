"""Several kinds of task, each indexed by a point on a sphere."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.priors import sphere, sphere_posterior
from iclab.lab.priors.functions import FunctionClass, linear_values, relu_values, with_noise
from iclab.lab.protocols import Inputs, Labels, Predictive, Prompts

KINDS = ("linear", "logistic", "relu-separate", "relu-joint", "relu-joint-axis")
# The spread of n standard normal inputs exceeds √n by more than this less than once in a million.
_SPREAD_MARGIN = 7


class SphereRegression(FunctionClass):
    """Tasks that are uniform on a cap or band of a sphere (Goddard et al., 2025).

    The sphere's pole is the first axis. The angles and the radius may be traced, so priors that
    differ only in them share a compilation.

    Args:
        dim: The dimension of an input, which is standard normal. It is at least 2.
        noise_std: The standard deviation of the noise ε.
        band: The least and the greatest angle of a task from the pole, in degrees. A cap starts
            at 0.
        kind: "linear" has y = w·x + ε. "logistic" has the number y = 1 where that is positive,
            and 0 elsewhere. The ReLU kinds have y = v·relu(Ux) + ε with a square U, and a task
            is U's rows followed by v. "relu-separate" draws U and v from a band each.
            "relu-joint" draws them as one vector, of length √2. For both, the pole is the network
            relu(x₁). "relu-joint-axis" is "relu-joint" with the pole on the first axis, as in the
            authors' code. There v is 0, so the tasks near both poles have labels near 0.
        radius: Multiplies every task.

    Examples:
        Two noiseless examples leave two unit vectors, (0.6, 0, ±0.8):

        >>> found = SphereRegression(dim=3).posterior([np.eye(3)], [[0.6, 0.0, 0.8]])
        >>> float(abs(found.mean[0, 2]).round(6)), float(found.variance[0, 2].round(6))
        (0.0, 0.64)
    """

    band: tuple[Float[Array, ""], Float[Array, ""]]  # type: ignore[misc]
    kind: str = eqx.field(static=True)  # type: ignore[misc]
    radius: Float[Array, ""]  # type: ignore[misc]

    def __init__(
        self,
        dim: int,
        noise_std: ArrayLike = 0.0,
        band: tuple[ArrayLike, ArrayLike] = (0, 180),
        kind: str = "linear",
        radius: ArrayLike = 1.0,
    ) -> None:
        self.dim, self.kind = checks.count("dim", dim, least=2), check_kind(kind)
        try:
            low, high = band
        except (TypeError, ValueError):
            raise InputError(f"band must be two angles, such as (0, 60), not {band!r}") from None
        self.band = sphere.check_band(low, high)
        self.radius = checks.non_negative_scalar("radius", radius)
        self.noise_std = noise_std

    @property
    def has_additive_noise(self) -> bool:
        """Whether a label is `values` plus Gaussian noise. A noisy logistic label is not."""
        is_own_label = type(self).label is SphereRegression.label
        return is_own_label and (self.kind != "logistic" or self._is_noiseless)

    def sample_tasks(self, key: PRNGKeyArray, count: int) -> Float[Array, "count parameters"]:
        def from_band(key: PRNGKeyArray, size: int) -> Array:
            return sphere.sample_band(key, size, *self.band, count)

        matrix = self.dim**2
        if self.kind == "relu-separate":
            first_key, second_key = jax.random.split(key)
            tasks = jnp.hstack([from_band(first_key, matrix), from_band(second_key, self.dim)])
        elif self.kind == "relu-joint":
            # Turn the pole by 45° toward v₁. On the first axis v is 0, and so is every label.
            w = from_band(key, matrix + self.dim)
            first, second = w[:, 0] - w[:, matrix], w[:, 0] + w[:, matrix]
            tasks = (2**0.5 * w).at[:, 0].set(first).at[:, matrix].set(second)
        elif self.kind == "relu-joint-axis":
            tasks = 2**0.5 * from_band(key, matrix + self.dim)
        else:
            tasks = from_band(key, self.dim)
        return self.radius * tasks

    def values(self, tasks: Array, xs: Array) -> Float[Array, "count points"]:
        if self.kind.startswith("relu"):
            first = tasks[:, : -self.dim].reshape(-1, self.dim, self.dim)
            return relu_values(first, tasks[:, -self.dim :], xs)
        products = linear_values(tasks, xs)
        return (products > 0).astype(float) if self.kind == "logistic" else products

    def label(self, key: PRNGKeyArray, tasks: Array, xs: Array) -> Prompts:
        clean = self.values(tasks, xs)
        if self._is_noiseless:
            return Prompts(xs, clean, clean)
        if self.kind != "logistic":
            return with_noise(key, xs, clean, self.noise_std)
        noisy = with_noise(key, xs, linear_values(tasks, xs), self.noise_std)
        return Prompts(xs, (noisy.ys > 0).astype(float), clean)

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        task_key, prompt_key = jax.random.split(key)
        return self.sample_prompts(prompt_key, self.sample_tasks(task_key, count), points)

    def sample_prompts(self, key: PRNGKeyArray, tasks: ArrayLike, points: int) -> Prompts:
        tasks = checks.finite_array("tasks", tasks)
        size = self.dim * (self.dim + 1) if self.kind.startswith("relu") else self.dim
        if tasks.shape[1:] != (size,):
            raise InputError(f"tasks must have shape (count, {size}), but have {tasks.shape}")
        return _sample_prompts(self, key, tasks, checks.count("points", points, least=1))

    def posterior(self, xs: Inputs, ys: Labels) -> Predictive | None:
        """Find the posterior of linear tasks in three dimensions, in float64.

        Without noise it is geometry, and has no `log_density`. If no task of the band fits the
        examples, Bayes' rule is silent, and the band's nearest task to their fit stands in. With
        noise it is a quadrature, whose time grows as 1 / noise_std².

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            Each label's exact distribution. It is None for other kinds and dimensions, and for
            noise that is too small for the quadrature: under 0.083 radii, for 12 standard inputs.
        """
        xs, ys = validation.regression_examples(xs, ys, self.dim)
        if self.kind != "linear" or self.dim != sphere_posterior.DIM:
            return None
        band = float(self.band[0]), float(self.band[1])
        radius, noise_std, shape = float(self.radius), float(self.noise_std), ys.shape
        xs, ys = xs.reshape(-1, *xs.shape[-2:]), ys.reshape(-1, shape[-1])
        if noise_std:
            # With the margin, every batch of the prior's own prompts is decided alike.
            spread = max(sphere_posterior.spread(xs), math.sqrt(shape[-1]) + _SPREAD_MARGIN)
            if noise_std < sphere_posterior.least_noise(radius, spread):
                return None
            found = sphere_posterior.with_noise(band, radius, noise_std, xs, ys)
        else:
            found, _ = sphere_posterior.without_noise(band, radius, xs, ys)
        parts: list[Any] = [np.reshape(part, shape) if np.ndim(part) else part for part in found]
        return Predictive(*parts)

    @property
    def _is_noiseless(self) -> bool:
        return bool(checks.known(self.noise_std) == 0)


_sample_prompts = eqx.filter_jit(FunctionClass.sample_prompts)


def check_kind(kind: str) -> str:
    """The kind of task, which must be one of `KINDS`."""
    if kind not in KINDS:
        raise InputError(f"unknown kind {kind!r}; choose one of {', '.join(KINDS)}")
    return kind
