"""The rules that judge claims D1 to D9. Each docstring is its rule, as the ledger prints it.

A critical angle comes from `transition.critical_angle`. Two settings are compared seed by seed,
since the models of one seed share their random keys. A setting is recognised by what it changes,
and not by its name, so the rules can judge any sweep.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core.claims import Finding, Rule, margin_between
from iclab.core.estimates import Estimate
from iclab.core.results import Result
from iclab.diversity import transition
from iclab.diversity.experiments import FRESH, PAPER, RADII, SMALL, setup
from iclab.diversity.transition import CriticalAngle

# A margin that can neither confirm nor refute.
_UNKNOWN = Estimate(0.0, 1.0)
_NO_ANGLE = "no angle, since the models did not learn or the sweep missed the transition"
# Two angles count as the same within this many degrees.
_SAME_ANGLE = 20
_SeedAngles = Callable[[Result, str], Float[np.ndarray, " seeds"]]


def by_angle(result: Result, field: str, **case: Any) -> Float[np.ndarray, "seeds angles ..."]:
    """Arrange a stored measurement by seed and training angle.

    Args:
        result: A sweep over training angles.
        field: The measurement's name.
        **case: The setting or the pool, if the sweep has several.

    Returns:
        The values, with a row for each seed and a column for each angle.
    """
    angles = result.config["grid"]["angle"]
    return np.stack([result.values(field, angle=angle, **case) for angle in angles], axis=1)


def far_curve(result: Result, **case: Any) -> tuple[np.ndarray, float, np.ndarray]:
    """Read a sweep's errors on the far band, as `transition.specialisation` takes them.

    Args:
        result: A sweep over training angles.
        **case: The setting or the pool, if the sweep has several.

    Returns:
        The errors by seed and angle, the null error, and the errors' standard errors.
    """
    return band_curve(result, "far", **case)


def band_curve(result: Result, band: str, **case: Any) -> tuple[np.ndarray, float, np.ndarray]:
    """Read a sweep's errors on any set of test tasks that it stores.

    Args:
        result: A sweep over training angles.
        band: The set's name, such as "far" or "cap".
        **case: The setting or the pool, if the sweep has several.

    Returns:
        The errors by seed and angle, the null error, and the errors' standard errors.
    """
    errors, null, stderr = (by_angle(result, band + f, **case) for f in ("", "_null", "_stderr"))
    return errors, float(null.mean()), stderr


def stored_angle(result: Result, **case: Any) -> CriticalAngle | None:
    """Find the critical angle of a stored sweep.

    Args:
        result: A sweep over training angles.
        **case: The setting or the pool, if the sweep has several.

    Returns:
        The angle with its interval, or None if the models did not learn the task.
    """
    return transition.critical_angle(result.config["grid"]["angle"], *far_curve(result, **case))


def threshold(result: Result) -> float:
    """Find the error under which the phase diagram counts a task as solved.

    Args:
        result: A sweep over training angles and pools.

    Returns:
        Its configuration's threshold, or else 3 times the error of the full-sphere model.
    """
    return result.config["threshold"] or 3 * result.values("cap", pool=FRESH, angle=180).mean()


def _finding(
    result: Result,
    ours: str,
    *margins: Estimate | ArrayLike,
    clause: str = "",
    revised: bool = False,
) -> Finding:
    """A margin is an estimate, or an array with a row for each seed.

    A `revised` rule was written with the runs of `SMALL` in view, and before any other run.
    """
    (problem, recipe), seeds = setup(result.config), len(result.seeds)
    scale = (
        f"d = {problem.dim}, {problem.examples} inputs, {recipe.layers} layers of width "
        f"{recipe.width}, {recipe.steps:,} steps, {len(result.config['grid']['angle'])} angles, "
        f"{f'{seeds} seeds' if seeds > 1 else 'one seed'}"
    )
    return Finding(
        ours,
        scale,
        [m if isinstance(m, Estimate) else _over_seeds(m) for m in margins],
        at_paper_scale=result.config["base"] == PAPER,
        degrees=seeds - 1,
        clause=clause,
        hindsight=revised and result.config["base"] == SMALL,
    )


def _over_seeds(values: ArrayLike) -> Estimate:
    values = np.asarray(values)
    return Estimate.of(values) if len(values) > 1 and not np.isnan(values).any() else _UNKNOWN


def _written(values: np.ndarray, spec: str) -> str:
    """The mean over seeds, with its standard error if there are several."""
    return format(Estimate.of(values) if len(values) > 1 else values[0], spec)


def _changes(result: Result) -> dict[str, dict[str, Any]]:
    """For each setting, the fields in which it differs from the base."""
    base = result.config["base"]
    return {
        name: {field: value for field, value in fields.items() if value != base[field]}
        for name, fields in result.config["settings"].items()
    }


def seed_angles(result: Result, setting: str) -> Float[np.ndarray, " seeds"]:
    """Find each seed's own critical angle.

    Args:
        result: A sweep over settings and training angles.
        setting: One of its settings.

    Returns:
        The angles, with NaN for a seed that has none inside the sweep.
    """
    errors, null, _ = far_curve(result, setting=setting)
    found = (transition.critical_angle(result.config["grid"]["angle"], row, null) for row in errors)
    return np.array([angle.angle if angle and angle.low else np.nan for angle in found])


def _ratio_angles(result: Result, setting: str) -> Float[np.ndarray, " seeds"]:
    """Each seed's angle beyond which its error stays under 3 times that of the full sphere."""
    angles, errors = result.config["grid"]["angle"], by_angle(result, "far", setting=setting)
    ratios = errors / errors[:, -1:]
    found = [transition.last_crossing(angles, row, 3) for row in ratios]
    return np.where((ratios > 3).any(axis=1), found, np.nan)


