"""The half of claim T10 that is about a whole transformer. The docstring is its rule."""

import numpy as np

from iclab.core.claims import Finding, Rule
from iclab.core.estimates import Estimate
from iclab.core.results import Result

# Part I's ratio is derived for centred inputs and tasks.
_UNCOVERED = ("moved inputs", "far tasks")


def _moment_ratio(result: Result) -> Finding:
    """In a transformer trained on the whole sphere, the moment ratio over its value on the
    training law is within 20% of the validated best temperature, under every shift of the inputs'
    scale, the noise or the tasks' scale."""
    shifts, base = result.config["shifts"], result.config["base"]
    covered = [index for index, name in enumerate(shifts) if name not in _UNCOVERED]
    ratio, best = (result.values(f"{name}_tau", angle=180) for name in ("ratio", "best"))
    deviation = (ratio / best - 1)[:, covered]
    worst = int(np.argmax(abs(deviation.mean(axis=0))))
    ours = (
        f"largest deviation {Estimate.of(100 * deviation[:, worst]):+.0f}% for a whole "
        f"transformer, with {shifts[covered[worst]]}"
    )
    scale = f"{base['layers']} layers, d = {base['dim']}, {len(result.seeds)} seeds"
    return Finding(ours, scale, [Estimate.of(0.2 - deviation), Estimate.of(0.2 + deviation)], False)


RULES = (Rule("T10", "shifted-transformers", "one-experiment", _moment_ratio),)
