"""The optimisers that the book trains with.

Each is cached, since jobs share a compilation only if they have the same optimiser object.
"""

import functools

import optax


@functools.cache
def one_cycle(name: str, steps: int, peak: float, warm_up: float) -> optax.GradientTransformation:
    """Muon or AdamW, whose rate rises for the share `warm_up` of the steps, and then falls."""
    # Optax's schedule is NaN unless both phases have a step.
    steps = max(steps, 2)
    schedule = optax.cosine_onecycle_schedule(steps, peak, pct_start=max(warm_up, 1.001 / steps))
    if name == "muon":
        return optax.contrib.muon(schedule)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=1e-4))


@functools.cache
def cosine_adam(steps: int, peak: float) -> optax.GradientTransformation:
    """Adam, whose rate falls from `peak` to zero along half a cosine."""
    return optax.adam(optax.cosine_decay_schedule(peak, steps))
