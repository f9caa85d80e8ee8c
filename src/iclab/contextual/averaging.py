"""AWD-LSTM's optimiser: SGD that starts to average its iterates once validation stops improving."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

# Not infinity, which the training loop would take for an overflow.
_UNSCORED = 1e30


class _State(NamedTuple):
    inner: optax.OptState
    step: Int[Array, ""]
    averaged: Int[Array, ""]
    average: Any
    best: Any
    history: Float[Array, " epochs"]


def triggered_averaging(
    inner: optax.GradientTransformation,
    validate: Callable[[Any], Float[Array, ""]],
    epoch_ends: Int[Array, " epochs"],
    patience: int = 5,
) -> optax.GradientTransformation:
    """Non-monotonically triggered averaging (Merity et al., 2018), around any optimiser.

    `validate` scores the weights after each of the steps `epoch_ends`, counted from 1. Averaging
    starts when a score is worse than one from more than `patience` epochs before, and from then
    on it is the average that is scored. The last update moves to the weights that scored best.
    """
    epochs = jnp.arange(len(epoch_ends))

    def choose(condition: Bool[Array, ""], if_true: Any, if_false: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)

    def init(weights: Any) -> _State:
        zero, history = jnp.zeros((), jnp.int32), jnp.full(len(epochs), _UNSCORED, jnp.float32)
        return _State(inner.init(weights), zero, zero - 1, weights, weights, history)

    def end_epoch(state: _State) -> _State:
        epoch, score = jnp.searchsorted(epoch_ends, state.step), validate(state.average)
        stalled = score > jnp.min(state.history, where=epochs < epoch - patience, initial=jnp.inf)
        return state._replace(
            averaged=jnp.where(stalled, jnp.maximum(state.averaged, 0), state.averaged),
            best=choose(score < state.history.min(), state.average, state.best),
            history=state.history.at[epoch].set(score),
        )

    def update(gradient: Any, state: _State, weights: Any = None) -> tuple[Any, _State]:
        updates, inner_state = inner.update(gradient, state.inner, weights)
        # Until the trigger the count is −1, and the "average" is the latest iterate.
        count = jnp.where(state.averaged >= 0, state.averaged + 1, state.averaged)
        moved, share = optax.apply_updates(weights, updates), 1 / jnp.maximum(count, 1)
        average = optax.incremental_update(moved, state.average, share)
        state = state._replace(
            inner=inner_state, step=state.step + 1, averaged=count, average=average
        )
        state = jax.lax.cond(jnp.isin(state.step, epoch_ends), end_epoch, lambda at: at, state)
        to_best = jax.tree.map(jnp.subtract, state.best, weights)
        return choose(state.step == epoch_ends[-1], to_best, updates), state

    return optax.GradientTransformation(init, update)
