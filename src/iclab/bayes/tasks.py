"""`lab.FamilyMixture` in the paper's convention: `length` examples and a query, from k = 1."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab.priors import family_mixture
from iclab.lab.priors.families import Family, Forecast
from iclab.lab.priors.family_mixture import FamilyMixture

Inputs = family_mixture.InputSampler
Uniform = family_mixture.UniformInputs


class Prompts(NamedTuple):
    """Prompts with what made them. `lab.Prompts` holds the first three fields.

    Args:
        xs: The inputs.
        ys: Their noisy labels.
        values: The task's true values.
        family: The index of the task's family.
    """

    xs: Float[Array, "*batch length+1 dim"]
    ys: Float[Array, "*batch length+1"]
    values: Float[Array, "*batch length+1"]
    family: Int[Array, "*batch"]

    @property
    def shown(self) -> tuple[Float[Array, "*batch length+1 dim"], Float[Array, "*batch length"]]:
        """A predictor's arguments: every input, and every label but the last."""
        return self.xs, self.ys[..., :-1]


class Posterior(NamedTuple):
    """The posterior after each of k = 1, …, `length` examples.

    Args:
        mean: The mean of f at the next input.
        variance: Its variance.
        family: Each family's probability.
        within: Each family's own forecast, along a last axis.
    """

    mean: Float[Array, "*batch length"]
    variance: Float[Array, "*batch length"]
    family: Float[Array, "*batch length families"]
    within: Forecast


class Mixture(eqx.Module):
    """Draw a family by weight, f from the family, and examples y = f(x) + N(0, noise_std²).

    It is `lab.FamilyMixture`, with no entry for k = 0 and no label for the query.

    Args:
        families: The families.
        noise_std: The standard deviation of a label's noise, above zero.
        weights: The families' probabilities, up to a factor. The default is equal.
        inputs: ``inputs(key, points)`` draws independent inputs, by default uniform on [−1, 1].

    Examples:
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
        prior = FamilyMixture(families, noise_std, weights, inputs)
        self.families, self.noise_std = prior.families, prior.noise_std
        self.weights, self.inputs = prior.weights, prior.inputs

    def as_prior(self) -> FamilyMixture:
        """The same distribution as a prior of `iclab.lab`. A key gives both the same prompts."""
        prior = FamilyMixture(self.families, self.noise_std, inputs=self.inputs)
        # Scaling the weights to sum to one again could round them.
        same: FamilyMixture = eqx.tree_at(lambda mixture: mixture.weights, prior, self.weights)
        return same

    def replace(self, **changes: Any) -> "Mixture":
        """Shift the distribution.

        Args:
            **changes: New values for any of the constructor's arguments.

        Returns:
            The mixture with those changes.
        """
        return dataclasses.replace(self, **changes)

    def sample(self, key: PRNGKeyArray, length: int, prompts: int) -> Prompts:
        """Draw a batch of prompts.

        Args:
            key: Decides every draw.
            length: The number of examples in a prompt, which has one more input.
            prompts: The number of prompts.

        Returns:
            The prompts.
        """
        indices = jnp.arange(checks.count("prompts", prompts, least=1))
        return self.numbered(key, checks.count("length", length, least=1), indices)

    @eqx.filter_jit
    def numbered(self, key: PRNGKeyArray, length: int, indices: Int[Array, " batch"]) -> Prompts:
        """Draw some of an endless list of prompts. `sample` takes its first ones.

        Args:
            key: Defines the list.
            length: The number of examples in a prompt.
            indices: The prompts' places in the list.

        Returns:
            The prompts.
        """
        drawn, family = family_mixture.numbered(self.as_prior(), key, length + 1, indices)
        return Prompts(drawn.xs, drawn.ys, drawn.clean, family)

    def posterior(self, xs: ArrayLike, ys: ArrayLike) -> Posterior:
        """Compute the exact posterior, in time linear in the number of examples p.

        Args:
            xs: The p + 1 inputs, as rows. Leading axes hold a batch of prompts.
            ys: The first p labels.

        Returns:
            The posterior after each of k = 1, …, p examples.
        """
        return self._posterior(*check_prompts(xs, ys))

    def predict(self, xs: ArrayLike, ys: ArrayLike) -> Float[Array, "*batch length"]:
        """Predict as Bayes does, like `lab.bayes_predictor`.

        Args:
            xs: The p + 1 inputs, as rows. Leading axes hold a batch of prompts.
            ys: The first p labels.

        Returns:
            The posterior mean after each of k = 1, …, p examples.
        """
        return self.posterior(xs, ys).mean

    @eqx.filter_jit
    def _posterior(self, xs: Array, ys: Array) -> Posterior:
        if ys.ndim > 1:
            return jax.vmap(self._posterior)(xs, ys)
        within = family_mixture.forecasts(self.families, xs, ys, self.noise_std)
        return Posterior(*family_mixture.combine(self.weights, within), within)


def check_prompts(xs: ArrayLike, ys: ArrayLike) -> tuple[Array, Array]:
    """A predictor's arguments as arrays: finite, and with one more input than labels."""
    xs, ys = checks.finite_array("xs", xs), checks.finite_array("ys", ys)
    if not ys.ndim or not ys.shape[-1] or xs.shape[:-1] != (*ys.shape[:-1], ys.shape[-1] + 1):
        raise InputError(
            "for p ≥ 1 labels, ys must have shape (…, p) and xs shape (…, p + 1, dim), "
            f"but they have {ys.shape} and {xs.shape}"
        )
    return xs, ys
