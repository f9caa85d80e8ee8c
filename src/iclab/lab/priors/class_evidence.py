"""The exact log-odds of two Gaussian classes, from each class's sufficient statistics.

They are computed in float64 with NumPy and SciPy, since JAX has no Bessel function of general
order. Leading axes hold a batch.
"""

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import special

Logits = Float[np.ndarray, "*batch"]
ByClass = Float[np.ndarray, "*batch 2"]
Query = Float[np.ndarray, "*batch dim"]
# The integral over σ is cut where the integrand has fallen by this many nats.
_NEGLIGIBLE = 40.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def shifted_mean_logit(
    counts: ByClass, sums: Float[np.ndarray, "*batch 2 dim"], query: Query, shift_std: float
) -> Logits:
    """The log-odds of label 1 for x ~ N(k ± μ, I), with μ and k integrated out.

    Give all l points, the query too, the signs s = 2y − 1. With S = Σ s, c = l + 1/shift_std² and
    b = Σ s x − (S/c) Σ x, the log evidence is S²/(2c) + log E exp(μᵀb). The logit is its value with
    the query's sign +1, less its value with −1.
    """
    inverse_c = shift_std**2 / (1 + (counts.sum(-1) + 1) * shift_std**2)
    total = sums.sum(-2) + query

    def log_evidence(sign: int) -> Logits:
        s = counts[..., 1] - counts[..., 0] + sign
        signed = sums[..., 1, :] - sums[..., 0, :] + sign * query
        length = np.linalg.norm(signed - (s * inverse_c)[..., None] * total, axis=-1)
        return s**2 * inverse_c / 2 + log_sphere_average(length, total.shape[-1])

    return log_evidence(1) - log_evidence(-1)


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


def variance_logit(
    counts: ByClass, energies: ByClass, query: Query, low: float, high: float
) -> Logits:
    """The log-odds of label 1 for x ~ N(0, σ_y² I), with σ₀ and σ₁ integrated out.

    A class of n points with energy R = Σ ‖x‖² has the evidence ∫ σ^(−nd) exp(−R/(2σ²)) dσ. The
    query's density in that class is the evidence with the query added, over the evidence without.
    """
    dim, energy, ends = query.shape[-1], (query**2).sum(-1, keepdims=True), np.log([low, high])
    joined = _log_scale_integral(dim * (counts + 1), energies + energy, ends)
    log_densities = joined - _log_scale_integral(dim * counts, energies, ends)
    return log_densities[..., 1] - log_densities[..., 0]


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


def log_probabilities(logits: Logits) -> ByClass:
    """The log-probabilities of labels 0 and 1, from the log-odds of label 1."""
    return special.log_expit(np.stack([-logits, logits], axis=-1))
