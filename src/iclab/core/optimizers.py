"""The optimisers that the book trains with.

Each is cached, since jobs share a compilation only if they have the same optimiser object.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_REST = "rest"


@functools.cache
def one_cycle(name: str, steps: int, peak: float, warm_up: float) -> optax.GradientTransformation:
    """Muon or AdamW, whose rate rises for the share `warm_up` of the steps, and then falls."""
    schedule = _one_cycle_schedule(steps, peak, warm_up)
    if name == "muon":
        return optax.contrib.muon(schedule)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=1e-4))


@functools.cache
def cosine_adam(steps: int, peak: float) -> optax.GradientTransformation:
    """Adam, whose rate falls from `peak` to zero along half a cosine."""
    return optax.adam(optax.cosine_decay_schedule(peak, steps))


def stacked(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """The optimiser, applied to a stack of matrices for each shape, and one vector of all the rest.

    A handful of arrays compile, and run, much faster than a transformer's dozens.
    """

    def update(gradients: Any, state: optax.OptState, weights: Any = None) -> Any:
        updates, state = optimizer.update(_stack(gradients), state, _stack(weights))
        return _unstack(updates, gradients), state

    return optax.GradientTransformation(lambda weights: optimizer.init(_stack(weights)), update)


def _group(leaf: Array) -> str:
    return "x".join(map(str, leaf.shape)) if leaf.ndim == 2 else _REST


def _stack(tree: Any) -> dict[str, Array]:
    groups: dict[str, list[Array]] = {}
    for leaf in jax.tree.leaves(tree):
        groups.setdefault(_group(leaf), []).append(leaf[None] if leaf.ndim == 2 else leaf.ravel())
    return {name: jnp.concatenate(leaves) for name, leaves in groups.items()}


def _unstack(groups: dict[str, Array], like: Any) -> Any:
    taken = dict.fromkeys(groups, 0)

    def take(leaf: Array) -> Array:
        name, size = _group(leaf), 1 if leaf.ndim == 2 else leaf.size
        taken[name] += size
        return groups[name][taken[name] - size : taken[name]].reshape(leaf.shape)

    return jax.tree.map(take, like)


@functools.cache
def stacked_one_cycle(
    name: str, steps: int, peak: float, warm_up: float
) -> optax.GradientTransformation:
    """`one_cycle`, with the same updates to rounding, on `stacked` weights."""
    if name != "muon":
        return stacked(one_cycle(name, steps, peak, warm_up))

    def axes(groups: dict[str, Any]) -> dict[str, Any]:
        matrices = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
        return {name: None if name == _REST else matrices for name in groups}

    schedule = _one_cycle_schedule(steps, peak, warm_up)
    return stacked(optax.contrib.muon(schedule, muon_weight_dimension_numbers=axes))


def _one_cycle_schedule(steps: int, peak: float, warm_up: float) -> optax.Schedule:
    # Optax's schedule is NaN unless both phases have a step.
    steps = max(steps, 2)
    return optax.cosine_onecycle_schedule(steps, peak, pct_start=max(warm_up, 1.001 / steps))
