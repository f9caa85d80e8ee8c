"""Part IV's regression in three dimensions, with its inputs, noise and tasks free to shift."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.diversity import sphere
from iclab.diversity.tasks import Prompts

DIM = 3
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
    """Labels y = w·x + ε, with w uniform on a `band` of the sphere of this `radius`.

    Each coordinate of x is normal, with mean `input_mean` and variance `input_var`. With a band
    that starts at 0, the defaults are the law that Part IV's models were trained on.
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

    def replace(self, **changes: Any) -> "Law":
        """The same law but for these fields, such as an entry of `SHIFTS`."""
        return dataclasses.replace(self, **changes)

    def sample(self, key: PRNGKeyArray, count: int, examples: int = 12) -> Prompts:
        """Prompts in float64. Laws that are given one key share their random numbers."""
        task_key, input_key, noise_key = jax.random.split(key, 3)
        w = np.asarray(sphere.sample_band(task_key, DIM, *self.band, count), np.float64)
        w *= self.radius / np.linalg.norm(w, axis=1, keepdims=True)
        shape = (len(w), checks.count("examples", examples, least=2))
        inputs = np.asarray(gaussian.standard_normal(input_key, (*shape, DIM)), np.float64)
        noise = np.asarray(gaussian.standard_normal(noise_key, shape), np.float64)
        xs = self.input_mean + np.sqrt(self.input_var) * inputs
        clean = np.einsum("ped,pd->pe", xs, w)
        return Prompts(xs, clean + self.noise_std * noise, clean)
