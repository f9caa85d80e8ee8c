"""The one rule by which every critical angle in the book is estimated."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from iclab.core.errors import InputError
from iclab.core.estimates import Estimate

TOLERANCE = 0.02


class CriticalAngle(NamedTuple):
    """An estimate, between the last angle that is clearly specialised and the first from which
    all are clearly general. `low` is 0 if none is clearly specialised."""

    angle: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.angle:.0f}° ({self.low:.0f}° to {self.high:.0f}°)"


def specialisation(errors: ArrayLike, null_error: float, test_stderr: ArrayLike = 0.0) -> Estimate:
    """How much of the full-sphere model's gain over `null_error` each model gives up.

    `errors` has a row for each seed and a column for each training angle, the last being 180°. The
    standard error is over seeds. With one seed it comes from `test_stderr`, that of each error.
    """
    errors = np.atleast_2d(np.asarray(errors, np.float64))
    gain, excess = null_error - errors[:, -1].mean(), errors - errors[:, -1:]
    if len(errors) > 1:
        return Estimate.of(excess / gain)
    stderr = np.broadcast_to(test_stderr, errors.shape)[0]
    return Estimate(excess[0] / gain, np.append(np.hypot(stderr[:-1], stderr[-1]), 0) / abs(gain))


def critical_angle(
    angles_deg: ArrayLike,
    errors: ArrayLike,
    null_error: float,
    test_stderr: ArrayLike = 0.0,
    tolerance: float = TOLERANCE,
) -> CriticalAngle | None:
    """The training angle beyond which a model's `specialisation` stays under `tolerance`.

    `errors` are measured on the band opposite the pole, and `null_error` is that of the best
    constant there. The estimate interpolates linearly between two angles, and the interval allows
    two standard errors. If the full-sphere model doesn't halve the null error, it hasn't learned
    the task, and the answer is None.

    >>> print(critical_angle([60, 120, 180], [0.04, 0.0, 0.0], null_error=1.0))
    90° (60° to 120°)
    """
    angles, errors = np.asarray(angles_deg, np.float64), np.atleast_2d(np.asarray(errors, float))
    if angles.ndim != 1 or len(angles) < 2 or (np.diff(angles) <= 0).any() or angles[-1] != 180:
        raise InputError(f"the angles must increase and end at 180°, but are {angles.tolist()}")
    if errors.shape[1:] != angles.shape or not np.isfinite(errors).all():
        raise InputError(f"errors must be finite, with a column for each of {len(angles)} angles")
    if not tolerance > 0:
        raise InputError(f"tolerance must be positive, but got {tolerance}")
    if not errors[:, -1].mean() < null_error / 2:
        return None

    mean, stderr = specialisation(errors, null_error, test_stderr)
    low, at, high = (
        np.max(np.flatnonzero(mean + side * 2 * stderr > tolerance), initial=-1)
        for side in (-1, 0, 1)
    )
    between = [at + 1, at]
    angle = np.interp(tolerance, mean[between], angles[between]) if at >= 0 else angles[0]
    return CriticalAngle(float(angle), float(angles[low]) * int(low >= 0), float(angles[high + 1]))
