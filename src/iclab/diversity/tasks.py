"""The paper's problems, as wrappers around `lab.SphereRegression`."""

import dataclasses
from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.lab.priors.sphere_regression import KINDS, SphereRegression, check_kind

__all__ = ["KINDS", "Problem", "Prompts", "check_examples"]


class Prompts(NamedTuple):
    """Prompts, as in `lab.Prompts`, that unpack to all three of their arrays.

    Args:
        xs: The inputs.
        ys: Their labels.
        clean: The labels that they would have without noise.
    """

    xs: Float[Array, "*batch examples dim"]
    ys: Float[Array, "*batch examples"]
    clean: Float[Array, "*batch examples"]


@dataclasses.dataclass(frozen=True)
class Problem:
    """A `lab.SphereRegression` with a length of prompt and no band. The defaults are the paper's.

    Args:
        kind: One of `KINDS`, such as "linear" or "logistic", as that class defines them.
        dim: The dimension of an input, which is standard normal.
        examples: The number of inputs in a prompt, which `lab` calls `points`.
        noise_std: The standard deviation of the noise.
    """

    kind: str = "linear"
    dim: int = 10
    examples: int = 50
    noise_std: float = 0.0

    def __post_init__(self) -> None:
        check_kind(self.kind)
        for name in ("dim", "examples"):
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least=2))
        checks.non_negative_scalar("noise_std", self.noise_std)
        object.__setattr__(self, "noise_std", float(self.noise_std))

    def as_prior(
        self, band: tuple[ArrayLike, ArrayLike] = (0, 180), radius: ArrayLike = 1.0
    ) -> SphereRegression:
        """Make the laboratory's prior for this problem.

        Args:
            band: The tasks' least and greatest angles from the pole, in degrees.
            radius: Multiplies every task.

        Returns:
            The prior.
        """
        return SphereRegression(self.dim, self.noise_std, band, self.kind, radius)

    def tasks(
        self, key: PRNGKeyArray, low_deg: ArrayLike, high_deg: ArrayLike, count: int
    ) -> Float[Array, "count parameters"]:
        """Draw tasks from a band, as the prior's `sample_tasks` does.

        Args:
            key: Decides the draws.
            low_deg: The least angle from the pole, in degrees.
            high_deg: The greatest angle.
            count: The number of tasks.

        Returns:
            A task in each row. Keep them for a finite pool, or scale them for another radius.
        """
        return self.as_prior((low_deg, high_deg)).sample_tasks(key, count)

    def prompts(self, key: PRNGKeyArray, tasks: ArrayLike) -> Prompts:
        """Draw prompts for given tasks, as the prior's `sample_prompts` does.

        Args:
            key: Draws the inputs and the noise.
            tasks: A task in each row.

        Returns:
            One prompt for each task.
        """
        drawn = self.as_prior().sample_prompts(key, tasks, self.examples)
        return Prompts(drawn.xs, drawn.ys, drawn.clean)


def check_examples(xs: ArrayLike, ys: ArrayLike) -> tuple[Array, Array]:
    """Examples as arrays, which must be finite and have one label for each input."""
    xs, ys = checks.finite_array("xs", xs), checks.finite_array("ys", ys)
    if xs.ndim < 2 or xs.shape[:-1] != ys.shape:
        raise InputError(
            "xs must have shape (…, examples, dim) and ys shape (…, examples), "
            f"but they have {xs.shape} and {ys.shape}"
        )
    return xs, ys
