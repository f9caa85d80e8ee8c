"""A word-level LSTM with tied embeddings and a mixture of softmaxes (Yang et al., 2018)."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from iclab.contextual.heads import Constant, Head, Hidden, Positions
from iclab.core import layers
from iclab.core.layers import Dense

Sequences = Float[Array, "time batch width"]
# An LSTM layer's hidden state and cell state.
Memory = tuple[Float[Array, "*time batch width"], Float[Array, "*time batch width"]]


class Dropout(NamedTuple):
    """The rates of AWD-LSTM's dropouts (Merity et al., 2018). Each mask lasts a whole window.

    Args:
        words: The rate for whole rows of the embedding.
        inputs: The rate for the first layer's inputs.
        weights: The rate for the recurrent matrices.
        between: The rate between one layer and the next.
        outputs: The rate for the last layer's outputs.
        latents: The rate for the latents of the mixture of softmaxes.
    """

    words: float = 0.0
    inputs: float = 0.0
    weights: float = 0.0
    between: float = 0.0
    outputs: float = 0.0
    latents: float = 0.0


class Reading(NamedTuple):
    """The model's activations on a window.

    Args:
        hidden: The last layer's output, after dropout.
        outputs: The same before dropout.
        latents: tanh(Wₖh + cₖ) for every softmax k, side by side.
        memories: Each layer's hidden state and cell state, at every step.
    """

    hidden: Sequences
    outputs: Sequences
    latents: Float[Array, "time batch features"]
    memories: list[Memory]


def _unroll(projected: Sequences, recurrent: Array, start: Memory) -> Memory:
    """The state at every step, given the inputs already `projected` onto the gates."""

    def step(memory: Memory, projected: Array) -> tuple[Memory, Memory]:
        hidden, cell = memory
        gates = projected + hidden @ recurrent
        input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
        cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        memory = jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell
        return memory, memory

    return jax.lax.scan(step, start, projected)[1]


# Autodiff would add to the recurrent matrix's gradient at every step. One product does it all.
@jax.custom_vjp
def _recur(projected: Sequences, recurrent: Array, start: Memory) -> Memory:
    return _unroll(projected, recurrent, start)


def _recur_forward(projected: Sequences, recurrent: Array, start: Memory) -> tuple[Memory, tuple]:
    memory, pullback = jax.vjp(lambda x, state: _unroll(x, recurrent, state), projected, start)
    return memory, (pullback, jnp.concatenate([start[0][None], memory[0][:-1]]))


def _recur_backward(saved: tuple, cotangents: Memory) -> tuple[Array, Array, Memory]:
    pullback, previous = saved
    projected_cotangent, start_cotangent = pullback(cotangents)
    recurrent_cotangent = jnp.einsum("tbh,tbg->hg", previous, projected_cotangent)
    return projected_cotangent, recurrent_cotangent, start_cotangent


_recur.defvjp(_recur_forward, _recur_backward)


class Layer(eqx.Module):
    """One LSTM layer, with its gates in PyTorch's order: input, forget, candidate, output.

    Args:
        drive: The affine map from the layer's input to its gates.
        recurrent: The matrix from the previous hidden state to the gates.
    """

    drive: Dense
    recurrent: Float[Array, "width gates"]

    @classmethod
    def random(cls, key: PRNGKeyArray, inputs: int, width: int) -> "Layer":
        """Weights uniform within 1/√width."""
        first, second = jax.random.split(key)
        drive = Dense.random(first, inputs, 4 * width, width**-0.5)
        return cls(drive, layers.uniform(second, (width, 4 * width), width**-0.5))


class WordModel(eqx.Module):
    """A word-level LSTM with tied embeddings, a mixture of softmaxes, and an output head.

    It predicts p(word | h) = Σₖ πₖ(h) softmax(head(E tanh(Wₖh + cₖ) + b)), where h is the last
    layer's output. Build one with `WordModel.random` or `Recipe.model`, or open one with `load`.

    Args:
        embedding: The matrix E, which also embeds the inputs.
        layers: The LSTM layers, from first to last.
        latent: The affine maps Wₖh + cₖ of all the softmaxes, side by side.
        prior: The matrix from h to the logits of the mixture weights πₖ.
        bias: The output bias b.
        head: The head that each softmax's logits pass through.
    """

    embedding: Float[Array, "vocabulary features"]
    layers: tuple[Layer, ...]
    latent: Dense
    prior: Float[Array, "width softmaxes"]
    bias: Float[Array, " vocabulary"]
    head: Head

    @classmethod
    def random(
        cls,
        key: PRNGKeyArray,
        vocabulary: int,
        features: int,
        widths: Sequence[int],
        softmaxes: int = 1,
        head: Head | None = None,
    ) -> "WordModel":
        """Make an untrained model.

        Args:
            key: The random key for the weights.
            vocabulary: The number of words.
            features: The size of a word's embedding.
            widths: The size of each LSTM layer.
            softmaxes: The number of softmaxes in the mixture.
            head: The output head. By default it is a constant temperature of 1.

        Returns:
            The model.
        """
        keys, width = iter(jax.random.split(key, len(widths) + 3)), widths[-1]
        sizes = zip([features, *widths], widths, strict=False)
        return cls(
            layers.uniform(next(keys), (vocabulary, features), 0.1),
            tuple(Layer.random(next(keys), *size) for size in sizes),
            Dense.random(next(keys), width, softmaxes * features),
            layers.uniform(next(keys), (width, softmaxes), width**-0.5),
            jnp.zeros(vocabulary),
            Constant() if head is None else head,
        )

    @property
    def size(self) -> int:
        """The number of trained parameters, the head's included."""
        return sum(leaf.size for leaf in jax.tree.leaves(eqx.filter(self, eqx.is_inexact_array)))

    def blank(self, batch: int) -> list[Memory]:
        """Make the LSTM's state before any text.

        Args:
            batch: The number of streams that are read side by side.

        Returns:
            Each layer's hidden state and cell state, all zero.
        """
        return [(jnp.zeros((batch, len(layer.recurrent))),) * 2 for layer in self.layers]

    def read(
        self,
        inputs: Int[Array, "time batch"],
        start: list[Memory],
        key: PRNGKeyArray | None = None,
        rates: Dropout = Dropout(),  # noqa: B008
    ) -> Reading:
        """Run the LSTM layers over a window of text.

        Args:
            inputs: The words' ids, with a column for each stream.
            start: Each layer's hidden state and cell state before the window, such as `blank`'s.
            key: The random key for dropout. Without one there is no dropout.
            rates: The dropout rates.

        Returns:
            The last layer's output after dropout (`hidden`) and before it (`outputs`), the
            softmaxes' `latents`, and each layer's state at every step (`memories`).
        """
        keys = iter(() if key is None else jax.random.split(key, 2 * len(self.layers) + 3))

        def mask(rate: float, *shape: int) -> Array:
            if key is None or not rate:
                return jnp.ones(shape)
            return jax.random.bernoulli(next(keys), 1 - rate, shape) / (1 - rate)

        x = self.embedding[inputs] * mask(rates.words, len(self.embedding), 1)[inputs]
        memories: list[Memory] = []
        for layer, memory in zip(self.layers, start, strict=True):
            x = x * mask(rates.between if memories else rates.inputs, 1, *x.shape[1:])
            recurrent = layer.recurrent * mask(rates.weights, *layer.recurrent.shape)
            memories.append(_recur(layer.drive(x), recurrent, memory))
            x = memories[-1][0]
        hidden = x * mask(rates.outputs, 1, *x.shape[1:])
        latents = jnp.tanh(self.latent(hidden))
        return Reading(hidden, x, latents * mask(rates.latents, 1, *latents.shape[1:]), memories)

    def components(
        self, hidden: Hidden, latents: Float[Array, "tokens features"], positions: Positions
    ) -> tuple[Float[Array, "softmaxes tokens"], Float[Array, "softmaxes tokens vocabulary"]]:
        """Compute each softmax of the mixture separately.

        Args:
            hidden: The last layer's output at each token, from `read`, with time and batch
                flattened into one axis.
            latents: The latents from `read`, flattened in the same way.
            positions: How many words of its line came before each token.

        Returns:
            Each softmax's log-weight log πₖ, and its logits after the head.
        """
        softmaxes, features = self.prior.shape[1], self.embedding.shape[1]
        rows = latents.reshape(-1, softmaxes, features).swapaxes(0, 1).reshape(-1, features)
        logits = (rows @ self.embedding.T + self.bias[None]).reshape(softmaxes, len(hidden), -1)
        return jax.nn.log_softmax(hidden @ self.prior).T, self.head(logits, hidden, positions)

    def log_probs(
        self, hidden: Hidden, latents: Float[Array, "tokens features"], positions: Positions
    ) -> Float[Array, "tokens vocabulary"]:
        """Predict the next word.

        Args:
            hidden: The last layer's output at each token, from `read`, with time and batch
                flattened into one axis.
            latents: The latents from `read`, flattened in the same way.
            positions: How many words of its line came before each token.

        Returns:
            The log-probability of every word, at each token.
        """
        weights, logits = self.components(hidden, latents, positions)
        each = jax.nn.log_softmax(logits)
        return each[0] if len(each) == 1 else jax.nn.logsumexp(each + weights[..., None], axis=0)
