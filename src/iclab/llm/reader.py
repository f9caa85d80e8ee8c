"""Running a decoder over tokens, chunk by chunk, with a key-value cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from iclab.core import checks, devices, hooks
from iclab.core.errors import InputError
from iclab.core.hooks import Hook, unchanged
from iclab.llm import hooked, prefix_tree
from iclab.llm.decoder import Decoder, Hidden

Progress = Callable[[float], object]
_CHUNK = prefix_tree.CHUNK_SIZES[-1]
# Logits are computed for one of these two numbers of rows at a time.
_FEW_ROWS, _MANY_ROWS = 16, 64
_NO_TOKEN = -1
# Skipping unused cache slots and last-layer rows takes more compilations, which this work repays.
_MANY_NODES = 16 * _CHUNK


class Prediction(NamedTuple):
    """Each target's log-probability, and the likeliest token in its place."""

    log_probs: Float[np.ndarray, " targets"]
    likeliest: Int[np.ndarray, " targets"]


class Reader:
    """A decoder at fixed temperatures. It keeps the keys and values of the last text it read.

    `name` is the model's, for errors.
    """

    def __init__(self, name: str, decoder: Decoder, by_head: Float[Array, "layers heads"]) -> None:
        self._name, self._decoder, self._by_head = name, decoder, by_head
        self._capacity, self._cache = 0, decoder.empty_cache(0)
        self._cached: list[int] = []

    def states(self, ids: list[int], hook: Hook = unchanged) -> list[Hidden]:
        """The last layer's states for `ids`, in chunks, of which the last may be padded."""
        if hook is unchanged:
            return list(self._read(prefix_tree.merge([ids])))
        return [self.hooked_states(ids, hook, len(self._decoder.blocks))]

    def hooked_states(self, ids: list[int], hook: Hook, depth: int) -> Hidden:
        """The padded states after `depth` layers, with `hook` called at every site until then."""
        if not callable(hook):
            raise InputError(f"hook must be a function of a site and its value, not {hook!r:.40}")
        self._check_length(len(ids))
        self._check_tokens(np.array(ids))
        hook = hooks.checked(hook, len(self._decoder.blocks))
        return hooked.run(self._decoder, ids, self._by_head, hook, depth)

    def checked(self, output: Array, hook: Hook = unchanged) -> Array:
        """`output`, if it is finite or is being traced. Otherwise an error names the cause."""
        if checks.known(_all_finite(output)) == 0:
            raise self.not_finite(hook)
        return output

    def predict(
        self, pairs: Sequence[tuple[list[int], list[int]]], progress: Progress | None = None
    ) -> list[Prediction]:
        """The prediction of each pair's second list of tokens, after its first.

        `progress` is called with each share of the work that is done.
        """
        if not pairs:
            return []
        tree, nodes, targets, counts = prefix_tree.predictions(pairs)
        order = np.argsort(nodes, kind="stable")
        in_order = nodes[order]
        found: list[tuple[Array, Array]] = []
        waiting = np.empty((0, self._decoder.embedding.shape[1]), np.float32)
        last = (len(tree.tokens) - 1) // _CHUNK
        for index, (states, here) in enumerate(devices.prefetch(self._read_at(tree, in_order))):
            waiting = np.vstack([waiting, np.asarray(states)[here]])
            # The output layer is the largest matrix, so it is read for many chunks' rows at once.
            while len(waiting) >= (1 if index == last else _MANY_ROWS):
                rows = order[len(found) * _MANY_ROWS :][:_MANY_ROWS]
                padded = np.arange(_FEW_ROWS if len(rows) <= _FEW_ROWS else _MANY_ROWS) % len(rows)
                logits = self._decoder.logits(jnp.asarray(waiting[padded]))
                found.append(read_logits(logits, targets[rows[padded]]))
                waiting = waiting[_MANY_ROWS:]
            if progress:
                progress(min(_CHUNK, len(tree.tokens) - index * _CHUNK) / len(tree.tokens))
        log_probs, likeliest = np.empty(len(nodes)), np.empty(len(nodes), int)
        log_probs[order], likeliest[order] = (
            np.concatenate(parts)[: len(nodes)] for parts in zip(*found, strict=True)
        )
        if not np.isfinite(log_probs).all():
            raise self.not_finite()
        ends = np.cumsum(counts)[:-1]
        return list(map(Prediction, np.split(log_probs, ends), np.split(likeliest, ends)))

    def greedy(self, ids: list[int], count: int) -> Iterator[int]:
        """The `count` tokens that greedy decoding adds to `ids`, as they are asked for."""
        for token in devices.prefetch(self._likeliest_tokens(ids, count)):
            if token.item() == _NO_TOKEN:
                raise self.not_finite()
            yield token.item()

    def _likeliest_tokens(self, ids: list[int], count: int) -> Iterator[Int[Array, " 1"]]:
        length = len(ids) + max(count - 1, 0)
        self._reserve(length)
        known = prefix_tree.shared_length(self._cached, ids[:-1])
        *_, states = self._read(prefix_tree.merge([ids]), skip=known)
        state, cache = states[(len(ids) - known - 1) % _CHUNK][None], self._cache
        for position in range(len(ids), len(ids) + count):
            yield (token := _likeliest(self._decoder.logits(state)))
            if position < length:
                blank = prefix_tree.chunk(np.array([0]), np.array([position]), self._capacity)
                state, cache = self._decoder(blank._replace(tokens=token), cache, self._by_head)

    def _read(self, tree: prefix_tree.Tree, skip: int = 0) -> Iterator[Hidden]:
        """Each chunk's last-layer states. The first `skip` nodes must be in the cache."""
        for chunk in self._chunks(tree, skip):
            states, self._cache = self._decoder(chunk, self._cache, self._by_head)
            yield states

    def _read_at(
        self, tree: prefix_tree.Tree, nodes: Int[np.ndarray, " nodes"]
    ) -> Iterator[tuple[Hidden, Int[np.ndarray, " rows"]]]:
        """For each chunk some last-layer states, and which are those of the sorted `nodes`."""
        for index, chunk in enumerate(self._chunks(tree, skip=0)):
            here = (
                nodes[slice(*nodes.searchsorted([index * _CHUNK, (index + 1) * _CHUNK]))] % _CHUNK
            )
            rows = None
            if len(tree.tokens) >= _MANY_NODES and len(chunk.tokens) == _CHUNK:
                chunk, rows = prefix_tree.trimmed(chunk), prefix_tree.few_rows(chunk, here)
            states, self._cache = self._decoder(chunk, self._cache, self._by_head, rows)
            yield states, here if rows is None else np.arange(len(here))

    def _chunks(self, tree: prefix_tree.Tree, skip: int) -> Iterator[prefix_tree.Chunk]:
        self._reserve(int(tree.depths.max()) + 1)
        self._check_tokens(tree.tokens)
        for start in range(skip, len(tree.tokens), _CHUNK):
            nodes = slice(start, start + _CHUNK)
            yield prefix_tree.chunk(tree.tokens[nodes], tree.depths[nodes], self._capacity)
        last_path = max(tree.paths, key=lambda path: path[-1])
        self._cached = tree.tokens[last_path].tolist()

    def _reserve(self, length: int) -> None:
        """Make room in the cache for `length` positions. A larger cache starts empty."""
        self._check_length(length)
        if length > self._capacity:
            self._capacity = prefix_tree.cache_capacity(length)
            self._cache, self._cached = self._decoder.empty_cache(self._capacity), []

    def _check_length(self, length: int) -> None:
        if length > (window := self._decoder.window):
            raise InputError(f"{length} tokens don't fit in {self._name}'s window of {window}")

    def _check_tokens(self, tokens: Int[np.ndarray, " tokens"]) -> None:
        vocabulary = len(self._decoder.embedding)
        if tokens.min() < 0 or tokens.max() >= vocabulary:
            raise InputError(f"token ids must lie between 0 and {vocabulary - 1}")

    def not_finite(self, hook: Hook = unchanged) -> InputError:
        """The error to raise when an output holds NaN or infinity."""
        lowest = np.min(np.array(self._by_head))
        cause = f"a number overflowed, with temperatures as low as {lowest:g}"
        if hook is not unchanged:
            cause = f"the hook returned such a value, or {cause}"
        cause = self._decoder.damage() or cause
        return InputError(f"the scores of {self._name} are NaN or infinite: {cause}")


@jax.jit
def _all_finite(values: Array) -> Bool[Array, ""]:
    return jnp.isfinite(values).all()


@jax.jit
def _likeliest(logits: Float[Array, "1 vocabulary"]) -> Int[Array, " 1"]:
    return jnp.where(_all_finite(logits), logits.argmax(axis=1), _NO_TOKEN)


@jax.jit
def read_logits(
    logits: Float[Array, "rows vocabulary"], targets: Int[Array, " rows"]
) -> tuple[Float[Array, " rows"], Int[Array, " rows"]]:
    """Each row's log-probability of its target, and its likeliest token."""
    chosen = jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0]
    return chosen - jax.nn.logsumexp(logits, axis=1), logits.argmax(axis=1)
