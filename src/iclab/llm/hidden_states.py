"""The residual stream of many texts, which run together as prefix trees.

Each chunk's states are pooled as they arrive, so the memory needed is that of the result.
"""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from iclab.core import devices, hooks
from iclab.core.errors import InputError
from iclab.core.precision import full_precision
from iclab.llm import prefix_tree
from iclab.llm.decoder import Block, Decoder, Hidden, Rows, run_block
from iclab.llm.prompts import Prompt
from iclab.llm.reader import Progress
from iclab.llm.text import TextCodec

POOLS = ("last", "mean", None)
_CHUNK = prefix_tree.CHUNK_SIZES[-1]
# Whole texts of up to this many tokens fill seven eighths of a chunk or more, and need no cache.
_SHORT = _CHUNK // 8
# Longer texts cross from chunk to chunk through a cache, in trees of about this many nodes.
_TREE_NODES = 32 * _CHUNK

Ids = Int[np.ndarray, " tokens"]


def encode_all(codec: TextCodec, texts: Iterable[str], window: int) -> list[Ids]:
    """Each text's tokens. A text that the model can't read is an error that names its row."""
    if isinstance(texts, str):
        raise InputError("texts must be a list of strings, not one string. Put it in a list.")
    # These can be iterated, but a table gives its columns' names, and a set has no order.
    not_a_list = isinstance(texts, bytes | Mapping | Set) or getattr(texts, "ndim", 1) != 1
    if not_a_list or not isinstance(texts, Iterable):
        raise InputError(f"texts must be a list or a column of strings, not {type(texts).__name__}")
    sequences = []
    for row, text in enumerate(texts):
        try:
            sequences.append(_encode(codec, text, window))
        except InputError as error:
            raise InputError(f"texts[{row}]: {error}") from None
    return sequences


def _encode(codec: TextCodec, text: Any, window: int) -> Ids:
    if not isinstance(text, str):
        raise InputError(f"a string is needed, not the {type(text).__name__} {text!r:.40}")
    if not text:
        raise InputError("the text is empty")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{text[error.start]!r} is half of a character") from None
    ids = codec.encode(text if isinstance(text, Prompt) else Prompt.example(text))
    if len(ids) > window:
        raise InputError(f"{len(ids)} tokens don't fit in the model's window of {window}")
    return np.array(ids, np.int32)


def stream_site(layer: Any, layers: int) -> str:
    """The site of the residual stream that a layer's number or a site's name stands for.

    >>> stream_site(0, 12), stream_site(-1, 12), stream_site("embedding", 12)
    ('0.output', '11.output', 'embedding')
    """
    if isinstance(layer, str):
        hooks.check_sites([layer], hooks.site_names(layers))
        if hooks.has_heads(layer):
            raise InputError(f"{layer!r} is not a residual stream. `activations` gives it.")
        return layer
    is_whole = isinstance(layer, numbers.Integral) and not isinstance(layer, bool)
    if not is_whole or not -layers <= layer < layers:
        raise InputError(
            f"a layer is a whole number from {-layers} to {layers - 1}, or a site's name such as "
            f"'embedding', but got {layer!r}"
        )
    return f"{layer % layers}.output"


def depth_of(sites: Iterable[str]) -> int:
    """The number of layers that must run to reach all of `sites`."""
    layers = [int(site.partition(".")[0]) for site in sites if site != "embedding"]
    return max(layers, default=-1) + 1


