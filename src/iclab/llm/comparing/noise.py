"""A weighted vote of several methods' scores, fitted to labels of which some are wrong.

The true label has the distribution p = softmax(Σ wₘ sₘ + b), with weights that are not negative and
an offset for each class. With probability ε it is replaced by one of the K − 1 others, so that the
label k is given with probability (1 − ε) pₖ + ε (1 − pₖ) / (K − 1).
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

# The standard deviations of the normal priors on an offset, and on the weight of scores whose
# spread is 1.
OFFSET_PRIOR, WEIGHT_PRIOR = 0.7, 1.5
_LEAST_NOISE, _LEAST_WEIGHT = 1e-4, 1e-6
# Half of chi-squared's 95% point, with one degree of freedom.
_INTERVAL_DROP = 1.92
_GRID_POINTS = 8

AllScores = Float[np.ndarray, "voters rows classes"]
Labels = Int[np.ndarray, " rows"]


class Vote(NamedTuple):
    """The weights, offsets and share of wrong labels, and the log-posterior that they reach."""

    weights: Float[np.ndarray, " voters"]
    offsets: Float[np.ndarray, " classes"]
    noise: float
    log_posterior: float

    def probabilities(self, scores: AllScores) -> Float[np.ndarray, "rows classes"]:
        return probabilities(self.weights, scores, self.offsets)


class Share(NamedTuple):
    """The share of wrong labels: its posterior mean, its profile's mean, and a 95% interval."""

    mean: float
    profile_mean: float
    interval: tuple[float, float]


def probabilities(
    weights: Float[np.ndarray, " voters"],
    scores: AllScores,
    offsets: Float[np.ndarray, " classes"] | float = 0.0,
) -> Float[np.ndarray, "rows classes"]:
    """The distribution of each row's true label."""
    return np.asarray(special.softmax(np.tensordot(weights, scores, 1) + offsets, axis=1))


def spreads(scores: AllScores) -> Float[np.ndarray, " voters"]:
    """How far each voter's scores typically differ among the classes."""
    return np.sqrt(scores.var(axis=2).mean(axis=1)) + 1e-9


def most_noise(classes: int) -> float:
    """At ε = (K − 1) / K a label says nothing of the truth, so ε is kept below that."""
    return 0.9 * (classes - 1) / classes


def shrinkage(noise: float, classes: int) -> float:
    """The factor by which wrong labels shrink a difference between two classes' probabilities."""
    return 1 - noise * classes / (classes - 1)


def fit(
    scores: AllScores, labels: Labels, noise: float | None = None, with_offsets: bool = False
) -> Vote:
    """The likeliest vote, with its share of wrong labels fitted too unless `noise` gives it.

    Each row's scores must come from fits that didn't see its label. Normal priors keep the weights
    and offsets finite. The offsets are zero unless they are asked for.
    """
    from scipy import optimize

    voters, rows, classes = scores.shape
    spread = spreads(scores)
    scaled = (scores - scores.mean(axis=2, keepdims=True)) / spread[:, None, None]
    given = np.arange(rows), labels

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets, wrong = parameters[:voters], parameters[voters:-1], parameters[-1]
        p = probabilities(weights, scaled, offsets)
        own, others = p[given], (1 - p[given]) / (classes - 1)
        likelihood = (1 - wrong) * own + wrong * others
        # The derivative of pₖ by the logits is pₖ (eₖ − p).
        by_logit = -p
        by_logit[given] += 1
        by_logit *= (shrinkage(wrong, classes) * own / likelihood)[:, None]
        log_prior = -(weights @ weights / WEIGHT_PRIOR**2 + offsets @ offsets / OFFSET_PRIOR**2) / 2
        by_weight = np.tensordot(scaled, by_logit, 2) - weights / WEIGHT_PRIOR**2
        by_offset = by_logit.sum(axis=0) - offsets / OFFSET_PRIOR**2
        by_noise = ((others - own) / likelihood).sum()
        return -np.log(likelihood).sum() - log_prior, -np.hstack([by_weight, by_offset, by_noise])

    limits = (_LEAST_NOISE, most_noise(classes)) if noise is None else (noise, noise)
    offset_limits = (None, None) if with_offsets else (0, 0)
    found = optimize.minimize(
        loss_and_gradient,
        np.hstack([np.full(voters, 1 / voters), np.zeros(classes), np.clip(0.1, *limits)]),
        jac=True,
        method="L-BFGS-B",
        bounds=[*[(_LEAST_WEIGHT, None)] * voters, *[offset_limits] * classes, limits],
    )
    return Vote(
        found.x[:voters] / spread, found.x[voters:-1], float(found.x[-1]), -float(found.fun)
    )


