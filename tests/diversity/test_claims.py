"""Each rule must be able to pass and to fail: doctor the stored result, and it says so."""

import dataclasses

import pytest

from iclab.core import results
from iclab.diversity.claims import RULES

HOLDS, DIFFERS, UNSURE = "reproduced at smaller scale", "differs", "inconclusive"


def verdict(claim, change):
    (rule,) = (rule for rule in RULES if rule.claim == claim)
    result = results.load(rule.experiment)
    rows = [row | change(row) for row in result.rows]
    return rule.judge(dataclasses.replace(result, rows=rows)).verdict


def general_from(base, floor=0.003, **settings):
    def change(row):
        first = settings.get(row.get("setting", "").replace("-", "_").replace(" ", ""), base)
        return {"far": floor if row["angle"] >= first else 0.9, "far_null": 1, "far_stderr": 1e-4}

    return change


def phases(few_tasks, narrow_cap):
    def change(row):
        cap = few_tasks if row["pool"] == 4 else 0.003
        far = narrow_cap if row["angle"] < 120 else cap
        return {"cap": cap, "far": far, "cap_stderr": 1e-4, "far_stderr": 1e-4}

    return change


def short_prompts(narrow, wide):
    return lambda row: {
        "by_length": [narrow if row["angle"] < 120 else wide] * 12,
        "least_squares": [0.5] * 12,
    }


@pytest.mark.parametrize(
    ("claim", "change", "expected"),
    [
        ("D1", general_from(120), HOLDS),
        ("D1", general_from(165), DIFFERS),
        ("D1", lambda row: {"far": 0.1 + (180 - row["angle"]) / 3500}, DIFFERS),
        ("D1", general_from(120, floor=0.8), UNSURE),
        ("D2", general_from(120, noise=135), HOLDS),
        ("D2", general_from(135, noise=135), UNSURE),
        ("D2", general_from(135, noise=120), DIFFERS),
        ("D3", short_prompts(0.2, 0.5), HOLDS),
        ("D3", short_prompts(0.6, 0.5), DIFFERS),
        ("D3", short_prompts(0.2, 0.3), DIFFERS),
        ("D4", lambda row: {"far": row["bayes_far"] / 2}, HOLDS),
        ("D4", lambda row: {"far": row["bayes_far"] * 2}, DIFFERS),
        ("D5", phases(0.5, 0.5), HOLDS),
        ("D5", phases(0.003, 0.5), DIFFERS),
        ("D5", phases(0.5, 0.003), DIFFERS),
        ("D6", general_from(135), HOLDS),
        ("D6", general_from(120, **{"d=5": 165}), DIFFERS),
        ("D7", general_from(120, **{"d=5": 165}), HOLDS),
        ("D7", general_from(165, **{"3layers": 120}), DIFFERS),
        ("D8", general_from(135), HOLDS),
        ("D8", general_from(135, logistic=180), DIFFERS),
        ("D8", general_from(135, relu_joint=60), UNSURE),
        ("D9", lambda row: {"cap": 0.01, "radii": [0.02] * 6}, HOLDS),
        ("D9", lambda row: {"cap": 0.01, "radii": [0.04, *[0.02] * 5]}, DIFFERS),
    ],
)
def test_the_verdict_follows_the_evidence(claim, change, expected):
    assert verdict(claim, change) == expected
