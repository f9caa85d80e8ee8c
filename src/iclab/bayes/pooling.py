"""What a mean over examples keeps, and what it loses."""

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray
from scipy import special

from iclab.bayes.tasks import check_prompts
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate, of_batches

# The probabilities of y = −3, −1, 1, 3 when f = −1 and when f = 1.
_PROBABILITIES = np.array([[1, 2, 1, 0], [0, 1, 2, 1]]) / 4
_NUMBERS_PER_BATCH = 2**20


def soft_histogram(
    xs: ArrayLike, ys: ArrayLike, x_nodes: ArrayLike, y_nodes: ArrayLike
) -> Float[np.ndarray, "*batch x_nodes y_nodes"]:
    """The mean of the tent functions of a grid over a prompt's examples, for one-dimensional x.

    An example's mass is split among the corners of its cell, so that their centre of mass is the
    example. Outside the grid it moves to the edge.

    Args:
        xs: The examples' inputs, and then the query, which isn't used.
        ys: The examples' labels.
        x_nodes: The grid's nodes along x, in increasing order.
        y_nodes: Its nodes along y, likewise.

    Returns:
        Each node's mass.

    Examples:
        >>> soft_histogram([[0.25], [0.0]], [1.0], [0, 1], [0, 1]).tolist()
        [[0.0, 0.75], [0.0, 0.25]]
    """
    xs, ys = map(np.asarray, check_prompts(xs, ys))
    if xs.shape[-1] != 1:
        raise InputError(f"the inputs must have dimension 1, but have {xs.shape[-1]}")
    return _tents(xs[..., :-1, 0], x_nodes).mT @ _tents(ys, y_nodes) / ys.shape[-1]


def pooling_floor(key: PRNGKeyArray, cells: int, length: int, prompts: int) -> Estimate:
    """The least Bayes gap of any decoder that sees a histogram of the examples, but not k.

    The task is f = ±1, with noise −2, 0 or 2 at probabilities ¼, ½, ¼.

    Args:
        key: Draws the prompts.
        cells: The inputs fall evenly into this many cells, so there are m = 4 · `cells` bins.
        length: The number of examples k is uniform up to this.
        prompts: The number of prompts, at least 2.

    Returns:
        The gap, with its standard error.
    """
    cells, length = checks.count("cells", cells, 1), checks.count("length", length, 1)
    prompts = checks.count("prompts", prompts, 2)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    tasks, lengths = rng.integers(2, size=prompts), rng.integers(1, length + 1, prompts)
    bins = np.tile(_PROBABILITIES, cells) / cells
    size = max(1, _NUMBERS_PER_BATCH // (4 * cells + 2 * length))
    batches = (slice(first, first + size) for first in range(0, prompts, size))
    histograms = (rng.multinomial(lengths[rows], bins[tasks[rows]]) for rows in batches)
    return of_batches(_least_gaps(counts, length) for counts in histograms)


def _least_gaps(
    counts: Int[np.ndarray, "prompts bins"], length: int
) -> Float[np.ndarray, " prompts"]:
    prompts, cells = len(counts), counts.shape[1] // 4
    # The prompts with this histogram are the multiples of its counts in lowest terms.
    lowest = counts // np.gcd.reduce(counts, axis=1, keepdims=True)
    labels = lowest.reshape(prompts, cells, 4).sum(axis=1)
    once = special.xlogy(labels[:, None], _PROBABILITIES / cells).sum(axis=-1)
    joint = np.full((prompts, length, 2), -np.inf)
    for times in range(1, length + 1):
        fits = times * lowest.sum(axis=1) <= length
        repeated = times * lowest[fits]
        orders = special.gammaln(repeated.sum(1) + 1) - special.gammaln(repeated + 1).sum(1)
        joint[fits, times - 1] = orders[:, None] + times * once[fits]

    weights = special.softmax(joint, axis=(1, 2)).sum(axis=2)
    bayes = np.tanh(np.outer(once[:, 1] - once[:, 0], np.arange(1, length + 1)) / 2)
    best = (weights * bayes).sum(axis=1, keepdims=True)
    return (weights * (bayes - best) ** 2).sum(axis=1)


def _tents(values: np.ndarray, nodes: ArrayLike) -> Float[np.ndarray, "... nodes"]:
    nodes = np.asarray(checks.finite_array("the nodes", nodes))
    if nodes.ndim != 1 or not nodes.size or (np.diff(nodes) <= 0).any():
        raise InputError("the nodes along each axis must be an increasing list of numbers")
    return np.stack([np.interp(values, nodes, peak) for peak in np.eye(len(nodes))], axis=-1)
