"""T11's rules must be able to pass and to fail: doctor the stored result, and they say so."""

import dataclasses

import pytest

from iclab.core import results
from iclab.llm import claims
from iclab.llm.subjects import SMOL

# Over 12 draws, a luck of ± 0.01 has this standard error.
STDERR = 0.01 / 11**0.5
RANDOM, NEAREST = claims.RULES


def doctored(rule, gain, luck_of_the_coldest=0.01):
    """SmolLM2-135M has this gain at τ = 1.1, and any other model 0.1. Elsewhere all lose 0.2."""
    result = results.load(rule.experiment)

    def changed(row):
        sign, best = (-1) ** row["seed"], gain if row["model"] == SMOL else 0.1
        by_tau = {0.9: 0.3 + luck_of_the_coldest * sign, 1.0: 0.5, 1.1: 0.5 + best + 0.01 * sign}
        shares = [by_tau.get(tau, 0.3 + 0.01 * sign) for tau in result.config["temperatures"]]
        return row | {"exact_match": shares, "clean_exact_match": 0.57 + 0.01 * sign}

    return dataclasses.replace(result, rows=[*map(changed, result.rows)])


@pytest.mark.parametrize(
    ("rule", "gain", "expected"),
    [
        (RANDOM, 0.1, "reproduced at smaller scale"),
        (RANDOM, 0.0, "differs"),
        # With 11 degrees of freedom, one gain needs 2.20 standard errors, the best of two 2.59,
        # and the best of five 3.11.
        (RANDOM, 0.02 + 3.0 * STDERR, "inconclusive"),
        (RANDOM, 0.02 + 3.2 * STDERR, "reproduced at smaller scale"),
        (RANDOM, 0.02 - 2.1 * STDERR, "inconclusive"),
        (RANDOM, 0.02 - 2.3 * STDERR, "differs"),
        (NEAREST, 0.02 + 2.5 * STDERR, "inconclusive"),
        (NEAREST, 0.02 + 2.7 * STDERR, "reproduced at smaller scale"),
        (NEAREST, 0.0, "differs"),
    ],
)
def test_each_model_must_gain_two_points_at_some_other_temperature(rule, gain, expected):
    assert rule.judge(doctored(rule, gain)).verdict == expected


def test_a_temperature_that_might_gain_prevents_a_refutation():
    assert RANDOM.judge(doctored(RANDOM, -0.1, luck_of_the_coldest=0.4)).verdict == "inconclusive"


def test_the_effect_of_noise_is_measured_at_the_trained_temperature():
    effect = claims.noise_effect(doctored(RANDOM, 0.1), SMOL, "exact_match")
    assert tuple(effect) == pytest.approx((-0.07, STDERR))
