"""The two tasks. An episode draws a pair of Gaussian classes, labelled examples and a query."""

import abc
import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from iclab import lab
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.gaussian import unit_uniform as unit_uniform
from iclab.lab.priors.gaussian_classes import Classes, label_probabilities, std_range


class Episodes(NamedTuple):
    """Prompts with their last point set apart. A learner sees `xs`, `ys` and `query`.

    Only an oracle sees the two classes, N(means[y], stds[y]² I).

    Args:
        xs: The examples' inputs.
        ys: Their labels, 0 or 1, as floats.
        query: The input to classify.
        label: Whether the query's label is 1.
        means: The two classes' means.
        stds: Their standard deviations.
    """

    xs: Float[Array, "*batch examples dim"]
    ys: Float[Array, "*batch examples"]
    query: Float[Array, "*batch dim"]
    label: Bool[Array, "*batch"]
    means: Float[Array, "*batch 2 dim"]
    stds: Float[Array, "*batch 2"]

    def at(self, index: int | slice) -> "Episodes":
        """Select from the episodes.

        Args:
            index: An index or a slice. An index that is out of range is refused.

        Returns:
            That episode, or those.
        """
        checks.index("index", index, jnp.shape(self.xs))
        return Episodes(*(field[index] for field in self))

    def moved(self, by: Float[Array, "*batch dim"]) -> "Episodes":
        """Move all the points and means of each episode by one vector.

        Args:
            by: One vector for each episode.

        Returns:
            The moved episodes.
        """
        xs, means = (rows + by[..., None, :] for rows in (self.xs, self.means))
        return self._replace(xs=xs, query=self.query + by, means=means)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """A distribution of episodes: a `lab.GaussianClasses`, with a number of examples.

    A task of your own is a frozen dataclass that defines `classes`.

    Args:
        dim: The dimension of an input.
        examples: The number of labelled examples before the query.
    """

    dim: int = 16
    examples: int = 32

    def __post_init__(self) -> None:
        for name in ("dim", "examples"):
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least=1))

    @abc.abstractmethod
    def classes(self, key: PRNGKeyArray, count: int) -> Classes:
        """Draw pairs of classes.

        Args:
            key: Decides the draws.
            count: The number of episodes.

        Returns:
            The means and the standard deviations of both classes, for each episode.
        """

    def sample(self, key: PRNGKeyArray, count: int, prior: ArrayLike = 0.5) -> Episodes:
        """Draw independent episodes.

        Args:
            key: Decides every draw.
            count: The number of episodes.
            prior: The probability of label 1: a number, or one for each episode.

        Returns:
            The episodes.
        """
        count = checks.count("count", count, least=1)
        return _episodes(
            _TaskClasses(self.dim, self), key, label_probabilities("prior", prior, count)
        )

    def as_prior(self) -> lab.GaussianClasses:
        """The lab's prior with these `classes`. With ``points=examples + 1`` it draws the same."""
        return _TaskClasses(self.dim, self)


class _TaskClasses(lab.GaussianClasses):
    task: Task = eqx.field(static=True)  # type: ignore[misc]

    def __check_init__(self) -> None:
        # Compiled samplers are told apart by their tasks' fields, so no other setting may hide.
        fields = {field.name for field in dataclasses.fields(self.task)}
        if hidden := vars(self.task).keys() - fields:
            raise InputError(f"a task's settings must be dataclass fields, unlike {min(hidden)!r}")

    def sample_classes(self, key: PRNGKeyArray, count: int) -> Classes:
        return self.task.classes(key, count)


@jax.jit
def _episodes(prior: _TaskClasses, key: PRNGKeyArray, probabilities: Array) -> Episodes:
    (xs, ys), classes = prior.sample_with_classes(
        key, count=len(probabilities), points=prior.task.examples + 1, probability=probabilities
    )
    return Episodes(xs[:, :-1], ys[:, :-1].astype(float), xs[:, -1], ys[:, -1] == 1, *classes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShiftedMean(Task):
    """Task A: x ~ N(k ± μ, I), with μ uniform on the unit sphere and k ~ N(0, shift_std² I).

    In the lab it is `lab.ShiftedMeanClasses`.

    Args:
        dim: The dimension of an input.
        examples: The number of labelled examples before the query.
        shift_std: The standard deviation of each coordinate of the shift k.

    Examples:
        >>> ShiftedMean().sample(jax.random.key(0), 5).xs.shape
        (5, 32, 16)
    """

    shift_std: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.non_negative_scalar("shift_std", self.shift_std)
        object.__setattr__(self, "shift_std", float(self.shift_std))

    def classes(self, key: PRNGKeyArray, count: int) -> Classes:
        return lab.ShiftedMeanClasses(self.dim, self.shift_std).sample_classes(key, count)

    def as_prior(self) -> lab.GaussianClasses:
        # The exact posterior doesn't hold for a subclass that draws other classes.
        if type(self).classes is not ShiftedMean.classes:
            return super().as_prior()
        return lab.ShiftedMeanClasses(self.dim, self.shift_std)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variance(Task):
    """Task B: x ~ N(0, σ_y² I), with σ₀ and σ₁ independent and uniform.

    In the lab it is `lab.VarianceClasses`.

    Args:
        dim: The dimension of an input.
        examples: The number of labelled examples before the query.
        low: The least standard deviation, which must be positive.
        high: The greatest.
    """

    low: float = 0.5
    high: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in zip(("low", "high"), std_range(self.low, self.high), strict=True):
            object.__setattr__(self, name, value)

    def classes(self, key: PRNGKeyArray, count: int) -> Classes:
        return lab.VarianceClasses(self.dim, self.low, self.high).sample_classes(key, count)

    def as_prior(self) -> lab.GaussianClasses:
        if type(self).classes is not Variance.classes:
            return super().as_prior()
        return lab.VarianceClasses(self.dim, self.low, self.high)
