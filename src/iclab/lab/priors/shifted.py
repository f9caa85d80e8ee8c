"""A prior under distribution shift."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.priors.mixture import posterior_of
from iclab.lab.priors.pool import Pool
from iclab.lab.protocols import Inputs, Labels, Predictive, Prompts


class Shifted(eqx.Module):
    """The same tasks, asked about at other inputs, or with their labels scaled.

    An input x becomes ``input_scale * x + input_shift`` before it is labelled. The posterior is
    known if the prior's is. To change the noise or the tasks, use the prior's own `replace`.
    For one key, all shifted copies of a prior draw the same tasks, noise and unmoved inputs.

    Args:
        prior: A prior with numerical labels. To move its inputs it needs the methods
            `sample_inputs` and `sample_labels`, as every `FunctionClass` has, or to be a `Pool` of
            one. To shift a `Mixture`'s inputs, shift each of its priors.
        input_scale: Multiplies the inputs: one number, or one for each coordinate.
        input_shift: Is then added to them, likewise.
        label_scale: Multiplies the labels, with their noise.

    Examples:
        >>> from iclab.lab import LinearRegression
        >>> wider = Shifted(LinearRegression(dim=2), input_scale=3.0)
        >>> round(float(wider.sample(jax.random.key(0), count=500, points=8).xs.std()))
        3
    """

    prior: Any
    input_scale: Array
    input_shift: Array
    label_scale: Float[Array, ""]

    def __init__(
        self,
        prior: Any,
        *,
        input_scale: ArrayLike = 1.0,
        input_shift: ArrayLike = 0.0,
        label_scale: ArrayLike = 1.0,
    ) -> None:
        self.prior = validation.as_prior(prior)
        xs, ys = validation.draw(self.prior, jax.random.key(0), 8, 4)
        if validation.is_discrete(ys):
            raise InputError("only a prior with numerical labels can be shifted")
        self.input_scale = validation.by_coordinate("input_scale", input_scale, xs.shape[-1])
        self.input_shift = validation.by_coordinate("input_shift", input_shift, xs.shape[-1])
        self.label_scale = checks.finite_array("label_scale", label_scale, ())
        if self.label_scale == 0:
            raise InputError("label_scale must not be zero")
        moves = np.any(self.input_scale != 1) or np.any(self.input_shift != 0)
        if moves and not self._can_move:
            raise InputError(
                f"{type(prior).__name__} can't label other inputs than its own: give it the "
                "methods sample_inputs and sample_labels, or subclass lab.FunctionClass"
            )

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts.
        """
        count, points = validation.sizes(count, points)
        if not self._can_move:
            return self._scaled(validation.draw(self.prior, key, count, points))
        input_key, label_key = jax.random.split(key)
        return self.sample_labels(label_key, self.sample_inputs(input_key, count, points))

    def sample_inputs(
        self, key: PRNGKeyArray, count: int, points: int
    ) -> Float[Array, "count points dim"]:
        """Draw the prior's inputs, and move them.

        Args:
            key: Decides the draws.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The inputs.
        """
        if not self._can_move:
            return jnp.asarray(validation.draw(self.prior, key, count, points).xs)
        xs: Array = self._source.sample_inputs(key, count, points)
        return self.input_scale[None, None] * xs + self.input_shift[None, None]

    def sample_labels(self, key: PRNGKeyArray, xs: Float[Array, "count points dim"]) -> Prompts:
        """Label given inputs as the prior does, and scale the labels.

        Args:
            key: Draws the tasks and the noise.
            xs: The prompts' inputs.

        Returns:
            The prompts.
        """
        return self._scaled(self.prior.sample_labels(key, xs))

    def posterior(self, xs: Inputs, ys: Labels) -> Predictive | None:
        """Scale the prior's posterior, which holds at any inputs.

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            Each label's exact distribution, or None if the prior doesn't know it.
        """
        (inputs, labels), scale = validation.examples(xs, ys), float(self.label_scale)
        if (found := posterior_of(self.prior, inputs, labels / scale)) is None:
            return None
        density = None if found.log_density is None else found.log_density - np.log(abs(scale))
        variances = scale**2 * found.variance, scale**2 * found.noise_variance
        return Predictive(scale * found.mean, *variances, density)

    @property
    def _source(self) -> Any:
        return self.prior.prior if isinstance(self.prior, Pool) else self.prior

    @property
    def _can_move(self) -> bool:
        source = self._source
        if isinstance(source, Shifted):
            return source._can_move
        return hasattr(source, "sample_inputs") and hasattr(self.prior, "sample_labels")

    def _scaled(self, prompts: Prompts) -> Prompts:
        clean = None if prompts.clean is None else self.label_scale * prompts.clean
        return Prompts(prompts.xs, self.label_scale * prompts.ys, clean)
