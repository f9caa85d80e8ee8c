"""Caps and bands of the unit sphere, whose pole is the first axis. Angles are in degrees.

The angle θ from the pole has a density proportional to sin^(d−2) θ.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy import special

from iclab.core import checks, gaussian
from iclab.core.errors import InputError

_PROPOSALS = 16
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(200)


class Moments(NamedTuple):
    """The size of a band, and the moments of the angle θ from the pole within it.

    Args:
        log_share: The logarithm of its share of the sphere.
        mean_cos: The mean of cos θ.
        mean_cos_squared: The mean of cos² θ.
    """

    log_share: float
    mean_cos: float
    mean_cos_squared: float


def check_band(low_deg: ArrayLike, high_deg: ArrayLike) -> tuple[Array, Array]:
    """The two angles as scalars. They must lie between 0° and 180°, in order."""
    low, high = (checks.finite_array("an angle", angle, ()) for angle in (low_deg, high_deg))
    ends = [known for end in (low_deg, high_deg) if (known := checks.known(end)) is not None]
    if outside := [f"{end:g}°" for end in ends if not 0 <= end <= 180]:
        raise InputError(f"an angle must lie between 0° and 180°, but got {outside[0]}")
    if len(ends) == 2 and ends[0] > ends[1]:
        raise InputError(f"the angles are in the wrong order: {ends[0]:g}° > {ends[1]:g}°")
    return low, high


def sample_band(
    key: PRNGKeyArray, dim: int, low_deg: ArrayLike, high_deg: ArrayLike, count: int
) -> Float[Array, "count dim"]:
    """Draw unit vectors, exactly uniform on a band.

    The time doesn't depend on how little of the sphere the band holds, and the angles may be
    traced.

    Args:
        key: Decides the draws.
        dim: The dimension of a vector, at least 2.
        low_deg: The least angle from the pole, in degrees. A cap has 0.
        high_deg: The greatest angle.
        count: The number of vectors.

    Returns:
        A vector in each row.

    Examples:
        >>> sample_band(jax.random.key(0), 1000, 0, 1, 5).shape
        (5, 1000)
    """
    dim, count = checks.count("dim", dim, least=2), checks.count("count", count, least=1)
    return _sample_band(key, dim, *check_band(low_deg, high_deg), count)


def angle_from_pole(w: ArrayLike) -> Float[np.ndarray, "*batch"]:
    """Measure angles from the first axis. They are accurate near both poles.

    Args:
        w: Vectors, each along the last axis.

    Returns:
        Each vector's angle in degrees.
    """
    w = np.asarray(w, np.float64)
    return np.degrees(np.arctan2(np.linalg.norm(w[..., 1:], axis=-1), w[..., 0]))


def moments(dim: int, low_deg: float, high_deg: float) -> Moments:
    """Find a band's size and moments, by quadrature in float64.

    Args:
        dim: The dimension of a vector, at least 2.
        low_deg: The band's least angle from the pole, in degrees.
        high_deg: Its greatest angle.

    Returns:
        The moments, and the logarithm of the share, which itself may be far below 1e-308.

    Examples:
        >>> round(float(np.exp(moments(3, 0, 120).log_share)), 6)
        0.75
    """
    check_band(low_deg, high_deg)
    return band_moments(checks.count("dim", dim, least=2), *np.radians([low_deg, high_deg]))


def band_moments(dim: int, low: float, high: float) -> Moments:
    """`moments` in radians, without the checks."""
    if low == high:
        return Moments(-np.inf, float(np.cos(low)), float(np.cos(low) ** 2))
    if dim > 2:
        # Leave out where the density is under e⁻⁵⁰ of its peak, so that the nodes resolve the peak.
        edge = np.arcsin(np.sin(np.clip(np.pi / 2, low, high)) * np.exp(-50 / (dim - 2)))
        low, high = max(low, edge), min(high, np.pi - edge)
    angles = low + (high - low) * (_NODES + 1) / 2
    logs = special.xlogy(dim - 2, np.sin(angles)) + np.log(_WEIGHTS * (high - low) / 2)
    weights, peak = np.exp(logs - logs.max()), logs.max()
    log_share = peak + np.log(weights.sum()) - special.betaln((dim - 1) / 2, 0.5)
    means = np.cos(angles) ** np.array([[1], [2]]) @ weights / weights.sum()
    return Moments(float(log_share), *means.tolist())


def nearest_in_band(w: np.ndarray, low: float, high: float) -> np.ndarray:
    """The band's nearest unit vector to each w, for angles in radians. Of a tie, it gives one."""
    across = np.linalg.norm(w[..., 1:], axis=-1, keepdims=True)
    kept = np.clip(np.arctan2(across, w[..., :1]), low, high)
    around = np.where(across > 0, w[..., 1:], np.eye(1, w.shape[-1] - 1)[0])
    around /= np.linalg.norm(around, axis=-1, keepdims=True)
    return np.concatenate([np.cos(kept), np.sin(kept) * around], axis=-1)


@eqx.filter_jit
def _sample_band(key: PRNGKeyArray, dim: int, low: Array, high: Array, count: int) -> Array:
    angle_key, direction_key = jax.random.split(key)
    # Mirror a southern band to the north, where floats resolve angles near the pole.
    south = low + high > 180
    ends = jnp.radians(jnp.where(south, jnp.stack([180 - high, 180 - low]), jnp.stack([low, high])))
    angles = _northern_angles(angle_key, dim, ends[0], ends[1], count)[:, None]
    around = gaussian.standard_normal(direction_key, (count, dim - 1))
    around /= jnp.linalg.norm(around, axis=1, keepdims=True)
    return jnp.hstack([jnp.where(south, -1, 1) * jnp.cos(angles), jnp.sin(angles) * around])


def _northern_angles(key: PRNGKeyArray, dim: int, low: Array, high: Array, count: int) -> Array:
    """Rejection sampling under an envelope that fits the band, so about 1 proposal in 6 is kept.

    The log-density is concave. So if it falls by 1 within `reach` of its mode, it lies under
    min(0, 1 − |θ − mode| / reach) everywhere.
    """
    mode = jnp.minimum(high, jnp.pi / 2)
    reach = high - low
    if dim > 2:
        reach = jnp.minimum(reach, mode - jnp.arcsin(jnp.sin(mode) * np.exp(-1 / (dim - 2))))

    def propose(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, angles, done = state
        turn_key = jax.random.fold_in(key, turn)
        part, place, trial = gaussian.unit_uniform(turn_key, (3, _PROPOSALS, count))
        steps = jnp.where(part % 0.5 < 0.25, place, 1 - jnp.log1p(-place))
        tried = mode + jnp.where(part < 0.5, -reach, reach) * steps
        height = (dim - 2) * jnp.log(jnp.sin(tried) / jnp.sin(mode))
        above = jnp.log(trial) + jnp.minimum(0, 1 - steps) > height
        # Written so that a band of no width, or a traced NaN, ends the loop too.
        kept = ~(((tried < low) | (tried > high) | above) & (reach > 0))
        first = jnp.take_along_axis(tried, kept.argmax(axis=0)[None], axis=0)[0]
        return turn + 1, jnp.where(done, angles, first), done | kept.any(axis=0)

    start = jnp.zeros((), jnp.int32), jnp.zeros(count), jnp.zeros(count, bool)
    return jax.lax.while_loop(lambda state: ~state[2].all(), propose, start)[1]
