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

BANDS = [(low, low + 5) for low in range(0, 180, 5)]
FAR_BAND = BANDS[-1]


def band_prompts(
    key: PRNGKeyArray, problem: Problem, band: tuple[float, float], count: int, radius: float = 1.0
) -> Prompts:
    """Prompts whose tasks are drawn from a band, and then multiplied by `radius`."""
    task_key, prompt_key = jax.random.split(key)
    tasks = checks.non_negative_scalar("radius", radius) * problem.tasks(task_key, *band, count)
    return jax.device_get(problem.prompts(prompt_key, tasks))


def errors(model: Regressor, prompts: Prompts) -> Estimate:
    """The squared error at each position. Entry k is after k examples."""
    return Estimate.of((model.predict(prompts.xs, prompts.ys) - prompts.clean) ** 2)


def estimate_errors(w: ArrayLike, prompts: Prompts, examples: int) -> Float[np.ndarray, " prompts"]:
    """Each prompt's squared error after `examples` examples, given its estimate w.

    The error is at the next input, so `examples` must be less than the number of inputs.
    """
    checks.index("examples", examples, prompts.clean.shape[1:])
    checks.finite_array("w", w)
    predicted = np.sum(np.asarray(w) * prompts.xs[:, examples], axis=-1)
    return (predicted - prompts.clean[:, examples]) ** 2


def implied_task(
    key: PRNGKeyArray, model: Regressor, xs: ArrayLike, ys: ArrayLike, queries: int = 50
) -> tuple[Float[np.ndarray, "*batch dim"], Float[np.ndarray, "*batch"]]:
    """The w that best explains the model's answers to random queries after these examples.

    The second result is the share of the answers' mean square that w explains.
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
