"""Output heads on a pretrained language model whose own weights stay as they are.

The text is read in windows that don't overlap, and only a few are held at a time. All heads share
each batch's logits, which cost more than any head does.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from tqdm import tqdm

from iclab.contextual.corpora import Tokens
from iclab.contextual.evaluation import Predictions, Reliability
from iclab.contextual.heads import Head, Hidden, Positions
from iclab.core import checks, devices
from iclab.core.errors import DivergedError, InputError
from iclab.core.precision import full_precision
from iclab.llm.models import LanguageModel

BATCH = 64
# Tokens are shuffled among this many windows, so that a batch is not all on one subject.
_MIXED = 8


class Rows(NamedTuple):
    """What a head needs for each token of a window.

    Args:
        hidden: The model's last hidden states.
        positions: Their positions in the window.
        targets: The tokens that came next.
    """

    hidden: Hidden
    positions: Positions
    targets: Int[Array, " tokens"]


class Output(eqx.Module):
    """A model's output layer, with its logits centred and its hidden states rescaled for heads.

    The logits have mean zero over the vocabulary. That changes no probability, but a temperature
    for each word would turn a common offset into a difference between words.

    Args:
        centred: The unembedding matrix, less its mean over the vocabulary.
        units: What each coordinate of the hidden state is divided by before a head gets it, since a
            few are far larger than the rest.
    """

    centred: Float[Array, "width vocabulary"]
    units: Float[Array, " width"]

    def __call__(self, hidden: Hidden) -> tuple[Float[Array, "tokens vocabulary"], Hidden]:
        """Compute a head's inputs.

        Args:
            hidden: The model's last hidden states.

        Returns:
            The centred logits, and the rescaled hidden states.
        """
        return hidden @ self.centred, hidden / self.units[None]


class Scores(NamedTuple):
    """A head's losses on a text, in nats.

    Args:
        nll: The summed loss of each window.
        tokens: The number of tokens predicted in each window.
        by_target: The summed loss of each token of the vocabulary, where it was the target.
        reliability: The head's confidence against its accuracy.
    """

    nll: Float[np.ndarray, " windows"]
    tokens: Int[np.ndarray, " windows"]
    by_target: Float[np.ndarray, " vocabulary"]
    reliability: Reliability

    @property
    def perplexity(self) -> float:
        """The perplexity per token of the model's own vocabulary."""
        return math.exp(self.nll.sum() / self.tokens.sum())


