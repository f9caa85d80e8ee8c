"""The paper's causal transformer, on interleaved inputs and labels."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core.transformer import Architecture, Transformer
from iclab.lab import encodings
from iclab.lab.network import Network


class Regressor(eqx.Module):
    """Reads x₁, y₁, x₂, …, and predicts each label at its input's token.

    A label's token holds it in the first coordinate, and zeros in the others. Its `network` is
    the same model as a `lab.Network`.

    Args:
        key: Draws the initial weights.
        dim: The dimension of an input.
        examples: The most inputs in a prompt.
        **sizes: Fields of `Architecture`, such as `layers`, `width`, `heads` and `hidden`.
    """

    transformer: Transformer

    def __init__(self, key: PRNGKeyArray, dim: int, examples: int, **sizes: Any) -> None:
        size = Architecture(dim, 1, 2 * examples - 1, causal=True, pre_norm=True, **sizes)
        self.transformer = Transformer(key, size)

    @property
    def network(self) -> Network:
        """The same weights as a learner, for `lab.evaluate`, `lab.record` and the rest."""
        dim = self.transformer.architecture.inputs
        return Network(self.transformer, encodings.Encoding("interleaved", dim))

    def __call__(
        self,
        xs: Float[Array, "examples dim"],
        ys: Float[Array, " examples"],
        temperature: ArrayLike = 1.0,
    ) -> Float[Array, " examples"]:
        """Predict for one prompt, as `lab.Network.forward` does.

        Args:
            xs: The prompt's inputs.
            ys: Their labels.
            temperature: Divides the attention scores: a scalar, (layers,) or (layers, heads).

        Returns:
            Each label's prediction from the examples before it.
        """
        return self.network.forward(xs, ys, temperature)

    @staticmethod
    def tokens(
        xs: Float[Array, "examples dim"], ys: Float[Array, " examples"]
    ) -> Float[Array, "2*examples-1 dim"]:
        """Encode one prompt, as the interleaved `lab.Encoding` does.

        Args:
            xs: The prompt's inputs.
            ys: Their labels.

        Returns:
            What the transformer reads. It doesn't hold the last label.
        """
        return encodings.interleaved(xs, ys[:, None])

    def predict(
        self, xs: ArrayLike, ys: ArrayLike, temperature: ArrayLike = 1.0
    ) -> Float[np.ndarray, "*batch examples"]:
        """Predict for any number of prompts, in batches of one shape, by calling `network`.

        Args:
            xs: The inputs of one prompt, or of many along leading axes.
            ys: Their labels. The last is not used.
            temperature: Divides the attention scores: a scalar, (layers,) or (layers, heads).

        Returns:
            Each label's prediction from the examples before it.
        """
        return self.network(xs, ys, temperature)
