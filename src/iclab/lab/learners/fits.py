"""The weights of a linear fit to all the given examples. Leading axes hold a batch."""

import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core import checks
from iclab.core.errors import InputError

Design = Float[np.ndarray, "*batch examples dim"]
Targets = Float[np.ndarray, "*batch examples"]
Weights = Float[np.ndarray, "*batch dim"]
# A direction under this many roundings of the largest is taken for rounding error.
_ROUNDINGS = 3


def least_squares_weights(xs: Design, ys: Targets, given_in: np.dtype | None = None) -> Weights:
    """The least-squares fit; the shortest one, if there are many.

    The rank is judged at the precision of the type that the inputs were `given_in`, by default
    that of `xs`, and without units, so that a feature isn't dropped because it is small.
    """
    epsilon = np.finfo(np.result_type(xs if given_in is None else given_in, np.float32)).eps
    xs, ys = xs.astype(np.float64), ys.astype(np.float64)
    if not xs.size:
        return np.zeros((*xs.shape[:-2], xs.shape[-1]))
    norms = np.linalg.norm(xs, axis=-2, keepdims=True)
    units = np.where(norms > 0, norms, 1.0)
    left, values, right = np.linalg.svd(xs / units, full_matrices=False)
    cutoff = max(_ROUNDINGS * epsilon, max(xs.shape[-2:]) * np.finfo(np.float64).eps)
    kept = (values > cutoff * values[..., :1])[..., None]
    # Every best fit w solves these independent equations, rows @ w = targets.
    rows = kept * right * norms
    targets = kept * (left.mT @ ys[..., None]) / np.where(kept, values[..., None], 1.0)
    weights: Weights = (right.mT @ targets / units.mT)[..., 0]
    has_many = kept.sum(axis=(-2, -1)) < xs.shape[-1]
    weights[has_many] = (np.linalg.pinv(rows[has_many]) @ targets[has_many])[..., 0]
    return weights


def ridge_weights(xs: Design, ys: Targets, penalty: np.ndarray) -> Weights:
    """The minimiser of ‖y − Xw‖² + Σ penalty w², for a penalty from `check_penalty`."""
    xs, ys, dim = xs.astype(np.float64), ys.astype(np.float64), xs.shape[-1]
    if penalty.shape not in ((), (dim,)):
        raise InputError(f"there are {dim} features, but penalty has shape {penalty.shape}")
    return np.linalg.solve(xs.mT @ xs + penalty * np.eye(dim), xs.mT @ ys[..., None])[..., 0]


def check_penalty(penalty: ArrayLike) -> np.ndarray:
    """A positive penalty in float64."""
    checks.positive_array("penalty", penalty)
    return np.asarray(penalty, np.float64)
