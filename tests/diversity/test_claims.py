"""Each rule must be able to pass and to fail: doctor a stored result, and it says so."""

import dataclasses

import pytest

from iclab.core import claims, results
from iclab.diversity.claims import RULES
from iclab.diversity.long_experiments import FIFTY

HOLDS, DIFFERS, UNSURE = "reproduced at smaller scale", "differs", "inconclusive"
IN_PART = "reproduced in part"


def judged(claim, load=None):
    rules = [rule for rule in RULES if rule.claim == claim]
    (row,) = (row for row in claims.ledger(rules, load) if row.id == claim)
    return row


def rerun(change, seeds=3, **settings):
    """Loads a stored sweep as if it had these seeds and settings, and found what `change` says."""

    def load(name):
        result = results.load(name)
        config = result.config | {"grid": result.config["grid"] | {"seed": [*range(seeds)]}}
        if "settings" in config:
            config["settings"] = config["settings"] | settings
        first = [row for row in result.rows if row["seed"] == 0]
        rows = [row | {"seed": seed} for row in first for seed in range(seeds)]
        rows = [row | change(row) for row in rows]
        return dataclasses.replace(result, config=config, rows=rows, seeds=[*range(seeds)])

    return load


def general_from(base, floor=0.003, **settings):
    """A step down to the floor at an angle, or at one angle for each seed."""

    def change(row):
        first = settings.get(row.get("setting", "").replace("-", "_").replace(" ", ""), base)
        first = first[row["seed"]] if isinstance(first, list) else first
        error = floor if row["angle"] >= first else 0.9
        # The rule for these networks must not read their far band.
        band = "sphere" if row.get("setting") == "relu-joint-axis" else "far"
        return {"far": 0.9, band: error, f"{band}_null": 1, f"{band}_stderr": 1e-4}

    return change


def noise_raises_the_floor(row):
    """With noise the excess error lasts longer, but is soon small beside the floor."""
    if row["setting"] != "noise":
        return general_from(135)(row)
    far = 0.9 if row["angle"] < 120 else 0.2 if row["angle"] < 165 else 0.1
    return {"far": far, "far_null": 1}


def gradual(row):
    """It reaches 2% just before 120°, and never falls by more than half in 15°."""
    return {"far": 0.01 + 0.018 * 2 ** ((120 - row["angle"]) / 15) * (row["angle"] < 180)}


def phases(few_tasks, narrow_cap):
    def change(row):
        cap = few_tasks if row["pool"] == 4 else 0.003
        return {"cap": cap, "far": narrow_cap if row["angle"] < 120 else cap}

    return change


def short_prompts(specialised, general):
    return lambda row: (
        general_from(120)(row)
        | {"by_length": [specialised if row["angle"] < 120 else general] * 12}
        | {"least_squares": [0.5] * 12}
    )


CASES = [
    ("D1", general_from(120), HOLDS),
    ("D1", general_from(165), IN_PART),
    ("D1", gradual, IN_PART),
    ("D1", lambda row: {"far": 0.1 + (180 - row["angle"]) / 1000}, DIFFERS),
    ("D1", general_from(120, floor=0.8), UNSURE),
    ("D2", general_from(120, noise=135), HOLDS),
    ("D2", general_from(135, noise=135), UNSURE),
    ("D2", general_from(120, noise=[120, 135, 150]), UNSURE),
    ("D2", general_from(135, noise=120), DIFFERS),
    ("D2", noise_raises_the_floor, IN_PART),
    ("D3", short_prompts(0.2, 0.5), HOLDS),
    ("D3", short_prompts(0.6, 0.5), IN_PART),
    ("D3", short_prompts(0.2, 0.3), IN_PART),
    ("D3", short_prompts(0.6, 0.3), DIFFERS),
    ("D4", lambda row: {"far": row["bayes_far"] / 2}, HOLDS),
    ("D4", lambda row: {"far": row["bayes_far"] * 2}, DIFFERS),
    ("D5", phases(0.5, 0.5), HOLDS),
    ("D5", phases(0.003, 0.5), DIFFERS),
    ("D5", phases(0.5, 0.003), DIFFERS),
    ("D6", general_from(135), HOLDS),
    ("D6", general_from(120, **{"d=5": 165}), DIFFERS),
    ("D6", general_from(135, **{"d=5": [120, 135, 150]}), UNSURE),
    ("D6", general_from(60), UNSURE),
    ("D7", general_from(120, **{"d=5": 165}), HOLDS),
    ("D7", general_from(165, **{"3layers": 120}), DIFFERS),
    ("D8", general_from(135), HOLDS),
    ("D8", general_from(180), DIFFERS),
    ("D8", general_from(135, logistic=180), IN_PART),
    ("D8", general_from(135, relu_joint_axis=30), UNSURE),
    ("D9", lambda row: {"cap": 0.01, "radii": [0.02] * 6}, HOLDS),
    ("D9", lambda row: {"cap": 0.01, "radii": [0.04, *[0.02] * 5]}, DIFFERS),
]


@pytest.mark.parametrize(("claim", "change", "expected"), CASES)
def test_the_verdict_follows_the_evidence_of_three_seeds_and_of_no_fewer(claim, change, expected):
    assert judged(claim, rerun(change)).verdict == expected
    for seeds in (1, 2):
        assert judged(claim, rerun(change, seeds)).verdict == UNSURE


@pytest.mark.parametrize("angle", [120, 165])
def test_a_dimension_with_a_longer_prompt_decides_nothing(angle):
    change = general_from(120, **{"d=5": angle})
    row = judged("D6", rerun(change, **{"d = 5": {"dim": 5, "examples": 80}}))
    assert row.verdict == UNSURE
    assert "also changes the examples" in row.ours


def test_a_revised_rule_owns_to_hindsight_only_on_the_runs_that_came_before_it():
    def at_another_size(name):
        result = results.load(name)
        return dataclasses.replace(result, config=result.config | {"base": FIFTY})

    assert judged("D3").hindsight
    assert not judged("D3", at_another_size).hindsight
