"""Part II's split of the risk, with the posterior under the test law."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from iclab.bayes.risk import Terms
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.diversity.tasks import Prompts
from iclab.synthesis import theory
from iclab.synthesis.tasks import Law


class Exam(NamedTuple):
    """Prompts of one law with their posterior, on which many predictors can be compared.

    >>> import jax
    >>> exam = Exam.of(jax.random.key(0), Law(noise_std=0.5), count=200)
    >>> exam.split(np.zeros((200, 12))).residual.agrees_with(0)
    True
    """

    prompts: Prompts
    posterior: theory.Posterior

    @classmethod
    def of(cls, key: PRNGKeyArray, law: Law, count: int, examples: int = 12) -> "Exam":
        """Draw `count` prompts, and find the posterior after each example."""
        prompts = law.sample(key, count, examples)
        return cls(prompts, theory.posterior(law, prompts.xs, prompts.ys))

    def split(self, predictions: ArrayLike, by_length: bool = False) -> Terms:
        """Risk, gap and variance, averaged over k = 1, 2, … examples, or for each k.

        `predictions` has a column for each input, as from `Regressor.predict`. The first, made with
        no example, is left out. No term is found from the others, so `residual` is a real check.
        """
        if (shape := np.shape(predictions)) != self.prompts.ys.shape:
            raise InputError(f"predictions must have shape {self.prompts.ys.shape}, not {shape}")
        predicted: Float[np.ndarray, "prompts k"] = np.asarray(predictions, np.float64)[:, 1:]
        checks.finite_result(predicted, "predictions must be finite, but hold NaN or infinity")
        risk = (predicted - self.prompts.clean[:, 1:]) ** 2
        gap, variance = (predicted - self.posterior.mean) ** 2, self.posterior.variance
        terms = risk, gap, variance, risk - gap - variance
        return Terms(*(Estimate.of(term if by_length else term.mean(axis=1)) for term in terms))
