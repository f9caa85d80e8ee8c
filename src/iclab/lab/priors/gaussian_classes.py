"""Classification in which each prompt draws two Gaussian classes (Chaudhry and Gadkari, 2026)."""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.priors import class_evidence
from iclab.lab.protocols import Inputs, Labels, Prompts

# Both classes' means and standard deviations.
Classes = tuple[Float[Array, "count 2 dim"], Float[Array, "count 2"]]


class GaussianClasses(eqx.Module):
    """A prior whose labels are fair coins, with x ~ N(means[y], stds[y]² I) for the label y.

    A subclass defines `sample_classes`. Here the inputs depend on the task, so these priors can't
    be pooled or shifted as a `FunctionClass` can.

    Args:
        dim: The dimension of an input.
    """

    dim: int = validation.size_field("dim", least=1)

    @property
    def classes(self) -> int:
        """The number of different labels, which is 2."""
        return 2

    @abc.abstractmethod
    def sample_classes(self, key: PRNGKeyArray, count: int) -> Classes:
        """Draw pairs of classes.

        Args:
            key: Decides the draws.
            count: The number of pairs.

        Returns:
            The means and the standard deviations of both classes in each pair.
        """

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts, each with classes of its own.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts.
        """
        return self.sample_with_classes(key, count=count, points=points)[0]

    def sample_with_classes(
        self, key: PRNGKeyArray, *, count: int, points: int, probability: ArrayLike = 0.5
    ) -> tuple[Prompts, Classes]:
        """Draw the prompts of `sample`, with the classes that only an oracle sees.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.
            probability: The probability of label 1: a number, or one for each prompt. A
                `posterior` assumes one half.

        Returns:
            The prompts, and their classes as from `sample_classes`.
        """
        count, points = validation.sizes(count, points)
        return _sample(self, key, label_probabilities("probability", probability, count), points)


@eqx.filter_jit
def _sample(
    prior: GaussianClasses, key: PRNGKeyArray, probabilities: Float[Array, " count"], points: int
) -> tuple[Prompts, Classes]:
    class_key, label_key, noise_key = jax.random.split(key, 3)
    means, stds = prior.sample_classes(class_key, len(probabilities))
    labels = gaussian.unit_uniform(label_key, (len(probabilities), points)) < probabilities[:, None]
    noise = gaussian.standard_normal(noise_key, (*labels.shape, prior.dim))
    zero, one = (means[:, y, None] + stds[:, y, None, None] * noise for y in (0, 1))
    return Prompts(jnp.where(labels[..., None], one, zero), labels.astype(jnp.int32)), (means, stds)


class ShiftedMeanClasses(GaussianClasses):
    """x ~ N(k ± μ, I), with μ uniform on the unit sphere and a shift k ~ N(0, shift_std² I).

    Args:
        dim: The dimension of an input.
        shift_std: The standard deviation of each coordinate of the shift.

    Examples:
        After the examples (1, 1) and (−1, 0), the input 0.5 probably has the label 1:

        >>> prior = ShiftedMeanClasses(dim=1, shift_std=0.0)
        >>> np.exp(prior.posterior([[[1.0], [-1.0], [0.5]]], [[1, 0, 0]])[0, 2]).round(2).tolist()
        [0.28, 0.72]
    """

    shift_std: float = eqx.field(default=3.0, static=True, converter=float)

    def __check_init__(self) -> None:
        checks.non_negative_scalar("shift_std", self.shift_std)

    def sample_classes(self, key: PRNGKeyArray, count: int) -> Classes:
        direction, shift = gaussian.standard_normal(key, (2, count, self.dim))
        direction /= jnp.linalg.norm(direction, axis=-1, keepdims=True)
        shift *= self.shift_std
        return jnp.stack([shift - direction, shift + direction], axis=1), jnp.ones((count, 2))

    def posterior(self, xs: Inputs, ys: Labels) -> Float[np.ndarray, "count points 2"]:
        """Integrate μ and k out, given each class's count and sum so far.

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            The exact log-probabilities of each label.
        """
        inputs, members = _inputs_and_members(xs, ys, self.dim)
        counts = _sum_of_earlier(members, axis=-2)
        sums = _sum_of_earlier(members[..., None] * inputs[..., None, :], axis=-3)
        logits = class_evidence.shifted_mean_logit(counts, sums, inputs, self.shift_std)
        return class_evidence.log_probabilities(logits)


class VarianceClasses(GaussianClasses):
    """x ~ N(0, σ_y² I), with σ₀ and σ₁ independent and uniform.

    Args:
        dim: The dimension of an input.
        low: The least standard deviation, which must be positive.
        high: The greatest.
    """

    low: float = eqx.field(default=0.5, static=True, converter=float)
    high: float = eqx.field(default=3.0, static=True, converter=float)

    def __check_init__(self) -> None:
        std_range(self.low, self.high)

    def sample_classes(self, key: PRNGKeyArray, count: int) -> Classes:
        stds = self.low + (self.high - self.low) * gaussian.unit_uniform(key, (count, 2))
        return jnp.zeros((count, 2, self.dim)), stds

    def posterior(self, xs: Inputs, ys: Labels) -> Float[np.ndarray, "count points 2"]:
        """Integrate σ₀ and σ₁ out, given each class's count and sum of squares so far.

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            The exact log-probabilities of each label.
        """
        inputs, members = _inputs_and_members(xs, ys, self.dim)
        counts = _sum_of_earlier(members, axis=-2)
        energies = _sum_of_earlier(members * (inputs**2).sum(-1, keepdims=True), axis=-2)
        logits = class_evidence.variance_logit(counts, energies, inputs, self.low, self.high)
        return class_evidence.log_probabilities(logits)


def label_probabilities(name: str, value: ArrayLike, count: int) -> Float[Array, " count"]:
    """Each prompt's probability of label 1, from itself or from one number for all."""
    probabilities = checks.finite_array(name, value)
    if probabilities.shape not in ((), (count,)):
        raise InputError(f"{name} must be a number or {count} numbers, not {probabilities.shape}")
    if (values := checks.known(value)) is not None and (abs(values - 0.5) > 0.5).any():
        raise InputError(f"{name} must lie between 0 and 1, as a probability does")
    return jnp.broadcast_to(probabilities, (count,))


def std_range(low: float, high: float) -> tuple[float, float]:
    """The ends of a prior on a standard deviation, which must have 0 < low < high."""
    if not 0 < low < high < math.inf:
        raise InputError(f"the prior needs 0 < low < high, but got low = {low}, high = {high}")
    return float(low), float(high)


def _inputs_and_members(xs: Inputs, ys: Labels, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The checked inputs in float64, and their labels one-hot."""
    inputs, labels = validation.examples(xs, ys)
    if inputs.shape != (*labels.shape, dim):
        raise InputError(f"the inputs must have dimension {dim}, but xs has shape {inputs.shape}")
    validation.check_range("ys", labels, 2)
    return inputs.astype(np.float64), np.eye(2)[labels]


def _sum_of_earlier(terms: np.ndarray, axis: int) -> np.ndarray:
    """Entry k sums the k terms before it. Subtracting term k would let its rounding show."""
    return np.insert(np.delete(terms, -1, axis).cumsum(axis), 0, 0.0, axis)
