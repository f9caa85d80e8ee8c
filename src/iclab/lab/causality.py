"""Finding out whether a learner looks ahead.

Each prompt is cut at some k, and gets another prompt's label k and later examples. Its entries up
to k must not change.
"""

import math
from collections.abc import Callable

import numpy as np

from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.lab.protocols import Prompts

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Two prompts may have the same class at k, so each k is tried this often.
_TRIALS = 16
# A change below this share of a prediction's size is taken for rounding error.
_ROUNDING = 1e-3
_STANDARD_ERRORS = 5


def check_causal(name: str, predict: Predict, prompts: Prompts, outputs: np.ndarray) -> None:
    """Raise if the learner's `outputs` on these prompts depend on what they may not see."""
    count, points = prompts.ys.shape
    rounds = math.ceil(_TRIALS * points / count)
    cuts = (np.arange(rounds * count) % points).reshape(rounds, count)
    try:
        spliced = [predict(*_spliced(prompts, cut, turn)) for turn, cut in enumerate(cuts)]
    except Exception as error:
        error.add_note(
            f"This came while {name!r} was tested for looking ahead, on prompts whose ends were "
            "exchanged. If it can't read those, give check_causal=False."
        )
        raise
    changes = np.concatenate([_changes(outputs, *pair) for pair in zip(spliced, cuts, strict=True)])
    if not changes.any():
        return

    # A learner that draws random numbers changes anyway, so it must change more than that.
    repeated = np.concatenate([_changes(outputs, predict(*prompts), cut) for cut in cuts])
    if repeated.any():
        excess = Estimate.of(np.sign(changes.max(axis=1) - repeated.max(axis=1)))
        if excess.z_score(0) < _STANDARD_ERRORS:
            return
    k = changes.max(axis=0).argmax()
    raise InputError(
        f"the learner {name!r} looks ahead: its entry {k} changes with label {k} or a later "
        "example. Entry k may use the k pairs before it and input k, and nothing else."
    )


def _spliced(prompts: Prompts, cuts: np.ndarray, turn: int) -> tuple[np.ndarray, np.ndarray]:
    xs, ys = prompts
    count, points = ys.shape
    donors = np.roll(np.arange(count), 1 + turn % (count - 1))
    after_cut = np.arange(points) - cuts[:, None]
    new_inputs = (after_cut > 0).reshape(count, points, *[1] * (xs.ndim - 2))
    return np.where(new_inputs, xs[donors], xs), np.where(after_cut >= 0, ys[donors], ys)


def _changes(before: np.ndarray, after: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """How far each entry up to its prompt's cut has moved, or zero if only by rounding."""
    if before.ndim == 3:
        # A log-probability may be −∞.
        before, after = np.exp(before), np.exp(after)
    moved = np.nan_to_num(np.abs(after - before), nan=np.finfo(float).max)
    spread = np.median(np.abs(before - np.median(before)))
    allowed = _ROUNDING * (np.abs(before - np.median(before)) + spread) + 1e-5 * np.abs(before)
    moved = np.where(moved > allowed, moved, 0.0).reshape(*before.shape[:2], -1).max(axis=-1)
    return np.where(np.arange(before.shape[1]) <= cuts[:, None], moved, 0.0)
