"""Each rule must be able to pass and to fail: doctor the stored result, and it says so."""

import dataclasses

import pytest

from iclab.core import claims, results
from iclab.llr.claims import PAPER_ABLATIONS, RULES, A, B


def verdict(claim, change, clause=0):
    rule = [rule for rule in RULES if rule.claim == claim][clause]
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


def probes(early, late):
    return {"probes": [[0] * 5, [0] * 5, [0, 0, early, 0, late]]}


AS_CLAIMED = {
    A: {"lens": [0, 0, 0.26, 0, 0.8], "route_correlation": [0.9, -0.9]} | probes(0.8, 0.9),
    B: {"route_share": [0.1, 0.9]} | probes(0.0, 0.9),
}


@pytest.mark.parametrize(
    ("clause", "task", "contrary"),
    [
        (0, A, {"lens": [0, 0, 0, 0, 0.8]}),
        (0, A, {"ov_scores": [[0.1] * 4, [0.9] * 4]}),
        (1, A, probes(0.1, 0.9)),
        (1, A, {"route_correlation": [0.0, 0.0]}),
        (2, B, probes(0.8, 0.9)),
        (2, B, probes(0.0, 0.1)),
        (2, B, {"route_share": [0.9, 0.1]}),
    ],
)
def test_each_clause_about_the_mechanism_can_fail_alone(clause, task, contrary):
    def change(row):
        return AS_CLAIMED[row["task"]] | (contrary if row["task"] == task else {})

    expected = ["differs" if index == clause else "reproduced" for index in range(3)]
    assert [verdict("L6", change, index) for index in range(3)] == expected


def test_three_seeds_are_judged_by_students_interval():
    # The margin is 3.5 standard errors, which two degrees of freedom leave undecided.
    def change(row):
        return {"model_pearson_with_oracle": 0.84 + 0.005 * row["seed"] - 0.005}

    assert verdict("L3", change) == "inconclusive"


@pytest.mark.parametrize(
    ("seeds", "moved", "expected"),
    [
        (3, [], "reproduced"),
        (3, ["frozen QK"], "reproduced in part"),
        (3, ["label noise 0.2"], "reproduced in part"),
        (3, ["interleaved", "label noise 0.1"], "differs"),
        (1, [], "inconclusive"),
    ],
)
def test_every_ablation_must_be_near_the_papers_over_three_seeds(seeds, moved, expected):
    percent = PAPER_ABLATIONS | {name: PAPER_ABLATIONS[name] + 5 for name in moved}
    stored = results.load("llr-ablations")
    rows = [
        row | {"model_accuracy": (percent[row["ablation"]] + row["seed"] / 10) / 100}
        for row in stored.rows
        if row["seed"] < seeds
    ]
    config = stored.config | {"grid": stored.config["grid"] | {"seed": [*range(seeds)]}}
    doctored = dataclasses.replace(stored, rows=rows, config=config, seeds=[*range(seeds)])
    ledger = claims.ledger([rule for rule in RULES if rule.claim == "L7"], lambda _: doctored)
    assert [row.verdict for row in ledger if row.id == "L7"] == [expected]
