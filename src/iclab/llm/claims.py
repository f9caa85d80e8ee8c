"""The rules for the claim about language models."""

from typing import Any

import numpy as np
from scipy import special

from iclab.core.claims import CONFIDENCE, Finding, Rule, half_width, margin_between
from iclab.core.estimates import Estimate
from iclab.core.results import Result
from iclab.llm.subjects import NAMES
from iclab.llm.sweeps import Sweep

# In points of exact match. It is about the least that SciQ's 580 questions can resolve.
LEAST_GAIN = 2.0


def _sweep(result: Result, **case: Any) -> Sweep:
    metrics = (result.values(metric, **case) for metric in ("exact_match", "nll"))
    return Sweep(np.array(result.config["temperatures"]), *metrics)


def panel(result: Result, model: str, shots: int, noise: float) -> Sweep:
    """One sweep of the experiment ``sciq-panels``. Its samples are the draws of demonstrations."""
    return _sweep(result, model=model, shots_noise=[shots, noise])


def noisy_sweep(result: Result, model: str) -> Sweep:
    """A model's sweep in ``sciq-random`` or ``sciq-nearest``. Its samples are the draws."""
    return _sweep(result, model=model)


def noise_effect(result: Result, model: str, metric: str) -> Estimate:
    """What the noise adds to "exact_match" or "nll" at τ = 1 in those experiments, draw by draw."""
    sweep = noisy_sweep(result, model)
    noisy = getattr(sweep, metric)[:, sweep.baseline]
    return Estimate.of(noisy - result.values(f"clean_{metric}", model=model))


def best_gain_interval(gains: Estimate, degrees: int) -> tuple[float, float]:
    """A 95% interval for the largest true gain. Bonferroni's bound allows for picking the best."""
    lucky = special.stdtrit(degrees, 1 - (1 - CONFIDENCE) / (2 * np.size(gains.mean)))
    low = np.max(gains.mean - lucky * gains.stderr)
    # The upper end is too low only if that of the truly best gain is, so it needs no allowance.
    high = np.max(gains.mean + half_width(degrees) * gains.stderr)
    return float(low), float(high)


def _in_points(share: Estimate) -> Estimate:
    return Estimate(100 * share.mean, 100 * share.stderr)


def _finding(result: Result, clause: str) -> Finding:
    models, degrees = result.config["grid"]["model"], len(result.seeds) - 1
    margins, found = [], []
    for model in models:
        sweep = noisy_sweep(result, model)
        others = sweep.temperatures != 1
        gains = _in_points(sweep.change("exact_match").at(others))
        low, high = best_gain_interval(gains, degrees)
        margins.append(margin_between(low - LEAST_GAIN, high - LEAST_GAIN, degrees))
        effect = _in_points(noise_effect(result, model, "exact_match"))
        found.append(
            f"{NAMES.get(model, model)}, {effect:+.1f} points from the noise, and {low:+.1f} to "
            f"{high:+.1f} from the best other temperature"
        )
    taus = result.config["temperatures"]
    return Finding(
        "; ".join(found),
        f"{result.config['all_questions']} questions in {len(result.seeds)} draws, "
        f"{len(taus)} temperatures from {min(taus):g} to {max(taus):g}",
        margins,
        at_paper_scale=result.scale == "paper" and any("llama-2-7b" in m.lower() for m in models),
        degrees=degrees,
        clause=clause,
    )


def _helps_after_random(result: Result) -> Finding:
    """After 6 random demonstrations at 60% noise, each model's exact match is more than 2 points
    higher at some other temperature on the grid than at τ = 1, paired by draw. The interval's lower
    end allows for having picked the best, by Bonferroni's bound. The claim fails for a model whose
    every gain is under 2 points. The rule needs such a least gain, since no run can rule out every
    gain however small at temperatures close to 1. It was fixed before this run, but after a coarser
    sweep on a third of the questions had found no gain."""
    return _finding(result, "after random demonstrations")


def _helps_after_nearest(result: Result) -> Finding:
    """The same holds after each question's 6 nearest demonstrations, by TF-IDF."""
    return _finding(result, "after nearest demonstrations")


RULES = (
    Rule("T11", "sciq-random", "noisy-demonstrations", _helps_after_random),
    Rule("T11", "sciq-nearest", "noisy-demonstrations", _helps_after_nearest),
)