def _shifts(
    result: Result, field: str, measure: _SeedAngles = seed_angles
) -> tuple[str, list[np.ndarray]]:
    """How far each setting that changes a field moves each seed's angle, in words and in degrees.

    A setting that changes something else too is reported, but its shifts are NaN.
    """

    def described(name: str, angles: np.ndarray) -> str:
        return f"{name} {_NO_ANGLE if np.isnan(angles).any() else _written(angles, '.0f') + '°'}"

    base = measure(result, "base")
    texts, shifts = [described("base", base)], []
    for name, changes in _changes(result).items():
        if field not in changes or "kind" in changes:
            continue
        angles, others = measure(result, name), sorted(changes.keys() - {field})
        confounded = f", but it also changes the {' and '.join(others)}" if others else ""
        texts.append(described(name, angles) + confounded)
        shifts.append(np.full_like(base, np.nan) if others else angles - base)
    return "; ".join(texts), shifts or [np.full_like(base, np.nan)]


def _switches(result: Result) -> Finding:
    """The whole interval of the critical angle is within 20° of 120°."""
    clause, degrees = "a switch near 120°", len(result.seeds) - 1
    if (found := stored_angle(result)) is None:
        return _finding(result, _NO_ANGLE, _UNKNOWN, clause=clause)
    least, most = 120 - _SAME_ANGLE, 120 + _SAME_ANGLE
    above = margin_between(found.low - least, found.high - least, degrees)
    below = margin_between(most - found.high, most - found.low, degrees)
    return _finding(result, f"critical angle {found}", above, below, clause=clause)


def _sharp(result: Result) -> Finding:
    """Somewhere the error on the far band falls tenfold within 30° of training angle. Three seeds
    left this undecided, and we then added three more."""
    angles, errors = np.array(result.config["grid"]["angle"]), by_angle(result, "far")
    gaps = angles - angles[:, None]
    narrower, wider = np.nonzero((gaps > 0) & (gaps <= 30))
    if stored_angle(result) is None or not len(wider):
        return _finding(result, _NO_ANGLE, _UNKNOWN, clause="sharp")
    falls = np.log10(errors[:, narrower] / errors[:, wider])
    steepest = falls[:, falls.mean(axis=0).argmax()]
    ours = f"the steepest fall in 30° is {_written(10**steepest, '.1f')}-fold"
    return _finding(result, ours, steepest - 1, clause="sharp")


