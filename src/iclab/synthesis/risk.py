"""Part II's split of the risk, with the posterior under the test distribution."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from iclab.bayes.risk import Terms
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.diversity.tasks import Prompts
from iclab.lab import losses
from iclab.synthesis import theory
from iclab.synthesis.tasks import Law


class Exam(NamedTuple):
    """An evaluation set with its posterior, on which many predictions can be compared.

    `lab.evaluate_on` with ``clean=True`` does the same for learners, and includes k = 0.

    Args:
        prompts: Prompts of one distribution.
        posterior: Their posterior.

    Examples:
        >>> import jax
        >>> exam = Exam.of(jax.random.key(0), Law(noise_std=0.5), count=200)
        >>> exam.split(np.zeros((200, 12))).residual.agrees_with(0)
        True
    """

    prompts: Prompts
    posterior: theory.Posterior

    @classmethod
    def of(cls, key: PRNGKeyArray, law: Law, count: int, examples: int = 12) -> "Exam":
        """Draw prompts, and find the posterior after each example.

        Args:
            key: Decides every draw.
            law: The distribution of the prompts.
            count: The number of prompts.
            examples: The number of inputs in each.

        Returns:
            The evaluation set.
        """
        prompts = law.sample(key, count, examples)
        return cls(prompts, theory.posterior(law, prompts.xs, prompts.ys))

    def split(self, predictions: ArrayLike, by_length: bool = False) -> Terms:
        """Split the risk against the noiseless labels into the Bayes gap and the variance.

        Args:
            predictions: A column for each input, as from `Regressor.predict`. The first, made
                with no example, is left out.
            by_length: Give the terms for each k = 1, 2, … examples, and not their average.

        Returns:
            The terms. None is found from the others, so `residual` is a real check.
        """
        if (shape := np.shape(predictions)) != self.prompts.ys.shape:
            raise InputError(f"predictions must have shape {self.prompts.ys.shape}, not {shape}")
        predicted: Float[np.ndarray, "prompts k"] = np.asarray(predictions, np.float64)[:, 1:]
        checks.finite_result(predicted, "predictions must be finite, but hold NaN or infinity")
        found = losses.squared_error_terms(predicted, self.prompts.clean[:, 1:], *self.posterior)
        terms = found["risk"], found["gap"], self.posterior.variance, found["residual"]
        return Terms(*(Estimate.of(term if by_length else term.mean(axis=1)) for term in terms))
