"""The one convention that every prior, learner and measurement obeys.

A prompt has `points` inputs and as many labels. Entry k of a learner's output predicts label k
from the k pairs before it and input k, for k = 0, …, points − 1.

==========  ===========================  ========================  ===========================
Labels      ``xs``                       ``ys``                    A learner returns
==========  ===========================  ========================  ===========================
Numbers     floats (count, points, dim)  floats (count, points)    means (count, points)
Classes     floats (count, points, dim)  integers (count, points)  log-probabilities on one
                                                                   more axis
Tokens      integers (count, points)     the next tokens           the same
==========  ===========================  ========================  ===========================
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import equinox as eqx
from jaxtyping import ArrayLike, Float, PRNGKeyArray, Shaped

Inputs = Shaped[ArrayLike, "count points ..."]
Labels = Shaped[ArrayLike, "count points"]


class Prompts(eqx.Module):
    """A batch of prompts. It unpacks to a learner's arguments: ``xs, ys = prompts``.

    Args:
        xs: The inputs, or tokens.
        ys: Their labels. An integer or boolean type means classes, numbered from 0.
        clean: The labels without their noise, if the prior knows them. No learner sees them.
    """

    xs: Any
    ys: Any
    clean: Any = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.xs, self.ys))


class Predictive(NamedTuple):
    """The exact distribution of each numerical label, given what a learner sees.

    Args:
        mean: Its mean, which is the Bayes prediction.
        variance: Its variance, less `noise_variance`.
        noise_variance: The share of its variance that knowing the task would not remove.
        log_density: The log-density of the label that came. Only a `Mixture` needs it.
    """

    mean: Float[ArrayLike, "count points"]
    variance: Float[ArrayLike, "count points"]
    noise_variance: Any = 0.0
    log_density: Any = None


class Prior(Protocol):
    """A distribution of prompts: any object with this method.

    It may also have ``posterior(xs, ys)``, which returns a `Predictive`, or for classes a
    learner's log-probabilities, or None if it isn't known. An attribute `classes` says how many
    there are; otherwise they are counted in a sample.
    """

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw independent prompts. To be trained on, it must work under ``jax.jit``.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts.
        """


class Learner(Protocol):
    """A way to predict: any function with these arguments, in any framework."""

    def __call__(self, xs: Any, ys: Any, /) -> Any:
        """Predict every label of every prompt.

        Args:
            xs: The inputs, as a NumPy array.
            ys: All the labels. Entry k may depend on ``ys[:, :k]`` and ``xs[:, : k + 1]`` alone.

        Returns:
            Anything that ``numpy.asarray`` can read, with a row for each prompt.
        """


class Readable(Protocol):
    """A model that can be looked inside, such as a `Network` or a pretrained language model.

    It is called with its inputs and ``hook=``, and visits the sites of `iclab.core.hooks`.
    """

    @property
    def __call__(self) -> Callable[..., Any]:
        """The model's forward pass."""

    def read(self, stream: Any, /) -> Any:
        """Apply the model's readout.

        Args:
            stream: A state of the residual stream.

        Returns:
            What the model would give if that were its last state.
        """
