"""The closing experiment: under each shift, how much of the Bayes gap does each remedy close?"""

from typing import Any

import numpy as np

from iclab.core import training
from iclab.core.experiments import Case, Config, TrainingExperiment, seed_key
from iclab.diversity import experiments as part_four
from iclab.diversity.models import Regressor
from iclab.synthesis import temperatures, theory
from iclab.synthesis.risk import Exam
from iclab.synthesis.tasks import DIM, SHIFTS, Law

REMEDIES = ("untuned", "rule", "ratio", "best", "heads", "undone")


def _measure(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    """Each field has an entry for each of the configuration's shifts."""
    home = Law(band=(0, case["angle"]))
    shifts = (home.replace(**SHIFTS[name]) for name in config["shifts"])
    found = [_under_shift(config, case, trained.model, home, shifted) for shifted in shifts]
    return {name: [entry[name] for entry in found] for name in found[0]}


def _under_shift(
    config: Config, case: Case, model: Regressor, home: Law, shifted: Law
) -> dict[str, Any]:
    sizes = config["prompts"], config["base"]["examples"]
    validation, usual = (
        part.sample(seed_key(case, "validation"), *sizes) for part in (shifted, home)
    )
    test_set = Exam.of(seed_key(case, "test"), shifted, *sizes)
    xs, ys, _ = test_set.prompts

    # The risk is averaged over the lengths l = 2 to `examples`, so the rule gets their mean.
    rule = theory.rule_temperature(shifted, length=1 + sizes[1] / 2)
    ratios = temperatures.ratio_temperatures(model, validation, usual)
    # Scores can't reveal the noise, so the ratio borrows the rule's correction.
    ratio = ratios["self_score"] * rule / shifted.input_var
    best = temperatures.best_temperature(model, validation)
    heads = temperatures.fit_heads(seed_key(case, "fit"), model, validation, best, config["steps"])
    chosen = {"untuned": 1, "rule": rule, "ratio": ratio if ratio > 0 else 1, "best": best}
    predictions = {name: model.predict(xs, ys, tau) for name, tau in chosen.items()}
    predictions["heads"] = model.predict(xs, ys, heads)

    # A control with no temperature: scale the prompt back, and mirror tasks from the far side.
    scale = np.sqrt(shifted.input_var)
    label_scale = scale * shifted.radius * (-1 if sum(shifted.band) > 180 else 1)
    predictions["undone"] = label_scale * model.predict(xs / scale, ys / label_scale)

    terms = test_set.split(predictions["untuned"])
    curve = [
        test_set.split(model.predict(xs, ys, tau)).gap.mean for tau in temperatures.TEMPERATURES
    ]
    return {
        **{f"{name}_gap": test_set.split(predictions[name]).gap.mean for name in REMEDIES},
        "risk": terms.risk.mean,
        "variance": terms.variance.mean,
        "curve": curve,
        "rule_tau": rule,
        "ratio_tau": ratio,
        "best_tau": best,
        "heads_tau": heads,
        **{f"{form}_ratio": value for form, value in ratios.items()},
    }


def _config(base: Config, seeds: int, angles: list[int], prompts: int, steps: int) -> Config:
    return {
        "grid": {"angle": angles, "seed": [*range(seeds)]},
        "base": base | {"dim": DIM},
        "shifts": [*SHIFTS],
        "prompts": prompts,
        "steps": steps,
    }


def _without_norm(config: Config) -> Config:
    """The same seeds, prompts and training, with no LayerNorm and no shift of the tasks.

    The closing chapter blames LayerNorm for the rule's failure on wide inputs, and the position
    vectors for its failure on narrow ones. So it predicts that here the best temperature is at
    least 2 for wide inputs, where the rule says 4, but still above 1/2 for narrow ones.
    """
    kept = ("none", "narrow inputs", "wide inputs", "some noise", "much noise")
    shifts = [shift for shift in config["shifts"] if shift in kept]
    return config | {"base": config["base"] | {"norm": False}, "shifts": shifts}


_QUICK = _config(part_four.QUICK, 1, [60], 16, 2) | {"shifts": ["none", "some noise"]}

EXPERIMENTS = (
    TrainingExperiment(
        "shifted-transformers",
        "Shift the inputs, noise and tasks of Part IV's models, and tune their temperature",
        {
            "quick": _QUICK,
            "book": _config(part_four.SMALL, 5, [60, 180], 2000, 200),
            "paper": _config(part_four.PAPER, 3, [60, 180], 8000, 1000),
        },
        part_four.job,
        _measure,
    ),
    TrainingExperiment(
        "shifted-without-norm",
        "Shift the inputs and noise of the same models, built without LayerNorm",
        {
            "quick": _without_norm(_QUICK),
            "book": _without_norm(_config(part_four.SMALL, 5, [180], 2000, 200)),
            "paper": _without_norm(_config(part_four.PAPER, 3, [180], 8000, 1000)),
        },
        part_four.job,
        _measure,
    ),
)
