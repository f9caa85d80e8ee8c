"""A pretrained language model whose attention temperature can be set."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from iclab.core import checks, devices
from iclab.core.errors import InputError
from iclab.llm import prefix_tree
from iclab.llm.checkpoint import Checkpoint
from iclab.llm.decoder import Decoder, Hidden, LayerCache
from iclab.llm.text import TextCodec

Request = tuple[str, Sequence[str]]
Progress = Callable[[float], object]
_CHUNK = prefix_tree.CHUNK_SIZES[-1]
# Logits are computed for one of these two numbers of rows at a time.
_FEW_ROWS, _MANY_ROWS = 16, 64


class Grades(NamedTuple):
    """For each answer, its log-likelihood and whether greedy decoding gives it."""

    log_likelihood: Float[np.ndarray, " answers"]
    exact_match: Bool[np.ndarray, " answers"]


@dataclasses.dataclass(frozen=True, eq=False)
class LanguageModel:
    """What `load` returns.

    In every method, `temperature` divides the attention scores. It is a scalar, or has the shape
    (layers,) or (layers, heads).
    """

    name: str
    decoder: Decoder = dataclasses.field(repr=False)
    codec: TextCodec = dataclasses.field(repr=False)
    checkpoint: Checkpoint | None = dataclasses.field(default=None, repr=False)

    @property
    def revision(self) -> str | None:
        """The commit on the hub that the model is from, or None for a folder."""
        return self.checkpoint.commit if self.checkpoint else None

    @property
    def layers(self) -> int:
        """The number of layers."""
        return len(self.decoder.blocks)

    @property
    def heads(self) -> int:
        """The number of query heads in a layer."""
        return self.decoder.heads

    @property
    def window(self) -> int:
        """The most tokens that the model can read."""
        return self.decoder.window

    def fits(self, prompt: str, answer: str) -> bool:
        """Whether the prompt and its answer fit in the window."""
        return sum(map(len, self.codec.encode_pair(prompt, answer))) <= self.window

    def logits(self, ids: Any, temperature: Any = 1.0) -> Float[Array, "tokens vocabulary"]:
        """The next token's logits after each of the tokens `ids`."""
        chunks = self._run_row(ids, temperature)
        return jnp.concatenate([self.decoder.logits(states) for states in chunks])[: len(ids)]

    def hidden(self, ids: Any, temperature: Any = 1.0) -> Hidden:
        """The states h after the last normalisation: the logits are ``h @ unembedding.T``."""
        states = jnp.concatenate(self._run_row(ids, temperature))
        return self.decoder.final_norm(states[: len(ids)])

    def log_likelihood(
        self, context: str, continuations: Sequence[str], temperature: Any = 1.0
    ) -> Float[np.ndarray, " continuations"]:
        """The log-probability, in nats, of each continuation after `context`."""
        return self.score([(context, continuations)], temperature)[0]

    def score(
        self, requests: Iterable[Request], temperature: Any = 1.0
    ) -> list[Float[np.ndarray, " continuations"]]:
        """`log_likelihood` for many (context, continuations). A shared prefix is computed once."""
        requests = list(requests)
        if any(isinstance(continuations, str) for _, continuations in requests):
            raise InputError("continuations must be a list of strings, not one string")
        pairs = [self.codec.encode_pair(text, end) for text, ends in requests for end in ends]
        sums = (log_probs.sum() for log_probs, _ in self._predict(pairs, temperature))
        return [np.array([next(sums) for _ in ends]) for _, ends in requests]

    def grade(
        self,
        answers: Iterable[tuple[str, str]],
        temperature: Any = 1.0,
        progress: Progress | None = None,
    ) -> Grades:
        """Score each (prompt, answer), and tell whether greedy decoding would give that answer.

        It would if each of the answer's tokens is the likeliest in its turn, and the likeliest
        after them ends the line. `progress` is called with each share of the work that is done.
        """
        pairs = [self.codec.encode_pair(prompt, answer) for prompt, answer in answers]
        # The extra token is a placeholder: only the model's own choice is read at its place.
        extended = [(prompt, [*answer, 0]) for prompt, answer in pairs]
        predictions = self._predict(extended, temperature, progress)
        exact = [
            greedy[:-1].tolist() == answer and self.codec.ends_line(int(greedy[-1]), answer)
            for (_, answer), (_, greedy) in zip(pairs, predictions, strict=True)
        ]
        sums = [log_probs[:-1].sum() for log_probs, _ in predictions]
        return Grades(np.array(sums), np.array(exact))

    def generate(self, prompt: str, max_new_tokens: int, temperature: Any = 1.0) -> str:
        """The text that greedy decoding adds to `prompt`. An end-of-text token stops it."""
        steps = checks.count("max_new_tokens", max_new_tokens, least=0)
        by_head, ids = self.by_head(temperature), self.codec.encode(prompt)
        length = len(ids) + max(steps - 1, 0)
        tokens = (token.item() for token in devices.one_ahead(self._greedy(ids, by_head, length)))
        new = [*itertools.takewhile(lambda token: token not in self.codec.end_ids, tokens)]
        return self.codec.decode(new[:steps], after=ids)

    def by_head(self, temperature: Any) -> Float[Array, "layers heads"]:
        """A temperature of any accepted shape, checked and spread over the heads."""
        values = checks.positive_array("temperature", temperature).astype(jnp.float32)
        shape = (self.layers, self.heads)
        if values.shape not in ((), shape[:1], shape):
            raise InputError(
                f"temperature must be a scalar or have the shape (layers,) = {shape[:1]} or "
                f"(layers, heads) = {shape}, but has the shape {values.shape}"
            )
        return jnp.broadcast_to(values[:, None] if values.ndim == 1 else values, shape)

    def _greedy(
        self, ids: list[int], by_head: Float[Array, "layers heads"], length: int
    ) -> Iterator[Int[Array, " 1"]]:
        """The likeliest next token, again and again until `length` tokens have been read."""
        for states, cache in self._run(prefix_tree.merge([ids]), by_head, length):  # noqa: B007
            pass
        state, capacity = states[(len(ids) - 1) % _CHUNK][None], prefix_tree.cache_capacity(length)
        for position in range(len(ids), length + 1):
            yield (token := self.decoder.logits(state).argmax(axis=1))
            if position < length:
                blank = prefix_tree.chunk(np.array([0]), np.array([position]), capacity)
                state, cache = self.decoder(blank._replace(tokens=token), cache, by_head)

    def _run_row(self, ids: Any, temperature: Any) -> list[Hidden]:
        ids = np.asarray(ids)
        if ids.ndim != 1 or not ids.size or not np.issubdtype(ids.dtype, np.integer):
            raise InputError(
                f"ids must be a non-empty row of integers, not {ids.dtype} of shape {ids.shape}"
            )
        chunks = self._run(prefix_tree.merge([ids.tolist()]), self.by_head(temperature))
        return [states for states, _ in chunks]

    def _run(
        self, tree: prefix_tree.Tree, by_head: Float[Array, "layers heads"], length: int = 0
    ) -> Iterator[tuple[Hidden, list[LayerCache]]]:
        """Each chunk's last-layer states, with a cache that has room for `length` positions."""
        length = max(length, int(tree.depths.max()) + 1)
        if length > self.window:
            raise InputError(f"{length} tokens don't fit in {self.name}'s window of {self.window}")
        vocabulary = len(self.decoder.embedding)
        if tree.tokens.min() < 0 or tree.tokens.max() >= vocabulary:
            raise InputError(f"token ids must lie between 0 and {vocabulary - 1}")
        capacity = prefix_tree.cache_capacity(length)
        cache = self.decoder.empty_cache(capacity)
        for start in range(0, len(tree.tokens), _CHUNK):
            nodes = slice(start, start + _CHUNK)
            chunk = prefix_tree.chunk(tree.tokens[nodes], tree.depths[nodes], capacity)
            states, cache = self.decoder(chunk, cache, by_head)
            yield states, cache

    def _predict(
        self,
        pairs: Sequence[tuple[list[int], list[int]]],
        temperature: Any,
        progress: Progress | None = None,
    ) -> list[tuple[Float[np.ndarray, " targets"], Int[np.ndarray, " targets"]]]:
        """For each (given, targets): each target's log-probability, and the likeliest token."""
        by_head = self.by_head(temperature)
        if not pairs:
            return []
        tree, nodes, targets, counts = prefix_tree.predictions(pairs)
        order = np.argsort(nodes, kind="stable")
        in_order = nodes[order]
        found: list[tuple[Array, Array]] = []
        waiting = np.empty((0, self.decoder.embedding.shape[1]), np.float32)
        chunks = (states for states, _ in self._run(tree, by_head))
        last = (len(tree.tokens) - 1) // _CHUNK
        for index, states in enumerate(devices.one_ahead(chunks)):
            here = in_order[slice(*in_order.searchsorted([index * _CHUNK, (index + 1) * _CHUNK]))]
            waiting = np.vstack([waiting, np.asarray(states)[here % _CHUNK]])
            # The output layer is the largest matrix, so it is read for many chunks' rows at once.
            while len(waiting) >= (1 if index == last else _MANY_ROWS):
                rows = order[len(found) * _MANY_ROWS :][:_MANY_ROWS]
                padded = np.arange(_FEW_ROWS if len(rows) <= _FEW_ROWS else _MANY_ROWS) % len(rows)
                logits = self.decoder.logits(jnp.asarray(waiting[padded]))
                found.append(read_logits(logits, targets[rows[padded]]))
                waiting = waiting[_MANY_ROWS:]
            if progress:
                progress(min(_CHUNK, len(tree.tokens) - index * _CHUNK) / len(tree.tokens))
        log_probs, greedy = np.empty(len(nodes)), np.empty(len(nodes), int)
        log_probs[order], greedy[order] = (
            np.concatenate(parts)[: len(nodes)] for parts in zip(*found, strict=True)
        )
        ends = np.cumsum(counts)[:-1]
        return list(zip(np.split(log_probs, ends), np.split(greedy, ends), strict=True))


@jax.jit
def read_logits(
    logits: Float[Array, "rows vocabulary"], targets: Int[Array, " rows"]
) -> tuple[Float[Array, " rows"], Int[Array, " rows"]]:
    """Each row's log-probability of its target, and its likeliest token."""
    chosen = jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0]
    return chosen - jax.nn.logsumexp(logits, axis=1), logits.argmax(axis=1)
