"""The rules that judge claims D1 to D9. Each docstring is its rule, as the ledger prints it.

A critical angle comes from `transition.critical_angle`. A condition on one holds if it holds over
the whole interval, and fails if it fails over the whole interval.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from iclab.core.claims import DECISIVE, Finding, Rule
from iclab.core.estimates import Estimate
from iclab.core.results import Result
from iclab.diversity import transition
from iclab.diversity.experiments import FRESH, PAPER, RADII, setup
from iclab.diversity.transition import CriticalAngle

_UNKNOWN = Estimate(0.0, 1.0)


def by_angle(result: Result, field: str, **case: Any) -> Float[np.ndarray, "seeds angles ..."]:
    """A stored field for each seed and training angle."""
    angles = result.config["grid"]["angle"]
    return np.stack([result.values(field, angle=angle, **case) for angle in angles], axis=1)


def far_curve(result: Result, **case: Any) -> tuple[np.ndarray, float, np.ndarray]:
    """The stored errors on the far band, its null error, and the errors' standard errors."""
    errors, null, stderr = (by_angle(result, f"far{f}", **case) for f in ("", "_null", "_stderr"))
    return errors, float(null.mean()), stderr


def stored_angle(result: Result, **case: Any) -> CriticalAngle | None:
    """The critical angle of a stored sweep, or of one of its settings."""
    return transition.critical_angle(result.config["grid"]["angle"], *far_curve(result, **case))


def threshold(result: Result) -> float:
    """The phase diagram's threshold: its configuration's, or 3 times the full-sphere error."""
    return result.config["threshold"] or 3 * result.values("cap", pool=FRESH, angle=180).mean()


def _finding(result: Result, ours: str, *margins: Any) -> Finding:
    (problem, recipe), seeds = setup(result.config), len(result.seeds)
    scale = (
        f"d = {problem.dim}, {problem.examples} inputs, {recipe.layers} layers of width "
        f"{recipe.width}, {recipe.steps:,} steps, {len(result.config['grid']['angle'])} angles, "
        f"{f'{seeds} seeds' if seeds > 1 else 'one seed'}"
    )
    estimates = [m if isinstance(m, Estimate) else Estimate.of(m) for m in margins]
    return Finding(ours, scale, estimates, result.config["base"] == PAPER)


def _positive(low: float, high: float) -> Estimate:
    """A margin that is decisively positive, or negative, just when a whole interval is."""
    return Estimate((low + high) / 2, (high - low) / (2 * DECISIVE))


def _angles(result: Result, *settings: str) -> tuple[dict[str, CriticalAngle | None], str]:
    found = {setting: stored_angle(result, setting=setting) for setting in settings}
    text = (f"{name} {angle or 'did not learn, so no angle'}" for name, angle in found.items())
    return found, "; ".join(text)


def _sharp(result: Result) -> Finding:
    """The critical angle is within 20° of 120°, and somewhere the error on the far band falls
    tenfold within 30° of training angle."""
    if (found := stored_angle(result)) is None:
        return _finding(result, "did not learn, so no angle", _UNKNOWN)
    logs = np.log10(by_angle(result, "far"))
    falls = logs[:, :-2] - logs[:, 2:]
    steepest = falls[:, falls.mean(axis=0).argmax()]
    ours = (
        f"critical angle {found}; the steepest fall in 30° is {Estimate.of(10**steepest):.1f}-fold"
    )
    above, below = (
        _positive(found.low - 100, found.high - 100),
        _positive(140 - found.high, 140 - found.low),
    )
    return _finding(result, ours, above, below, steepest - 1)


def _noise(result: Result) -> Finding:
    """The critical angle with noise is larger than without."""
    found, ours = _angles(result, "base", "noise")
    base, noisy = found.values()
    if base is None or noisy is None:
        return _finding(result, ours, _UNKNOWN)
    # Intervals that only touch are in order, since neither angle lies at an end.
    return _finding(result, ours, _positive(noisy.low - base.high + 1, noisy.high - base.low - 1))


def _short_prompts(result: Result) -> Finding:
    """On tasks from its cap, averaged over 1 to d − 1 examples, each model with φ ≤ 90° has a lower
    error than least squares, and each with φ ≥ 165° is within 10% of it."""
    angles, dim = np.array(result.config["grid"]["angle"]), result.config["base"]["dim"]
    model, fitted = (
        by_angle(result, f)[..., 1:dim].mean(-1) for f in ("by_length", "least_squares")
    )
    ratio = model / fitted
    shown = (f"{Estimate.of(ratio[:, angles == a][:, 0]):.2f} at {a}°" for a in (30, 90, 120, 180))
    ours = f"error over that of least squares: {', '.join(shown)}"
    general = ratio[:, angles >= 165]
    return _finding(result, ours, 1 - ratio[:, angles <= 90], 1.1 - general, general - 0.9)


