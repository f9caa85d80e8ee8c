"""Part I's view of `lab.LinearRegression`: prompts whose last point is the query."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab import lab
from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.learners.prefixes import over_prefixes

_parameters = operator.attrgetter("mean_x", "cov_x", "mean_w", "cov_w", "noise_std")


class Prompt(NamedTuple):
    """What a predictor sees: labelled examples, and a query. A batch has one more leading axis.

    Args:
        xs: The examples' inputs.
        ys: Their labels.
        query: The input whose label is to be predicted.
    """

    xs: Float[Array, "*batch examples dim"]
    ys: Float[Array, "*batch examples"]
    query: Float[Array, "*batch dim"]


class Regression(eqx.Module):
    """Inputs x ~ N(mean_x, cov_x), a task w ~ N(mean_w, cov_w), and y = w·x + N(0, noise_std²).

    Each prompt has its own task. `lab.LinearRegression` is the same distribution, and every
    function of this part takes either.

    Args:
        mean_x: The inputs' mean, a vector.
        cov_x: Their covariance, which may be singular.
        mean_w: The tasks' mean.
        cov_w: The tasks' covariance, which may be singular.
        noise_std: The standard deviation of a label's noise.
    """

    mean_x: Float[Array, " dim"]
    cov_x: Float[Array, "dim dim"]
    mean_w: Float[Array, " dim"]
    cov_w: Float[Array, "dim dim"]
    noise_std: Float[Array, ""]

    def __init__(
        self,
        mean_x: ArrayLike,
        cov_x: ArrayLike,
        mean_w: ArrayLike,
        cov_w: ArrayLike,
        noise_std: ArrayLike,
    ) -> None:
        shape = checks.finite_array("mean_x", mean_x).shape
        if len(shape) != 1 or not shape[0]:
            raise InputError(f"mean_x must be a vector, but has shape {shape}")
        prior = lab.LinearRegression(
            shape[0], noise_std, mean_x=mean_x, cov_x=cov_x, mean_w=mean_w, cov_w=cov_w
        )
        self.mean_x, self.cov_x, self.mean_w, self.cov_w, self.noise_std = _parameters(prior)

    @classmethod
    def isotropic(
        cls,
        dim: int,
        input_var: ArrayLike = 1.0,
        task_var: ArrayLike = 1.0,
        noise_std: ArrayLike = 0.1,
    ) -> "Regression":
        """Inputs N(0, input_var · I) and tasks N(0, task_var · I).

        Args:
            dim: The dimension of an input.
            input_var: The variance of each of an input's coordinates.
            task_var: The variance of each of a task's coordinates.
            noise_std: The standard deviation of a label's noise.

        Returns:
            The distribution of ``lab.LinearRegression(dim, noise_std, cov_x=input_var,
            cov_w=task_var)``.
        """
        checks.non_negative_scalar("input_var", input_var)
        checks.non_negative_scalar("task_var", task_var)
        prior = lab.LinearRegression(dim, noise_std, cov_x=input_var, cov_w=task_var)
        return cls(*_parameters(prior))

    def as_prior(self) -> lab.LinearRegression:
        """The lab's prior with the same parameters and draws. Its `points` is our `length`."""
        # The parameters are not checked, nor warned of, a second time.
        prior: lab.LinearRegression = eqx.tree_at(
            _parameters, lab.LinearRegression(self.dim), _parameters(self)
        )
        return prior

    def replace(self, **changes: Any) -> "Regression":
        """Change some parameters, which is a distribution shift.

        Args:
            **changes: New values for some fields.

        Returns:
            The changed copy.
        """
        return dataclasses.replace(self, **changes)

    @property
    def dim(self) -> int:
        """The dimension d of the inputs."""
        return self.mean_x.shape[-1]

    second_moment_x: ClassVar[Any] = lab.LinearRegression.second_moment_x
    second_moment_w: ClassVar[Any] = lab.LinearRegression.second_moment_w
    null_error: ClassVar[Any] = lab.LinearRegression.null_error

    def sample(
        self, key: PRNGKeyArray, length: int, prompts: int
    ) -> tuple[Prompt, Float[Array, " prompts"]]:
        """Draw prompts: `split_query` of what `lab.LinearRegression.sample` draws.

        Args:
            key: Decides every draw.
            length: The number of points in a prompt, the query included.
            prompts: The number of prompts.

        Returns:
            A batch of prompts, and their queries' noisy labels.
        """
        return sample_queries(self.as_prior(), key, length, prompts)


# The part's functions take either, since the two have the same attributes.
LinearPrior = lab.LinearRegression | Regression


def sample_queries(
    law: LinearPrior, key: PRNGKeyArray, length: int, prompts: int
) -> tuple[Prompt, Float[Array, " prompts"]]:
    """What `Regression.sample` gives, from either kind of prior."""
    if not isinstance(law, lab.LinearRegression):
        return law.sample(key, length, prompts)
    count, points = (
        checks.count("prompts", prompts, least=1),
        checks.count("length", length, least=2),
    )
    return split_query(law.sample(key, count=count, points=points))


def split_query(prompts: lab.Prompts) -> tuple[Prompt, Float[Array, " count"]]:
    """Set the last point of each of the lab's prompts apart, as its query.

    Args:
        prompts: The prompts, as from a prior's `sample`.

    Returns:
        The batch that a predictor sees, and the queries' labels.

    Examples:
        >>> prompts = lab.LinearRegression(dim=2).sample(jax.random.key(0), count=5, points=4)
        >>> batch, labels = split_query(prompts)
        >>> batch.xs.shape, batch.query.shape, labels.shape
        ((5, 3, 2), (5, 2), (5,))
    """
    xs, ys = prompts
    return Prompt(xs[..., :-1, :], ys[..., :-1], xs[..., -1, :]), ys[..., -1]


def as_learner(predictor: Callable[[Prompt], Float[Array, ""]]) -> lab.Learner:
    """Make a learner for `lab.evaluate` from a function of one `Prompt`.

    It compiles once for each number of examples, from zero. For one long prompt length,
    `simulate_predictor` is quicker.

    Args:
        predictor: Predicts the query's label. JAX must be able to trace it.

    Returns:
        The learner.
    """
    for_batch = jax.jit(jax.vmap(lambda *parts: predictor(Prompt(*parts))))

    def learner(xs: ArrayLike, ys: ArrayLike) -> np.ndarray:
        return over_prefixes(for_batch, *validation.regression_examples(xs, ys))

    return learner


def check_prior(law: Any) -> None:
    """Raise unless the prior has the moments that the part's formulas need."""
    if not hasattr(law, "cov_w"):
        raise InputError(
            f"law must be a lab.LinearRegression or a Regression, not a {type(law).__name__}"
        )


def check_length(length: Any) -> Float[Array, ""]:
    """The prompt length as a number for a formula, in which it may be traced."""
    if checks.known(length) is not None:
        checks.count("length", length, least=2)
    return checks.finite_array("length", length, ())
