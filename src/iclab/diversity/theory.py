"""One linear-attention layer, ŷ = xᵀ(b + Γ mean(yᵢ xᵢ)), at its best weights for a cap."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.diversity.tasks import check_examples
from iclab.lab.priors import sphere


class LinearLayer(NamedTuple):
    """The weights of the layer ŷ = xᵀ(b + Γ mean(yᵢ xᵢ)), and the prompts that it is for.

    Args:
        bias: The vector b is this times the pole.
        along: The entry of the diagonal matrix Γ on the pole's axis.
        across: Its entry on the other axes.
        dim: The dimension of an input.
        examples: The number of labelled examples in a prompt.
        noise_std: The standard deviation of a label's noise.
    """

    bias: float
    along: float
    across: float
    dim: int
    examples: int
    noise_std: float

    def estimate(self, xs: ArrayLike, ys: ArrayLike) -> Float[np.ndarray, "*batch dim"]:
        """Find the task with which the layer predicts.

        Args:
            xs: The examples' inputs, of one prompt or of many along leading axes.
            ys: Their labels.

        Returns:
            Each prompt's b + Γ mean(yᵢ xᵢ).
        """
        xs, ys = map(np.asarray, check_examples(xs, ys))
        if xs.shape[-1] != self.dim or not ys.shape[-1]:
            raise InputError(
                f"xs must hold inputs of dimension {self.dim}, but has shape {xs.shape}"
            )
        evidence = np.mean(ys[..., None] * xs, axis=-2)
        on_pole = np.arange(self.dim) == 0
        bias, gains = np.where(on_pole, self.bias, 0.0), np.where(on_pole, self.along, self.across)
        return bias + gains * evidence

    def error(self, low_deg: float, high_deg: float) -> float:
        """Find the layer's exact error on tasks from a band.

        Args:
            low_deg: The band's least angle from the pole, in degrees.
            high_deg: Its greatest angle.

        Returns:
            The mean squared error against the noiseless label.
        """
        _, cos, cos2 = sphere.moments(self.dim, low_deg, high_deg)
        shrunk, spread = 1 - self.along, 1 + self.noise_std**2
        bias = self.bias**2 - 2 * self.bias * shrunk * cos + shrunk**2 * cos2
        bias += (1 - self.across) ** 2 * (1 - cos2)
        variance = self.along**2 * (spread + cos2)
        variance += self.across**2 * ((self.dim - 1) * spread + 1 - cos2)
        return bias + variance / self.examples


def linear_layer(
    dim: int, half_angle_deg: float, examples: int, noise_std: float = 0.0
) -> LinearLayer:
    """Find the linear-attention layer with the least error on a cap.

    Args:
        dim: The dimension of an input.
        half_angle_deg: The cap's half-angle, in degrees.
        examples: The number of labelled examples in a prompt.
        noise_std: The standard deviation of a label's noise.

    Returns:
        The layer.

    Examples:
        >>> layer = linear_layer(dim=3, half_angle_deg=180, examples=4)
        >>> round(layer.along, 6), round(layer.across, 6)
        (0.5, 0.5)
    """
    examples = checks.count("examples", examples, least=1)
    checks.non_negative_scalar("noise_std", noise_std)
    _, cos, cos2 = sphere.moments(dim, 0, half_angle_deg)

    def gain(variance: float, second_moment: float) -> float:
        return variance / (variance + (1 + noise_std**2 + second_moment) / examples)

    sideways = (1 - cos2) / (dim - 1)
    along, across = gain(cos2 - cos**2, cos2), gain(sideways, sideways)
    return LinearLayer((1 - along) * cos, along, across, int(dim), examples, noise_std)
