import dataclasses

import numpy as np
import pytest

from iclab import contextual
from iclab.contextual import claims
from iclab.core import results

RULES = {rule.claim: rule for rule in claims.RULES}


def verdict(claim, change, scale="book"):
    """The verdict on the stored runs, once `change(row)` has replaced some fields of each."""
    stored = results.load("ptb-heads")
    rows = [row | change(row) for row in stored.rows]
    return RULES[claim].judge(dataclasses.replace(stored, rows=rows, scale=scale)).verdict


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ((0.1, 0.1), "reproduced at smaller scale"),
        ((-0.1, -0.1), "differs"),
        ((0.3, 0), "inconclusive"),
    ],
)
def test_c3_needs_the_gain_in_both_seeds(saved, expected):
    def change(row):
        gain = saved[row["seed"]] * row["variant"].startswith("contextual")
        return {
            "sentence_nll": np.array(row["sentence_nll"]) - gain * np.array(row["sentence_tokens"])
        }

    assert verdict("C3", change) == expected


def test_variants_are_chosen_on_validation_text():
    stored = results.load("ptb-heads")
    rows = [row | {"valid": 1 / row["test"]} for row in stored.rows]
    constants = claims.of_kind(stored, "constant")
    assert claims.best(dataclasses.replace(stored, rows=rows), constants) == "constant 2"
    assert claims.best(stored, constants) != "constant 2"


@pytest.mark.parametrize(
    ("sign", "expected"), [(1, "reproduced at smaller scale"), (-1, "differs")]
)
def test_c4_and_c5_follow_the_direction_of_the_trends(sign, expected):
    falls, words = [-0.2 * sign, 0.01], [[0.2 * sign, -0.2 * sign], [0.01, 0.01]]
    trends = {"word_trend": words, "felt_trend": falls, "added_entropy_trend": falls}
    assert verdict("C4", lambda _: trends) == verdict("C5", lambda _: trends) == expected


@pytest.mark.parametrize(("perplexity", "expected"), [(55.5, "reproduced"), (58.0, "differs")])
def test_c1_compares_a_paper_scale_run_with_the_papers_figure(perplexity, expected):
    assert verdict("C1", lambda row: {"test": perplexity + row["seed"] / 10}, "paper") == expected


@pytest.mark.download("ptb")
def test_the_shipped_model_gives_the_stored_perplexity():
    stored = results.load("ptb-heads").values("test", variant="contextual")[0]
    live = contextual.perplexity(contextual.load(), contextual.penn_treebank().test)
    assert live == pytest.approx(stored, rel=1e-5)
