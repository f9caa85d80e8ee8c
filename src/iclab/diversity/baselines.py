"""Estimates of a linear task w from examples, for the model to be compared with.

Each takes one prompt or many along leading axes, uses all the examples that it is given, and runs
in float64 on the host.
"""

import warnings

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import special

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.diversity.tasks import check_examples
from iclab.lab.learners import fits
from iclab.lab.priors import sphere

Tasks = Float[np.ndarray, "*batch dim"]
TRUSTED_SAMPLES = 100
_STARTS, _CANDIDATES, _MOST_ITERATIONS = 16, 2000, 20_000
_SAMPLES_PER_BATCH = 100_000


class FewSamplesWarning(UserWarning):
    """Too few of the prior's samples fit the examples for their weighted mean to be trusted."""


def least_squares(xs: ArrayLike, ys: ArrayLike) -> Tasks:
    """Fit the task by least squares. `lab.least_squares` is the learner that predicts with it.

    Args:
        xs: The examples' inputs, of one prompt or of many along leading axes.
        ys: Their labels.

    Returns:
        Each prompt's best fit; the shortest one, if there are many.
    """
    return fits.least_squares_weights(*_examples(xs, ys))


def ridge(xs: ArrayLike, ys: ArrayLike, penalty: float) -> Tasks:
    """Fit the task by ridge regression. `lab.ridge` is the learner that predicts with it.

    Args:
        xs: The examples' inputs, of one prompt or of many along leading axes.
        ys: Their labels.
        penalty: A positive number. For unit tasks the natural one is dσ².

    Returns:
        Each prompt's minimiser of ‖y − Xw‖² + penalty ‖w‖².
    """
    checks.finite_array("penalty", penalty, ())
    return fits.ridge_weights(*_examples(xs, ys), fits.check_penalty(penalty))


def nearest_in_cap(w: ArrayLike, half_angle_deg: float) -> Tasks:
    """Project vectors on a cap.

    Args:
        w: Vectors, each along the last axis.
        half_angle_deg: The cap's half-angle, in degrees.

    Returns:
        The point of the cap that is nearest to each. For the antipode, it is one point of the rim.
    """
    sphere.check_band(0, half_angle_deg)
    checks.finite_array("w", w)
    if (w := np.asarray(w, np.float64)).ndim < 1 or w.shape[-1] < 2:
        raise InputError(f"w must have at least 2 coordinates, but has shape {w.shape}")
    return sphere.nearest_in_band(w, 0, np.radians(half_angle_deg))


def pool_posterior_mean(xs: ArrayLike, ys: ArrayLike, pool: ArrayLike, noise_std: float) -> Tasks:
    """Find the Bayes estimate of w for a prior that is uniform on a finite pool.

    With no noise it is the limit of small noise: the mean of the tasks that fit best. For
    predictions after every number of examples, use `lab.bayes_predictor` of a `lab.Pool`.

    Args:
        xs: The examples' inputs, of one prompt or of many along leading axes.
        ys: Their labels.
        pool: A task in each row.
        noise_std: The standard deviation of a label's noise.

    Returns:
        Each prompt's posterior mean.
    """
    xs, ys = _examples(xs, ys)
    tasks = np.asarray(checks.finite_array("pool", pool), np.float64)
    if tasks.shape[1:] != xs.shape[-1:] or not len(tasks):
        raise InputError(f"pool must have shape (tasks, {xs.shape[-1]}), but has {tasks.shape}")
    noise = float(checks.non_negative_scalar("noise_std", noise_std))
    means = np.empty((*ys.shape[:-1], xs.shape[-1]))
    for at in np.ndindex(ys.shape[:-1]):
        means[at] = _weights(xs[at], ys[at], tasks, noise) @ tasks
    return means


def posterior_mean(
    key: PRNGKeyArray,
    xs: ArrayLike,
    ys: ArrayLike,
    half_angle_deg: float,
    noise_std: float,
    samples: int = 100_000,
) -> Tasks:
    """Find the Bayes estimate of w for a prior that is uniform on a cap.

    With noise, it weights draws from the prior by their likelihood. If they are worth fewer than
    100 equally weighted ones, it gives a `FewSamplesWarning`.

    With no noise it is the limit of small noise. That is the mean, in closed form, of the cap's
    tasks that fit the examples exactly. If there are none, it is the cap's best-fitting task, found
    by projected gradient descent from many starts. It warns if they tie at different tasks.

    Args:
        key: Decides the draws from the prior, or the starts.
        xs: The examples' inputs, of one prompt or of many along leading axes.
        ys: Their labels.
        half_angle_deg: The cap's half-angle, in degrees.
        noise_std: The standard deviation of a label's noise.
        samples: The number of draws, if there is noise. Memory doesn't grow with it.

    Returns:
        Each prompt's posterior mean.

    Examples:
        >>> w = posterior_mean(jax.random.key(0), [[1.0, 0.0]], [0.6], 90, noise_std=0.0)
        >>> w.round(6).tolist()
        [0.6, 0.0]
    """
    xs, ys = _examples(xs, ys)
    noise = float(checks.non_negative_scalar("noise_std", noise_std))
    if not noise:
        return _noiseless_mean(key, xs, ys, half_angle_deg)
    count = checks.count("samples", samples, least=1)
    means, worth = _weighted_mean(key, xs, ys, half_angle_deg, noise, count)
    if worth < TRUSTED_SAMPLES:
        message = (
            f"for one prompt the {count:,} samples are worth only {worth:.0f}, so its estimate "
            "can't be trusted. Raise `samples`."
        )
        warnings.warn(message, FewSamplesWarning, stacklevel=2)
    return means


