"""Part IV's regression in three dimensions, with its inputs, noise and tasks free to shift."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.diversity.tasks import Prompts
from iclab.lab.priors import sphere, sphere_posterior
from iclab.lab.priors.shifted import Shifted
from iclab.lab.priors.sphere_regression import SphereRegression

DIM = sphere_posterior.DIM
SHIFTS: dict[str, dict[str, Any]] = {
    "none": {},
    "narrow inputs": {"input_var": 0.25},
    "wide inputs": {"input_var": 4.0},
    "moved inputs": {"input_mean": 1.0},
    "some noise": {"noise_std": 0.5},
    "much noise": {"noise_std": 1.0},
    "short tasks": {"radius": 0.5},
    "long tasks": {"radius": 1.5},
    "far tasks": {"band": (120, 180)},
}


@dataclasses.dataclass(frozen=True)
class Law:
    """A distribution of prompts with y = w·x + ε: a `lab.Shifted` `lab.SphereRegression`.

    With a band that starts at 0, the defaults are what Part IV's models were trained on.

    Args:
        band: The least and greatest angles from the pole, in degrees, between which w is uniform.
        radius: The length of w.
        input_var: The variance of each coordinate of x, which is normal.
        input_mean: The mean of each coordinate.
        noise_std: The standard deviation of ε.
    """

    band: tuple[float, float] = (0, 180)
    radius: float = 1.0
    input_var: float = 1.0
    input_mean: float = 0.0
    noise_std: float = 0.0

    def __post_init__(self) -> None:
        sphere.check_band(*self.band)
        checks.positive_array("the band's width", self.band[1] - self.band[0])
        checks.positive_array("radius", self.radius)
        checks.positive_array("input_var", self.input_var)
        checks.finite_array("input_mean", self.input_mean, ())
        checks.non_negative_scalar("noise_std", self.noise_std)

    def as_prior(self) -> Shifted:
        """The same distribution as a prior of `lab`, which draws other prompts from a key."""
        unshifted = SphereRegression(DIM, self.noise_std, self.band, radius=self.radius)
        return Shifted(unshifted, input_scale=self.input_var**0.5, input_shift=self.input_mean)

    def replace(self, **changes: Any) -> "Law":
        """Shift the distribution.

        Args:
            **changes: New values for some fields, such as an entry of `SHIFTS`.

        Returns:
            The changed copy.
        """
        return dataclasses.replace(self, **changes)

    def sample(self, key: PRNGKeyArray, count: int, examples: int = 12) -> Prompts:
        """Draw prompts. Distributions that are given one key share their random numbers.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            examples: The number of inputs in each.

        Returns:
            The prompts, in float64.
        """
        task_key, input_key, noise_key = jax.random.split(key, 3)
        w = np.asarray(sphere.sample_band(task_key, DIM, *self.band, count), np.float64)
        w *= self.radius / np.linalg.norm(w, axis=1, keepdims=True)
        shape = (len(w), checks.count("examples", examples, least=2))
        inputs = np.asarray(gaussian.standard_normal(input_key, (*shape, DIM)), np.float64)
        noise = np.asarray(gaussian.standard_normal(noise_key, shape), np.float64)
        xs = self.input_mean + np.sqrt(self.input_var) * inputs
        clean = np.einsum("ped,pd->pe", xs, w)
        return Prompts(xs, clean + self.noise_std * noise, clean)
