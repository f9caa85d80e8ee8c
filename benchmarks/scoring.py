"""What the scoring benchmarks share: our side, and the choice of a peer's batch size."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import harness
from iclab import llm
from iclab.llm import prefix_tree
from iclab.llm.models import Request

QUESTIONS, TURNS = 64, 4
# The sides must agree on every CHECKED-th question.
CHECKED = 16


def with_iclab(name: str, asked: list[Request]) -> harness.Work:
    model = llm.load(name)
    found: list[np.ndarray] = []

    def turn() -> None:
        found[:] = model.score(asked)

    def flops() -> float:
        """Of the layers' matrices on each distinct token, and the output layer on each target."""
        pairs = [model.codec.encode_pair(text, end) for text, ends in asked for end in ends]
        tree, nodes, _, _ = prefix_tree.predictions(pairs)
        weights = sum(leaf.size for leaf in jax.tree.leaves(model.decoder.blocks))
        return 2.0 * (len(tree.tokens) * weights + len(nodes) * model.decoder.unembedding.size)

    return harness.Work(turn, 1, lambda: np.concatenate(found[::CHECKED]), flops)


def batch_sizes() -> tuple[int, ...]:
    return (1, 2, 4, 8) if harness.torch_device() == "cpu" else (8, 16, 32, 64)


def fastest(run: Callable[[Any, int], Any], trial: Sequence[Any], sizes: Sequence[int]) -> int:
    """The batch size at which ``run(trial, size)`` takes least time."""
    run(trial[:1], 1)
    best = min(sizes, key=lambda size: harness.seconds(lambda: run(trial, size)))
    print(f"(a peer's best batch size, on {len(trial)} texts, is {best})", flush=True)
    return best
