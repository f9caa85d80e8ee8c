"""Making a learner from a rule for one data set, so that it can't look ahead."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.protocols import Inputs, Labels, Learner

Rule = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]


def over_prefixes(rule: Rule, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """``rule(examples, labels, query)`` for each k, on a whole batch of checked prompts."""
    batch: Any = (slice(None),) * (ys.ndim - 1)
    answers = [rule(xs[*batch, :k], ys[..., :k], xs[*batch, k]) for k in range(ys.shape[-1])]
    return np.stack(answers, axis=ys.ndim - 1)


def from_rule(rule: Rule, *, min_examples: int = 1, classes: int | None = None) -> Learner:
    """Make a learner that calls a rule for every prompt and k. It is slow, but takes any code.

    Args:
        rule: ``rule(xs, ys, query)`` gets the k examples of one prompt and the next input. It
            returns a number, or a log-probability for each class.
        min_examples: With fewer examples the rule isn't called. The prediction is then the
            labels' mean, or their smoothed frequencies.
        classes: The number of classes, if the labels are classes or tokens.

    Returns:
        The learner.

    Examples:
        >>> repeat = from_rule(lambda xs, ys, query: ys[-1])
        >>> repeat(np.zeros((1, 3, 1)), [[5.0, 7.0, 9.0]]).tolist()
        [[0.0, 5.0, 7.0]]
    """
    min_examples, classes = checks.count("min_examples", min_examples, 0), check_classes(classes)
    shape = () if classes is None else (classes,)

    def for_each_prompt(xs: np.ndarray, ys: np.ndarray, queries: np.ndarray) -> np.ndarray:
        answers = average(np.ones(ys.shape), ys, classes)
        if ys.shape[-1] < min_examples:
            return answers
        for at in np.ndindex(ys.shape[:-1]):
            answer = np.asarray(rule(xs[at].copy(), ys[at].copy(), queries[at].copy()), np.float64)
            if answer.size != (classes or 1):
                raise InputError(f"the rule must return shape {shape}, but gave {answer.shape}")
            answers[at] = answer.reshape(shape)
        return answers

    def learner(xs: Inputs, ys: Labels) -> np.ndarray:
        return over_prefixes(for_each_prompt, *labelled_examples(xs, ys, classes))

    return learner


def check_classes(classes: int | None) -> int | None:
    """A number of classes, or None for numerical labels."""
    return None if classes is None else checks.count("classes", classes, least=2)


def labelled_examples(xs: Inputs, ys: Labels, classes: int | None) -> tuple[Any, Any]:
    """A learner's checked arguments, whose labels are of the kind that it was made for."""
    xs, ys = validation.examples(xs, ys)
    if classes is not None:
        validation.check_range("ys", ys, classes)
    return xs, ys


def average(
    weights: Float[np.ndarray, "*batch examples"], ys: np.ndarray, classes: int | None
) -> np.ndarray:
    """The weighted mean of the labels, or 0 of none. For classes, their smoothed frequencies."""
    total = weights.sum(axis=-1, keepdims=True)
    shares = weights / np.where(total > 0, total, 1.0)
    if classes is None:
        return np.array(np.sum(shares * ys, axis=-1))
    squares = np.sum(shares**2, axis=-1, keepdims=True)
    effective_examples = np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)
    frequencies = np.sum(shares[..., None] * np.eye(classes)[ys], axis=-2)
    return smoothed(frequencies, effective_examples)


def smoothed(probabilities: Float[np.ndarray, "*batch classes"], examples: Any) -> np.ndarray:
    """Log-probabilities by Laplace's rule, as if each class had been seen once more."""
    return np.log((examples * probabilities + 1) / (examples + probabilities.shape[-1]))
