"""Measuring learners on the same prompts, a batch at a time."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy import special

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.estimates import of_batches
from iclab.lab import causality, losses, validation
from iclab.lab.priors.mixture import posterior_of
from iclab.lab.protocols import Learner, Predictive, Prior, Prompts
from iclab.lab.report import Report, Series

_POINTS_PER_BATCH = 8192
# How far the logarithm of a learner's total probability may be from zero, as in bfloat16.
_NORMALISATION = 0.02


def evaluate(
    key: PRNGKeyArray,
    prior: Prior,
    learners: Mapping[str, Learner],
    *,
    count: int = 2000,
    points: int,
    clean: bool = False,
    posterior: bool = True,
    believed: Prior | None = None,
    check_causal: bool = True,
    average_from: int = 0,
) -> Report:
    """Measure each learner's risk after every number of examples.

    The risk is the squared error, or for classes and tokens the log loss in nats. All learners
    see the same prompts, as do all calls with the same key and sizes. Memory doesn't grow with
    `count`.

    Args:
        key: Draws the prompts.
        prior: Their distribution.
        learners: The learners, by name.
        count: The number of prompts, at least 2.
        points: The number of inputs in a prompt. The last is predicted from one example fewer.
        clean: Measure the risk against the labels without their noise.
        posterior: Whether to find the posterior, if the prior knows it, and so the gaps. It can
            take minutes for a large `Pool`, or a `SphereRegression` with little noise.
        believed: The prior whose posterior the gap is measured to, if not `prior`.
        check_causal: Refuse a learner that looks ahead. The test runs it again on about one
            batch, with the prompts' ends exchanged.
        average_from: The first k that the report's `average` takes in.

    Returns:
        The risks, with their standard errors, and the Bayes gaps where the posterior is known.

    Examples:
        >>> from iclab import lab
        >>> prior, learners = lab.LinearRegression(2, noise_std=0.5), {"ridge": lab.ridge(0.25)}
        >>> report = evaluate(jax.random.key(0), prior, learners, count=500, points=4)
        >>> report.risk["ridge"].agrees_with(report.variance), report.frame().shape
        (True, (4, 8))
    """
    prior = validation.as_prior(prior)
    count, points = checks.count("count", count, least=2), checks.count("points", points, least=1)
    size = _batch_size(count, points)

    def batches() -> Iterator[tuple[Prompts, int]]:
        for index, first in enumerate(range(0, count, size)):
            # The last batch is full too, and then cut, so that one shape is compiled.
            prompts = validation.draw(prior, jax.random.fold_in(key, index), size, points)
            yield prompts, min(size, count - first)

    known = None
    if posterior:
        known = prior if believed is None else believed
    return _evaluate_batches(batches(), learners, known, clean, check_causal, average_from)


def evaluate_on(
    prompts: Prompts,
    learners: Mapping[str, Learner],
    *,
    prior: Prior | None = None,
    clean: bool = False,
    check_causal: bool = True,
    average_from: int = 0,
) -> Report:
    """Measure learners as `evaluate` does, on prompts that you already have.

    Args:
        prompts: Two or more independent prompts, such as windows of a real data set.
        learners: The learners, by name.
        prior: The prior whose posterior the gap is measured to, if any.
        clean: Measure the risk against the labels without their noise.
        check_causal: Refuse a learner that looks ahead.
        average_from: The first k that the report's `average` takes in.

    Returns:
        The risks, with their standard errors, and the Bayes gaps where the posterior is known.
    """
    prompts = validation.checked_prompts(
        prompts if isinstance(prompts, Prompts) else Prompts(*prompts)
    )
    if prompts.ys.ndim != 2 or len(prompts.ys) < 2:
        raise InputError(f"ys must have shape (2 or more, points), but has {prompts.ys.shape}")
    count, size = len(prompts.ys), _batch_size(*prompts.ys.shape)

    def batches() -> Iterator[tuple[Prompts, int]]:
        for first in range(0, count, size):
            rows = np.arange(first, first + size) % count
            yield jax.tree.map(lambda part, at=rows: part[at], prompts), min(size, count - first)

    return _evaluate_batches(batches(), learners, prior, clean, check_causal, average_from)


def _evaluate_batches(
    batches: Iterable[tuple[Prompts, int]],
    learners: Mapping[str, Learner],
    prior: Prior | None,
    clean: bool,
    check_causal: bool,
    average_from: int,
) -> Report:
    """The report on checked batches, each with the number of its first prompts that count."""
    _check_learners(learners)
    first = checks.count("average_from", average_from, least=0)
    prior = None if prior is None else validation.as_prior(prior)
    names: list[Series] = []
    count, classes = 0, False

    def tables() -> Iterator[np.ndarray]:
        nonlocal count, classes
        for prompts, used in batches:
            if first >= (points := prompts.ys.shape[1]):
                raise InputError(f"average_from must be below points = {points}, but is {first}")
            series = _measure(prompts, learners, prior, clean, check_causal and count == 0)
            if names and names != [*series]:
                raise InputError("the prior knows its posterior for some prompts and not others")
            names[:], classes = series, validation.is_discrete(prompts.ys)
            count += used
            table = np.stack([*series.values()], axis=1)[:used]
            # The last column is each prompt's mean over k, whose standard error is its own.
            yield np.concatenate([table, table[..., first:].mean(axis=2, keepdims=True)], axis=2)

    found = of_batches(tables())
    estimates = {name: found.at(row) for row, name in enumerate(names)}
    return Report.of(estimates, count, "log loss" if classes else "squared error", first)


def _batch_size(count: int, points: int) -> int:
    return max(2, math.ceil(count / math.ceil(count * points / _POINTS_PER_BATCH)))


def _check_learners(learners: Mapping[str, Learner]) -> None:
    if not isinstance(learners, Mapping) or not learners:
        raise InputError('learners must be a dictionary, such as {"ridge": lab.ridge(0.1)}')
    for name, learner in learners.items():
        if not callable(learner):
            hint = ": wrap it in lab.from_sklearn" if hasattr(learner, "fit") else ""
            raise InputError(f"the learner {name!r} is not a function of (xs, ys){hint}")


def _measure(
    prompts: Prompts, learners: Mapping[str, Learner], prior: Any, clean: bool, check_causal: bool
) -> dict[Series, np.ndarray]:
    """Every quantity of the report, for each prompt and each k."""
    xs, ys = prompts
    if clean and (prompts.clean is None or validation.is_discrete(ys)):
        raise InputError("clean=True needs numerical labels, and prompts that hold `clean` ones")
    posterior = _checked_posterior(posterior_of(prior, xs.copy(), ys.copy()), ys)

    series: dict[Series, np.ndarray] = {}
    if validation.is_discrete(ys):
        terms = functools.partial(losses.log_loss_terms, ys=ys, posterior=posterior)
        if posterior is not None:
            series["variance",] = losses.entropy(posterior)
    else:
        terms = functools.partial(losses.squared_error_terms, target=prompts.clean if clean else ys)
        if posterior is not None:
            variance = posterior.variance + (0 if clean else posterior.noise_variance)
            terms = functools.partial(terms, mean=posterior.mean, variance=variance)
            series["variance",] = variance

    for name, learner in learners.items():
        predict = functools.partial(_outputs, name, learner)
        outputs = _checked_outputs(name, predict(xs, ys), ys, posterior)
        if check_causal:
            causality.check_causal(name, predict, prompts, outputs)
        for term, values in terms(outputs).items():
            series[term, name] = checks.finite_result(
                values,
                f"the {term} of {name!r} is infinite: it gives no probability to a class that "
                "can occur, or its predictions are too large to square",
            )
    for first, second in itertools.combinations(learners, 2):
        series["difference", first, second] = series["risk", first] - series["risk", second]
    return series


def _outputs(name: str, learner: Learner, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    # Copies, so that a learner can't change what the others see.
    returned = learner(xs.copy(), ys.copy())
    try:
        return np.array(np.asarray(returned), np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the learner {name!r} must return an array: {error}") from error


def _checked_outputs(name: str, outputs: np.ndarray, ys: np.ndarray, posterior: Any) -> np.ndarray:
    learner = f"the learner {name!r}"
    if not validation.is_discrete(ys):
        if outputs.shape != ys.shape:
            raise InputError(
                f"{learner} must return shape (count, points) = {ys.shape}, a prediction for "
                f"every label, but returned {outputs.shape}"
            )
        _check_finite(learner, np.isfinite(outputs))
        return outputs

    if outputs.shape[:-1] != ys.shape:
        raise InputError(
            f"the labels are integers, so {learner} must return log-probabilities of shape "
            f"(count, points, classes), but returned {outputs.shape}. Give a built-in learner "
            "`classes`, or for regression make the labels floats."
        )
    if posterior is not None and outputs.shape != posterior.shape:
        raise InputError(
            f"there are {posterior.shape[-1]} classes, but {learner} has {outputs.shape[-1]}"
        )
    validation.check_range(f"for {learner}, the labels", ys, outputs.shape[-1])
    return _normalised(learner, outputs)


def _normalised(who: str, log_probs: np.ndarray) -> np.ndarray:
    """Log-probabilities, without the rounding error in their total."""
    _check_finite(who, (log_probs < np.inf).all(axis=-1))
    totals = special.logsumexp(log_probs, axis=-1, keepdims=True)
    if np.abs(totals).max() > _NORMALISATION:
        raise InputError(
            f"{who} must return log-probabilities, whose exponentials sum to 1. Apply "
            "log_softmax to logits, or log to probabilities."
        )
    return np.asarray(log_probs - totals)


def _check_finite(who: str, is_finite: Any) -> None:
    if not is_finite.all():
        entries = np.flatnonzero(~is_finite.all(axis=0)).tolist()
        raise InputError(f"{who} returned NaN or infinity at the entries k = {entries}")


def _checked_posterior(posterior: Any, ys: np.ndarray) -> Any:
    if posterior is None:
        return None
    who = "the prior's posterior"
    if validation.is_discrete(ys):
        if isinstance(posterior, tuple) or np.shape(posterior)[:-1] != ys.shape:
            raise InputError(f"{who} must be log-probabilities of shape (count, points, classes)")
        return _normalised(who, np.asarray(posterior, np.float64))
    if not isinstance(posterior, Predictive) or np.shape(posterior.mean) != ys.shape:
        raise InputError(f"{who} must be a lab.Predictive whose mean has the shape {ys.shape}")
    moments = [np.broadcast_to(np.asarray(part, np.float64), ys.shape) for part in posterior[:3]]
    _check_finite(who, np.isfinite(moments).all(axis=0))
    return Predictive(*moments)
