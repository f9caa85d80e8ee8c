"""Classical predictors in the form that `decompose` takes. They run in float64 on the host."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.bayes.families import Features
from iclab.bayes.risk import Predictor
from iclab.bayes.tasks import check_prompts
from iclab.core import checks
from iclab.core.errors import InputError


def least_squares(features: Features) -> Predictor:
    """The least-squares fit on these features; the shortest one, if there are many."""
    return _linear(features, _shortest_fit)


def _shortest_fit(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    # The rank is found without units, so that a feature isn't dropped because it is small.
    scales = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))[..., None]
    units = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(gram / units / units.mT)
    kept = (values > 1e-13 * values[..., -1:])[..., None]
    roots = np.sqrt(np.where(kept, values[..., None], 1.0))
    # A square design with the same Gram matrix, and the labels that give it the same moment.
    design, labels = kept * roots * vectors.mT * scales.mT, vectors.mT @ (moment / units) / roots
    return np.linalg.pinv(design) @ (kept * labels)


def ridge(features: Features, penalty: ArrayLike) -> Predictor:
    """The fit that minimises Σ (y − w · features(x))² + Σ penalty w².

    `penalty` is one number, or one for each feature.
    """
    penalties = np.asarray(checks.positive_array("penalty", penalty), np.float64)

    def solve(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
        size = gram.shape[-1]
        if penalties.shape not in ((), (size,)):
            raise InputError(f"there are {size} features, but penalty has shape {penalties.shape}")
        return np.linalg.solve(gram + penalties * np.eye(size), moment)

    return _linear(features, solve)


def each_prefix(
    rule: Callable[[np.ndarray, np.ndarray, np.ndarray], Any], shortest: int = 1
) -> Predictor:
    """A predictor from ``rule(xs, ys, query)``, which fits one data set and returns one number.

    It calls the rule for every prompt, and every length from `shortest`. That is slow, but the
    rule can be any code, and can't look ahead.
    """
    shortest = checks.count("shortest", shortest, least=1)

    def predict(xs: ArrayLike, ys: ArrayLike) -> Float[np.ndarray, "*batch lengths"]:
        xs, ys = map(np.asarray, check_prompts(xs, ys))
        predicted = np.empty(ys[..., shortest - 1 :].shape)
        for *prompt, column in np.ndindex(predicted.shape):
            inputs, labels, k = xs[*prompt].copy(), ys[*prompt].copy(), shortest + column
            predicted[*prompt, column] = np.asarray(rule(inputs[:k], labels[:k], inputs[k])).item()
        return predicted

    return predict


def _linear(features: Features, solve: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Predictor:
    evaluate = jax.jit(jax.vmap(lambda x: jnp.asarray(features(x))))

    def predict(xs: ArrayLike, ys: ArrayLike) -> Float[np.ndarray, "*batch length"]:
        xs, ys = check_prompts(xs, ys)
        rows = np.asarray(evaluate(xs.reshape(-1, xs.shape[-1])), np.float64)
        rows = rows.reshape(*xs.shape[:-1], -1, 1)
        seen = rows[..., :-1, :, :]
        gram = np.cumsum(seen * seen.mT, axis=-3)
        moment = np.cumsum(seen * np.asarray(ys)[..., None, None], axis=-3)
        return (solve(gram, moment) * rows[..., 1:, :, :]).sum(axis=(-2, -1))

    return predict
