"""Pictures of the sphere in three dimensions, with its pole at the top."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes

from iclab.core import figures

_CIRCLE = np.linspace(-np.pi, np.pi, 200)
# Low enough to show a little of both poles' surroundings.
_TILT = np.radians(-8)


def great_circle(angles_deg: ArrayLike) -> Float[np.ndarray, "*angles 3"]:
    """Unit vectors at these angles from the pole, in the plane of the first two axes."""
    angles = np.radians(angles_deg)
    return np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=-1)


def globe(axes: Axes, points: ArrayLike, **style: Any) -> None:
    """The sphere from the side, with those of `points` that face the viewer."""
    up, right, near = np.asarray(points).T
    up, near = up * np.cos(_TILT) - near * np.sin(_TILT), near * np.cos(_TILT) + up * np.sin(_TILT)
    axes.scatter(right[near > 0], up[near > 0], linewidths=0, **style)
    _outline(axes)


def section(axes: Axes, half_angle_deg: float) -> None:
    """A cut through the pole, with the cap and its convex hull. Plot (w₂, w₁) on it."""
    up, right, _ = great_circle(np.linspace(-half_angle_deg, half_angle_deg, 200)).T
    axes.fill(right, up, color=figures.GREEN, alpha=0.12, linewidth=0, label="convex hull")
    axes.plot(right, up, color=figures.GREEN, linewidth=3, label="cap")
    _outline(axes)


def _outline(axes: Axes) -> None:
    axes.plot(np.sin(_CIRCLE), np.cos(_CIRCLE), color=figures.GREY, linewidth=0.8, zorder=1)
    axes.set(aspect="equal", xlim=(-1.12, 1.12), ylim=(-1.12, 1.12))
    axes.set_axis_off()
