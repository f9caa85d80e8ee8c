"""One attention layer, computed literally on a whole prompt."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from iclab.core import checks
from iclab.core.attention import approximate_softmax, softmax
from iclab.core.errors import InputError
from iclab.core.precision import full_precision
from iclab.temperature.tasks import Prompt


class Weights(eqx.Module):
    """The entries of an attention layer that reach its prediction.

    A token (x, y) has the score xᵀ m11 query, and the value v21·x + v22 y.

    Args:
        m11: The matrix of the scores.
        v21: The input's weights in a value.
        v22: The label's weight in a value.
    """

    m11: Float[Array, "dim dim"]
    v21: Float[Array, " dim"]
    v22: Float[Array, ""]

    def __init__(self, m11: ArrayLike, v21: ArrayLike, v22: ArrayLike) -> None:
        self.v21 = checks.finite_array("v21", v21)
        if self.v21.ndim != 1:
            raise InputError(f"v21 must be a vector, but has shape {self.v21.shape}")
        self.m11 = checks.finite_array("m11", m11, (len(self.v21), len(self.v21)))
        self.v22 = checks.finite_array("v22", v22, ())

    def check_dim(self, dim: int) -> None:
        """Raise unless the weights are for inputs of this dimension.

        Args:
            dim: The dimension of the inputs.
        """
        if self.v21.shape != (dim,):
            raise InputError(
                f"the weights have dimension {len(self.v21)}, but the inputs have dimension {dim}"
            )


@full_precision
def predict(
    weights: Weights,
    prompt: Prompt,
    tau: ArrayLike = 1.0,
    attention: Callable[[Array, ArrayLike], Array] = approximate_softmax,
    mask_query: bool = False,
) -> Float[Array, "*tau"]:
    """Run the layer on one prompt.

    Args:
        weights: The layer's weights.
        prompt: One prompt.
        tau: The temperature, or an array of them.
        attention: One of the functions in `iclab.core.attention`.
        mask_query: Hide the query from itself. Otherwise it is a token too, with the label 0.

    Returns:
        The prediction at each temperature.
    """
    weights.check_dim(len(prompt.query))
    taus = checks.positive_array("tau", tau)
    xs, ys, query = prompt
    scores = xs @ (weights.m11 @ query)
    values = xs @ weights.v21 + weights.v22 * ys
    if not mask_query:
        scores = jnp.append(scores, query @ weights.m11 @ query)
        values = jnp.append(values, query @ weights.v21)
    predictions = jax.vmap(lambda t: attention(scores, t) @ values)(taus.ravel())
    return checks.finite_result(
        predictions.reshape(taus.shape),
        "the prediction is NaN or infinite: the prompt holds such a number, or tau is too small "
        "for its scores",
    )


def predict_softmax(weights: Weights, prompt: Prompt, tau: ArrayLike = 1.0) -> Float[Array, "*tau"]:
    """`predict` with a true softmax over the examples alone.

    Args:
        weights: The layer's weights.
        prompt: One prompt.
        tau: The temperature, or an array of them.

    Returns:
        The prediction at each temperature.
    """
    return predict(weights, prompt, tau, softmax, mask_query=True)