def _weighted_mean(
    key: PRNGKeyArray, xs: np.ndarray, ys: np.ndarray, half_angle: float, noise: float, count: int
) -> tuple[Tasks, float]:
    """Importance sampling from the prior, and the least effective sample size of any prompt."""
    shape, dim, size = ys.shape[:-1], xs.shape[-1], min(count, _SAMPLES_PER_BATCH)
    # Each prompt's sums are kept relative to its largest weight so far, whose logarithm is `peak`.
    peak, total, squares = np.full(shape, -np.inf), np.zeros(shape), np.zeros(shape)
    sums = np.zeros((*shape, dim))
    for first in range(0, count, size):
        # The last batch is full too, and then cut, so that one shape is compiled.
        batch_key = jax.random.fold_in(key, first) if first else key
        tasks = np.asarray(sphere.sample_band(batch_key, dim, 0, half_angle, size), np.float64)
        tasks = tasks[: count - first]
        for at in np.ndindex(shape):
            logs = -_misfits(xs[at], ys[at], tasks) / (2 * noise**2)
            highest = max(peak[at], logs.max())
            weights, rescale = np.exp(logs - highest), np.exp(peak[at] - highest)
            peak[at], total[at] = highest, rescale * total[at] + weights.sum()
            squares[at] = rescale**2 * squares[at] + weights @ weights
            sums[at] = rescale * sums[at] + weights @ tasks
    return sums / total[..., None], np.min(total**2 / squares, initial=np.inf)


def _noiseless_mean(key: PRNGKeyArray, xs: np.ndarray, ys: np.ndarray, half_angle: float) -> Tasks:
    dim, angle = xs.shape[-1], np.radians(half_angle)
    tasks = np.asarray(sphere.sample_band(key, dim, 0, half_angle, _CANDIDATES), np.float64)
    means = np.empty((*ys.shape[:-1], dim))
    for at in np.ndindex(ys.shape[:-1]):
        exact = _mean_of_exact_fits(xs[at], ys[at], angle)
        means[at] = _best_fit(xs[at], ys[at], tasks, angle) if exact is None else exact
    return means


def _examples(xs: ArrayLike, ys: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    check_examples(xs, ys)
    return np.asarray(xs, np.float64), np.asarray(ys, np.float64)


def _misfits(xs: np.ndarray, ys: np.ndarray, tasks: np.ndarray) -> Float[np.ndarray, " tasks"]:
    """‖y − Xw‖² for each task, less the ‖y‖² that they share."""
    return np.einsum("td,td->t", tasks @ (xs.T @ xs) - 2 * ys @ xs, tasks)


def _weights(xs: np.ndarray, ys: np.ndarray, tasks: np.ndarray, noise: float) -> np.ndarray:
    misfits = _misfits(xs, ys, tasks)
    if noise:
        return special.softmax(-misfits / (2 * noise**2))
    best = misfits <= misfits.min() + 1e-12 * (ys @ ys)
    return best / best.sum()


def _mean_of_exact_fits(xs: np.ndarray, ys: np.ndarray, angle: float) -> np.ndarray | None:
    """The unit vectors that fit form a smaller sphere, and those in the cap form a cap of it."""
    inverse = np.linalg.pinv(xs)
    centre, unseen = inverse @ ys, np.eye(xs.shape[1]) - inverse @ xs
    dim = round(np.trace(unseen))
    if not dim or centre @ centre >= 1:
        return None
    radius, toward_pole = np.sqrt(1 - centre @ centre), np.linalg.norm(unseen[0])
    # How far along the pole's unseen part a fit must lie to be in the cap, as a share of the most.
    needed, most = np.cos(angle) - centre[0], radius * toward_pole
    if needed > most:
        return None
    if needed <= -most:
        return centre
    mean_cos = 1.0 if dim == 1 else sphere.band_moments(dim, 0, np.arccos(needed / most)).mean_cos
    return centre + radius * mean_cos * unseen[0] / toward_pole


def _best_fit(xs: np.ndarray, ys: np.ndarray, tasks: np.ndarray, angle: float) -> np.ndarray:
    gram, moment = xs.T @ xs, ys @ xs
    starts = tasks[np.argsort(_misfits(xs, ys, tasks))[:_STARTS]]
    w = sphere.nearest_in_band(np.vstack([starts, np.linalg.pinv(xs) @ ys]), 0, angle)
    # Under the longest safe step, at which starts that tie could all land on one point.
    step = 0.9 / np.linalg.norm(gram, 2)
    for _ in range(_MOST_ITERATIONS):
        w, before = sphere.nearest_in_band(w - step * (w @ gram - moment), 0, angle), w
        if abs(w - before).max() < 1e-8:
            break
    misfits = _misfits(xs, ys, w)
    tied = w[misfits <= misfits.min() + 1e-10 / step]
    if np.ptp(tied, axis=0).max() < 0.01:
        return w[misfits.argmin()]
    message = f"several tasks of the cap fit equally well, and this averages only {len(tied)}"
    warnings.warn(message, FewSamplesWarning, stacklevel=4)
    return tied.mean(axis=0)
