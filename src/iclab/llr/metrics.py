"""How good a classifier's logits are. Per-episode scores keep comparisons paired."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from scipy import special

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate

PerEpisode = Float[np.ndarray, "*rules count"]


def _checked(logits: ArrayLike, labels: ArrayLike) -> tuple[PerEpisode, Bool[np.ndarray, " count"]]:
    scores, truth = np.asarray(logits, np.float64), np.asarray(labels)
    if truth.ndim != 1 or scores.shape[-1:] != truth.shape or not np.isin(truth, (0, 1)).all():
        raise InputError(
            f"each logit needs one label, 0 or 1, but the shapes are {scores.shape} and "
            f"{truth.shape}, and the labels begin {truth.ravel()[:5].tolist()}"
        )
    if np.isnan(scores).any():
        raise InputError("the logits hold NaN")
    return scores, truth.astype(bool)


def _one_rule(
    logits: ArrayLike, labels: ArrayLike
) -> tuple[PerEpisode, Bool[np.ndarray, " count"]]:
    if np.ndim(logits) != 1:
        raise InputError(f"give one rule's logits, not an array of shape {np.shape(logits)}")
    return _checked(logits, labels)


def correct(logits: ArrayLike, labels: ArrayLike) -> PerEpisode:
    """Score each answer.

    Args:
        logits: Each episode's logit, or a row of them for each rule.
        labels: The queries' labels, 0 or 1.

    Returns:
        1 where the logit's sign is right and 0 where it is wrong. A logit of zero scores a half.

    Examples:
        >>> correct([2.0, -1.0, 0.0], [1, 1, 0]).tolist()
        [1.0, 0.0, 0.5]
    """
    scores, truth = _checked(logits, labels)
    return (1 + np.sign(np.where(truth, scores, -scores))) / 2


def log_loss(logits: ArrayLike, labels: ArrayLike) -> PerEpisode:
    """Score each forecast.

    Args:
        logits: Each episode's logit, or a row of them for each rule.
        labels: The queries' labels, 0 or 1.

    Returns:
        The cross-entropy of each episode, in nats.
    """
    scores, truth = _checked(logits, labels)
    return np.logaddexp(0, np.where(truth, -scores, scores))


class Roc(NamedTuple):
    """The size and the power of "logit ≥ threshold", as the threshold falls.

    Args:
        size: The share of class 0 that is called 1.
        power: The share of class 1 that is called 1.
    """

    size: Float[np.ndarray, " thresholds"]
    power: Float[np.ndarray, " thresholds"]

    @property
    def area(self) -> float:
        """The probability that class 1 outscores class 0, with ties counting half."""
        return float(np.trapezoid(self.power, self.size))


def roc(logits: ArrayLike, labels: ArrayLike) -> Roc:
    """The receiver operating characteristic of one rule.

    Args:
        logits: One rule's logit for each episode.
        labels: The queries' labels, 0 or 1.

    Returns:
        The size and the power at every threshold.

    Examples:
        >>> roc([1.0, 2.0, 3.0, 4.0], [0, 1, 0, 1]).area
        0.75
    """
    scores, truth = _one_rule(logits, labels)
    if truth.all() or not truth.any():
        raise InputError("an ROC curve needs episodes of both classes")
    values, ranks = np.unique(-scores, return_inverse=True)
    tallies = (
        np.bincount(ranks[chosen] + 1, minlength=len(values) + 1) for chosen in (~truth, truth)
    )
    return Roc(*(tally.cumsum() / tally.sum() for tally in tallies))


def calibration(
    logits: ArrayLike, labels: ArrayLike, bins: int = 10
) -> tuple[Float[np.ndarray, " bins"], Estimate]:
    """Compare forecasts with what happened.

    Args:
        logits: One rule's logit for each episode.
        labels: The queries' labels, 0 or 1.
        bins: The number of bins of forecast, which are equally full.

    Returns:
        The mean forecast of label 1 in each bin, and its observed frequency.
    """
    scores, truth = _one_rule(logits, labels)
    groups = np.array_split(np.argsort(scores), checks.count("bins", bins, least=1))
    frequencies = Estimate(*np.transpose([Estimate.of(truth[group]) for group in groups]))
    return np.array([special.expit(scores[group]).mean() for group in groups]), frequencies
