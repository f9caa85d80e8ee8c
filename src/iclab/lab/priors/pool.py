"""A prior cut down to finitely many tasks."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.priors import conditioning
from iclab.lab.protocols import Inputs, Labels, Predictive, Prompts

# The posterior takes so few prompts at a time that it holds about this many predictions.
_PREDICTIONS = 2**20


class Pool(eqx.Module):
    """A few tasks, drawn once from a prior, of which each prompt takes one (Raventós et al.).

    The pool's posterior is exact, even where the whole prior's is unknown.

    Args:
        key: Draws the tasks, which are kept as `tasks`.
        prior: A `FunctionClass`, `MarkovChains`, or another prior with their methods
            `sample_tasks`, `sample_prompts` and `values`.
        size: The number of tasks.

    Examples:
        >>> from iclab.lab import LinearRegression
        >>> Pool(jax.random.key(0), LinearRegression(dim=3), size=16).tasks.shape
        (16, 3)
    """

    prior: Any
    tasks: Any

    def __init__(self, key: PRNGKeyArray, prior: Any, size: int) -> None:
        self.prior = validation.as_prior(prior)
        if not all(hasattr(self.prior, name) for name in ("sample_tasks", "sample_prompts")):
            raise InputError(
                f"a pool needs a prior whose tasks can be drawn apart from its prompts, unlike "
                f"{type(prior).__name__}: subclass lab.FunctionClass"
            )
        self.tasks = self.prior.sample_tasks(key, checks.count("size", size, least=1))

    @property
    def size(self) -> int:
        """The number of tasks."""
        return len(jax.tree.leaves(self.tasks)[0])

    @property
    def classes(self) -> int | None:
        """The prior's number of classes, if it has any."""
        return getattr(self.prior, "classes", None)

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts, each with a uniform choice of task.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts.
        """
        count, points = validation.sizes(count, points)
        task_key, prompt_key = jax.random.split(key)
        drawn: Prompts = self.prior.sample_prompts(prompt_key, self._pick(task_key, count), points)
        return drawn

    def sample_labels(self, key: PRNGKeyArray, xs: Float[Array, "count points dim"]) -> Prompts:
        """Label given inputs, for a pool of functions.

        Args:
            key: Draws the tasks and the noise.
            xs: The prompts' inputs.

        Returns:
            The prompts.
        """
        task_key, noise_key = jax.random.split(key)
        labelled: Prompts = self.prior.label(noise_key, self._pick(task_key, len(xs)), xs)
        return labelled

    def posterior(self, xs: Inputs, ys: Labels) -> Predictive | np.ndarray | None:
        """Weight each task by its likelihood. Time grows with `size`, and memory doesn't.

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            Each label's exact distribution, or None if the noise is neither additive nor a class's.
        """
        inputs, labels = validation.examples(xs, ys)
        if labels.ndim != 2:
            raise InputError(f"ys must have shape (count, points), but has {labels.shape}")
        if self.classes is None and not getattr(self.prior, "has_additive_noise", False):
            return None
        rows = max(1, min(len(labels), _PREDICTIONS // (self.size * labels.shape[1])))
        # The last batch is full too, and then cut, so that one shape is compiled.
        batches = np.resize(np.arange(len(labels)), (math.ceil(len(labels) / rows), rows))
        found = [self._posterior(inputs[batch], labels[batch]) for batch in batches]
        joined: Any = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(labels)], *found)
        return joined

    def _pick(self, key: PRNGKeyArray, count: int) -> Any:
        chosen = jax.random.randint(key, (count,), 0, self.size, jnp.int32)
        return jax.tree.map(lambda part: jnp.asarray(part)[chosen], self.tasks)

    def _posterior(self, xs: np.ndarray, ys: np.ndarray) -> Predictive | np.ndarray:
        def under(task: Any) -> Any:
            repeated = jax.tree.map(lambda at: jnp.broadcast_to(at, (len(xs), *at.shape)), task)
            return self.prior.values(repeated, jnp.asarray(xs))

        values = np.asarray(jax.vmap(under, out_axes=-1)(self.tasks), np.float64)
        weights = np.full(self.size, 1 / self.size)
        if self.classes is not None:
            validation.check_range("ys", ys, self.classes)
            return conditioning.mix_classes(weights, values, ys)
        noise_std = float(self.prior.noise_std)
        noise = conditioning.noise_floor(noise_std, np.mean(values**2, axis=-1, keepdims=True))
        log_density = conditioning.normal_log_density(ys[..., None], values, noise**2)
        return conditioning.mix_numbers(weights, Predictive(values, 0.0, noise_std**2, log_density))
