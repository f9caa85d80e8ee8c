"""Classical rules that see only the context. Each takes one episode, or many along leading axes."""

import numpy as np
from jaxtyping import ArrayLike

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab.learners import local
from iclab.llr.context import Context, apply
from iclab.llr.theory import Logits, gaussian_log_ratio


def mean_plug_in_logit(xs: ArrayLike, ys: ArrayLike, query: ArrayLike) -> Logits:
    """Task A's log-likelihood ratio, with the sample means in place of the true ones.

    Args:
        xs: The examples' inputs: one episode's, or many along leading axes.
        ys: Their labels, 0 or 1.
        query: The input to classify.

    Returns:
        Each episode's logit. It is 0 if a class is absent.
    """

    def logit(context: Context) -> Logits:
        counts = context.counts
        means = context.sums / np.maximum(counts, 1)[..., None]
        ratio = gaussian_log_ratio(context.query, means, np.ones_like(counts))
        return np.where(counts.all(-1), ratio, 0.0)

    return apply(logit, xs, ys, query)


def variance_plug_in_logit(xs: ArrayLike, ys: ArrayLike, query: ArrayLike) -> Logits:
    """Task B's log-likelihood ratio, with the sample variances in place of the true ones.

    Args:
        xs: The examples' inputs: one episode's, or many along leading axes.
        ys: Their labels, 0 or 1.
        query: The input to classify.

    Returns:
        Each episode's logit. It is 0 if a class has no energy.
    """

    def logit(context: Context) -> Logits:
        energies, dim = context.energies, context.query.shape[-1]
        usable = energies.all(-1, keepdims=True)
        variances = np.where(usable, energies / np.maximum(dim * context.counts, 1), 1.0)
        return gaussian_log_ratio(context.query, np.zeros((2, dim)), variances)

    return apply(logit, xs, ys, query)


def nadaraya_watson_logit(
    xs: ArrayLike, ys: ArrayLike, query: ArrayLike, bandwidth: float = 1.0, kernel: str = "gaussian"
) -> Logits:
    """The log-odds of the kernel-weighted mean of the labels.

    `lab.kernel_smoother` has the same Gaussian kernel, and smooths the classes' frequencies.

    Args:
        xs: The examples' inputs: one episode's, or many along leading axes.
        ys: Their labels, 0 or 1.
        query: The input to classify.
        bandwidth: The kernel's width h.
        kernel: "gaussian" is exp(−‖x − query‖²/(2h²)). "dot" is exp(xᵀquery/h²), which is softmax
            attention on the raw inputs.

    Returns:
        Each episode's logit. It is 0 if a class is absent.
    """
    checks.positive_array("bandwidth", bandwidth)
    if kernel not in ("gaussian", "dot"):
        raise InputError(f"kernel must be 'gaussian' or 'dot', but got {kernel!r}")

    def logit(context: Context) -> Logits:
        if kernel == "gaussian":
            distances = local.squared_distances(context.xs, context.query)
            scores = local.kernel_log_weights(distances, bandwidth)
        else:
            scores = (context.xs @ context.query[..., None])[..., 0] / float(bandwidth) ** 2
        by_class = np.where(context.members, scores[..., None, :], -np.inf)
        logs = np.where(context.counts.all(-1, keepdims=True), np.logaddexp.reduce(by_class, -1), 0)
        return logs[..., 1] - logs[..., 0]

    return apply(logit, xs, ys, query)
