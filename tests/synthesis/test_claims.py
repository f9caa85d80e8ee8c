import dataclasses

import numpy as np
import pytest

from iclab.core import results
from iclab.core.estimates import Estimate
from iclab.synthesis.claims import RULES

STORED = results.load("shifted-transformers")


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.1, "reproduced at smaller scale"), (0.7, "differs")]
)
def test_the_rule_can_go_either_way(factor, verdict):
    rows = [row | {"ratio_tau": np.multiply(row["best_tau"], factor)} for row in STORED.rows]
    assert RULES[0].judge(dataclasses.replace(STORED, rows=rows)).verdict == verdict


def test_the_stored_terms_add_up_under_every_shift():
    risk, gap, variance = map(STORED.values, ("risk", "untuned_gap", "variance"))
    assert Estimate.of(risk - gap - variance).agrees_with(0)
