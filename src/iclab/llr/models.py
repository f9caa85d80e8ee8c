"""The paper's classifier: how an episode becomes tokens, and the transformer that reads them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, layers
from iclab.core.errors import InputError
from iclab.core.hooks import Hook, unchanged
from iclab.core.transformer import Architecture, Transformer
from iclab.llr.context import Context
from iclab.llr.tasks import Episodes

_BATCH = 250


class Classifier(eqx.Module):
    """A bidirectional transformer whose output at the query is the logit of label 1.

    An example's token is a projection of x plus one of y. The query has a projection of its own.
    `lab.record`, `lab.lens` and `lab.patch` work on it, with the inputs ``xs, ys, query``.

    Args:
        key: Draws the initial weights.
        dim: The dimension of an input.
        examples: The most examples that it can read.
        interleaved: Give an example's x and y a token each.
        **sizes: Those of `Architecture`. The defaults are the paper's.
    """

    transformer: Transformer
    interleaved: bool = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        dim: int = 16,
        examples: int = 32,
        interleaved: bool = False,
        **sizes: Any,
    ) -> None:
        self.interleaved = interleaved
        length = (2 if interleaved else 1) * examples + 1
        body_key, embedding_key = jax.random.split(key)
        transformer = Transformer(body_key, Architecture(2 * dim + 3, 1, length, **sizes))
        # Each of the three projections starts as a layer with its own number of inputs would.
        fan_in = np.array([dim] * dim + [1, 1] + [dim] * (dim + 1), np.float32)
        draws = layers.uniform(embedding_key, transformer.embedding.shape, 1.0)
        embedding = draws / np.sqrt(fan_in)[:, None]
        self.transformer = eqx.tree_at(lambda model: model.embedding, transformer, embedding)

    @property
    def dim(self) -> int:
        """The dimension of an input."""
        return (self.transformer.architecture.inputs - 3) // 2

    @property
    def examples(self) -> int:
        """The number of examples that the model was built for."""
        return (self.transformer.architecture.length - 1) // (2 if self.interleaved else 1)

    @property
    def label_embedding(self) -> Float[Array, " width"]:
        """What label 1 adds to an example's token, compared with label 0."""
        return self.transformer.embedding[self.dim]

    def tokens(
        self, xs: ArrayLike, ys: ArrayLike, query: ArrayLike
    ) -> Float[Array, "tokens inputs"]:
        """Encode one episode.

        Args:
            xs: The inputs of one episode's examples.
            ys: Their labels, 0 or 1.
            query: The input to classify.

        Returns:
            The rows (x, y, 1, 0, 0) for an example, and (0, 0, 0, x, 1) for the query.
        """
        query, labels = checks.finite_array("query", query, (self.dim,)), jnp.ravel(jnp.asarray(ys))
        points = checks.finite_array("xs", xs, (len(labels), self.dim))
        if (values := checks.known(ys)) is not None and not np.isin(values, (0, 1)).all():
            raise InputError("ys must hold only the labels 0 and 1")
        if len(labels) > self.examples:
            raise InputError(
                f"this model reads at most {self.examples} examples, not {len(labels)}"
            )
        if len(labels) < self.examples and self.transformer.architecture.positions:
            message = f"with under {self.examples} examples the query takes an example's position"
            warnings.warn(message, stacklevel=2)
        inputs = jnp.pad(points, ((0, 0), (0, self.dim + 3)))
        marks = jnp.stack([labels, jnp.ones_like(labels)], axis=1).astype(float)
        marks = jnp.pad(marks, ((0, 0), (self.dim, self.dim + 1)))
        examples = jnp.stack([inputs, marks], axis=1) if self.interleaved else inputs + marks
        last = jnp.concatenate([jnp.zeros(self.dim + 2), query, jnp.ones(1)])
        return jnp.vstack([examples.reshape(-1, len(last)), last[None]])

    def __call__(
        self,
        xs: ArrayLike,
        ys: ArrayLike,
        query: ArrayLike,
        temperature: ArrayLike = 1.0,
        hook: Hook = unchanged,
    ) -> Float[Array, ""]:
        """Classify one episode. It can be jitted, vmapped and differentiated.

        Args:
            xs: The inputs of one episode's examples.
            ys: Their labels, 0 or 1.
            query: The input to classify.
            temperature: Divides the attention scores: a scalar, (layers,) or (layers, heads).
            hook: Reads or changes the activations. In the last layer it sees only the query's row.

        Returns:
            The logit of label 1.
        """
        return self.transformer(self.tokens(xs, ys, query), temperature, hook, last_only=True)[0, 0]

    def read(self, stream: Float[Array, "*batch tokens width"]) -> Float[Array, "*batch"]:
        """Apply the readout at the query. On an early layer, this is the logit lens.

        Args:
            stream: A state of the residual stream, whose last token is the query.

        Returns:
            The logit that the model would give if that were its last state.
        """
        return self.transformer.read(jnp.asarray(stream)[..., -1, :])[..., 0]

    def logits(
        self, episodes: Episodes, temperature: ArrayLike = 1.0
    ) -> Float[np.ndarray, " count"]:
        """Classify many episodes, a batch at a time.

        Args:
            episodes: The episodes, along one leading axis.
            temperature: Divides the attention scores: a scalar, (layers,) or (layers, heads).

        Returns:
            Each episode's logit.
        """
        temperature = checks.positive_array("temperature", temperature)
        logits = in_batches(functools.partial(_logits, self, temperature), episodes)
        return checks.model_output(self, logits)


@eqx.filter_jit
def _logits(model: Classifier, temperature: Array, episodes: Episodes) -> Array:
    return jax.vmap(model, (0, 0, 0, None))(episodes.xs, episodes.ys, episodes.query, temperature)


def in_batches(function: Callable[..., Any], *sets: Episodes) -> Any:
    """Apply `function` to a few episodes of each set at a time, and join its outputs in NumPy."""
    sets, outputs = jax.device_get(sets), []
    if len(shape := np.shape(sets[0].xs)) != 3 or not shape[0]:
        raise InputError(f"xs must have the shape (episodes, examples, dim), but has {shape}")
    for first in range(0, shape[0], _BATCH):
        batches = [episodes.at(slice(first, first + _BATCH)) for episodes in sets]
        # Compiled code can't check values.
        for batch in batches:
            Context.checked(batch.xs, batch.ys, batch.query)
        outputs.append(jax.device_get(function(*batches)))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *outputs)
