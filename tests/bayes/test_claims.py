"""Each rule must be able to pass and to fail: doctor the stored result, and it says so."""

import dataclasses

import numpy as np
import pytest

from iclab.bayes import rates
from iclab.bayes.claims import RULES
from iclab.bayes.experiments import DISTANCES
from iclab.core import results
from iclab.core.errors import InputError

K = np.arange(1, 51)


def doctored(experiment, change):
    result = results.load(experiment)
    return dataclasses.replace(result, rows=[row | change(row) for row in result.rows])


def verdict(claim, change):
    (rule,) = (rule for rule in RULES if rule.claim == claim)
    return rule.judge(doctored(rule.experiment, change)).verdict


def gaps(law):
    def change(row):
        gap = law(row["width"], row["length"], row["prompts"])
        return {"gap": gap, "validation_gap": gap}

    return change


def the_bound(m, p, n):
    return 1 / m + 100 * m / (p * n)


def root_shift(row):
    return {"mean_shift_gap": [row["unshifted_gap"] + np.sqrt(DISTANCES)] * 2}


@pytest.mark.parametrize(
    ("claim", "change"),
    [
        ("B1", lambda row: {"ridge_residual": 0.05 * row["ridge_risk"]}),
        ("B1", lambda row: {"wrong_posterior_residual": 0.0}),
        ("B2", lambda row: {"bayes_order_effect": 0.01}),
        ("B2", lambda row: {"model_gap": 0.1}),
        ("B3", gaps(lambda m, p, n: m**-0.5 + m / (p * n))),
        ("B3", gaps(lambda m, p, n: 1 / m + n**-0.3)),
        ("B4", gaps(lambda m, p, n: the_bound(m, p, n) + 1)),
        ("B5", lambda row: {"doubt": 0.4 / K**2}),
        ("B5", lambda row: {"variance": 2 * np.array(row["family_variance"])}),
        ("B6", root_shift),
    ],
)
def test_contrary_evidence_is_judged_to_differ(claim, change):
    assert verdict(claim, change) == "differs"


@pytest.mark.parametrize("claim", ["B3", "B4"])
def test_a_sweep_that_follows_the_bound_passes(claim):
    assert verdict(claim, gaps(the_bound)) == "reproduced at smaller scale"


def test_the_best_width_is_chosen_on_validation_prompts():
    def change(row):
        return {"validation_gap": abs(row["width"] - row["length"]), "gap": 1 / row["width"]}

    chosen = rates.at_best_width(doctored("bayes-rates", change), "gap")
    assert (chosen == 1 / np.array([4, 16, 64])[:, None]).all()


def test_no_power_is_fitted_to_a_negative_number():
    with pytest.raises(InputError, match="positive"):
        rates.exponent([1, 2], np.array([1, -1]))
