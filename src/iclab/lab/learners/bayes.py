"""The best learner for a prior."""

from typing import Any

from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.protocols import Inputs, Labels, Learner, Predictive, Prior


def bayes_predictor(prior: Prior) -> Learner:
    """Predict the posterior mean, or for classes the posterior's log-probabilities.

    No learner has less risk on this prior's prompts. On another's, it shows the cost of a shift.

    Args:
        prior: A prior with a method `posterior`.

    Returns:
        The learner.
    """
    known: Any = validation.as_prior(prior)
    unknown = f"this {type(known).__name__} doesn't know its posterior"
    if not hasattr(known, "posterior"):
        raise InputError(unknown)

    def learner(xs: Inputs, ys: Labels) -> Any:
        if (found := known.posterior(xs, ys)) is None:
            raise InputError(unknown)
        return found.mean if isinstance(found, Predictive) else found

    return learner
