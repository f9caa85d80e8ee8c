"""Learners that fit a linear function, with no intercept, to the examples so far."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from iclab.core import checks
from iclab.lab import validation
from iclab.lab.learners import fits
from iclab.lab.learners.prefixes import over_prefixes
from iclab.lab.protocols import Inputs, Labels, Learner

Features = Callable[[Float[Array, " dim"]], Float[Array, " features"]]
Predictions = Float[np.ndarray, "count points"]


def least_squares(xs: Inputs, ys: Labels) -> Predictions:
    """Predict with the least-squares fit; with the shortest one, if there are many.

    Args:
        xs: The prompts' inputs.
        ys: Their labels.

    Returns:
        Each label's prediction from the examples before it.

    Examples:
        >>> least_squares([[[1.0], [3.0]]], [[2.0, 6.0]]).tolist()
        [[0.0, 6.0]]
    """
    fit = functools.partial(fits.least_squares_weights, given_in=np.asarray(xs).dtype)
    return _predict(fit, xs, ys)


def ridge(penalty: ArrayLike) -> Learner:
    """Predict with the w that minimises Σ (y − w·x)² + Σ penalty w².

    For weights N(0, b I) and noise of variance σ², the penalty σ² / b gives the Bayes predictor.

    Args:
        penalty: A positive number, or one for each feature.

    Returns:
        The learner.

    Examples:
        >>> ridge(1.0)([[[1.0], [3.0]]], [[2.0, 6.0]]).tolist()
        [[0.0, 3.0]]
    """
    penalties = fits.check_penalty(penalty)

    def learner(xs: Inputs, ys: Labels) -> Predictions:
        return _predict(lambda seen, labels: fits.ridge_weights(seen, labels, penalties), xs, ys)

    return learner


def gradient_descent(learning_rate: float, steps: int = 1) -> Learner:
    """Predict with a few steps w ← w − learning_rate · mean((w·x − y) x), from w = 0.

    One layer of linear attention can take one such step (von Oswald et al., 2023).

    Args:
        learning_rate: The size of a step.
        steps: The number of steps.

    Returns:
        The learner.
    """
    checks.positive_array("learning_rate", learning_rate)
    steps = checks.count("steps", steps, least=1)

    def rule(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> np.ndarray:
        w = np.zeros((*xs.shape[:-2], xs.shape[-1], 1))
        for _ in range(steps):
            w -= learning_rate * xs.mT @ (xs @ w - ys[..., None]) / max(1, ys.shape[-1])
        return np.asarray(np.sum(w[..., 0] * query, axis=-1))

    def learner(xs: Inputs, ys: Labels) -> Predictions:
        return over_prefixes(rule, *validation.regression_examples(xs, ys))

    return learner


def on_features(features: Features, learner: Learner) -> Learner:
    """Give a learner other features of each input, such as its powers or a constant.

    Args:
        features: A function of one input, written with ``jax.numpy``.
        learner: What learns from the features.

    Returns:
        The learner of the original inputs.

    Examples:
        >>> with_intercept = on_features(lambda x: jnp.append(x, 1.0), least_squares)
        >>> float(with_intercept([[[0.0], [1.0], [2.0]]], [[5.0, 6.0, 7.0]])[0, 2].round(6))
        7.0
    """
    of_rows = jax.jit(jax.vmap(lambda x: jnp.ravel(jnp.asarray(features(x)))))

    def composed(xs: Inputs, ys: Labels) -> ArrayLike:
        inputs, labels = validation.examples(xs, ys)
        rows = np.asarray(of_rows(inputs.reshape(labels.size, *inputs.shape[labels.ndim :])))
        predictions: ArrayLike = learner(rows.reshape(*labels.shape, -1), labels)
        return predictions

    return composed


def _predict(
    fit: Callable[[np.ndarray, np.ndarray], np.ndarray], xs: Inputs, ys: Labels
) -> Predictions:
    """Predict with a fit that depends on the examples only through XᵀX and Xᵀy."""
    inputs, labels = validation.regression_examples(xs, ys)
    examples = np.concatenate([inputs, labels[..., None]], axis=-1)
    seen, predictions = examples[..., :0, :], np.empty(labels.shape)
    for k in range(labels.shape[-1]):
        weights = fit(seen[..., :-1], seen[..., -1])
        predictions[..., k] = np.sum(weights * inputs[..., k, :], axis=-1)
        seen = np.concatenate([seen, examples[..., k, None, :]], axis=-2)
        # R has the same XᵀX and Xᵀy in fewer rows, which keeps the time linear in the points.
        if seen.shape[-2] > 2 * seen.shape[-1]:
            seen = np.asarray(np.linalg.qr(seen, mode="r"))
    return predictions
