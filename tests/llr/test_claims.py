"""Each rule must be able to pass and to fail: doctor the stored result, and it says so."""

import dataclasses

import pytest

from iclab.core import results
from iclab.llr.claims import PAPER_ABLATIONS, RULES, A, B


def verdict(claim, change):
    (rule,) = (rule for rule in RULES if rule.claim == claim)
    result = results.load(rule.experiment)
    rows = [row | change(row) for row in result.rows]
    return rule.judge(dataclasses.replace(result, rows=rows)).verdict


@pytest.mark.parametrize(
    ("claim", "task", "field", "value"),
    [
        ("L1", A, "model_accuracy", 0.76),
        ("L1", A, "oracle_accuracy", 0.87),
        ("L2", B, "model_accuracy", 0.81),
        ("L3", A, "model_pearson_with_oracle", 0.8),
        ("L3", B, "model_spearman_with_oracle", 0.9),
        ("L4", A, "shifted_model_accuracy", 0.78),
        ("L5", A, "dot_pearson_with_model", 0.9),
        ("L5", A, "gaussian_accuracy", 0.78),
    ],
)
def test_contrary_evidence_is_judged_to_differ(claim, task, field, value):
    assert verdict(claim, lambda row: {field: value} if row["task"] == task else {}) == "differs"


@pytest.mark.parametrize(
    ("lens", "share", "expected"),
    [(0.26, 0.9, "reproduced"), (0, 0.9, "differs"), (0.26, 0.1, "differs")],
)
def test_voting_needs_both_the_lens_and_the_patch(lens, share, expected):
    by_task = {A: (lens, share), B: (0, 0.1)}

    def change(row):
        early, carried = by_task[row["task"]]
        return {"lens": [0, 0, early, 0, 0.8], "route_share": [carried, 1 - carried]}

    assert verdict("L6", change) == expected


@pytest.mark.parametrize(("offset", "expected"), [(0, "reproduced"), (5, "differs")])
def test_every_ablation_must_be_near_the_papers(offset, expected):
    percent = PAPER_ABLATIONS | {"frozen QK": PAPER_ABLATIONS["frozen QK"] + offset}
    assert verdict("L7", lambda row: {"model_accuracy": percent[row["ablation"]] / 100}) == expected
