"""Learners that average the labels of nearby examples. Two tokens are 0 or 1 apart."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from iclab.core import checks
from iclab.lab import validation
from iclab.lab.learners import prefixes
from iclab.lab.protocols import Inputs, Labels, Learner

Distances = Float[np.ndarray, "*batch examples"]


def nearest_neighbours(neighbours: int = 3, *, classes: int | None = None) -> Learner:
    """Predict the mean label of the nearest examples. Of two that tie, the later is nearer.

    Args:
        neighbours: How many to average, if there are so many.
        classes: The number of classes, if the labels are classes or tokens. Each class then gets
            one more vote than it has, so that none is impossible.

    Returns:
        The learner.

    Examples:
        >>> nearest_neighbours(1)([[[0.0], [5.0], [1.0]]], [[2.0, 3.0, 4.0]]).tolist()
        [[0.0, 2.0, 2.0]]
    """
    neighbours = checks.count("neighbours", neighbours, least=1)

    def weigh(squared_distances: Distances) -> Distances:
        order = np.argsort(squared_distances[..., ::-1], axis=-1, kind="stable")
        ranks = np.argsort(order, axis=-1)[..., ::-1]
        return (ranks < neighbours).astype(np.float64)

    return _local_average(weigh, classes)


def kernel_smoother(bandwidth: float = 1.0, *, classes: int | None = None) -> Learner:
    """Predict the labels' mean under the weights exp(−‖x − query‖² / (2 bandwidth²)).

    This is the Nadaraya–Watson estimator.

    Args:
        bandwidth: The distance over which an example counts.
        classes: The number of classes, if the labels are classes or tokens. Their frequencies are
            then smoothed by Laplace's rule, at the weights' effective number of examples.

    Returns:
        The learner.
    """
    checks.positive_array("bandwidth", bandwidth)

    def weigh(squared_distances: Distances) -> Distances:
        logs = kernel_log_weights(squared_distances, bandwidth)
        return np.exp(logs - logs.max(axis=-1, keepdims=True, initial=-np.inf))

    return _local_average(weigh, classes)


def kernel_log_weights(squared_distances: Distances, bandwidth: float) -> Distances:
    """The logarithm of the Gaussian kernel."""
    return -squared_distances / (2 * float(bandwidth) ** 2)


def squared_distances(xs: np.ndarray, query: np.ndarray) -> Distances:
    """From each example's input to the query, in float64."""
    return np.sum((xs.astype(np.float64) - query[..., None, :]) ** 2, axis=-1)


def _local_average(weigh: Callable[[Distances], Distances], classes: int | None) -> Learner:
    classes = prefixes.check_classes(classes)

    def rule(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> np.ndarray:
        if validation.has_tokens(xs, ys):
            distances = (xs != query[..., None]).astype(np.float64)
        else:
            distances = squared_distances(xs, query)
        return prefixes.average(weigh(distances), ys, classes)

    def learner(xs: Inputs, ys: Labels) -> np.ndarray:
        return prefixes.over_prefixes(rule, *prefixes.labelled_examples(xs, ys, classes))

    return learner
