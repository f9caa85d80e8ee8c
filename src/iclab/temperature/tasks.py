"""The law of a linear-regression prompt."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.core.precision import full_precision


class Prompt(NamedTuple):
    """What a predictor sees: labelled examples, and a query. A batch has one more leading axis."""

    xs: Float[Array, "*batch examples dim"]
    ys: Float[Array, "*batch examples"]
    query: Float[Array, "*batch dim"]


class Regression(eqx.Module):
    """Inputs x ~ N(mean_x, cov_x), a task w ~ N(mean_w, cov_w), and y = w·x + N(0, noise_std²).

    Each prompt has its own task. The covariances may be singular.
    """

    mean_x: Float[Array, " dim"]
    cov_x: Float[Array, "dim dim"]
    mean_w: Float[Array, " dim"]
    cov_w: Float[Array, "dim dim"]
    noise_std: Float[Array, ""]

    def __init__(
        self,
        mean_x: ArrayLike,
        cov_x: ArrayLike,
        mean_w: ArrayLike,
        cov_w: ArrayLike,
        noise_std: ArrayLike,
    ) -> None:
        self.mean_x = checks.finite_array("mean_x", mean_x)
        if self.mean_x.ndim != 1 or not self.mean_x.size:
            raise InputError(f"mean_x must be a vector, but has shape {self.mean_x.shape}")
        dim = len(self.mean_x)
        self.cov_x = checks.covariance("cov_x", cov_x, dim)
        self.mean_w = checks.finite_array("mean_w", mean_w, (dim,))
        self.cov_w = checks.covariance("cov_w", cov_w, dim)
        self.noise_std = checks.non_negative_scalar("noise_std", noise_std)

    @classmethod
    def isotropic(
        cls,
        dim: int,
        input_var: ArrayLike = 1.0,
        task_var: ArrayLike = 1.0,
        noise_std: ArrayLike = 0.1,
    ) -> "Regression":
        """Inputs N(0, input_var · I) and tasks N(0, task_var · I)."""
        dim = checks.count("dim", dim, least=1)
        cov_x = checks.non_negative_scalar("input_var", input_var) * np.eye(dim)
        cov_w = checks.non_negative_scalar("task_var", task_var) * np.eye(dim)
        return cls(np.zeros(dim), cov_x, np.zeros(dim), cov_w, noise_std)

    def replace(self, **changes: Any) -> "Regression":
        """The law with some fields changed: a distribution shift."""
        return dataclasses.replace(self, **changes)

    @property
    def dim(self) -> int:
        """The dimension d of the inputs."""
        return self.mean_x.shape[-1]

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
        return (self.second_moment_x * self.second_moment_w).sum() + self.noise_std**2

    @full_precision
    def sample(
        self, key: PRNGKeyArray, length: int, prompts: int
    ) -> tuple[Prompt, Float[Array, " prompts"]]:
        """A batch of prompts, and their queries' noisy labels. `length` counts the query."""
        shape = (checks.count("prompts", prompts, least=1), checks.count("length", length, least=2))
        return self._sample(key, shape, *map(gaussian.square_root, (self.cov_x, self.cov_w)))

    @eqx.filter_jit
    def _sample(
        self, key: PRNGKeyArray, shape: tuple[int, int], root_x: Array, root_w: Array
    ) -> tuple[Prompt, Array]:
        task_key, input_key, noise_key = jax.random.split(key, 3)
        tasks = gaussian.sample(task_key, self.mean_w, root_w, shape[:1])
        xs = gaussian.sample(input_key, self.mean_x, root_x, shape)
        noise = self.noise_std * gaussian.standard_normal(noise_key, shape)
        ys = jnp.einsum("pld,pd->pl", xs, tasks) + noise
        return Prompt(xs[:, :-1], ys[:, :-1], xs[:, -1]), ys[:, -1]


def check_length(length: Any) -> Float[Array, ""]:
    """The prompt length as a number for a formula, in which it may be traced."""
    if checks.known(length) is not None:
        checks.count("length", length, least=2)
    return checks.finite_array("length", length, ())
