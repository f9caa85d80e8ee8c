"""Between the learners of `iclab.lab` and the predictors that `decompose` takes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from iclab import lab
from iclab.bayes.families import Features
from iclab.bayes.risk import Predictor
from iclab.bayes.tasks import check_prompts
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab import validation


def as_learner(predictor: Predictor) -> lab.Learner:
    """Turn a predictor, such as a model from `load`, into a learner for `iclab.lab`.

    Args:
        predictor: A function of p + 1 inputs and p labels, as `decompose` takes it.

    Returns:
        The learner. With no example it predicts 0, as it does at any other first lengths for
        which the predictor has no column.

    Examples:
        >>> repeat = as_learner(lambda xs, ys: ys)
        >>> repeat(np.zeros((1, 3, 1)), [[5.0, 7.0, 9.0]]).tolist()
        [[0.0, 5.0, 7.0]]
    """

    def learner(xs: Any, ys: Any) -> Any:
        xs, ys = validation.examples(xs, ys)
        *batch, points = ys.shape
        if points == 1:
            return np.zeros(ys.shape)
        predicted: Any = predictor(xs, ys[..., :-1])
        xp = jnp if isinstance(predicted, jax.Array) else np
        shape = (predicted := xp.asarray(predicted)).shape
        if len(shape) != ys.ndim or list(shape[:-1]) != batch or shape[-1] >= points:
            raise InputError(
                f"the predictor must return shape {(*batch, points - 1)}, a column for each "
                f"number of examples from 1, but returned {shape}"
            )
        return xp.concatenate([xp.zeros((*batch, points - shape[-1])), predicted], axis=-1)

    return learner


def least_squares(features: Features) -> Predictor:
    """Predict with the least-squares fit; with the shortest one, if there are many.

    It is ``lab.on_features(features, lab.least_squares)``, and runs in float64 on the host.

    Args:
        features: A function of one input, written with ``jax.numpy``.

    Returns:
        The predictor.
    """
    return _as_predictor(lab.on_features(features, lab.least_squares))


def ridge(features: Features, penalty: ArrayLike) -> Predictor:
    """Predict with the w that minimises Σ (y − w · features(x))² + Σ penalty w².

    It is ``lab.on_features(features, lab.ridge(penalty))``, and runs in float64 on the host.

    Args:
        features: A function of one input, written with ``jax.numpy``.
        penalty: A positive number, or one for each feature.

    Returns:
        The predictor.
    """
    return _as_predictor(lab.on_features(features, lab.ridge(penalty)))


def each_prefix(
    rule: Callable[[np.ndarray, np.ndarray, np.ndarray], Any], shortest: int = 1
) -> Predictor:
    """Make a predictor that calls a rule for every prompt and length, as `lab.from_rule` does.

    That is slow, but the rule can be any code, and can't look ahead.

    Args:
        rule: ``rule(xs, ys, query)`` fits one data set and returns one number.
        shortest: The fewest examples that the rule is given.

    Returns:
        The predictor, with a column for each length from `shortest`.
    """
    shortest = checks.count("shortest", shortest, least=1)
    return _as_predictor(lab.from_rule(rule, min_examples=shortest), shortest)


def _as_predictor(learner: lab.Learner, shortest: int = 1) -> Predictor:
    def predict(xs: ArrayLike, ys: ArrayLike) -> Float[np.ndarray, "*batch lengths"]:
        xs, ys = map(np.asarray, check_prompts(xs, ys))
        # A learner takes a label for the query too, and doesn't read it.
        labels = np.concatenate([ys, np.zeros_like(ys[..., :1])], axis=-1)
        return np.asarray(learner(xs, labels))[..., shortest:]

    return predict
