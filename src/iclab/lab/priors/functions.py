"""Regression on a class of functions: draw a task, draw inputs, and add Gaussian noise."""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.protocols import Prompts


class FunctionClass(eqx.Module):
    """A prior with y = f(x) + N(0, noise_std²), and a new f for each prompt.

    A subclass defines `sample_tasks` and `values`. It then works in a `Pool`, and can be
    `Shifted`. The inputs are standard normal unless it defines `sample_inputs` too.

    Args:
        dim: The dimension of an input.
        noise_std: The standard deviation of a label's noise.

    Examples:
        >>> class Constants(FunctionClass):
        ...     def sample_tasks(self, key, count):
        ...         return jax.random.normal(key, (count, 1))
        ...     def values(self, tasks, xs):
        ...         return jnp.broadcast_to(tasks, xs.shape[:2])
        >>> Constants(dim=1, noise_std=0.1).sample(jax.random.key(0), count=8, points=5).ys.shape
        (8, 5)
    """

    dim: int = validation.size_field("dim", least=1)
    noise_std: Any = 0.0

    def __check_init__(self) -> None:
        checks.non_negative_scalar("noise_std", self.noise_std)

    @abc.abstractmethod
    def sample_tasks(self, key: PRNGKeyArray, count: int) -> Any:
        """Draw the parameters of functions.

        Args:
            key: Decides the draws.
            count: The number of tasks.

        Returns:
            An array, or a tree of arrays, whose first axis runs over the tasks.
        """

    @abc.abstractmethod
    def values(
        self, tasks: Any, xs: Float[Array, "count points dim"]
    ) -> Float[Array, "count points"]:
        """Evaluate each task's function.

        Args:
            tasks: One task for each prompt, as from `sample_tasks`.
            xs: The prompts' inputs.

        Returns:
            The labels without noise.
        """

    def sample_inputs(
        self, key: PRNGKeyArray, count: int, points: int
    ) -> Float[Array, "count points dim"]:
        """Draw inputs, which don't depend on the task.

        Args:
            key: Decides the draws.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The inputs.
        """
        return gaussian.standard_normal(key, (count, points, self.dim))

    def label(self, key: PRNGKeyArray, tasks: Any, xs: Float[Array, "count points dim"]) -> Prompts:
        """Label given inputs by given tasks.

        Args:
            key: Draws the noise.
            tasks: One task for each prompt.
            xs: The prompts' inputs.

        Returns:
            The prompts.
        """
        return with_noise(key, xs, self.values(tasks, xs), self.noise_std)

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts, each with a task of its own.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts, with their `clean` labels.
        """
        count, points = validation.sizes(count, points)
        task_key, input_key, noise_key = jax.random.split(key, 3)
        xs = self.sample_inputs(input_key, count, points)
        return self.label(noise_key, self.sample_tasks(task_key, count), xs)

    def sample_prompts(self, key: PRNGKeyArray, tasks: Any, points: int) -> Prompts:
        """Draw one prompt for each of the given tasks.

        Args:
            key: Draws the inputs and the noise.
            tasks: The tasks, as from `sample_tasks`.
            points: The number of inputs in a prompt.

        Returns:
            The prompts.
        """
        input_key, noise_key = jax.random.split(key)
        count = len(jax.tree.leaves(tasks)[0])
        return self.label(noise_key, tasks, self.sample_inputs(input_key, count, points))

    def sample_labels(self, key: PRNGKeyArray, xs: Float[Array, "count points dim"]) -> Prompts:
        """Label given inputs, with a new task for each prompt.

        Args:
            key: Draws the tasks and the noise.
            xs: The prompts' inputs.

        Returns:
            The prompts.
        """
        task_key, noise_key = jax.random.split(key)
        return self.label(noise_key, self.sample_tasks(task_key, len(xs)), xs)

    @property
    def has_additive_noise(self) -> bool:
        """Whether a label is `values` plus Gaussian noise, as a `Pool`'s posterior assumes."""
        return type(self).label is FunctionClass.label

    def replace(self, **changes: Any) -> Self:
        """Change some settings, which is a distribution shift.

        Args:
            **changes: New values for arguments of the constructor.

        Returns:
            The changed copy.
        """
        return dataclasses.replace(self, **changes)


def with_noise(key: PRNGKeyArray, xs: Array, clean: Array, noise_std: Any) -> Prompts:
    """Prompts whose labels are `clean` plus Gaussian noise."""
    return Prompts(xs, clean + noise_std * gaussian.standard_normal(key, clean.shape), clean)


def linear_values(weights: Float[Array, "count dim"], xs: Array) -> Float[Array, "count points"]:
    """w·x, as a sum: tiny batched products of matrices are slow, and TF32 on a GPU."""
    return jnp.sum(xs * weights[:, None, :], axis=-1)


def relu_values(
    first: Float[Array, "count hidden dim"], second: Float[Array, "count hidden"], xs: Array
) -> Float[Array, "count points"]:
    """v·relu(Ux), for a first layer U and a second layer v."""
    return linear_values(second, jax.nn.relu(jnp.sum(first[:, None] * xs[:, :, None], axis=-1)))


class SparseRegression(FunctionClass):
    """Linear regression in which all but a few weights are zero (Garg et al., 2022).

    Args:
        dim: The dimension of an input, which is standard normal.
        noise_std: The standard deviation of a label's noise.
        nonzero: How many weights are standard normal. Their places are uniform.
    """

    nonzero: int = validation.size_field("nonzero", least=1, default=2)

    def __check_init__(self) -> None:
        if self.nonzero > self.dim:
            raise InputError(f"nonzero must be at most dim = {self.dim}, but got {self.nonzero}")

    def sample_tasks(self, key: PRNGKeyArray, count: int) -> Float[Array, "count dim"]:
        weight_key, place_key = jax.random.split(key)
        order = jnp.argsort(gaussian.unit_uniform(place_key, (count, self.dim)), axis=1)
        weights = gaussian.standard_normal(weight_key, (count, self.dim))
        return jnp.where(order < self.nonzero, weights, 0.0)

    def values(self, tasks: Array, xs: Array) -> Float[Array, "count points"]:
        return linear_values(tasks, xs)


class ReluRegression(FunctionClass):
    """Random two-layer networks, f(x) = v·relu(Ux) (Garg et al., 2022).

    U is standard normal and v has the variance 2 / hidden, so f has the mean square `dim`.

    Args:
        dim: The dimension of an input, which is standard normal.
        noise_std: The standard deviation of a label's noise.
        hidden: The number of hidden units.
    """

    hidden: int = validation.size_field("hidden", least=1, default=16)

    def sample_tasks(self, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
        draws = gaussian.standard_normal(key, (count, self.hidden, self.dim + 1))
        return draws[..., :-1], (2 / self.hidden) ** 0.5 * draws[..., -1]

    def values(self, tasks: tuple[Array, Array], xs: Array) -> Float[Array, "count points"]:
        return relu_values(*tasks, xs)
