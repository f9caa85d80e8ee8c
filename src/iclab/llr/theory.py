"""Exact logits: the oracle's, which knows the classes, and Bayes', which sees only the context.

They are computed in float64 with NumPy and SciPy, since JAX has no Bessel function of general
order. Each takes one episode, or many along leading axes.
"""

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import special

from iclab.core import checks
from iclab.llr.context import Context, apply
from iclab.llr.tasks import Episodes, std_range

Logits = Float[np.ndarray, "*batch"]
# The integral over σ is cut where the integrand has fallen by this many nats.
_NEGLIGIBLE = 40.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def oracle_logit(episodes: Episodes) -> Logits:
    """The true log-likelihood ratio of the query, log p₁(query) − log p₀(query)."""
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

    Give all l points, the query too, the signs s = 2y − 1. With S = Σ s, c = l + 1/shift_std² and
    b = Σ s x − (S/c) Σ x, the log evidence is S²/(2c) + log E exp(μᵀb). The logit is its value with
    the query's sign +1, less its value with −1.

    >>> round(float(shifted_mean_bayes_logit([[1.0], [-1.0]], [1, 0], [0.5], shift_std=0.0)), 3)
    0.958
    """
    checks.non_negative_scalar("shift_std", shift_std)
    variance = float(shift_std) ** 2

    def logit(context: Context) -> Logits:
        counts, sums = context.counts, context.sums
        inverse_c = variance / (1 + (context.ys.shape[-1] + 1) * variance)
        total = sums.sum(-2) + context.query

        def log_evidence(sign: int) -> Logits:
            s = counts[..., 1] - counts[..., 0] + sign
            signed = sums[..., 1, :] - sums[..., 0, :] + sign * context.query
            length = np.linalg.norm(signed - (s * inverse_c)[..., None] * total, axis=-1)
            return s**2 * inverse_c / 2 + log_sphere_average(length, total.shape[-1])

        return log_evidence(1) - log_evidence(-1)

    return apply(logit, xs, ys, query)


def log_sphere_average(length: ArrayLike, dim: int) -> Float[np.ndarray, "..."]:
    """log E exp(μᵀb) for μ uniform on the unit sphere and |b| = `length`.

    The mean is Γ(d/2) (2/|b|)^(d/2−1) I_(d/2−1)(|b|), where I is the modified Bessel function.
    """
    z, order = np.asarray(length, np.float64), dim / 2 - 1
    with np.errstate(divide="ignore", invalid="ignore"):
        # SciPy gives up past about 1e9, where the leading term is exact to rounding.
        scaled = np.where(z < 1e9, special.ive(order, z), (2 * np.pi * z) ** -0.5)
        logs = np.array(special.gammaln(dim / 2) + order * np.log(2 / z) + np.log(scaled) + z)
    # The Bessel function underflows when z is small for its order. Its power series doesn't.
    small = (z < 1) | (scaled < 1e-250)
    j = np.arange(20 + z.max(where=small, initial=0))
    terms = special.xlogy(2 * j, z[small][:, None] / 2) - special.gammaln(j + 1)
    terms += special.gammaln(dim / 2) - special.gammaln(dim / 2 + j)
    logs[small] = np.logaddexp.reduce(terms, axis=-1)
    return logs


def variance_bayes_logit(
    xs: ArrayLike, ys: ArrayLike, query: ArrayLike, low: float = 0.5, high: float = 3.0
) -> Logits:
    """The posterior log-odds that the query has label 1 in task B, with σ₀ and σ₁ integrated out.

    A class of n points with energy R = Σ ‖x‖² has the evidence ∫ σ^(−nd) exp(−R/(2σ²)) dσ. The
    query's density in that class is the evidence with the query added, over the evidence without.
    """
    ends = np.log(std_range(low, high))

    def logit(context: Context) -> Logits:
        dim, energy = context.query.shape[-1], (context.query**2).sum(-1, keepdims=True)
        draws, energies = dim * context.counts, context.energies
        joined = _log_scale_integral(draws + dim, energies + energy, ends)
        log_densities = joined - _log_scale_integral(draws, energies, ends)
        return log_densities[..., 1] - log_densities[..., 0]

    return apply(logit, xs, ys, query)


def _log_scale_integral(draws: np.ndarray, energy: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """log ∫ σ^(−draws) exp(−energy/(2σ²)) dσ, for log σ between `ends`.

    The peak narrows as examples are added, so a fixed grid would miss it. The log of the integrand
    is concave in t = log σ: each side of the peak gets its own Gauss–Legendre rule.
    """

    def log_integrand(t: np.ndarray) -> np.ndarray:
        return (1 - draws) * t - energy * np.exp(-2 * t) / 2

    with np.errstate(divide="ignore", invalid="ignore"):
        peak = np.clip(np.where(draws > 1, np.log(energy / (draws - 1)) / 2, np.inf), *ends)
    top, area = log_integrand(peak), np.zeros_like(peak)
    for end in ends:
        reach = end - peak
        while (too_far := log_integrand(peak + reach / 2) < top - _NEGLIGIBLE).any():
            reach = np.where(too_far, reach / 2, reach)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            area += (
                weight * abs(reach) / 2 * np.exp(log_integrand(peak + reach * (node + 1) / 2) - top)
            )
    return top + np.log(area)


def prior_logit(ys: ArrayLike) -> Logits:
    """The log-odds of label 1 from the labels alone, if its chance was drawn uniformly.

    This is Laplace's rule, log((n₁ + 1)/(n₀ + 1)). Add it to a Bayes logit for unknown priors.
    """
    labels = np.asarray(ys, np.float64)
    counts = Context.checked(labels[..., None], labels, np.zeros((*labels.shape[:-1], 1))).counts
    return np.log((counts[..., 1] + 1) / (counts[..., 0] + 1))
