"""The posterior under a test law, Part I's rule for it, and a limit on any temperature."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import special

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.diversity.models import Regressor
from iclab.diversity.tasks import check_examples
from iclab.synthesis.tasks import DIM, Law

_ARC_NODES, _FEWEST_RINGS, _MOST_RINGS, _BATCH = 16, 24, 400, 50
# Tasks are drawn in float32, so one may lie this far outside its band.
_SLACK = 1e-5
# Tasks, and for each prompt a weight on each.
_Support = tuple[Float[np.ndarray, "prompts tasks 3"], Float[np.ndarray, "prompts tasks"]]


class Posterior(NamedTuple):
    """The mean and variance of w·x for each input but the first, given the examples before it."""

    mean: Float[np.ndarray, "prompts examples-1"]
    variance: Float[np.ndarray, "prompts examples-1"]


def posterior(law: Law, xs: ArrayLike, ys: ArrayLike) -> Posterior:
    """The posterior for prompts of `law`: by geometry without noise, and by quadrature with it.

    Two noiseless examples leave two unit vectors, (0.6, 0, ±0.8):

    >>> found = posterior(Law(), [np.eye(3)], [[0.6, 0.0, 0.8]])
    >>> float(found.mean[0, 1].round(6)), float(found.variance[0, 1].round(6))
    (0.0, 0.64)
    """
    check_examples(xs, ys)
    xs, ys = np.asarray(xs, np.float64), np.asarray(ys, np.float64)
    if xs.ndim != 3 or xs.shape[2] != DIM or xs.shape[1] < 2:
        raise InputError(f"xs must have shape (prompts, 2 or more, {DIM}), but has {xs.shape}")
    if law.noise_std:
        return _by_quadrature(law, xs, ys)
    columns = []
    for k in range(1, xs.shape[1]):
        tasks, weights = _exact_fits(law, xs[:, :k], ys[:, :k])
        if not weights.any(axis=1).all():
            raise InputError("no task of the law fits these labels, and the law has no noise")
        columns.append(_moments(np.einsum("ptd,pd->pt", tasks, xs[:, k]), weights))
    return Posterior(*np.stack(columns, axis=-1))


def _moments(values: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, "2 ..."]:
    mean = np.average(values, -1, weights)
    return np.stack([mean, np.average((values - mean[..., None]) ** 2, -1, weights)])


def _exact_fits(law: Law, xs: np.ndarray, ys: np.ndarray) -> _Support:
    """The tasks that fit: arcs of a circle after one example, two points after two, and then one.

    Mirror images in the span of the inputs fit alike, so the weights are uniform.
    """
    centre = (np.linalg.pinv(xs) @ ys[..., None]).mT
    reach = np.sqrt(np.maximum(law.radius**2 - np.sum(centre**2, -1, keepdims=True), 0))
    top, bottom = law.radius * np.cos(np.radians(law.band))
    unseen = np.linalg.svd(xs)[2][:, xs.shape[1] :]
    if xs.shape[1] == 1:
        # At the angle t around the circle, the first coordinate is centre + swing · cos(t − peak).
        peak = np.arctan2(unseen[:, 1, :1], unseen[:, 0, :1])
        swing = np.maximum(reach[:, 0] * np.linalg.norm(unseen[..., :1], axis=1), 1e-12)
        first, last = (
            np.arccos(np.clip((end - centre[..., 0]) / swing, -1, 1)) for end in (top, bottom)
        )
        nodes, weights = special.roots_sh_legendre(_ARC_NODES)
        arc = first + (last - first) * nodes
        angles, weights = np.hstack([peak + arc, peak - arc]), np.tile(weights, 2)
        tasks = centre + reach * (np.stack([np.cos(angles), np.sin(angles)], axis=-1) @ unseen)
    elif xs.shape[1] == 2:
        tasks, weights = centre + reach * np.hstack([unseen, -unseen]), np.ones(2)
    else:
        tasks, weights = centre, np.ones(1)
    slack = _SLACK * law.radius
    in_band = (bottom - slack <= tasks[..., 0]) & (tasks[..., 0] <= top + slack)
    on_sphere = abs(np.linalg.norm(tasks, axis=-1) - law.radius) <= slack
    return tasks, weights * (in_band & on_sphere)


def _by_quadrature(law: Law, xs: np.ndarray, ys: np.ndarray) -> Posterior:
    # Neighbouring nodes lie about one posterior standard deviation apart, where that is least.
    sharpest = np.linalg.norm(xs, 2, axis=(1, 2)).max() * law.radius / law.noise_std
    if (rings := max(_FEWEST_RINGS, int(np.pi * sharpest))) > _MOST_RINGS:
        raise InputError(
            f"noise_std {law.noise_std:g} is too small for the quadrature: these prompts need "
            f"0, or at least {law.noise_std * rings / _MOST_RINGS:.2g}"
        )
    (low, high), (nodes, weights) = np.radians(law.band), special.roots_sh_legendre(rings)
    down, around = np.meshgrid(low + (high - low) * nodes, np.arange(2 * rings) * np.pi / rings)
    axes = np.cos(down), np.sin(down) * np.cos(around), np.sin(down) * np.sin(around)
    tasks = law.radius * np.stack(axes).reshape(DIM, -1)
    log_prior = np.log(np.sin(down) * weights).ravel()

    found = np.empty((2, len(xs), xs.shape[1] - 1))
    for first in range(0, len(xs), _BATCH):
        rows, logs = slice(first, first + _BATCH), log_prior
        values = xs[rows, 0] @ tasks
        for k in range(1, xs.shape[1]):
            logs = logs - (ys[rows, k - 1, None] - values) ** 2 / (2 * law.noise_std**2)
            values = xs[rows, k] @ tasks
            found[:, rows, k - 1] = _moments(values, np.exp(logs - logs.max(1, keepdims=True)))
    return Posterior(*found)


def rule_temperature(law: Law, length: float) -> float:
    """Part I's isotropic rule for `law`, over its value for unit inputs and no noise.

    The rule is a + (ad + σ²/b)/l times a factor of the weights, which cancels. The tasks' variance
    b is taken as radius²/d, and `length` is l. The rule is blind to the means of inputs and tasks.

    >>> round(rule_temperature(Law(input_var=4.0), length=7), 6)
    4.0
    """
    return law.input_var + law.noise_std**2 * DIM / law.radius**2 / (length + DIM)


def ceiling(model: Regressor) -> float:
    """A bound on the size of the model's predictions, for every prompt and temperature.

    The last LayerNorm hands the readout a centred vector of length at most √width.
    """
    norm, readout = model.transformer.final_norm, model.transformer.readout
    assert norm is not None
    weight = np.asarray(readout.weight[:, 0], np.float64)
    slope, offset = weight * np.asarray(norm.scale), weight @ np.asarray(norm.shift)
    bound = float(abs(offset + float(readout.bias[0])) + len(slope) * slope.std())
    return checks.model_output(model, bound)
