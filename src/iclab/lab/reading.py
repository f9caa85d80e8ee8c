"""Measurements that change no activation: recording, the logit lens, and linear probes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from iclab.core import checks, hooks
from iclab.core.errors import InputError
from iclab.core.hooks import Hook, unchanged
from iclab.lab import validation
from iclab.lab.protocols import Readable

# Directions at the level of float32 rounding carry no signal, and would only be overfitted.
_ROUNDING = 1e-5


def record(
    model: Readable, *inputs: Any, sites: str | Sequence[str] | None = None, hook: Hook = unchanged
) -> dict[str, Array]:
    """Run a model, and keep its activations.

    Args:
        model: A `Network`, a `Transformer` or a pretrained language model.
        *inputs: What it is called with: ``xs, ys``, or one sequence of tokens.
        sites: The sites to keep. The default is all.
        hook: An intervention to make meanwhile. What it returns is kept.

    Returns:
        The value at each site, in the order in which the model visits them.

    Examples:
        >>> import jax
        >>> from iclab.core.transformer import Architecture, Transformer
        >>> model = Transformer(jax.random.key(0), Architecture(inputs=3, outputs=1, length=8))
        >>> record(model, np.ones((5, 3)), sites=["0.pattern"])["0.pattern"].shape
        (5, 4, 5)
    """
    wanted = [sites] if isinstance(sites, str) else sites
    visited: list[str] = []
    kept: dict[str, Array] = {}

    def keep(site: str, value: Array) -> Array:
        visited.append(site)
        value = hook(site, value)
        if wanted is None or site in wanted:
            kept[site] = value
        return value

    model(*inputs, hook=keep)
    hooks.check_sites([*(wanted or ()), *getattr(hook, "sites", ())], visited)
    return kept


def lens(model: Readable, activations: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Apply the logit lens: read each state of the residual stream as if it were the last.

    Args:
        model: The model whose readout is applied.
        activations: Its activations by site, as from `record`. Those of heads are passed over.

    Returns:
        At each site of the residual stream, outputs like the model's own.
    """
    streams = {site: value for site, value in activations.items() if not hooks.has_heads(site)}
    if not streams:
        raise InputError('the lens needs a site of the residual stream, such as "0.output"')
    return {site: model.read(checks.finite_array(site, value)) for site, value in streams.items()}


def probe(
    states: Float[ArrayLike, "count width"], target: ArrayLike, *, penalty: float = 0.0
) -> float:
    """Measure how well a linear map reads a target from activations.

    The map is fitted by least squares on the first half of the rows, and scored on the second.

    Args:
        states: One row of activations for each prompt, such as the last token's at some site.
        target: For each prompt a number, a vector, or an integer class.
        penalty: A ridge penalty, in units of the states' mean square over the first half. With
            none, `count` must be at least four widths. Choose it on other prompts.

    Returns:
        The R² on the second half, or for classes the accuracy.

    Examples:
        >>> states = np.random.default_rng(0).normal(size=(100, 3))
        >>> round(probe(states, 2 * states[:, 0] + 1), 6)
        1.0
    """
    rows, goal = np.asarray(states, np.float64), np.asarray(target)
    checks.non_negative_scalar("penalty", penalty)
    if rows.ndim != 2 or goal.shape[:1] != rows.shape[:1] or len(rows) < 4:
        raise InputError(
            "a probe needs 4 or more states (count, width) and a target for each, but got the "
            f"shapes {rows.shape} and {goal.shape}"
        )
    if not penalty and len(rows) < 4 * rows.shape[1]:
        raise InputError(
            f"a probe needs a count of 4 widths or more, unlike {rows.shape}, or else a penalty"
        )
    checks.finite_result((rows, goal), "a probe's states and target must be finite")
    if (goal == goal[0]).all():
        raise InputError("the target is the same for every prompt, so there is nothing to read")

    half = len(rows) // 2
    if goal.ndim == 1 and validation.is_discrete(goal):
        names, labels = np.unique(goal, return_inverse=True)
        scores = _held_out(rows, np.eye(len(names))[labels], half, penalty)
        return float(np.mean(scores.argmax(axis=1) == labels[half:]))
    goal = goal.reshape(len(goal), -1).astype(np.float64)
    errors = np.sum((_held_out(rows, goal, half, penalty) - goal[half:]) ** 2)
    return float(1 - errors / np.sum((goal[half:] - goal[:half].mean(axis=0)) ** 2))


def _held_out(rows: np.ndarray, goal: np.ndarray, half: int, penalty: float) -> np.ndarray:
    """The predictions for the second half, of a fit with an intercept to the first."""
    # Magnify the very small coordinates, which the cutoff would take for rounding error.
    sizes = np.abs(rows).max(axis=0)
    rows = rows * np.maximum(1, 0.01 * sizes.max() / np.where(sizes > 0, sizes, 1))
    rows, offset = rows - rows[:half].mean(axis=0), goal[:half].mean(axis=0)
    left, values, right = np.linalg.svd(rows[:half], full_matrices=False)
    kept = values > _ROUNDING * values[0]
    gains = values[kept] / (values[kept] ** 2 + penalty * np.mean(rows[:half] ** 2))
    fit = right[kept].T @ (gains[:, None] * (left[:, kept].T @ (goal[:half] - offset)))
    return np.asarray(rows[half:] @ fit + offset)
