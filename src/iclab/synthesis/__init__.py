"""The closing experiment: Part IV's transformers under shift, with Part II's yardstick."""

from iclab.synthesis.risk import Exam
from iclab.synthesis.tasks import SHIFTS, Law
from iclab.synthesis.temperatures import (
    TEMPERATURES,
    best_temperature,
    fit_heads,
    ratio_temperatures,
    score_moments,
    scores,
)
from iclab.synthesis.theory import Posterior, ceiling, posterior, rule_temperature

__all__ = [
    "SHIFTS",
    "TEMPERATURES",
    "Exam",
    "Law",
    "Posterior",
    "best_temperature",
    "ceiling",
    "fit_heads",
    "posterior",
    "ratio_temperatures",
    "rule_temperature",
    "score_moments",
    "scores",
]