def _noise(result: Result) -> Finding:
    """Seed by seed, adding noise and changing nothing else raises the critical angle."""
    ours, shifts = _shifts(result, "noise_std")
    return _finding(result, ours, *shifts, clause="up, by specialisation")


def _noise_by_ratio(result: Result) -> Finding:
    """It also raises the angle beyond which the error on the far band stays under three times that
    of the full-sphere model."""
    ours, shifts = _shifts(result, "noise_std", _ratio_angles)
    return _finding(result, ours, *shifts, clause="up, by the ratio of errors")


def _short_prompts(result: Result, general: bool) -> tuple[str, Float[np.ndarray, "seeds angles"]]:
    """The general or the specialised models' errors on short prompts, over least squares'."""
    angles, dim = np.array(result.config["grid"]["angle"]), result.config["base"]["dim"]
    if (found := stored_angle(result)) is None or not found.low:
        return _NO_ANGLE, np.full((len(result.seeds), 1), np.nan)
    kept = (angles >= found.angle) == general
    model, fitted = (
        by_angle(result, field)[:, kept, 1:dim].mean(-1) for field in ("by_length", "least_squares")
    )
    ratios = model / fitted
    ends = (f"{_written(ratios[:, end], '.2f')} at {angles[kept][end]}°" for end in (0, -1))
    return f"error over that of least squares from {' to '.join(ends)}", ratios


def _specialists_win(result: Result) -> Finding:
    """On tasks from its cap, averaged over 1 to d − 1 examples, each model below the critical angle
    has a lower error than least squares."""
    ours, ratios = _short_prompts(result, general=False)
    return _finding(result, ours, 1 - ratios, clause="specialised models beat it", revised=True)


def _generalists_tie(result: Result) -> Finding:
    """Each model above the critical angle is within 10% of it."""
    ours, ratios = _short_prompts(result, general=True)
    margins = 1.1 - ratios, ratios - 0.9
    return _finding(result, ours, *margins, clause="general models equal it", revised=True)


def _beats_bayes(result: Result) -> Finding:
    """On the far band, each model with 120° ≤ φ ≤ 165° has a lower error than the Bayes estimator
    for its cap, taken in the limit of small noise."""
    angles = np.array(result.config["grid"]["angle"])
    kept = (angles >= 120) & (angles <= 165)
    model, bayes = (by_angle(result, field)[:, kept] for field in ("far", "bayes_far"))
    ours = "; ".join(
        f"{angle}°: {_written(ours, '.3f')} against {_written(theirs, '.2f')}"
        for angle, ours, theirs in zip(angles[kept], model.T, bayes.T, strict=True)
    )
    return _finding(result, ours, np.log(bayes / model))


def _phases(result: Result) -> Finding:
    """The three phases hold at three corners, by the logarithm of each error. With the fewest tasks
    and the whole sphere, the error on new tasks from the cap is over the threshold. With the most
    tasks it is under, and that on the far band is over for the narrowest cap and under for the
    whole sphere."""
    grid, limit = result.config["grid"], threshold(result)
    pools = sorted(pool for pool in grid["pool"] if pool != FRESH)
    fewest, most, narrowest = pools[0], pools[-1], grid["angle"][0]

    def excess(field: str, pool: int, angle: int) -> Float[np.ndarray, " seeds"]:
        return np.log(result.values(field, pool=pool, angle=angle) / limit)

    cap, far = (
        np.array([by_angle(result, field, pool=pool).mean(0) for pool in pools]) < limit
        for field in ("cap", "far")
    )
    ours = (
        f"of {cap.size} cells, {np.sum(~cap)} fail on new tasks, {np.sum(cap & ~far)} succeed only "
        f"in the cap, and {np.sum(cap & far)} succeed everywhere; threshold {limit:.3f}"
    )
    memorises = [excess("cap", fewest, 180)]
    specialises = [-excess("cap", most, narrowest), excess("far", most, narrowest)]
    generalises = [-excess("cap", most, 180), -excess("far", most, 180)]
    return _finding(result, ours, *memorises, *specialises, *generalises)


