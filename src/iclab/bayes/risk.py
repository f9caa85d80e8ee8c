"""The book's yardstick: any predictor's risk, Bayes gap and posterior variance."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from iclab.bayes.tasks import Mixture, Prompts
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate, of_batches
from iclab.lab import losses

Predictor = Callable[[Any, Any], ArrayLike]
_EXAMPLES_PER_BATCH = 32_000
# Predictions are probed if their median squared distance to the posterior mean falls to this share
# when they are moved by a column. The probe decides, so this only spares most predictors its calls.
_NEARER = 0.7


class Terms(NamedTuple):
    """The terms of the decomposition.

    Args:
        risk: The mean squared distance from the true value.
        gap: The mean squared distance from the posterior mean.
        variance: The mean posterior variance.
        residual: The risk less the other two, with a paired standard error.
    """

    risk: Estimate
    gap: Estimate
    variance: Estimate
    residual: Estimate


class Decomposition(NamedTuple):
    """The `Terms` at each context length.

    Args:
        lengths: The numbers of examples.
        risk: The risk at each.
        gap: The Bayes gap at each.
        variance: The posterior variance at each.
        residual: The risk less the other two.
        average: The terms averaged over those lengths.
    """

    lengths: Int[np.ndarray, " lengths"]
    risk: Estimate
    gap: Estimate
    variance: Estimate
    residual: Estimate
    average: Terms


def decompose(
    key: PRNGKeyArray,
    mixture: Mixture,
    predictor: Predictor,
    length: int,
    prompts: int,
    shortest: int = 1,
    believed: Mixture | None = None,
) -> Decomposition:
    """Measure risk = Bayes gap + posterior variance, for k = `shortest`, …, `length` examples.

    `lab.evaluate` with ``clean=True`` does the same for any prior, from k = 0.

    No term is found from the others. The risk uses the true f and no posterior, the gap uses the
    posterior mean, and the variance has its own formula. So `residual` is a real check: it is
    not zero if the predictor looks ahead, or if the posterior is that of a wrong mixture,
    `believed`. Calls with one key see the same prompts, and memory doesn't grow with `prompts`.

    The identity holds for every function of the examples, even one that answers for the wrong
    input, so `residual` can't show that the columns are off by one. That is tested apart, and
    refused: the predictions lie nearer to a neighbouring column's posterior mean, and respond to
    that column's input in place of their own.

    Args:
        key: Draws the prompts, which are those of ``mixture.sample``.
        mixture: Their distribution.
        predictor: Any function of NumPy arrays of shapes (batch, length + 1, dim) and
            (batch, length). It returns a column for each k, from 1 or from `shortest`, that
            predicts f(xs[:, k]) from the first k examples.
        length: The most examples in a prompt.
        prompts: The number of prompts, at least 2.
        shortest: The fewest examples at which to measure.
        believed: The mixture whose posterior is used, if not `mixture`.

    Returns:
        Each term at each length, and averaged over the lengths.
    """
    length = checks.count("length", length, least=checks.count("shortest", shortest, least=1))
    lengths = np.arange(int(shortest), length + 1)
    is_first_batch = True

    def terms(batch: Prompts) -> Float[np.ndarray, "batch 4 lengths+1"]:
        nonlocal is_first_batch
        posterior = (mixture if believed is None else believed).posterior(*batch.shown)
        checks.finite_result(
            (posterior.mean, posterior.variance),
            "the posterior is NaN or infinite: a family's forecast is, or no family can explain "
            "the labels",
        )
        truth, mean, variance = (
            np.asarray(part, np.float64)[:, -len(lengths) :]
            for part in (batch.values, posterior.mean, posterior.variance)
        )
        predicted = _predictions(predictor, batch, lengths)
        if is_first_batch:
            _check_alignment(predictor, batch, lengths, predicted, np.asarray(posterior.mean))
            is_first_batch = False
        named = losses.squared_error_terms(predicted, truth, mean, variance)
        named["variance"] = variance
        by_length = np.stack([named[term] for term in Terms._fields], axis=1)
        return np.concatenate([by_length, by_length.mean(axis=2, keepdims=True)], axis=2)

    found = average(key, mixture, terms, length, prompts)
    risk, gap, variance, residual = (found.at((term, slice(-1))) for term in range(4))
    overall = Terms(*(found.at((term, -1)) for term in range(4)))
    return Decomposition(lengths, risk, gap, variance, residual, overall)


def average(
    key: PRNGKeyArray,
    mixture: Mixture,
    statistic: Callable[[Prompts], ArrayLike],
    length: int,
    prompts: int,
) -> Estimate:
    """Average a statistic over the prompts of ``mixture.sample``, a batch at a time.

    Args:
        key: Draws the prompts.
        mixture: Their distribution.
        statistic: A function of a batch of prompts that returns a row for each.
        length: The number of examples in a prompt.
        prompts: The number of prompts, at least 2.

    Returns:
        The mean of the rows, with its standard error.
    """
    length, prompts = checks.count("length", length, 1), checks.count("prompts", prompts, 2)
    size = math.ceil(prompts / math.ceil(prompts * length / _EXAMPLES_PER_BATCH))

    def batches() -> Iterator[np.ndarray]:
        for first in range(0, prompts, size):
            # The last batch is full too, and then cut, so that one shape is compiled.
            batch = jax.device_get(mixture.numbered(key, length, first + jnp.arange(size)))
            values = np.asarray(statistic(batch), np.float64)[: prompts - first]
            yield checks.finite_result(values, "the statistic is NaN or infinite for some prompt")

    return of_batches(batches())


def _check_alignment(
    predictor: Predictor,
    batch: Prompts,
    lengths: Int[np.ndarray, " lengths"],
    predicted: Float[np.ndarray, "batch lengths"],
    means: Float[np.ndarray, "batch length"],
) -> None:
    """Raise if the column for k examples predicts f(xs[:, k − 1]) or f(xs[:, k + 1])."""

    def response(k: int, moved: int | None) -> float:
        """How far the column for k examples moves when the prompts exchange the input `moved`."""
        xs = np.array(batch.xs)
        if moved is not None:
            xs[:, moved] = np.roll(xs[:, moved], 1, axis=0)
        again = _predictions(predictor, batch._replace(xs=xs), lengths)  # type: ignore[arg-type]
        return float(np.median(abs(again - predicted)[:, k - lengths[0]]))

    for shift, sign in ((-1, "−"), (1, "+")):
        usable = (lengths + shift >= 1) & (lengths + shift <= lengths[-1])
        if not usable.any():
            continue
        own, other = (
            np.median((predicted[:, usable] - means[:, lengths[usable] + by - 1]) ** 2)
            for by in (0, shift)
        )
        if other >= _NEARER * own:
            continue
        k = int(lengths[usable][-1])
        to_own, to_other = response(k, k), response(k, k + shift)
        # An earlier input is a fair thing to use, so there the own input must count for nothing.
        misaligned = to_own < (1e-3 if shift < 0 else 1) * to_other
        # A predictor that draws random numbers moves with no change of input, and can't be judged.
        if misaligned and response(k, None) < 1e-3 * to_other:
            raise InputError(
                "the predictor is off by one position: its column for k examples predicts "
                f"f(xs[:, k {sign} 1]), and must predict f(xs[:, k]). The columns run from "
                f"k = 1 to {lengths[-1]}, so drop any prediction that is made with no example."
            )


def _predictions(
    predictor: Predictor, batch: Prompts, lengths: np.ndarray
) -> Float[np.ndarray, "batch lengths"]:
    predicted = np.asarray(predictor(*(np.array(part) for part in batch.shown)), np.float64)
    shapes = sorted({(len(batch.xs), int(lengths[-1])), (len(batch.xs), len(lengths))})
    if predicted.shape not in shapes:
        raise InputError(
            f"the predictor must return shape {' or '.join(map(str, shapes))}, a row for each "
            f"prompt and a column for each context length, but returned {predicted.shape}"
        )
    predicted = predicted[:, -len(lengths) :]
    if len(bad := lengths[~np.isfinite(predicted).all(axis=0)]):
        raise InputError(
            f"the predictor returned NaN or infinity at context lengths {bad.tolist()}. "
            "If it needs more examples, raise `shortest`."
        )
    return predicted