@dataclasses.dataclass(frozen=True, eq=False)
class Frozen:
    """A pretrained model whose weights stay fixed while heads are fitted on it.

    Build one with `Frozen.of`.

    Args:
        model: The language model.
        output: Its output layer, which centres the logits and rescales the hidden states.
        window: The number of tokens read at a time. Windows don't overlap.
    """

    model: LanguageModel
    output: Output
    window: int

    @classmethod
    def of(cls, model: LanguageModel, sample: Tokens, window: int = 1024) -> "Frozen":
        """Prepare a pretrained model for heads.

        Args:
            model: The language model, from `llm.load`.
            sample: Token ids of a typical text. Heads get each coordinate of the hidden state
                divided by its root mean square over the first window of this text.
            window: The number of tokens read at a time. The model's own window is the limit.

        Returns:
            The frozen model, ready for `fit` and `score`.
        """
        window = min(checks.count("window", window, least=1), model.window)
        unembedding = model.decoder.unembedding.astype(jnp.float32)
        units = jnp.sqrt(jnp.mean(model.hidden(sample[:window]) ** 2, axis=0))
        centred = (unembedding - unembedding.mean(axis=0, keepdims=True)).T
        return cls(model, Output(centred, jnp.where(units > 0, units, 1)), window)

    def rows(self, text: Tokens, start: int = 0) -> Rows:
        """Run the model on one window of a text.

        Args:
            text: The text's token ids.
            start: The index of the window's first token.

        Returns:
            The `hidden` states, their `positions` in the window, and their `targets`, which are the
            tokens after ``text[start]``.
        """
        ids = np.asarray(text[start : start + self.window + 1])
        return Rows(self.model.hidden(ids[:-1]), jnp.arange(len(ids) - 1), jnp.asarray(ids[1:]))

    def fit(
        self,
        key: PRNGKeyArray,
        heads: Sequence[Head],
        rates: Sequence[float],
        text: Tokens,
        progress: bool = True,
    ) -> list[Head]:
        """Train heads with Adam, side by side, in one pass over a text.

        Args:
            key: The random key that orders the windows and shuffles their tokens.
            heads: The heads to start from.
            rates: Each head's first learning rate, which falls linearly to zero.
            text: The text's token ids. There must be more than one batch of 64.
            progress: Whether to show a progress bar.

        Returns:
            The trained heads, in the same order.
        """
        if len(heads) != len(rates):
            raise InputError(f"{len(heads)} heads need as many rates, not {len(rates)}")
        checks.positive_array("rates", np.asarray(rates))
        if len(text) <= BATCH:
            raise InputError(f"fitting needs more than {BATCH} tokens, but got {len(text)}")
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        starts = rng.permutation(self._starts(text))
        steps = (len(text) - 1) // BATCH
        optimizers = [
            optax.adam(optax.linear_schedule(rate, 0.0, steps), eps=1e-12) for rate in rates
        ]
        fitted = list(heads)
        optimizer_states = [
            optimizer.init(eqx.filter(head, eqx.is_inexact_array))
            for head, optimizer in zip(heads, optimizers, strict=True)
        ]
        batches = self._shuffled(rng, text, starts)
        for rows in tqdm(batches, "fitting", steps, unit="step", disable=not progress):
            logits, features = _apply(self.output, rows.hidden)
            rescaled = rows._replace(hidden=features)
            for index, optimizer in enumerate(optimizers):
                fitted[index], optimizer_states[index] = _step(
                    fitted[index], optimizer_states[index], optimizer, logits, rescaled
                )
        for head, rate in zip(fitted, rates, strict=True):
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(head)):
                raise DivergedError(f"{type(head).__name__} diverged at the rate {rate}. Lower it.")
        return fitted

    def score(self, heads: Sequence[Head], text: Tokens, progress: bool = True) -> list[Scores]:
        """Score heads on every token of a text but the first, which has no context.

        Args:
            heads: The heads to score.
            text: The text's token ids.
            progress: Whether to show a progress bar.

        Returns:
            Each head's scores, which are its `perplexity`, each window's loss `nll` and number of
            `tokens`, the loss summed `by_target`, and its `reliability`.
        """
        starts = self._starts(text)
        tokens = np.diff([*starts, len(text) - 1])
        vocabulary = self.output.centred.shape[1]
        scores = [
            Scores(np.zeros(len(starts)), tokens, np.zeros(vocabulary), Reliability())
            for _ in heads
        ]
        batches = self._predicted(heads, text, tqdm(starts, "scoring", disable=not progress))
        for window, targets, by_head in devices.prefetch(batches):
            for padded, score in zip(by_head, scores, strict=True):
                found = Predictions(*(np.asarray(part)[: len(targets)] for part in padded))
                score.nll[window] += found.nll.sum(dtype=np.float64)
                np.add.at(score.by_target, targets, found.nll)
                score.reliability.add(found)
        return scores

    def _predicted(
        self, heads: Sequence[Head], text: Tokens, starts: Iterable[int]
    ) -> Iterator[tuple[int, Tokens, list[Predictions]]]:
        """Each batch's window, targets, and predictions by head, still padded and on the device."""
        for window, start in enumerate(starts):
            whole = self.rows(text, start)
            for first in range(0, len(whole.targets), BATCH):
                end = min(first + BATCH, len(whole.targets))
                rows = _take(whole, np.resize(np.arange(first, end), BATCH))
                logits, features = _apply(self.output, rows.hidden)
                rows = rows._replace(hidden=features)
                targets = text[start + 1 + first : start + 1 + end]
                yield window, targets, [_predict(head, logits, rows) for head in heads]

    def _starts(self, text: Tokens) -> Int[np.ndarray, " windows"]:
        if len(text) < 2:
            raise InputError(f"a text needs at least 2 tokens, but got {len(text)}")
        # The model checks the tokens that it reads, and the last one is only predicted.
        if not 0 <= text[-1] < (vocabulary := self.output.centred.shape[1]):
            raise InputError(f"token ids must lie between 0 and {vocabulary - 1}")
        return np.arange(0, len(text) - 1, self.window)

    def _shuffled(
        self, rng: np.random.Generator, text: Tokens, starts: Int[np.ndarray, " windows"]
    ) -> Iterator[Rows]:
        left: list[Rows] = []
        for first in range(0, len(starts), _MIXED):
            windows = [self.rows(text, start) for start in starts[first : first + _MIXED]]
            pool = jax.tree.map(lambda *parts: jnp.concatenate(parts), *left, *windows)
            order = rng.permutation(len(pool.targets))
            *full, rest = np.split(order, range(BATCH, len(order) + 1, BATCH))
            yield from (_take(pool, batch) for batch in full)
            left = [_take(pool, rest)]


# Batches are cut on the device, so that no step waits for a copy to the host.
@jax.jit
def _take(rows: Rows, index: Int[np.ndarray, " tokens"]) -> Rows:
    return Rows(*(part[index] for part in rows))


_apply = full_precision(eqx.filter_jit(Output.__call__))


@full_precision
@eqx.filter_jit
def _predict(head: Head, logits: Array, rows: Rows) -> Predictions:
    tempered = head(logits, rows.hidden, rows.positions)
    return Predictions.of(jax.nn.log_softmax(tempered), rows.targets)


@eqx.filter_jit
def _step(
    head: Head,
    optimizer_state: optax.OptState,
    optimizer: optax.GradientTransformation,
    logits: Array,
    rows: Rows,
) -> tuple[Head, optax.OptState]:
    def loss(head: Head) -> Array:
        tempered = head(logits, rows.hidden, rows.positions)
        return optax.softmax_cross_entropy_with_integer_labels(tempered, rows.targets).mean()

    updates, optimizer_state = optimizer.update(eqx.filter_grad(loss)(head), optimizer_state)
    return eqx.apply_updates(head, updates), optimizer_state
