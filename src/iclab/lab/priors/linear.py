"""Linear regression with Gaussian inputs and weights."""

import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.lab import validation
from iclab.lab.priors import conditioning
from iclab.lab.priors.functions import FunctionClass, linear_values
from iclab.lab.protocols import Inputs, Labels, Predictive


class LinearRegression(FunctionClass):
    """Inputs x ~ N(mean_x, cov_x), a task w ~ N(mean_w, cov_w), and y = w·x + N(0, noise_std²).

    Args:
        dim: The dimension of an input.
        noise_std: The standard deviation of a label's noise.
        mean_x: The inputs' mean: a vector, or one number for every coordinate.
        cov_x: Their covariance: a matrix, which may be singular, or a multiple of the identity.
        mean_w: The tasks' mean, likewise.
        cov_w: The tasks' covariance, likewise.

    Examples:
        After one example, (1, 3), of y = wx with unit noise:

        >>> found = LinearRegression(dim=1, noise_std=1.0).posterior([[[1.0], [2.0]]], [[3.0, 0.0]])
        >>> float(found.mean[0, 1].round(6)), float(found.variance[0, 1].round(6))
        (3.0, 2.0)
    """

    mean_x: Float[Array, " dim"]  # type: ignore[misc]
    cov_x: Float[Array, "dim dim"]  # type: ignore[misc]
    mean_w: Float[Array, " dim"]  # type: ignore[misc]
    cov_w: Float[Array, "dim dim"]  # type: ignore[misc]

    def __init__(
        self,
        dim: int,
        noise_std: ArrayLike = 0.0,
        *,
        mean_x: ArrayLike = 0.0,
        cov_x: ArrayLike = 1.0,
        mean_w: ArrayLike = 0.0,
        cov_w: ArrayLike = 1.0,
    ) -> None:
        self.dim = checks.count("dim", dim, least=1)
        self.mean_x = validation.by_coordinate("mean_x", mean_x, self.dim)
        self.cov_x = _covariance("cov_x", cov_x, self.dim)
        self.mean_w = validation.by_coordinate("mean_w", mean_w, self.dim)
        self.cov_w = _covariance("cov_w", cov_w, self.dim)
        self.noise_std = checks.non_negative_scalar("noise_std", noise_std)

    @property
    def second_moment_x(self) -> Float[Array, "dim dim"]:
        """A = E[x xᵀ]."""
        return self.cov_x + self.mean_x[:, None] * self.mean_x[None, :]

    @property
    def second_moment_w(self) -> Float[Array, "dim dim"]:
        """B = E[w wᵀ]."""
        return self.cov_w + self.mean_w[:, None] * self.mean_w[None, :]

    @property
    def null_error(self) -> Float[Array, ""]:
        """Tr(AB) + σ², the error of always predicting zero."""
        error: Array = (self.second_moment_x * self.second_moment_w).sum() + self.noise_std**2
        return error

    def sample_tasks(self, key: PRNGKeyArray, count: int) -> Float[Array, "count dim"]:
        return gaussian.sample(key, self.mean_w, gaussian.square_root(self.cov_w), (count,))

    def sample_inputs(
        self, key: PRNGKeyArray, count: int, points: int
    ) -> Float[Array, "count points dim"]:
        return gaussian.sample(key, self.mean_x, gaussian.square_root(self.cov_x), (count, points))

    def values(self, tasks: Array, xs: Array) -> Float[Array, "count points"]:
        return linear_values(tasks, xs)

    def posterior(self, xs: Inputs, ys: Labels) -> Predictive:
        """Condition on one example at a time, in float64. Its mean is ridge regression's.

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            Each label's exact distribution.
        """
        xs, ys = validation.regression_examples(xs, ys, self.dim)
        root = np.asarray(gaussian.square_root(self.cov_w), np.float64)
        state = np.asarray(self.mean_w, np.float64), root
        mean_square = (xs @ state[0]) ** 2 + np.sum((xs @ root) ** 2, axis=-1)
        noise = conditioning.noise_floor(self.noise_std, mean_square)

        mean, variance = np.empty(ys.shape), np.empty(ys.shape)
        for k in range(ys.shape[-1]):
            example = xs[..., k, :], ys[..., k], noise[..., k]
            state, (mean[..., k], variance[..., k]) = conditioning.condition(np, *state, *example)
        log_density = conditioning.normal_log_density(ys, mean, variance + noise**2)
        return Predictive(mean, variance, float(self.noise_std) ** 2, log_density)


def _covariance(name: str, value: ArrayLike, dim: int) -> Float[Array, "dim dim"]:
    if checks.finite_array(name, value).ndim == 0:
        return checks.non_negative_scalar(name, value) * np.eye(dim)
    return checks.covariance(name, value, dim)
