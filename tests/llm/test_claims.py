"""T11's rule must be able to pass and to fail: doctor the stored result, and it says so."""

import dataclasses

import pytest

from iclab.core import results
from iclab.llm.claims import RULES
from iclab.llm.subjects import GPT2, SMOL


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ({GPT2: 0.1, SMOL: 0.1}, "reproduced at smaller scale"),
        ({GPT2: 0.1, SMOL: 0.0}, "inconclusive"),
        ({GPT2: 0.1, SMOL: -0.1}, "differs"),
    ],
)
def test_each_model_must_gain_at_some_other_temperature(gains, expected):
    def doctored(row):
        luck = 0.01 * (-1) ** row["seed"]
        return row | {"exact_match": [0, 0, 0.5, 0.5 + gains[row["model"]] + luck, 0]}

    result = results.load("sciq-panels")
    result = dataclasses.replace(result, rows=[*map(doctored, result.rows)])
    assert RULES[0].judge(result).verdict == expected
