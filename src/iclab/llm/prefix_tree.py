"""Token sequences merged into a tree, so that a prefix which they share is computed once.

The tree's nodes are listed depth first and cut into chunks. In that order, a node's ancestors
outside its chunk all lie on one path, the one to the last node of the chunk before. So a
key-value cache with one slot for each depth serves any number of sequences.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int

# Chunks and caches come in few sizes, so that few shapes are compiled.
CHUNK_SIZES = (1, 16, 64, 256)
_SMALLEST_CACHE = 128
_FEW_ROWS = 32


class Tree(NamedTuple):
    """The token and depth of each node, and for each sequence the nodes that spell it."""

    tokens: Int[np.ndarray, " nodes"]
    depths: Int[np.ndarray, " nodes"]
    paths: list[Int[np.ndarray, " length"]]


class Predictions(NamedTuple):
    """The node at which each target token is predicted, and how many targets each pair has."""

    tree: Tree
    nodes: Int[np.ndarray, " targets"]
    targets: Int[np.ndarray, " targets"]
    counts: list[int]


class Chunk(NamedTuple):
    """Consecutive nodes, padded. A node whose slot is past the cache's end is not cached.

    A node may see the first `cached` slots of the cache, and the chunk's own nodes.
    """

    tokens: Int[np.ndarray | Array, " size"]
    positions: Int[np.ndarray, " size"]
    visible: Bool[np.ndarray, "size cached+size"]
    slots: Int[np.ndarray, " size"]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the longest start that two sequences have in common."""
    overlap = min(len(first), len(second))
    return next((i for i in range(overlap) if first[i] != second[i]), overlap)


def merge(sequences: Sequence[Sequence[int]]) -> Tree:
    """The prefix tree of `sequences`. Sorting them puts its nodes in depth-first order."""
    tokens: list[int] = []
    depths: list[int] = []
    paths = {}
    previous: Sequence[int] = ()
    path = np.empty(0, np.int32)
    for index in sorted(range(len(sequences)), key=lambda i: tuple(sequences[i])):
        sequence = sequences[index]
        shared = shared_length(previous, sequence)
        new_nodes = len(tokens) + np.arange(len(sequence) - shared, dtype=np.int32)
        paths[index] = path = np.concatenate([path[:shared], new_nodes])
        tokens.extend(sequence[shared:])
        depths.extend(range(shared, len(sequence)))
        previous = sequence
    return Tree(np.array(tokens), np.array(depths), [paths[i] for i in range(len(sequences))])


def predictions(pairs: Sequence[tuple[list[int], list[int]]]) -> Predictions:
    """The tree in which each pair's second list of tokens is predicted after its first."""
    tree = merge([given + targets[:-1] for given, targets in pairs])
    counts = [len(targets) for _, targets in pairs]
    nodes = np.concatenate([path[-n:] for path, n in zip(tree.paths, counts, strict=True)])
    return Predictions(tree, nodes, np.concatenate([targets for _, targets in pairs]), counts)


def cache_capacity(length: int) -> int:
    """The size of cache to use for sequences of up to `length` tokens."""
    power_of_two = max(_SMALLEST_CACHE, 1 << (length - 1).bit_length())
    three_quarters = 3 * power_of_two // 4
    return three_quarters if three_quarters >= max(length, 512) else power_of_two


def padded_size(count: int) -> int:
    """The number of rows to which `count` rows are padded."""
    for size in CHUNK_SIZES:
        if size >= count:
            return size
    # Only a whole prompt, run without a cache, is longer than the last of the sizes.
    step = max(64, 1 << (count.bit_length() - 4))
    return step * math.ceil(count / step)


def chunk(
    tokens: Int[np.ndarray, " nodes"], depths: Int[np.ndarray, " nodes"], capacity: int
) -> Chunk:
    """Consecutive nodes of a tree, each able to see itself and its ancestors and nothing else."""
    real = len(tokens)
    size = padded_size(real)
    # Padding nodes are roots, which no other node sees.
    tokens, depths = (np.pad(a, (0, size - real)).astype(np.int32) for a in (tokens, depths))
    later = np.tri(size, k=-1, dtype=bool)
    # Node j is above node i unless the walk from j to i climbs back to j's depth.
    shallowest = np.minimum.accumulate(np.where(later, depths[:, None], depths.max() + 1), 0)
    in_chunk = np.tri(size, dtype=bool) & (shallowest > depths[None, :])
    in_cache = np.arange(capacity)[None, :] < np.minimum.accumulate(depths)[:, None]
    slots = np.where(in_chunk[real - 1], depths, capacity).astype(np.int32)
    return Chunk(tokens, depths, np.hstack([in_cache, in_chunk]), slots)


def trimmed(chunk: Chunk) -> Chunk:
    """The chunk, without the quarters of the cache that lie past its first node's ancestors."""
    size = len(chunk.tokens)
    capacity = chunk.visible.shape[1] - size
    step = max(_SMALLEST_CACHE, capacity // 4)
    cached = min(capacity, step * math.ceil(chunk.positions[0] / step))
    return chunk._replace(visible=np.delete(chunk.visible, slice(cached, capacity), axis=1))


def few_rows(chunk: Chunk, wanted: Int[np.ndarray, " nodes"]) -> Int[np.ndarray, " rows"] | None:
    """The `wanted` rows of a full chunk, padded to one shape, or None if they are not few."""
    if len(chunk.tokens) < CHUNK_SIZES[-1] or len(wanted) > _FEW_ROWS:
        return None
    return np.pad(wanted, (0, _FEW_ROWS - len(wanted))).astype(np.int32)
