"""The constants of the identification theorem, for finite families with Gaussian noise."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.bayes.families import Finite
from iclab.bayes.tasks import Mixture
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab import FamilyMixture


class Identification(NamedTuple):
    """For each wrong family: its prior odds against the true one, and how fast they fall.

    Args:
        prior_odds: Its prior probability over the true family's.
        drift: The theorem's D.
        spread: Its ν², with b = 1.
        affinity: A bound on the mean of the square root of one example's likelihood ratio.
    """

    prior_odds: Float[np.ndarray, " wrong"]
    drift: Float[np.ndarray, " wrong"]
    spread: Float[np.ndarray, " wrong"]
    affinity: Float[np.ndarray, " wrong"]

    @property
    def tail_rate(self) -> float:
        """The paper's C = min D² / (8 (ν² + bD/2))."""
        return float(np.min(self.drift**2 / (8 * (self.spread + self.drift / 2))))

    def bound(self, examples: ArrayLike) -> Float[np.ndarray, "..."]:
        """The paper's bound on the mean posterior probability of the wrong families.

        Args:
            examples: The numbers of examples k.

        Returns:
            The bound at each.
        """
        k = np.asarray(examples)
        typical = self.prior_odds.sum() * np.exp(-self.drift.min() * k / 2)
        return typical + len(self.drift) * np.exp(-self.tail_rate * k)

    def sharper_bound(self, examples: ArrayLike) -> Float[np.ndarray, "..."]:
        """Bhattacharyya's bound on the same: ½ Σ √odds · affinityᵏ.

        Args:
            examples: The numbers of examples k.

        Returns:
            The bound at each.
        """
        k = np.asarray(examples)[..., None]
        return (np.sqrt(self.prior_odds) * self.affinity**k).sum(-1) / 2


def identification(
    mixture: Mixture | FamilyMixture, true_family: int, xs: ArrayLike
) -> Identification:
    """Compute the constants of the identification theorem.

    They hold after every history, since they use only the distance, at each input, between the
    intervals that two families' values span.

    Args:
        mixture: A `Mixture` or a `lab.FamilyMixture` of two or more finite families.
        true_family: The index of the family that the task is from.
        xs: A fine grid or a large sample, on which means over the inputs are taken.

    Returns:
        The constants for each wrong family.
    """
    families = [family for family in mixture.families if isinstance(family, Finite)]
    if len(families) < max(2, len(mixture.families)):
        raise InputError("the constants need two or more families, all of them `Finite`")
    if (true := checks.count("true_family", true_family, least=0)) >= len(families):
        raise InputError(f"true_family must be below {len(families)}, but got {true}")
    if (points := checks.finite_array("xs", xs)).ndim != 2 or not points.size:
        raise InputError(f"xs must have shape (points, dim), but has {points.shape}")

    values = [np.asarray(family.values(points), np.float64) for family in families]
    low, high = np.array([v.min(1) for v in values]), np.array([v.max(1) for v in values])
    wrong = np.delete(np.arange(len(families)), true)
    apart = np.maximum(0, np.maximum(low[wrong] - high[true], low[true] - high[wrong]))
    divergence = apart**2 / (2 * float(mixture.noise_std) ** 2)
    if not (drift := divergence.mean(1)).all():
        raise InputError(
            f"the values of families {true} and {wrong[drift.argmin()]} overlap at every input, "
            "so this bound gives them no drift"
        )
    weights = np.asarray(mixture.weights, np.float64)
    spread = 2 * drift + (divergence**2).mean(1)
    return Identification(
        weights[wrong] / weights[true], drift, spread, np.exp(-divergence / 4).mean(1)
    )
