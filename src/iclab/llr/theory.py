"""Exact logits: the oracle's, which knows the classes, and Bayes', which sees only the context.

They are computed in float64 on the host. Each takes one episode, or many along leading axes.
"""

import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core import checks
from iclab.lab.priors import class_evidence
from iclab.lab.priors.class_evidence import Logits
from iclab.lab.priors.class_evidence import log_sphere_average as log_sphere_average
from iclab.lab.priors.gaussian_classes import std_range
from iclab.llr.context import Context, apply
from iclab.llr.tasks import Episodes


def oracle_logit(episodes: Episodes) -> Logits:
    """The true log-likelihood ratio of the query, log p₁(query) − log p₀(query).

    Args:
        episodes: One episode or many, with their classes.

    Returns:
        Each episode's logit.
    """
    query, means, stds = (
        np.asarray(part, np.float64) for part in (episodes.query, episodes.means, episodes.stds)
    )
    return gaussian_log_ratio(query, means, stds**2)


def gaussian_log_ratio(
    query: Float[np.ndarray, "*batch dim"],
    means: Float[np.ndarray, "*batch 2 dim"],
    variances: Float[np.ndarray, "*batch 2"],
) -> Logits:
    """The log-likelihood ratio of two isotropic Gaussians at `query`."""
    distances = ((query[..., None, :] - means) ** 2).sum(-1)
    log_densities = -(distances / variances + query.shape[-1] * np.log(variances)) / 2
    return log_densities[..., 1] - log_densities[..., 0]


def shifted_mean_bayes_logit(
    xs: ArrayLike, ys: ArrayLike, query: ArrayLike, shift_std: float = 3.0
) -> Logits:
    """The posterior log-odds that the query has label 1 in task A, with μ and k integrated out.

    `lab.ShiftedMeanClasses.posterior` does the same after every number of examples.

    Args:
        xs: The examples' inputs: one episode's, or many along leading axes.
        ys: Their labels, 0 or 1.
        query: The input to classify.
        shift_std: The standard deviation of each coordinate of the shift k.

    Returns:
        Each episode's logit.

    Examples:
        >>> round(float(shifted_mean_bayes_logit([[1.0], [-1.0]], [1, 0], [0.5], shift_std=0.0)), 3)
        0.958
    """
    checks.non_negative_scalar("shift_std", shift_std)

    def logit(seen: Context) -> Logits:
        return class_evidence.shifted_mean_logit(
            seen.counts, seen.sums, seen.query, float(shift_std)
        )

    return apply(logit, xs, ys, query)


def variance_bayes_logit(
    xs: ArrayLike, ys: ArrayLike, query: ArrayLike, low: float = 0.5, high: float = 3.0
) -> Logits:
    """The posterior log-odds that the query has label 1 in task B, with σ₀ and σ₁ integrated out.

    `lab.VarianceClasses.posterior` does the same after every number of examples.

    Args:
        xs: The examples' inputs: one episode's, or many along leading axes.
        ys: Their labels, 0 or 1.
        query: The input to classify.
        low: The least standard deviation that the prior allows.
        high: The greatest.

    Returns:
        Each episode's logit.
    """
    ends = std_range(low, high)

    def logit(seen: Context) -> Logits:
        return class_evidence.variance_logit(seen.counts, seen.energies, seen.query, *ends)

    return apply(logit, xs, ys, query)


def prior_logit(ys: ArrayLike) -> Logits:
    """The log-odds of label 1 from the labels alone, if its probability was drawn uniformly.

    This is Laplace's rule, log((n₁ + 1)/(n₀ + 1)). Add it to a Bayes logit for unknown priors.

    Args:
        ys: The examples' labels: one episode's, or many along leading axes.

    Returns:
        Each episode's log-odds.
    """
    labels = np.asarray(ys, np.float64)
    counts = Context.checked(labels[..., None], labels, np.zeros((*labels.shape[:-1], 1))).counts
    return np.log((counts[..., 1] + 1) / (counts[..., 0] + 1))