def pooled_states(
    decoder: Decoder,
    sequences: Sequence[Ids],
    sites: Sequence[str],
    pool: str | None,
    by_head: Float[Array, "layers heads"],
    progress: Progress,
) -> Any:
    """An array (texts, sites, width), or with no `pool` an array (tokens, sites, width) for each.

    `progress` is called with each number of texts that are done.
    """
    shape = (len(sites), decoder.embedding.shape[1])
    found: Any
    if pool is None:
        found = [np.empty((len(ids), *shape), np.float32) for ids in sequences]
    else:
        found = np.zeros((len(sequences), *shape), np.float32)
    copies: dict[bytes, list[int]] = {}
    for row, ids in enumerate(sequences):
        copies.setdefault(ids.tobytes(), []).append(row)
    # In this order, texts with a common prefix are neighbours.
    distinct = [copies[tokens][0] for tokens in sorted(copies)]

    chunks = (
        (rows, tree, *read)
        for rows, tree in _trees(sequences, distinct)
        for read in _read(decoder, tree, sites, by_head, last_only=pool == "last")
    )
    for rows, tree, start, streams, computed in devices.prefetch(chunks):
        states = np.empty((_CHUNK, *shape), np.float32)
        for column, stream in enumerate(streams):
            is_cut = computed is not None and len(stream) == len(computed)
            states[computed if is_cut else slice(len(stream)), column] = stream
        for row, path in zip(rows, tree.paths, strict=True):
            nodes = path[-1:] if pool == "last" else path
            first, stop = nodes.searchsorted([start, start + _CHUNK])
            if first == stop:
                continue
            own = states[nodes[first:stop] - start]
            if pool is None:
                found[row][first:stop] = own
            else:
                found[row] += own.sum(axis=0) / len(nodes)
            if stop == len(nodes):
                same = copies[sequences[row].tobytes()]
                for copy in same[1:]:
                    found[copy][...] = found[row]
                progress(len(same))
    return found


def _trees(
    sequences: Sequence[Ids], rows: Sequence[int]
) -> Iterator[tuple[list[int], prefix_tree.Tree]]:
    """The sorted `rows` in batches, each with its tree. A batch's texts need caches of one size."""
    by_capacity: dict[int, list[int]] = {}
    for row in rows:
        length = len(sequences[row])
        capacity = 0 if length <= _SHORT else prefix_tree.cache_capacity(length)
        by_capacity.setdefault(capacity, []).append(row)
    for capacity, alike in by_capacity.items():
        most_nodes = capacity + _TREE_NODES if capacity else _CHUNK
        for batch in _batches(sequences, alike, most_nodes):
            yield batch, prefix_tree.merge([sequences[row].tolist() for row in batch])


def _batches(sequences: Sequence[Ids], rows: Sequence[int], most_nodes: int) -> Iterator[list[int]]:
    """The sorted `rows`, cut wherever their tree would grow past `most_nodes`."""
    batch: list[int] = []
    previous: list[int] = []
    nodes = 0
    for row in rows:
        ids = sequences[row].tolist()
        nodes += len(ids) - prefix_tree.shared_length(previous, ids)
        if nodes > most_nodes:
            yield batch
            batch, nodes = [], len(ids)
        batch.append(row)
        previous = ids
    yield batch


def _read(
    decoder: Decoder,
    tree: prefix_tree.Tree,
    sites: Sequence[str],
    by_head: Float[Array, "layers heads"],
    last_only: bool,
) -> Iterator[tuple[int, list[Hidden], Rows]]:
    """Each chunk's first node, its stream at each of `sites`, and the deepest layer's only rows."""
    ends, depth = np.unique([path[-1] for path in tree.paths]), depth_of(sites)
    one_chunk = len(tree.tokens) <= _CHUNK
    capacity = 0 if one_chunk else prefix_tree.cache_capacity(int(tree.depths.max()) + 1)
    caches, temperatures = decoder.empty_cache(capacity), list(by_head)
    for start in range(0, len(tree.tokens), _CHUNK):
        nodes = slice(start, start + _CHUNK)
        chunk = jax.device_put(prefix_tree.chunk(tree.tokens[nodes], tree.depths[nodes], capacity))
        x = decoder.embed(chunk)
        seen = {"embedding": x}
        wanted = ends[(ends >= start) & (ends < start + _CHUNK)] - start
        rows = prefix_tree.few_rows(chunk, wanted) if last_only else None
        for layer, block in enumerate(decoder.blocks[:depth]):
            own_rows = rows if layer == depth - 1 else None
            arguments = block, x, chunk, caches[layer], temperatures[layer], own_rows
            if f"{layer}.attended" in sites:
                seen[f"{layer}.attended"], _ = _add_attention(*arguments)
            x, caches[layer] = run_block(*arguments)
            seen[f"{layer}.output"] = x
        yield start, [seen[site] for site in sites], rows


_add_attention = full_precision(jax.jit(Block.add_attention))
