"""Caps and bands of the unit sphere, from `iclab.lab.priors.sphere`."""

from iclab.lab.priors.sphere import (
    Moments,
    angle_from_pole,
    band_moments,
    check_band,
    moments,
    sample_band,
)

__all__ = ["Moments", "angle_from_pole", "band_moments", "check_band", "moments", "sample_band"]
