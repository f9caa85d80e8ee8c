import dataclasses

import numpy as np
import pytest

from iclab import contextual
from iclab.contextual import claims
from iclab.core import results
from iclab.core.claims import ledger

HOLDS = "reproduced at smaller scale"


def judged(claim, change, scale="book", seeds=3, experiment="ptb-dropout"):
    """A claim's row, on copies of the first seed's runs whose fields `change(row)` replaces."""
    stored = results.load(experiment)
    first = [row for row in stored.rows if row["seed"] == 0]
    copies = [row | {"seed": seed} for row in first for seed in range(seeds)]
    doctored = dataclasses.replace(
        stored, rows=[row | change(row) for row in copies], seeds=list(range(seeds)), scale=scale
    )
    rules = [rule for rule in claims.RULES if rule.claim == claim]
    return next(row for row in ledger(rules, lambda _: doctored) if row.id == claim)


def saving(kind, by_seed):
    """A change that takes so many nats a token off the loss of each variant of one kind."""

    def change(row):
        saved = by_seed[row["seed"]] * row["variant"].startswith(kind)
        tokens = np.array(row["sentence_tokens"])
        return {"sentence_nll": np.array(row["sentence_nll"]) - saved * tokens}

    return change


@pytest.mark.parametrize(
    ("kind", "by_seed", "expected"),
    [
        ("contextual", (0.1, 0.1, 0.1), HOLDS),
        ("contextual", (-0.1, -0.1, -0.1), "differs"),
        ("contextual", (0.3, 0, 0), "inconclusive"),
        # Four standard errors above zero, where Student's interval asks for 4.3.
        ("contextual", (0.5, 0.5, 1.0), "inconclusive"),
    ],
)
def test_c3_needs_a_gain_over_each_control_across_seeds(kind, by_seed, expected):
    assert judged("C3", saving(kind, by_seed)).verdict == expected


@pytest.mark.parametrize(("better", "worse"), [("constant", "schedule"), ("schedule", "constant")])
def test_c3_holds_in_part_if_the_head_beats_only_one_control(better, worse):
    def change(row):
        saved = {better: 0.1, "contextual": 0, worse: -0.1}[row["variant"]]
        return saving(row["variant"], [saved] * 3)(row)

    assert judged("C3", change).verdict == "reproduced in part"


def test_two_seeds_support_no_verdict():
    assert judged("C3", saving("contextual", (0.1, 0.1)), seeds=2).verdict == "inconclusive"


def test_the_rivals_start_from_a_best_level_that_is_inside_its_grid():
    searched, rivals = results.load("ptb-levels"), results.load("ptb-dropout")
    levels = {name: level for name, (_, level) in searched.config["variants"].items()}
    chosen = levels[claims.best(searched, levels)]
    assert min(levels.values()) < chosen < max(levels.values())
    assert {level for _, level in rivals.config["variants"].values()} == {chosen}
    assert rivals.config["recipe"] == searched.config["recipe"]


def test_without_the_added_variant_the_contextual_head_loses_to_the_best_constant():
    stored = results.load("ptb-heads")
    for variant in ("contextual", "contextual from 1"):
        assert claims.gain(stored, variant, "constant 0.5").z_score(0) < -4


def test_variants_are_chosen_on_validation_text():
    stored = results.load("ptb-heads")
    rows = [row | {"valid": 1 / row["test"]} for row in stored.rows]
    constants = ["constant 0.5", "baseline", "constant 2"]
    assert claims.best(dataclasses.replace(stored, rows=rows), constants) == "constant 2"
    assert claims.best(stored, constants) != "constant 2"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ((0.15, -0.15), HOLDS),
        ((-0.05, -0.3), HOLDS),
        ((0.06, -0.06), HOLDS),
        ((0.04, -0.04), "differs"),
        ((-0.25, -0.275), "differs"),
    ],
)
def test_c4_needs_words_that_move_differently_in_any_direction(changes, expected):
    # The changes are shares of the head's range, which equals its level.
    _, level = results.load("ptb-dropout").config["variants"]["contextual"]
    trends = level * np.array([changes, [0.001, 0.001]])
    assert judged("C4", lambda _: {"word_trend": trends}).verdict == expected


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ((0.010, 0.011, 0.012), HOLDS),
        ((0.030, 0.031, 0.032), "differs"),
        ((0.010, 0.020, 0.025), "inconclusive"),
    ],
)
def test_c5_needs_better_calibration_than_the_constant(errors, expected):
    def change(row):
        is_method = row["variant"] == "contextual"
        return {"calibration_error": errors[row["seed"]] if is_method else 0.02}

    assert judged("C5", change).verdict == expected


@pytest.mark.parametrize(
    ("claim", "perplexity", "expected"),
    [
        ("C1", 55.5, "reproduced"),
        ("C1", 58.0, "differs"),
        ("C2", 63.0, "reproduced"),
        ("C2", 66.0, "differs"),
    ],
)
def test_c1_and_c2_compare_a_paper_scale_run_with_the_papers_figure(claim, perplexity, expected):
    def change(row):
        return {"test": perplexity + row["seed"] / 10}

    assert judged(claim, change, "paper", experiment="ptb-heads").verdict == expected


@pytest.mark.download("ptb")
def test_the_shipped_model_gives_the_stored_perplexity():
    stored = results.load("ptb-heads").values("test", variant="contextual")[0]
    live = contextual.perplexity(contextual.load(), contextual.penn_treebank().test)
    assert live == pytest.approx(stored, rel=1e-5)
