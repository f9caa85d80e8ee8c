"""The exact posterior of linear regression whose task is uniform on a band, in three dimensions.

Without noise it is geometry, and with noise it is a quadrature. Prompts are in float64.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from iclab.lab.priors import conditioning, sphere
from iclab.lab.protocols import Predictive

DIM = 3
Band = tuple[float, float]
Xs = Float[np.ndarray, "count points 3"]
Ys = Float[np.ndarray, "count points"]
_ARC_NODES, _FEWEST_RINGS, _MOST_RINGS, _BATCH = 16, 24, 400, 50
# Tasks are drawn in float32, so one may lie this far outside its band.
_SLACK = 1e-5
# A direction that the inputs span by less than this share of the largest is rounding error.
_ROUNDING = 3 * float(np.finfo(np.float32).eps)
# For each prompt some tasks, and a weight on each.
_Support = tuple[Float[np.ndarray, "count tasks 3"], Float[np.ndarray, " tasks"]]


def without_noise(
    band: Band, radius: float, xs: Xs, ys: Ys
) -> tuple[Predictive, Bool[np.ndarray, "count points"]]:
    """Each label's distribution, and whether a task of the band fits the examples before it.

    Where none does, the band's nearest task to the fits stands in.
    """
    mean, variance, fits = np.empty(ys.shape), np.empty(ys.shape), np.empty(ys.shape, bool)
    for k in range(ys.shape[1]):
        # Rows of zeros change no fit, and give every decomposition three directions.
        missing = [(0, 0), (0, max(0, DIM - k))]
        seen, labels = np.pad(xs[:, :k], [*missing, (0, 0)]), np.pad(ys[:, :k], missing)
        left, sizes, directions = np.linalg.svd(seen, full_matrices=False)
        is_seen = sizes > _ROUNDING * sizes[:, :1]
        coordinates = (labels[:, None] @ left) / np.where(is_seen, sizes, np.inf)[:, None]
        centres, ranks = coordinates @ directions, is_seen.sum(axis=1)
        for rank in np.unique(ranks):
            rows = ranks == rank
            support = _exact_fits(band, radius, centres[rows], directions[rows, rank:])
            tasks, weights, fits[rows, k] = _within_band(band, radius, *support)
            values = np.einsum("ptd,pd->pt", tasks, xs[rows, k])
            mean[rows, k], variance[rows, k] = conditioning.mixed_moments(weights, values, 0.0)
    return Predictive(mean, variance), fits


def _exact_fits(band: Band, radius: float, centres: np.ndarray, unseen: np.ndarray) -> _Support:
    """The tasks that fit: the band, then arcs of a circle, then two points, and then one.

    A centre is the shortest fit, and `unseen` holds the directions that no input has. Mirror
    images in the span of the inputs fit alike, so the posterior is uniform.
    """
    if unseen.shape[1] == DIM:
        tasks, weights = _grid(band, radius, _FEWEST_RINGS)
        return np.broadcast_to(tasks, (len(centres), *tasks.shape)), weights
    if unseen.shape[1] == 0:
        return centres, np.ones(1)
    reach = np.sqrt(np.maximum(radius**2 - np.sum(centres**2, -1, keepdims=True), 0))
    if unseen.shape[1] == 1:
        return centres + reach * np.hstack([unseen, -unseen]), np.ones(2)

    # At the angle t around the circle, the first coordinate is centre + swing · cos(t − peak).
    peak = np.arctan2(unseen[:, 1, :1], unseen[:, 0, :1])
    swing = np.maximum(reach[:, 0] * np.linalg.norm(unseen[..., :1], axis=1), 1e-12)
    first, last = (
        np.arccos(np.clip((height - centres[..., 0]) / swing, -1, 1))
        for height in radius * np.cos(np.radians(band))
    )
    nodes, weights = special.roots_sh_legendre(_ARC_NODES)
    arc = first + (last - first) * nodes
    angles = np.hstack([peak + arc, peak - arc])
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=-1) @ unseen
    return centres + reach * circle, np.tile(weights, 2)


def _within_band(
    band: Band, radius: float, tasks: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tasks, each prompt's probabilities of them, and whether any of them is in the band."""
    top, bottom = radius * np.cos(np.radians(band))
    off_band = np.maximum(tasks[..., 0] - top, bottom - tasks[..., 0])
    misses = np.maximum(off_band, abs(np.linalg.norm(tasks, axis=-1) - radius))
    # Nearly dependent inputs magnify the labels' rounding, so even the true task may miss.
    least, slack = misses.min(axis=1, keepdims=True), _SLACK * radius
    fits = least[:, 0] <= slack
    weights = np.where(misses <= np.where(fits[:, None], slack, least + slack), weights, 0.0)
    if not fits.all():
        tasks = tasks.copy()
        tasks[~fits] = radius * sphere.nearest_in_band(tasks[~fits], *np.radians(band))
    return tasks, weights / weights.sum(axis=1, keepdims=True), fits


def spread(xs: Xs) -> float:
    """The largest singular value of any prompt's inputs, which sets the sharpest posterior."""
    return float(np.linalg.norm(xs, 2, axis=(1, 2)).max())


def least_noise(radius: float, input_spread: float) -> float:
    """The smallest `noise_std` that the finest grid resolves, for inputs of this `spread`."""
    return np.pi * input_spread * radius / _MOST_RINGS


def with_noise(band: Band, radius: float, noise_std: float, xs: Xs, ys: Ys) -> Predictive:
    """Each label's distribution, in a time that grows as 1 / noise_std². See `least_noise`."""
    # Neighbouring nodes lie about one posterior standard deviation apart, where that is least.
    rings = max(_FEWEST_RINGS, int(np.pi * spread(xs) * radius / noise_std))
    tasks, prior = _grid(band, radius, rings)
    mean, variance, log_density = np.empty((3, *ys.shape))
    for first in range(0, len(xs), _BATCH):
        rows, weights, logs = slice(first, first + _BATCH), prior, np.log(prior)
        for k in range(ys.shape[1]):
            values = xs[rows, k] @ tasks.T
            mean[rows, k], variance[rows, k] = conditioning.mixed_moments(weights, values, 0.0)
            logs = logs - (ys[rows, k, None] - values) ** 2 / (2 * noise_std**2)
            peak = logs.max(axis=1, keepdims=True)
            weights = np.exp(logs - peak)
            total = weights.sum(axis=1, keepdims=True)
            weights /= total
            logs -= peak + np.log(total)
            log_density[rows, k] = (peak + np.log(total))[:, 0]
    log_density -= np.log(2 * np.pi * noise_std**2) / 2
    return Predictive(mean, variance, noise_std**2, log_density)


def _grid(band: Band, radius: float, rings: int) -> tuple[np.ndarray, np.ndarray]:
    """The tasks and probabilities of a quadrature rule for the band."""
    (low, high), (nodes, weights) = np.radians(band), special.roots_sh_legendre(rings)
    down, around = np.meshgrid(low + (high - low) * nodes, np.arange(2 * rings) * np.pi / rings)
    axes = np.cos(down), np.sin(down) * np.cos(around), np.sin(down) * np.sin(around)
    # A band that is only the pole has no area.
    areas = np.ravel(weights * np.maximum(np.sin(down), 1e-100))
    return radius * np.stack(axes, axis=-1).reshape(-1, DIM), areas / areas.sum()
