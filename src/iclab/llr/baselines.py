"""Classical rules that see only the context. Each takes one episode, or many along leading axes."""

import numpy as np
from jaxtyping import ArrayLike

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.llr.context import Context, apply
from iclab.llr.theory import Logits, gaussian_log_ratio


def mean_plug_in_logit(xs: ArrayLike, ys: ArrayLike, query: ArrayLike) -> Logits:
    """Task A's log-likelihood ratio with the sample means. It is 0 if a class is absent."""

    def logit(context: Context) -> Logits:
        counts = context.counts
        means = context.sums / np.maximum(counts, 1)[..., None]
        return counts.all(-1) * gaussian_log_ratio(context.query, means, np.ones_like(counts))

    return apply(logit, xs, ys, query)


def variance_plug_in_logit(xs: ArrayLike, ys: ArrayLike, query: ArrayLike) -> Logits:
    """Task B's log-likelihood ratio with the sample variances. It is 0 if a class has no energy."""

    def logit(context: Context) -> Logits:
        energies, dim = context.energies, context.query.shape[-1]
        usable = energies.all(-1, keepdims=True)
        variances = np.where(usable, energies / np.maximum(dim * context.counts, 1), 1.0)
        return gaussian_log_ratio(context.query, np.zeros((2, dim)), variances)

    return apply(logit, xs, ys, query)


def nadaraya_watson_logit(
    xs: ArrayLike, ys: ArrayLike, query: ArrayLike, bandwidth: float = 1.0, kernel: str = "gaussian"
) -> Logits:
    """The log-odds of the kernel-weighted mean of the labels. It is 0 if a class is absent.

    With bandwidth h, the "gaussian" kernel is exp(−|x − query|²/(2h²)), and the "dot" kernel is
    exp(xᵀquery/h²), which is softmax attention on the raw inputs.
    """
    checks.positive_array("bandwidth", bandwidth)
    if kernel not in ("gaussian", "dot"):
        raise InputError(f"kernel must be 'gaussian' or 'dot', but got {kernel!r}")

    def logit(context: Context) -> Logits:
        scores = (context.xs @ context.query[..., None])[..., 0]
        if kernel == "gaussian":
            scores -= np.einsum("...d,...d", context.xs, context.xs) / 2
        by_class = np.where(context.members, scores[..., None, :] / float(bandwidth) ** 2, -np.inf)
        logs = np.where(context.counts.all(-1, keepdims=True), np.logaddexp.reduce(by_class, -1), 0)
        return logs[..., 1] - logs[..., 0]

    return apply(logit, xs, ys, query)
