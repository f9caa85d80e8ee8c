"""Regression on smooth random functions."""

import dataclasses
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.lab import validation
from iclab.lab.priors import conditioning
from iclab.lab.priors.functions import with_noise
from iclab.lab.protocols import Inputs, Labels, Predictive, Prompts

# White noise of this variance is part of every function. A float32 Cholesky factor needs it.
_JITTER = 1e-4


class GaussianProcess(eqx.Module):
    """Functions with the covariance exp(−‖x − x′‖² / (2 length_scale²)), on the cube [−1, 1]ᵈ.

    So that they can be drawn in float32, their values have a further independent variance of 10⁻⁴,
    which the posterior allows for.

    Args:
        dim: The dimension of an input, which is uniform on the cube.
        noise_std: The standard deviation of a label's noise.
        length_scale: The distance over which a function changes.
    """

    dim: int = validation.size_field("dim", least=1, default=1)
    noise_std: float = 0.1
    length_scale: float = 0.5

    def __check_init__(self) -> None:
        checks.non_negative_scalar("noise_std", self.noise_std)
        checks.positive_array("length_scale", self.length_scale)

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts, each with a function of its own.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts, with their `clean` labels.
        """
        input_key, label_key = jax.random.split(key)
        xs = self.sample_inputs(input_key, *validation.sizes(count, points))
        return self.sample_labels(label_key, xs)

    def sample_inputs(
        self, key: PRNGKeyArray, count: int, points: int
    ) -> Float[Array, "count points dim"]:
        """Draw inputs.

        Args:
            key: Decides the draws.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            Points of the cube.
        """
        return 2 * gaussian.unit_uniform(key, (count, points, self.dim)) - 1

    def sample_labels(self, key: PRNGKeyArray, xs: Float[Array, "count points dim"]) -> Prompts:
        """Label given inputs, with a new function for each prompt.

        Args:
            key: Draws the functions and the noise.
            xs: The prompts' inputs.

        Returns:
            The prompts.
        """
        function_key, noise_key = jax.random.split(key)
        factor = _cholesky(self._covariance(jnp, xs))
        normals = gaussian.standard_normal(function_key, xs.shape[:2])
        return with_noise(noise_key, xs, jnp.sum(factor * normals[:, None], -1), self.noise_std)

    def posterior(self, xs: Inputs, ys: Labels) -> Predictive:
        """Condition on the earlier examples, in float64.

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            Each label's exact distribution.
        """
        xs, ys = validation.regression_examples(xs, ys, self.dim)
        points, noise_variance = ys.shape[-1], float(self.noise_std) ** 2
        # Row k of the Cholesky factor writes label k as the earlier surprises, plus its own.
        factor = np.linalg.cholesky(self._covariance(np, xs) + noise_variance * np.eye(points))
        stds = np.diagonal(factor, axis1=-2, axis2=-1)
        mean, surprises = np.empty(ys.shape), np.empty(ys.shape)
        for k in range(points):
            mean[..., k] = np.sum(factor[..., k, :k] * surprises[..., :k], axis=-1)
            surprises[..., k] = (ys[..., k] - mean[..., k]) / stds[..., k]
        log_density = conditioning.normal_log_density(ys, mean, stds**2)
        return Predictive(mean, stds**2 - noise_variance, noise_variance, log_density)

    def replace(self, **changes: Any) -> "GaussianProcess":
        """Change some settings, which is a distribution shift.

        Args:
            **changes: New values for arguments of the constructor.

        Returns:
            The changed copy.
        """
        return dataclasses.replace(self, **changes)

    def _covariance(self, xp: ModuleType, xs: Any) -> Any:
        distances = xp.sum((xs[..., :, None, :] - xs[..., None, :, :]) ** 2, axis=-1)
        jitter = xp.broadcast_to(_JITTER * xp.eye(xs.shape[-2]), distances.shape)
        return xp.exp(-distances / (2 * xp.asarray(self.length_scale) ** 2)) + jitter


# LAPACK would do, but batches of it that run side by side can deadlock XLA's CPU threads.
@jax.jit
def _cholesky(matrices: Float[Array, "count points points"]) -> Float[Array, "count points points"]:
    rows = jnp.arange(matrices.shape[-1])[None]

    def add_column(k: Array, factor: Array) -> Array:
        column = matrices[:, :, k] - jnp.sum(factor * factor[:, k, None, :], axis=-1)
        column = jnp.where(rows >= k, column / jnp.sqrt(column[:, k, None]), 0.0)
        return factor.at[:, :, k].set(column)

    factor: Array = jax.lax.fori_loop(0, rows.size, add_column, jnp.zeros_like(matrices))
    return factor
