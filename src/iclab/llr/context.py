"""Rules that take (xs, ys, query) to a logit: their checked context, and their use in the lab."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core.errors import InputError
from iclab.lab.learners import prefixes
from iclab.lab.priors.class_evidence import log_probabilities
from iclab.lab.protocols import Inputs, Labels, Learner


class Context(NamedTuple):
    """Labelled examples and a query. Leading axes, if any, run over episodes."""

    xs: Float[np.ndarray, "*batch examples dim"]
    ys: Float[np.ndarray, "*batch examples"]
    query: Float[np.ndarray, "*batch dim"]

    @classmethod
    def checked(cls, xs: ArrayLike, ys: ArrayLike, query: ArrayLike) -> "Context":
        """The three as float64 arrays, which must be finite, with labels 0 and 1."""
        try:
            context = cls(*(np.asarray(part, np.float64) for part in (xs, ys, query)))
        except (TypeError, ValueError) as error:
            raise InputError(f"xs, ys and query must be arrays of numbers: {error}") from None
        _check_shapes(*context)
        if not (np.isfinite(context.xs).all() and np.isfinite(context.query).all()):
            raise InputError("xs and query must be finite, but hold NaN or infinity")
        if (other := context.ys[~np.isin(context.ys, (0, 1))]).size:
            raise InputError(f"ys must hold only the labels 0 and 1, but holds {other[0]:g}")
        return context

    @property
    def members(self) -> Float[np.ndarray, "*batch 2 examples"]:
        """One where an example belongs to a class, and zero elsewhere."""
        return np.stack([1 - self.ys, self.ys], axis=-2)

    @property
    def counts(self) -> Float[np.ndarray, "*batch 2"]:
        """The number of examples in each class."""
        return self.members.sum(-1)

    @property
    def sums(self) -> Float[np.ndarray, "*batch 2 dim"]:
        """The sum of each class's examples."""
        return self.members @ self.xs

    @property
    def energies(self) -> Float[np.ndarray, "*batch 2"]:
        """The sum of the squared norms of each class's examples."""
        return (self.members @ np.einsum("...d,...d", self.xs, self.xs)[..., None])[..., 0]


def _check_shapes(xs: Any, ys: Any, query: Any) -> None:
    shape = xs.shape
    if (
        len(shape) < 2
        or not shape[-1]
        or (ys.shape, query.shape) != (shape[:-1], (*shape[:-2], shape[-1]))
    ):
        raise InputError(
            "xs, ys and query must have the shapes (examples, dim), (examples,) and (dim,), "
            f"but have {xs.shape}, {ys.shape} and {query.shape}"
        )


def apply(
    rule: Callable[[Context], np.ndarray], xs: ArrayLike, ys: ArrayLike, query: ArrayLike
) -> Any:
    """The logit that `rule` computes in NumPy. Under ``jit`` or ``vmap`` it runs as a callback."""
    if not any(isinstance(part, jax.core.Tracer) for part in (xs, ys, query)):
        return rule(Context.checked(xs, ys, query))[()]
    xs, ys, query = map(jnp.asarray, (xs, ys, query))
    _check_shapes(xs, ys, query)
    result = jax.ShapeDtypeStruct(query.shape[:-1], jnp.result_type(float))

    def on_host(*parts: Any) -> np.ndarray:
        context = Context(*(np.asarray(part, np.float64) for part in parts))
        return np.asarray(rule(context), result.dtype)

    return jax.pure_callback(on_host, result, xs, ys, query, vmap_method="broadcast_all")


def as_learner(rule: Callable[[Any, Any, Any], ArrayLike]) -> Learner:
    """Make a learner for `lab.evaluate` from a rule that gives the logit of label 1.

    Args:
        rule: ``rule(xs, ys, query)`` gets a batch of episodes, once for each number of examples
            from zero, and returns a logit for each. The Bayes logits and the baselines are such
            rules, and so is ``jax.vmap(classifier)``.

    Returns:
        The learner, which gives the log-probabilities of both labels.

    Examples:
        >>> vote = as_learner(lambda xs, ys, query: (2 * ys - 1).sum(axis=-1))
        >>> np.exp(vote(np.zeros((1, 2, 1)), [[1, 0]])).round(2).tolist()
        [[[0.5, 0.5], [0.27, 0.73]]]
    """

    def answer(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> np.ndarray:
        logits = np.asarray(rule(xs, ys.astype(np.float32), query), np.float64)
        if logits.shape != ys.shape[:-1]:
            raise InputError(
                f"the rule must return a logit for each episode, of shape {ys.shape[:-1]}, but "
                f"gave {logits.shape}. Wrap a rule for one episode in jax.vmap."
            )
        return log_probabilities(logits)

    def learner(xs: Inputs, ys: Labels) -> np.ndarray:
        return prefixes.over_prefixes(answer, *prefixes.labelled_examples(xs, ys, classes=2))

    return learner
