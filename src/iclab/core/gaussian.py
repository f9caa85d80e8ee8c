"""Gaussian vectors: sampling, Isserlis' theorem, and moments of quadratic functions."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core.errors import InputError
from iclab.core.precision import full_precision

Pairing = tuple[tuple[int, int], ...]
# `chi_square` refuses a proposal at most one time in 20, so all six about one time in 10⁸.
_PROPOSALS = 6
NORMALS_PER_CHI_SQUARE = 2 * _PROPOSALS


@full_precision
@jax.jit
def square_root(cov: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """The symmetric square root, which unlike a Cholesky factor exists for a singular matrix."""
    values, vectors = jnp.linalg.eigh(cov)
    # A zero eigenvalue comes back as rounding error, whose root is no longer small.
    values = jnp.where(values > 4 * jnp.finfo(values.dtype).eps * values[-1], values, 0.0)
    return (vectors * jnp.sqrt(values)[None, :]) @ vectors.T


def standard_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Standard normal draws, the same ones whether or not 64-bit floats are switched on."""
    # Flat and in float32, since XLA compiles that many times faster for a CPU.
    return jax.random.normal(key, (math.prod(shape),), jnp.float32).reshape(shape).astype(float)


@full_precision
def sample(
    key: PRNGKeyArray,
    mean: Float[Array, " dim"],
    root: Float[Array, "dim dim"],
    shape: tuple[int, ...],
) -> Float[Array, "*shape dim"]:
    """Draws of N(mean, root²), where `root` comes from `square_root`."""
    centred = standard_normal(key, (*shape, len(mean))) @ root
    return centred + jnp.broadcast_to(mean, centred.shape)


def chi_square(
    normals: Float[Array, "*shape normals"], degrees: ArrayLike
) -> Float[Array, "*shape"]:
    """A chi-squared draw from each row of `NORMALS_PER_CHI_SQUARE` standard `normals`.

    `degrees` is a whole number from zero up, and may be traced. The method is Marsaglia and
    Tsang's, with its proposals made all at once. JAX's own sampler loops, and takes several
    seconds to compile.
    """
    degrees = jnp.asarray(degrees)
    proposals, others = normals[..., :_PROPOSALS], normals[..., _PROPOSALS:]
    uniforms = jax.lax.erfc(others * 2**-0.5) / 2
    d = jnp.maximum(degrees, 2) / 2 - 1 / 3
    # The proposal is d (1 + step)³. Its chance is written in the step, which may be tiny.
    step = jnp.maximum(proposals / jnp.sqrt(9 * d), -1)
    log_chance = 3 * d * (jnp.log1p(step) - step + step**2 / 2 - step**3 / 3)
    accepted = jnp.log(uniforms) < log_chance
    first = jnp.take_along_axis(step, accepted.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    return jnp.where(degrees >= 2, 2 * d * (1 + first) ** 3, degrees * proposals[..., 0] ** 2)


def pairings(items: Sequence[int]) -> Iterator[Pairing]:
    """Every way to split `items` into pairs. An odd number of items has none.

    >>> list(pairings(range(4)))
    [((0, 1), (2, 3)), ((0, 2), (1, 3)), ((0, 3), (1, 2))]
    """
    if not items:
        yield ()
    for partner in range(1, len(items)):
        for rest in pairings([*items[1:partner], *items[partner + 1 :]]):
            yield ((items[0], items[partner]), *rest)


def isserlis(cov: Float[Array, "dim dim"], indices: Sequence[int]) -> float:
    """The mean of the product of the coordinates `indices` of N(0, cov), as a sum over pairings.

    >>> isserlis(jnp.eye(1), [0, 0, 0, 0])
    3.0
    """
    if any(not 0 <= index < len(cov) for index in indices):
        raise InputError(f"indices must lie between 0 and {len(cov) - 1}, but got {list(indices)}")
    entries = cov.tolist()
    return math.fsum(math.prod(entries[i][j] for i, j in pairs) for pairs in pairings(indices))


class Quadratic(NamedTuple):
    """The function f(z) = constant + linear·z + zᵀ matrix z, with a symmetric matrix."""

    constant: Float[Array, ""]
    linear: Float[Array, " dim"]
    matrix: Float[Array, "dim dim"]

    @classmethod
    def from_homogeneous(cls, form: Float[Array, "dim+1 dim+1"]) -> "Quadratic":
        """The function z ↦ (1, z)ᵀ form (1, z), where `form` need not be symmetric."""
        symmetric = (form + form.T) / 2
        return cls(symmetric[0, 0], 2 * symmetric[0, 1:], symmetric[1:, 1:])


@full_precision
def expected_product(cov: Float[Array, "dim dim"], *factors: Quadratic) -> Float[Array, ""]:
    """The mean of a product of one, two or three quadratic functions of z ~ N(0, cov).

    It takes no root or inverse, so it holds, and can be differentiated, at a singular `cov`.

    >>> square = Quadratic(jnp.zeros(()), jnp.zeros(1), jnp.eye(1))
    >>> float(expected_product(jnp.eye(1), square, square, square))
    15.0
    """

    def mean(f: Quadratic) -> Array:
        return f.constant + (f.matrix * cov).sum()

    def covariance(f: Quadratic, g: Quadratic) -> Array:
        return f.linear @ cov @ g.linear + 2 * ((f.matrix @ cov) * (cov @ g.matrix)).sum()

    match factors:
        case (f,):
            return mean(f)
        case (f, g):
            return mean(f) * mean(g) + covariance(f, g)
        case (f, g, h):
            loop = 8 * (((f.matrix @ cov) @ (g.matrix @ cov)) * (cov @ h.matrix)).sum()
            total = mean(f) * mean(g) * mean(h) + loop
            for left, middle, right in ((f, g, h), (g, h, f), (h, f, g)):
                total += mean(middle) * covariance(left, right)
                total += 2 * (cov @ left.linear) @ middle.matrix @ (cov @ right.linear)
            return total
    raise InputError(f"expected_product takes 1, 2 or 3 factors, but got {len(factors)}")
