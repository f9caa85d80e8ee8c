"""Perplexity, entropy and calibration, added up over a text a chunk at a time."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from iclab.contextual import corpora
from iclab.contextual.heads import Temperatures
from iclab.contextual.lstm import Memory, WordModel
from iclab.core import devices
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.core.precision import full_precision

CHUNK = 256
BINS = 15
ByToken = Shaped[Array | np.ndarray, " tokens"]


class Predictions(NamedTuple):
    """How well a model predicted each token of a text.

    Args:
        nll: The token's negative log-likelihood, in nats.
        entropy: The entropy of the predicted distribution, in nats.
        confidence: The probability of the likeliest word.
        correct: Whether the token was that word.
    """

    nll: ByToken
    entropy: ByToken
    confidence: ByToken
    correct: ByToken

    @classmethod
    def of(
        cls, log_probs: Float[Array, "tokens vocabulary"], targets: Int[Array, " tokens"]
    ) -> "Predictions":
        """Score a model's predicted distributions.

        Args:
            log_probs: The log-probability of every word, at each token.
            targets: The id of each token that was to be predicted.

        Returns:
            The scores of each token.
        """
        chosen = jnp.take_along_axis(log_probs, targets[:, None], axis=1)[:, 0]
        p = jnp.exp(log_probs)
        entropy = -jnp.sum(p * log_probs, axis=1, where=p > 0)
        return cls(-chosen, entropy, p.max(axis=1), log_probs.argmax(axis=1) == targets)


@dataclasses.dataclass
class Reliability:
    """A reliability diagram in `BINS` equal bins of confidence (Guo et al., 2017).

    Args:
        sums: Each bin's number of tokens, summed confidence, and number of correct predictions. By
            default they start at zero.
    """

    sums: Float[np.ndarray, "3 bins"] = dataclasses.field(
        default_factory=lambda: np.zeros((3, BINS))
    )

    def add(self, found: Predictions) -> None:
        """Add more tokens to the bins.

        Args:
            found: The predictions of those tokens.
        """
        bins = np.minimum(np.asarray(found.confidence) * BINS, BINS - 1).astype(int)
        self.sums += [np.bincount(bins, w, BINS) for w in (None, found.confidence, found.correct)]

    @property
    def calibration_error(self) -> float:
        """The expected calibration error: the mean over tokens of |accuracy − confidence|."""
        counts, confidence, hits = self.sums
        return float(np.abs(hits - confidence).sum() / counts.sum())


def per_token(sums: Float[np.ndarray, " units"], tokens: Float[np.ndarray, " units"]) -> Estimate:
    """Estimate a mean per token from totals over whole units, such as sentences or windows.

    Args:
        sums: Each unit's total, such as its loss. For a paired comparison, pass the difference of
            two models' totals.
        tokens: Each unit's number of tokens.

    Returns:
        Σ sums / Σ tokens, with the standard error that comes from sampling whole units.

    Examples:
        >>> f"{per_token(np.array([2.0, 8.0, 8.0]), np.array([1, 2, 3])):.2f}"
        '3.00 ± 0.50'
    """
    sums, tokens = np.asarray(sums, np.float64), np.asarray(tokens, np.float64)
    ratio = sums.sum() / tokens.sum()
    return Estimate(ratio, Estimate.of((sums - ratio * tokens) / tokens.mean()).stderr)


class Chunk(NamedTuple):
    """A stretch of text, and a model's predictions on it.

    Args:
        targets: The ids that were to be predicted.
        positions: How many words of its line came before each token.
        found: The loss, entropy and confidence at each token.
        temperatures: The head's τ at each token, in one column or in one for each word.
        felt: The expected temperature of a word drawn from the model's own prediction.
    """

    targets: Int[np.ndarray, " tokens"]
    positions: Int[np.ndarray, " tokens"]
    found: Predictions
    temperatures: Float[Array | np.ndarray, "tokens #vocabulary"]
    felt: ByToken

    def first(self, tokens: int) -> "Chunk":
        """Remove a chunk's padding.

        Args:
            tokens: The number of tokens to keep.

        Returns:
            The chunk, with every array cut to that length.
        """
        shortened: Chunk = jax.tree.map(lambda values: values[:tokens], self)
        return shortened


@full_precision
@eqx.filter_jit
def _predict(
    model: WordModel, memory: list[Memory], inputs: Array, positions: Array, targets: Array
) -> tuple[list[Memory], Predictions, Temperatures, Array]:
    reading = model.read(inputs[:, None], memory)
    hidden = reading.hidden[:, 0]
    log_probs = model.log_probs(hidden, reading.latents[:, 0], positions)
    taus = model.head.temperature(hidden, positions)
    last = jax.tree.map(lambda steps: steps[-1], reading.memories)
    return last, Predictions.of(log_probs, targets), taus, (jnp.exp(log_probs) * taus).sum(axis=1)


def read_through(model: WordModel, text: corpora.Tokens, chunk: int = CHUNK) -> Iterator[Chunk]:
    """Predict every token of a text in order, as one stream whose LSTM state is never reset.

    Args:
        model: The word-level model.
        text: A non-empty row of ids in the model's vocabulary.
        chunk: The number of tokens computed at a time, which bounds the memory used.

    Yields:
        Each chunk of the text, with its `targets` and their `positions` in their lines, the loss
        and entropy at each token in `found`, the head's `temperatures`, and their mean under the
        model's prediction in `felt`.
    """
    text, vocabulary = np.asarray(text), len(model.embedding)
    is_row = text.ndim == 1 and text.size and np.issubdtype(text.dtype, np.integer)
    if not is_row or text.min() < 0 or text.max() >= vocabulary:
        raise InputError(f"a text must be a non-empty row of ids from 0 to {vocabulary - 1}")
    for padded in devices.prefetch(_padded_chunks(model, text, chunk)):
        yield jax.tree.map(np.asarray, padded).first(len(padded.targets))


def _padded_chunks(model: WordModel, text: corpora.Tokens, chunk: int) -> Iterator[Chunk]:
    """Chunks that are still padded, and on the device."""
    memory, before, position = model.blank(1), corpora.END_ID, 0
    for start in range(0, len(text), chunk):
        targets = text[start : start + chunk]
        inputs, positions = corpora.inputs_and_positions(targets, before, position)
        padded = (jnp.asarray(np.resize(row, chunk)) for row in (inputs, positions, targets))
        memory, found, taus, expected_tau = _predict(model, memory, *padded)
        yield Chunk(targets, positions, found, taus, expected_tau)
        before, position = targets[-1], positions[-1] + 1


def perplexity(model: WordModel, text: corpora.Tokens) -> float:
    """Measure a model's perplexity on a text.

    Args:
        model: The word-level model.
        text: A non-empty row of ids in the model's vocabulary.

    Returns:
        The exponential of the mean loss over every token, each ``<eos>`` included.
    """
    total = sum(chunk.found.nll.sum(dtype=np.float64) for chunk in read_through(model, text))
    return float(np.exp(total / len(text)))