def _unmoved(result: Result, field: str) -> Finding:
    ours, shifts = _shifts(result, field)
    margins = (_SAME_ANGLE + sign * shift for shift in shifts for sign in (1, -1))
    return _finding(result, ours, *margins)


def _dimension(result: Result) -> Finding:
    """Seed by seed, each change of dimension moves the critical angle by less than 20°. A setting
    that also changes the prompt's length, or anything else, decides nothing."""
    return _unmoved(result, "dim")


def _depth(result: Result) -> Finding:
    """Seed by seed, each change of depth, with nothing else changed, moves the critical angle by
    less than 20°."""
    return _unmoved(result, "layers")


@dataclasses.dataclass(frozen=True)
class _OtherTask:
    """Each of the three kinds of task has a transition short of the whole sphere: the model of the
    narrowest cap is specialised, and that of the widest cap under 180° is general. If even the
    narrowest is general, the sweep has missed any transition, and can't tell. Jointly drawn
    networks have the authors' pole, whose far band is nearly the zero function, so they are tested
    on the whole sphere."""

    kind: str
    clause: str
    band: str = "far"

    def __call__(self, result: Result) -> Finding:
        names = [n for n, changes in _changes(result).items() if changes.get("kind") == self.kind]
        if not names:
            return _finding(result, "not in this sweep", _UNKNOWN, clause=self.clause)
        curve = band_curve(result, self.band, setting=names[0])
        found = transition.critical_angle(result.config["grid"]["angle"], *curve)
        if found is None or not found.low:
            return _finding(result, _NO_ANGLE, _UNKNOWN, clause=self.clause)
        mean, stderr = transition.specialisation(*curve).at([0, -2])
        ends = Estimate([1, -1] * (mean - transition.TOLERANCE), stderr)
        return _finding(result, f"critical angle {found}", ends, clause=self.clause)


def _radii(result: Result) -> Finding:
    """For each φ ≥ 45°, on tasks from the cap scaled to radius 0.25, 0.5 and 0.75, the error is
    under three times that of the full-sphere model at radius 1."""
    kept = np.array(result.config["grid"]["angle"]) >= 45
    inner = by_angle(result, "radii")[:, kept][..., np.array(RADII) < 1]
    limit = 3 * result.values("cap", angle=180).mean()
    worst = (errors[:, errors.mean(0).argmax()] for errors in np.moveaxis(inner, 2, 0))
    shown = (f"{_written(e, '.3f')} at radius {r}" for e, r in zip(worst, RADII, strict=False))
    return _finding(result, f"worst error {', '.join(shown)}; limit {limit:.3f}", limit - inner)


_OTHER_TASKS = (
    _OtherTask("logistic", "logistic"),
    _OtherTask("relu-separate", "ReLU, drawn separately"),
    _OtherTask("relu-joint-axis", "ReLU, drawn jointly", band="sphere"),
)
RULES = (
    Rule("D1", "diversity-fifty", "the-transition", _switches),
    Rule("D1", "diversity-fifty", "the-transition", _sharp),
    Rule("D2", "diversity-variants", "the-transition", _noise),
    Rule("D2", "diversity-variants", "the-transition", _noise_by_ratio),
    Rule("D3", "diversity-transition", "the-transition", _specialists_win),
    Rule("D3", "diversity-transition", "the-transition", _generalists_tie),
    Rule("D4", "diversity-transition", "the-transition", _beats_bayes),
    Rule("D5", "diversity-pools", "phase-diagram", _phases),
    Rule("D6", "diversity-variants", "phase-diagram", _dimension),
    Rule("D7", "diversity-variants", "phase-diagram", _depth),
    *(Rule("D8", "diversity-kinds", "phase-diagram", judge) for judge in _OTHER_TASKS),
    Rule("D9", "diversity-fifty", "the-transition", _radii),
)
