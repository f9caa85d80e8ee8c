"""The counterpart of `fits` in JAX, for one data set.

It works under ``jit``, ``vmap`` and ``grad``, and in float32 on features of very different sizes.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from iclab.core.precision import full_precision

# A column under this share of the largest loses digits in a plain SVD.
_SMALL_COLUMN = 0.01


@full_precision
@jax.jit
def ridge_weights(
    design: Float[Array, "examples dim"],
    targets: Float[Array, " examples"],
    noise_std: Array | float,
) -> Float[Array, " dim"]:
    """The shortest w that minimises ‖targets − design w‖² + noise_std² ‖w‖².

    With no noise that is least squares. ``lstsq`` would take a column for zero because it is
    small beside another.
    """
    design = design.astype(jnp.result_type(design, targets, float))
    if not design.size:
        return jnp.zeros(design.shape[1])
    # The result is the same in any units, so they need no derivative.
    scales = jax.lax.stop_gradient(jnp.abs(design).max(axis=0))
    is_large = scales >= _SMALL_COLUMN * scales.max()
    # With no more examples than large columns, those columns decide the fit.
    rescale = jnp.any(~is_large & (scales > 0)) & (design.any(axis=1).sum() > is_large.sum())
    units = jnp.where(rescale & (scales > 0), scales, 1.0)
    left, values, right = jnp.linalg.svd(design / units[None, :], full_matrices=False)
    kept = values > jnp.finfo(values.dtype).eps * max(design.shape) * values[0]
    safe = jnp.where(kept, values, 1.0)
    plain = jnp.where(kept, targets @ left / (safe + noise_std**2 / safe), 0.0) @ right

    # Turned by `left`, the examples become independent rows. Ridge regression is the shortest
    # (w, e) with rows w + noise_std e = leftᵀ targets.
    rows = values[:, None] * right * jnp.where(scales > 0, units, 0.0)[None, :]
    system, dim = jnp.hstack([rows, noise_std * jnp.eye(len(rows))]), len(units)

    def refine(_: Array, found: Array) -> Array:
        missing = (targets - design @ found[:dim]) @ left - noise_std * found[dim:]
        return found + _shortest_solution(system, missing, kept & rescale)

    # The second pass takes out the error that large labels leave in small columns' weights.
    rescaled = jax.lax.fori_loop(0, 2, refine, jnp.zeros_like(system[0]))[:dim]
    return jnp.where(rescale, rescaled, plain)


@jax.custom_jvp
def _shortest_solution(rows: Array, labels: Array, kept: Array) -> Array:
    """The shortest solution of the kept equations, which are independent and come first."""
    # Under `vmap`, a loop of no steps costs nothing, where `cond` would compute both branches.
    return _gram_schmidt(rows, labels, kept, kept.sum())


# Only a loop of fixed length can be differentiated in reverse.
@_shortest_solution.defjvp
@full_precision
def _shortest_solution_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    solve = functools.partial(_gram_schmidt, kept=primals[2], steps=len(primals[2]))
    return jax.jvp(solve, primals[:2], tangents[:2])


# LAPACK's QR would do, but batches of it that run side by side can deadlock XLA's CPU threads.
def _gram_schmidt(rows: Array, labels: Array, kept: Array, steps: Array | int) -> Array:
    def add_row(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (basis, solution), new = state, rows[k]
        # What one pass's rounding leaves of a large column can outweigh a small column.
        for _ in range(3):
            new -= (basis @ new) @ basis
        length = jnp.sqrt(jnp.where(kept[k], new @ new, 1.0))
        new = jnp.where(kept[k], new / length, 0.0)
        return basis.at[k].set(new), solution + new * (labels[k] - rows[k] @ solution) / length

    start = jnp.zeros_like(rows), jnp.zeros_like(rows[0])
    solution: Array = jax.lax.fori_loop(0, steps, add_row, start)[1]
    return solution
