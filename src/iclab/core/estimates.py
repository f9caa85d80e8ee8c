"""Monte Carlo estimates that carry their standard errors."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, devices
from iclab.core.errors import InputError

# A count, a mean, and a sum of squares about that mean.
_Moments = tuple[Array, Array, Array]


class Estimate(NamedTuple):
    """A sample mean and its standard error.

    Args:
        mean: The sample mean, a scalar or an array.
        stderr: Its standard error, of the same shape.

    Examples:
        >>> f"{Estimate.of([1.0, 2.0, 3.0]):.2f}"
        '2.00 ± 0.58'
    """

    mean: Any
    stderr: Any

    @classmethod
    def of(cls, samples: Any, axis: int = 0) -> "Estimate":
        """Estimate a mean from independent samples.

        Args:
            samples: Two or more samples. For a paired comparison, pass their differences.
            axis: The axis along which the samples lie.

        Returns:
            The mean and its standard error, in float64 and without that axis.
        """
        values = np.asarray(samples, dtype=np.float64)
        size = values.shape[axis]
        if size < 2:
            raise InputError(f"a standard error needs at least 2 samples, but got {size}")
        return cls(values.mean(axis), values.std(axis, ddof=1) / math.sqrt(size))

    def at(self, index: Any) -> "Estimate":
        """Select from an array of estimates.

        Args:
            index: An index or a slice, as NumPy takes it. One that is out of range is refused.

        Returns:
            The means and standard errors at that index.
        """
        checks.index("index", index, np.shape(self.mean))
        return Estimate(self.mean[index], self.stderr[index])

    def z_score(self, expected: ArrayLike) -> Float[np.ndarray, "..."]:
        """Measure the distance from an expected value in standard errors.

        Args:
            expected: The value to compare with, a scalar or one for each entry.

        Returns:
            How many standard errors each mean lies above it. An exact match gives zero, even where
            the standard error is zero.
        """
        difference = np.asarray(self.mean) - np.asarray(expected)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(difference == 0, 0.0, difference / np.asarray(self.stderr))

    def agrees_with(self, expected: "ArrayLike | Estimate", within: float = 4.0) -> bool:
        """Check the estimate against a value, or against another estimate.

        Args:
            expected: A value, or an independent estimate, whose standard error then counts too.
            within: How many standard errors apart the two may be.

        Returns:
            Whether every entry is that close.

        Examples:
            >>> Estimate(mean=1.3, stderr=0.1).agrees_with(1.0)
            True
            >>> Estimate(mean=1.3, stderr=0.1).agrees_with(1.0, within=2)
            False
        """
        if isinstance(expected, Estimate):
            combined = Estimate(self.mean, np.hypot(self.stderr, expected.stderr))
            return combined.agrees_with(expected.mean, within)
        return bool(np.all(np.abs(self.z_score(expected)) <= within))

    def __format__(self, spec: str) -> str:
        if np.ndim(self.mean):
            return f"[{', '.join(format(self.at(i), spec) for i in range(len(self.mean)))}]"
        mean, stderr, spec = float(self.mean), float(self.stderr), spec or ".3g"
        # Add decimals until the standard error shows, so that it never reads as zero.
        if (fixed := re.fullmatch(r"(.*)\.(\d+)f", spec)) and 0 < stderr < math.inf:
            spec = f"{fixed[1]}.{max(int(fixed[2]), math.ceil(-math.log10(2 * stderr)))}f"
        return f"{mean:{spec}} ± {format(stderr, spec).lstrip('+ ')}"


def of_batches(batches: Iterable[np.ndarray]) -> Estimate:
    """Estimate a mean from batches of samples, holding one batch at a time.

    Args:
        batches: Arrays with a sample in each row. They may differ in their numbers of rows.

    Returns:
        What `Estimate.of` gives for all the rows together.
    """
    seen, mean, squares = 0, np.zeros(()), np.zeros(())
    for batch in batches:
        values = np.asarray(batch, dtype=np.float64)
        share, step = len(values) / (seen + len(values)), values.mean(0) - mean
        squares = squares + len(values) * values.var(0) + seen * share * step**2
        seen, mean = seen + len(values), mean + share * step
    return Estimate(mean, np.sqrt(squares / (checks.count("samples", seen, 2) * (seen - 1))))


def monte_carlo(
    key: PRNGKeyArray,
    draw: Callable[[PRNGKeyArray, int], Float[Array, "batch *shape"]],
    samples: int,
    batch_size: int = 4096,
) -> Estimate:
    """Average independent draws, in memory that doesn't depend on their number.

    Batches are merged by their means and centred sums of squares, which stay accurate in float32
    where raw sums would not. They are divided among the local devices, and their draws don't depend
    on how many devices there are.

    Args:
        key: The random key. Each batch gets a key derived from it.
        draw: A function ``draw(key, size)`` that returns `size` draws along its first axis. JAX
            must be able to trace it.
        samples: The number of draws, at least 2.
        batch_size: The most draws that a device holds at a time.

    Returns:
        The mean and its standard error, each with the shape of one draw.

    Examples:
        >>> def draw(key, size):
        ...     return jax.random.uniform(key, (size,))
        >>> monte_carlo(jax.random.key(0), draw, samples=1000).agrees_with(0.5)
        True
    """
    samples = checks.count("samples", samples, least=2)
    batches = math.ceil(samples / checks.count("batch_size", batch_size, least=1))
    size = math.ceil(samples / batches)
    # The first `full` batches count whole, and the others leave out their last draw.
    full = samples - batches * (size - 1)

    def batch(index: Array) -> _Moments:
        values = jnp.moveaxis(draw(jax.random.fold_in(key, index), size), 0, -1).astype(float)
        taken = jnp.where(index < full, size, size - 1)
        counted = jnp.broadcast_to(jnp.arange(size) < taken, values.shape)
        mean = jnp.mean(values, axis=-1, where=counted)
        return taken, mean, jnp.sum((values - mean[..., None]) ** 2, axis=-1, where=counted)

    places = devices.available()[:batches]
    zeros = jnp.zeros(jax.eval_shape(lambda k: draw(k, size), key).shape[1:])

    def batches_from(first: Any) -> _Moments:
        def add(turn: Array, so_far: _Moments) -> _Moments:
            return _merged(so_far, batch(first + turn * len(places)))

        turns = (batches - first + len(places) - 1) // len(places)
        return jax.lax.fori_loop(0, turns, add, (jnp.zeros(()), zeros, zeros))

    _, mean, squares = batches_from(0) if len(places) == 1 else _on_each(places, batches_from)
    return Estimate(mean, jnp.sqrt(squares / float(samples * (samples - 1))))


def _merged(first: _Moments, second: _Moments) -> _Moments:
    (seen, mean, squares), (taken, other_mean, other_squares) = first, second
    share, step = taken / (seen + taken), other_mean - mean
    return seen + taken, mean + share * step, squares + other_squares + seen * share * step**2


def _on_each(places: list[jax.Device], moments: Callable[[Array], _Moments]) -> _Moments:
    """The merger of ``moments(i)``, computed on device i."""

    def merge_all() -> _Moments:
        count, mean, squares = moments(jax.lax.axis_index("device"))
        total = jax.lax.psum(count, "device")
        overall = jax.lax.psum(count / total * mean, "device")
        return total, overall, jax.lax.psum(squares + count * (mean - overall) ** 2, "device")

    mesh = Mesh(np.array(places), "device")
    merged: _Moments = jax.shard_map(
        merge_all, mesh=mesh, in_specs=(), out_specs=PartitionSpec(), check_vma=False
    )()
    return merged