def _beats_bayes(result: Result) -> Finding:
    """On the far band, each model with 120° ≤ φ ≤ 165° has a lower error than the Bayes estimator
    for its cap, taken in the limit of small noise."""
    angles = np.array(result.config["grid"]["angle"])
    kept = (angles >= 120) & (angles <= 165)
    model, bayes = (by_angle(result, field)[:, kept] for field in ("far", "bayes_far"))
    ours = "; ".join(
        f"{angle}°: {Estimate.of(ours):.3f} against {Estimate.of(theirs):.2f}"
        for angle, ours, theirs in zip(angles[kept], model.T, bayes.T, strict=True)
    )
    return _finding(result, ours, np.log(bayes / model))


def _phases(result: Result) -> Finding:
    """The three phases hold at three corners. With the fewest tasks and the whole sphere, the error
    on new tasks from the cap is over the threshold. With the most tasks it is under, and that on
    the far band is over for the narrowest cap and under for the whole sphere."""
    grid, limit = result.config["grid"], threshold(result)
    pools = [pool for pool in grid["pool"] if pool != FRESH]

    def over(field: str, pool: int, angle: int, sign: int) -> Estimate:
        margins = sign * (result.values(field, pool=pool, angle=angle) - limit)
        if len(margins) > 1:
            return Estimate.of(margins)
        return Estimate(margins, result.values(f"{field}_stderr", pool=pool, angle=angle))

    cap, far = (
        np.array([by_angle(result, field, pool=pool).mean(0) for pool in pools]) < limit
        for field in ("cap", "far")
    )
    ours = (
        f"of {cap.size} cells, {np.sum(~cap)} fail on new tasks, {np.sum(cap & ~far)} succeed only "
        f"in the cap, and {np.sum(cap & far)} succeed everywhere; threshold {limit:.3f}"
    )
    most, narrowest = pools[-1], grid["angle"][0]
    corners = [("cap", pools[0], 180, 1), ("cap", most, narrowest, -1), ("far", most, narrowest, 1)]
    corners += [("cap", most, 180, -1), ("far", most, 180, -1)]
    return _finding(result, ours, *(over(*corner) for corner in corners))


def _unmoved(result: Result, marker: str) -> Finding:
    others = [name for name in result.config["settings"] if marker in name]
    found, ours = _angles(result, "base", *others)
    base, margins = found.pop("base"), []
    for other in found.values():
        if base is None or other is None:
            margins += [_UNKNOWN]
        else:
            least, most = other.low - base.high, other.high - base.low
            margins += [_positive(20 + least, 20 + most), _positive(20 - most, 20 - least)]
    return _finding(result, ours, *margins)


def _dimension(result: Result) -> Finding:
    """The critical angle in each other dimension is within 20° of the base setting's."""
    return _unmoved(result, "d = ")


def _depth(result: Result) -> Finding:
    """The critical angle at each other depth is within 20° of the base setting's."""
    return _unmoved(result, "layers")


def _other_tasks(result: Result) -> Finding:
    """For each of the three kinds of task there is a transition short of the whole sphere: the
    model of the narrowest cap is specialised, and that of 165° is general. If even the narrowest is
    general, the sweep has missed any transition, and can't tell."""
    found, ours = _angles(result, "logistic", "relu-separate", "relu-joint")
    margins = []
    for setting, angle in found.items():
        mean, stderr = transition.specialisation(*far_curve(result, setting=setting)).at([0, -2])
        ends = Estimate([1, -1] * (mean - transition.TOLERANCE), stderr)
        margins.append(ends if angle and angle.low else _UNKNOWN)
    return _finding(result, ours, *margins)


def _radii(result: Result) -> Finding:
    """For each φ ≥ 45°, on tasks from the cap scaled to radius 0.25, 0.5 and 0.75, the error is
    under three times that of the full-sphere model at radius 1."""
    kept = np.array(result.config["grid"]["angle"]) >= 45
    inner = by_angle(result, "radii")[:, kept][..., np.array(RADII) < 1]
    limit = 3 * result.values("cap", angle=180).mean()
    worst = (Estimate.of(errors[:, errors.mean(0).argmax()]) for errors in np.moveaxis(inner, 2, 0))
    shown = (f"{error:.3f} at radius {r}" for error, r in zip(worst, RADII, strict=False))
    return _finding(result, f"worst error {', '.join(shown)}; limit {limit:.3f}", limit - inner)


RULES = (
    Rule("D1", "diversity-transition", "the-transition", _sharp),
    Rule("D2", "diversity-settings", "the-transition", _noise),
    Rule("D3", "diversity-transition", "the-transition", _short_prompts),
    Rule("D4", "diversity-transition", "the-transition", _beats_bayes),
    Rule("D5", "diversity-phases", "phase-diagram", _phases),
    Rule("D6", "diversity-settings", "phase-diagram", _dimension),
    Rule("D7", "diversity-settings", "phase-diagram", _depth),
    Rule("D8", "diversity-settings", "phase-diagram", _other_tasks),
    Rule("D9", "diversity-transition", "the-transition", _radii),
)
