"""The two tasks. An episode draws a pair of Gaussian classes, labelled examples and a query."""

import abc
import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError


class Episodes(NamedTuple):
    """A learner sees `xs`, `ys` and `query`, and guesses `label`.

    `means` and `stds` are the two classes, N(means[y], stds[y]² I), which only an oracle sees.
    """

    xs: Float[Array, "*batch examples dim"]
    ys: Float[Array, "*batch examples"]
    query: Float[Array, "*batch dim"]
    label: Bool[Array, "*batch"]
    means: Float[Array, "*batch 2 dim"]
    stds: Float[Array, "*batch 2"]

    def at(self, index: int | slice) -> "Episodes":
        """One episode, or a slice of them."""
        checks.index("index", index, jnp.shape(self.xs))
        return Episodes(*(field[index] for field in self))

    def moved(self, by: Float[Array, "*batch dim"]) -> "Episodes":
        """The same episodes, with all the points and means of each moved by one vector."""
        xs, means = (rows + by[..., None, :] for rows in (self.xs, self.means))
        return self._replace(xs=xs, query=self.query + by, means=means)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """A law of episodes. A task of your own is a frozen dataclass that defines `classes`."""

    dim: int = 16
    examples: int = 32

    def __post_init__(self) -> None:
        for name in ("dim", "examples"):
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least=1))

    @abc.abstractmethod
    def classes(
        self, key: PRNGKeyArray, count: int
    ) -> tuple[Float[Array, "count 2 dim"], Float[Array, "count 2"]]:
        """The means and standard deviations of both classes, for `count` episodes."""

    def sample(self, key: PRNGKeyArray, count: int, prior: ArrayLike = 0.5) -> Episodes:
        """Independent episodes. `prior` is the chance of label 1: a number, or one per episode."""
        # Compiled samplers are told apart by their tasks' fields, so no other setting may hide.
        if hidden := vars(self).keys() - {field.name for field in dataclasses.fields(self)}:
            raise InputError(f"a task's settings must be dataclass fields, unlike {min(hidden)!r}")
        count = checks.count("count", count, least=1)
        chance = checks.finite_array("prior", prior)
        if chance.shape not in ((), (count,)):
            raise InputError(f"prior must be a number or {count} numbers, not {chance.shape}")
        if (values := checks.known(prior)) is not None and (abs(values - 0.5) > 0.5).any():
            raise InputError("prior is a probability, and must lie between 0 and 1")
        return _sample(self, key, count, jnp.broadcast_to(chance, (count,)))


@functools.partial(jax.jit, static_argnames=("task", "count"))
def _sample(task: Task, key: PRNGKeyArray, count: int, prior: Float[Array, " count"]) -> Episodes:
    class_key, label_key, noise_key = jax.random.split(key, 3)
    means, stds = task.classes(class_key, count)
    labels = unit_uniform(label_key, (count, task.examples + 1)) < prior[:, None]
    noise = gaussian.standard_normal(noise_key, (*labels.shape, task.dim))
    zero, one = (means[:, y, None] + stds[:, y, None, None] * noise for y in (0, 1))
    points = jnp.where(labels[..., None], one, zero)
    ys = labels[:, :-1].astype(float)
    return Episodes(points[:, :-1], ys, points[:, -1], labels[:, -1], means, stds)


def unit_uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Draws from [0, 1): flat and in float32, like `gaussian.standard_normal`."""
    return jax.random.uniform(key, (math.prod(shape),), jnp.float32).reshape(shape).astype(float)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShiftedMean(Task):
    """Task A: x ~ N(k ± μ, I), with μ uniform on the unit sphere and k ~ N(0, shift_std² I).

    >>> ShiftedMean().sample(jax.random.key(0), 5).xs.shape
    (5, 32, 16)
    """

    shift_std: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.non_negative_scalar("shift_std", self.shift_std)
        object.__setattr__(self, "shift_std", float(self.shift_std))

    def classes(self, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
        """Means k − μ and k + μ, and standard deviations of one."""
        direction, shift = gaussian.standard_normal(key, (2, count, self.dim))
        direction /= jnp.linalg.norm(direction, axis=-1, keepdims=True)
        shift *= self.shift_std
        return jnp.stack([shift - direction, shift + direction], axis=1), jnp.ones((count, 2))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variance(Task):
    """Task B: x ~ N(0, σ_y² I), with σ₀ and σ₁ independent and uniform between `low` and `high`."""

    low: float = 0.5
    high: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in zip(("low", "high"), std_range(self.low, self.high), strict=True):
            object.__setattr__(self, name, value)

    def classes(self, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
        """Means of zero, and the standard deviations σ₀ and σ₁."""
        stds = self.low + (self.high - self.low) * unit_uniform(key, (count, 2))
        return jnp.zeros((count, 2, self.dim)), stds


def std_range(low: float, high: float) -> tuple[float, float]:
    """The ends of a prior on a standard deviation, which must have 0 < low < high."""
    if not 0 < low < high < math.inf:
        raise InputError(f"the prior needs 0 < low < high, but got low = {low}, high = {high}")
    return float(low), float(high)
