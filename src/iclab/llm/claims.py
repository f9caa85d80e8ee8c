"""The rule for the claim about language models."""

import numpy as np

from iclab.core.claims import Finding, Rule
from iclab.core.results import Result
from iclab.llm.subjects import NAMES
from iclab.llm.sweeps import Sweep
from iclab.llm.tasks import SCIQ_NOISE


def panel(result: Result, model: str, shots: int, noise: float) -> Sweep:
    """One sweep of the experiment ``sciq-panels``. Its samples are the draws of demonstrations."""
    metrics = (
        result.values(metric, model=model, shots_noise=[shots, noise])
        for metric in ("exact_match", "nll")
    )
    return Sweep(np.array(result.config["temperatures"]), *metrics)


def _another_temperature_helps(result: Result) -> Finding:
    """With 6 demonstrations at 60% noise, for each model, the best temperature on the grid other
    than 1 has a higher exact match than τ = 1, paired by draw. Three standard errors allow for
    having picked the best of four."""
    models, margins, found = result.config["grid"]["model"], [], []
    for model in models:
        sweep = panel(result, model, 6, SCIQ_NOISE)
        gain = sweep._replace(exact_match=100 * sweep.exact_match).change("exact_match")
        best = np.where(sweep.temperatures == 1, -np.inf, gain.mean).argmax()
        margins.append(gain.at(best))
        found.append(
            f"{NAMES.get(model, model)} {gain.at(best):+.1f} at τ = {sweep.temperatures[best]:g}"
        )
    return Finding(
        f"best change in exact match, in points: {'; '.join(found)}",
        f"{len(result.seeds)} draws of {result.config['questions']} questions; "
        + ", ".join(NAMES.get(model, model) for model in models),
        margins,
        at_paper_scale=result.scale == "paper" and any("llama-2-7b" in m.lower() for m in models),
    )


RULES = (Rule("T11", "sciq-panels", "noisy-demonstrations", _another_temperature_helps),)
