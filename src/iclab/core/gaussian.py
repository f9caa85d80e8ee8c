"""Gaussian vectors: sampling, Isserlis' theorem, and moments of quadratic functions."""

import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.precision import full_precision

Pairing = tuple[tuple[int, int], ...]
# `chi_square` rejects a proposal at most one time in 20, so all six about one time in 10⁸.
_PROPOSALS = 6
NORMALS_PER_CHI_SQUARE = 2 * _PROPOSALS
# Up to this ratio of standard deviations, a plain eigendecomposition is accurate in float32.
_SIMILAR_SCALES = 10.0


@full_precision
def square_root(cov: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """The symmetric square root, which unlike a Cholesky factor exists for a singular matrix.

    Each feature keeps its own relative accuracy, in float32 too, when their standard deviations
    differ by up to 10⁶.

    Args:
        cov: A covariance matrix.

    Returns:
        The symmetric, positive semi-definite matrix whose square is `cov`.

    Examples:
        >>> [f"{std:.0e}" for std in jnp.diag(square_root(jnp.diag(jnp.array([1e6, 1e-6]))))]
        ['1e+03', '1e-03']
    """
    # Where the values show that the plain root will do, it saves half a second of compiling.
    is_plain = (matrix := checks.known(cov)) is not None and _has_similar_scales(np, matrix)
    root: Array = (_plain_root if is_plain else _root_at_any_scales)(cov)
    return root


def _has_similar_scales(xp: ModuleType, cov: Any) -> Any:
    variances = xp.diagonal(cov)
    return xp.all((variances <= 0) | (_SIMILAR_SCALES**2 * variances >= variances.max()))


@jax.jit
def _root_at_any_scales(cov: Array) -> Array:
    cov = cov.astype(jnp.result_type(cov, float))
    similar = _has_similar_scales(jnp, cov)
    # The root is the same for any scales, so they need no derivative.
    scales = jnp.where(similar, 1.0, checks.feature_scales(jnp, jax.lax.stop_gradient(cov)))
    # An eigenvalue is found only to within rounding of the largest, so take the units out first.
    root = _plain_root(cov / jnp.outer(scales, scales))
    restored: Array = jax.lax.cond(similar, lambda root, _: root, _with_units, root, scales)
    return restored


@jax.jit
def _plain_root(cov: Array) -> Array:
    varies = jnp.diagonal(cov) > 0
    return jnp.where(jnp.outer(varies, varies), _eigen_root(cov), 0.0)


@jax.custom_jvp
def _eigen_root(cov: Array) -> Array:
    values, vectors = jnp.linalg.eigh(cov)
    # A zero eigenvalue comes back as rounding error, whose root is no longer small.
    values = jnp.where(values > 4 * jnp.finfo(values.dtype).eps * values[-1], values, 0.0)
    return (vectors * jnp.sqrt(values)[None, :]) @ vectors.T


# The derivative of `eigh` is NaN where eigenvalues repeat, as those of the identity do.
@_eigen_root.defjvp
@full_precision
def _eigen_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The solution of root · change + change · root = tangent."""
    root, (tangent,) = _eigen_root(*primals), tangents
    values, vectors = jnp.linalg.eigh(root)
    sums = values[:, None] + values[None, :]
    sums = jnp.where(sums > jnp.finfo(sums.dtype).eps ** 0.5 * values[-1], sums, jnp.inf)
    return root, vectors @ (vectors.T @ (tangent + tangent.T) @ vectors / (2 * sums)) @ vectors.T


def _with_units(correlation_root: Array, scales: Array) -> Array:
    """The symmetric root of a covariance, from that of its correlation matrix.

    Scaling the columns gives a factor with factorᵀ factor = cov. The root is the symmetric part
    of its polar decomposition. Newton–Schulz iteration finds that with an error in each column
    that is small beside that column, which an SVD doesn't.
    """
    factor = correlation_root * scales[None, :]
    smallest = checks.SMALLEST_SCALE * math.sqrt(jnp.finfo(factor.dtype).eps / len(factor))
    # A step multiplies a small singular value by 1.5, and six more take one from ½ to 1.
    steps = math.ceil(-math.log(smallest, 1.5)) + 6
    start = factor / jax.lax.stop_gradient(jnp.linalg.norm(factor))
    rotation = jax.lax.fori_loop(0, steps, lambda _, x: 1.5 * x - 0.5 * (x @ x.T) @ x, start)
    root = rotation.T @ factor
    # Of two mirrored entries, the one in the smaller feature's column has the smaller error.
    return jnp.where(scales[None, :] <= scales[:, None], root, root.T)


def standard_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Draw from the standard normal distribution.

    Args:
        key: The random key.
        shape: The shape of the result.

    Returns:
        Independent draws, the same ones whether or not 64-bit floats are switched on.
    """
    # Flat and in float32, since XLA compiles that many times faster for a CPU.
    return jax.random.normal(key, (math.prod(shape),), jnp.float32).reshape(shape).astype(float)


def unit_uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Uniform draws from [0, 1), made flat and in float32 as `standard_normal`'s are.

    Args:
        key: Decides the draws.
        shape: The shape of the result.

    Returns:
        The draws.
    """
    return jax.random.uniform(key, (math.prod(shape),), jnp.float32).reshape(shape).astype(float)


@full_precision
def sample(
    key: PRNGKeyArray,
    mean: Float[Array, " dim"],
    root: Float[Array, "dim dim"],
    shape: tuple[int, ...],
) -> Float[Array, "*shape dim"]:
    """Draw vectors from N(mean, root²).

    Args:
        key: The random key.
        mean: The distribution's mean.
        root: The square root of its covariance, from `square_root`.
        shape: The leading axes of the result.

    Returns:
        Independent vectors, each along the last axis.
    """
    centred = standard_normal(key, (*shape, len(mean))) @ root
    return centred + jnp.broadcast_to(mean, centred.shape)


def chi_square(
    normals: Float[Array, "*shape normals"], degrees: ArrayLike
) -> Float[Array, "*shape"]:
    """Turn standard normal draws into chi-squared draws.

    The method is Marsaglia and Tsang's, with its proposals made all at once. JAX's own sampler
    loops, and takes several seconds to compile.

    Args:
        normals: Standard normal draws, in rows of `NORMALS_PER_CHI_SQUARE`.
        degrees: The degrees of freedom, a whole number from zero up. It may be traced.

    Returns:
        One chi-squared draw for each row.
    """
    degrees = jnp.asarray(degrees)
    proposals, others = normals[..., :_PROPOSALS], normals[..., _PROPOSALS:]
    uniforms = jax.lax.erfc(others * 2**-0.5) / 2
    d = jnp.maximum(degrees, 2) / 2 - 1 / 3
    # The proposal is d (1 + step)³. Its acceptance probability is written in terms of the step,
    # which may be tiny.
    step = jnp.maximum(proposals / jnp.sqrt(9 * d), -1)
    log_acceptance = 3 * d * (jnp.log1p(step) - step + step**2 / 2 - step**3 / 3)
    accepted = jnp.log(uniforms) < log_acceptance
    first = jnp.take_along_axis(step, accepted.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    return jnp.where(degrees >= 2, 2 * d * (1 + first) ** 3, degrees * proposals[..., 0] ** 2)


def pairings(items: Sequence[int]) -> Iterator[Pairing]:
    """List every way to split some items into pairs.

    Args:
        items: The items. An odd number of them has no pairing.

    Yields:
        Each pairing, as a tuple of pairs.

    Examples:
        >>> list(pairings(range(4)))
        [((0, 1), (2, 3)), ((0, 2), (1, 3)), ((0, 3), (1, 2))]
    """
    if not items:
        yield ()
    for partner in range(1, len(items)):
        for rest in pairings([*items[1:partner], *items[partner + 1 :]]):
            yield ((items[0], items[partner]), *rest)


def isserlis(cov: Float[Array, "dim dim"], indices: Sequence[int]) -> float:
    """A moment of z ~ N(0, cov) by Isserlis' theorem, as a sum over pairings.

    Args:
        cov: The covariance of z.
        indices: The coordinates to multiply, counted from zero. They may repeat.

    Returns:
        The mean of the product of those coordinates.

    Examples:
        >>> isserlis(jnp.eye(1), [0, 0, 0, 0])
        3.0
    """
    if any(not 0 <= index < len(cov) for index in indices):
        raise InputError(f"indices must lie between 0 and {len(cov) - 1}, but got {list(indices)}")
    entries = cov.tolist()
    return math.fsum(math.prod(entries[i][j] for i, j in pairs) for pairs in pairings(indices))


class Quadratic(NamedTuple):
    """The function f(z) = constant + linear·z + zᵀ matrix z.

    Args:
        constant: The value at z = 0.
        linear: The coefficients of the linear term.
        matrix: The coefficients of the quadratic term. It must be symmetric.
    """

    constant: Float[Array, ""]
    linear: Float[Array, " dim"]
    matrix: Float[Array, "dim dim"]

    @classmethod
    def from_homogeneous(cls, form: Float[Array, "dim+1 dim+1"]) -> "Quadratic":
        """Build a quadratic function from one matrix that holds all its terms.

        Args:
            form: A square matrix, which need not be symmetric.

        Returns:
            The function z ↦ (1, z)ᵀ form (1, z).
        """
        symmetric = (form + form.T) / 2
        return cls(symmetric[0, 0], 2 * symmetric[0, 1:], symmetric[1:, 1:])


@full_precision
def expected_product(cov: Float[Array, "dim dim"], *factors: Quadratic) -> Float[Array, ""]:
    """The mean of a product of quadratic functions of z ~ N(0, cov).

    It takes no root or inverse, so it holds, and can be differentiated, at a singular `cov`.

    Args:
        cov: The covariance of z.
        *factors: One, two or three quadratic functions.

    Returns:
        The exact mean of their product.

    Examples:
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
