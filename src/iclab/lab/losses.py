"""Risk = Bayes gap + posterior variance, for each prediction.

For classes, the same identity reads log loss = KL divergence + entropy. No term is found from the
others, so the mean of their difference is a real check of a posterior.
"""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

Terms = dict[str, Float[np.ndarray, "count points"]]


def squared_error_terms(
    predicted: Any, target: Any, mean: Any = None, variance: Any = None
) -> Terms:
    """The "risk" and, given the target's posterior moments, the "gap" and the "residual"."""
    risk = (predicted - target) ** 2
    if mean is None:
        return {"risk": risk}
    gap = (predicted - mean) ** 2
    return {"risk": risk, "gap": gap, "residual": risk - gap - variance}


def log_loss_terms(log_probs: np.ndarray, ys: np.ndarray, posterior: Any = None) -> Terms:
    """The "risk" and "accuracy" and, given the posterior, the "gap" and the "residual"."""
    of_label = np.take_along_axis(log_probs, ys[..., None], axis=-1)[..., 0]
    best = log_probs.max(axis=-1)
    ties = np.sum(log_probs == best[..., None], axis=-1)
    terms = {"risk": -of_label, "accuracy": (of_label == best) / ties}
    if posterior is None:
        return terms
    probabilities = np.exp(posterior)
    # A class that can't occur costs nothing, whatever the learner says of it.
    possible = probabilities > 0
    log_ratios = np.subtract(posterior, log_probs, out=np.zeros_like(log_probs), where=possible)
    gap = np.sum(probabilities * log_ratios, axis=-1)
    # An infinite risk is reported by the caller.
    with np.errstate(invalid="ignore"):
        return terms | {"gap": gap, "residual": terms["risk"] - gap - entropy(posterior)}


def entropy(log_probs: np.ndarray) -> Float[np.ndarray, "count points"]:
    """In nats, along the last axis."""
    nats: np.ndarray = special.entr(np.exp(log_probs)).sum(axis=-1)
    return nats
