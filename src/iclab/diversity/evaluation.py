"""Measurements of a trained model. An error is against the noiseless label."""

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.diversity import baselines
from iclab.diversity.models import Regressor
from iclab.diversity.tasks import Problem, Prompts, check_examples
from iclab.lab import losses

BANDS = [(low, low + 5) for low in range(0, 180, 5)]
FAR_BAND = BANDS[-1]


def band_prompts(
    key: PRNGKeyArray, problem: Problem, band: tuple[float, float], count: int, radius: float = 1.0
) -> Prompts:
    """Draw the same prompts as `lab.SphereRegression.sample`, as NumPy arrays.

    Args:
        key: Decides every draw.
        problem: The kind and size of the prompts.
        band: The tasks' least and greatest angles from the pole, in degrees.
        count: The number of prompts.
        radius: Multiplies every task.

    Returns:
        The prompts, each with a task of its own.
    """
    drawn = problem.as_prior(band, radius).sample(key, count=count, points=problem.examples)
    return jax.device_get(Prompts(drawn.xs, drawn.ys, drawn.clean))


def errors(model: Regressor, prompts: Prompts) -> Estimate:
    """Measure a model's squared error, as `lab.evaluate_on` does with ``clean=True``.

    Args:
        model: The model.
        prompts: Two or more prompts.

    Returns:
        The error against the noiseless label at each position. Entry k is after k examples.
    """
    predicted = model.predict(prompts.xs, prompts.ys)
    return Estimate.of(losses.squared_error_terms(predicted, prompts.clean)["risk"])


def estimate_errors(w: ArrayLike, prompts: Prompts, examples: int) -> Float[np.ndarray, " prompts"]:
    """Measure the squared error of predicting with an estimate of each prompt's task.

    Args:
        w: An estimate for each prompt.
        prompts: The prompts.
        examples: How many examples the estimates used. The error is at the next input, so this
            must be less than the number of inputs.

    Returns:
        Each prompt's error against the noiseless label.
    """
    checks.index("examples", examples, prompts.clean.shape[1:])
    checks.finite_array("w", w)
    predicted = np.sum(np.asarray(w) * prompts.xs[:, examples], axis=-1)
    return (predicted - prompts.clean[:, examples]) ** 2


def arc(
    first: ArrayLike, second: ArrayLike, fraction: float
) -> Float[np.ndarray, "*batch parameters"]:
    """Go part of the way from one unit task to another, along the great circle through both.

    Args:
        first: A unit vector, or many along leading axes.
        second: Another for each, which is not opposite to it.
        fraction: The share of the angle between them to turn through.

    Returns:
        The unit vectors that are reached.

    Examples:
        >>> arc([1.0, 0.0], [0.0, 1.0], fraction=1 / 3).round(3).tolist()
        [0.866, 0.5]
    """
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    cosine = np.sum(first * second, axis=-1, keepdims=True)
    # In half turns, since sinc(t) = sin(πt)/(πt), which stays defined for equal tasks.
    angle = np.arccos(np.clip(cosine, -1, 1)) / np.pi
    near, far = (share * np.sinc(share * angle) for share in (1 - fraction, fraction))
    return np.asarray((near * first + far * second) / np.sinc(angle))


def implied_task(
    key: PRNGKeyArray, model: Regressor, xs: ArrayLike, ys: ArrayLike, queries: int = 50
) -> tuple[Float[np.ndarray, "*batch dim"], Float[np.ndarray, "*batch"]]:
    """Find the linear task that a model acts on after some examples.

    Args:
        key: Draws the queries, which are standard normal.
        model: The model.
        xs: The examples' inputs, of one prompt or of many along leading axes.
        ys: Their labels.
        queries: The number of queries, which must exceed the dimension.

    Returns:
        The w that best explains the model's answers to the queries, and the share of the answers'
        mean square that it explains.
    """
    xs, ys = map(np.asarray, check_examples(xs, ys))
    *batch, examples, dim = xs.shape
    queries = checks.count("queries", queries, least=dim + 1)
    probes = np.asarray(gaussian.standard_normal(key, (queries, dim)))
    inputs = np.zeros((*batch, queries, examples + 1, dim))
    inputs[..., :-1, :], inputs[..., -1, :] = xs[..., None, :, :], probes
    labels = np.zeros(inputs.shape[:-1])
    labels[..., :-1] = ys[..., None, :]
    answers = model.predict(inputs, labels)[..., -1]
    if not answers.any(axis=-1).all():
        raise InputError("the model answers zero to every query, so there is nothing to explain")
    w = baselines.least_squares(np.broadcast_to(probes, (*batch, queries, dim)), answers)
    return w, np.sum((w @ probes.T) ** 2, axis=-1) / np.sum(answers**2, axis=-1)