def estimate(scores: AllScores, labels: Labels, with_offsets: bool = False) -> Share:
    """The means of ε over the 95% interval of its profile likelihood.

    With two classes, a sure vote on noisy labels looks much like a doubtful one on clean labels.
    The maximum then jumps between the two from sample to sample, and a mean is far steadier. The
    profile's mean is too low, since it ignores that a sure vote fits over a wider range of scales.
    The posterior mean integrates over the scale, by Laplace's method.
    """
    from scipy import optimize

    fit_at = functools.partial(fit, scores, labels, with_offsets=with_offsets)
    best = fit_at(None)

    def margin(noise: float) -> float:
        return fit_at(noise).log_posterior - best.log_posterior + _INTERVAL_DROP

    def end(limit: float) -> float:
        if margin(limit) >= 0:
            return limit
        return float(optimize.brentq(margin, limit, best.noise, xtol=1e-3))

    low, high = end(_LEAST_NOISE), end(most_noise(scores.shape[2]))
    grid = low + (high - low) * (np.arange(_GRID_POINTS) + 0.5) / _GRID_POINTS
    votes = [fit_at(noise) for noise in grid]
    profile = np.array([vote.log_posterior for vote in votes])
    marginal = profile - np.log([_scale_precision(vote, scores) for vote in votes]) / 2
    mean, profile_mean = (float(grid @ special.softmax(each)) for each in (marginal, profile))
    return Share(mean, profile_mean, (low, high))


def _scale_precision(vote: Vote, scores: AllScores) -> float:
    """The Fisher information about the length of the weights, plus the prior's precision."""
    classes = scores.shape[2]
    length = np.linalg.norm(vote.weights * spreads(scores))
    direction = np.tensordot(vote.weights / length, scores, 1)
    p = vote.probabilities(scores)
    kappa = shrinkage(vote.noise, classes)
    given = kappa * p + vote.noise / (classes - 1)
    slope = kappa * p * (direction - (p * direction).sum(axis=1, keepdims=True))
    return float((slope**2 / given).sum() + WEIGHT_PRIOR**-2)


def losses(scores: Float[np.ndarray, "rows classes"], labels: Labels) -> Float[np.ndarray, " rows"]:
    """Each label's negative log-likelihood, once one voter's scale and the noise are fitted."""
    vote = fit(scores[None], labels)
    own = vote.probabilities(scores[None])[np.arange(len(labels)), labels]
    return -np.log((1 - vote.noise) * own + vote.noise * (1 - own) / (scores.shape[1] - 1))


def posterior(
    p: Float[np.ndarray, "rows classes"], labels: Labels, noise: float
) -> Float[np.ndarray, "rows classes"]:
    """The distribution of each row's true label once its given label is seen, by Bayes' rule."""
    classes = p.shape[1]
    joint = p * np.where(labels[:, None] == np.arange(classes), 1 - noise, noise / (classes - 1))
    return np.asarray(joint / joint.sum(axis=1, keepdims=True))


def probability_wrong(
    p: Float[np.ndarray, "rows classes"], labels: Labels, noise: float
) -> Float[np.ndarray, " rows"]:
    """The posterior probability that each label is wrong.

    >>> probability_wrong(np.array([[0.8, 0.2]]), np.array([1]), noise=0.2).round(2).tolist()
    [0.5]
    """
    return 1 - posterior(p, labels, noise)[np.arange(len(labels)), labels]
