import numpy as np
import pytest

from iclab.core import claims, results
from iclab.core.estimates import Estimate


@pytest.mark.parametrize(
    ("z_scores", "at_paper_scale", "verdict"),
    [
        ([4, 9], True, "reproduced"),
        ([4, 9], False, "reproduced at smaller scale"),
        ([2, 9], True, "inconclusive"),
        ([-2, 9], True, "inconclusive"),
        ([np.nan, 9], True, "inconclusive"),
        ([-4, 2], True, "differs"),
    ],
)
def test_verdicts_follow_from_the_margins(z_scores, at_paper_scale, verdict):
    margins = [Estimate(1.0, 0.0), Estimate(np.array(z_scores) / 2, 0.5)]
    assert claims.Finding("", "", margins, at_paper_scale).verdict == verdict


def test_every_claim_is_listed_and_pending_until_it_has_a_rule():
    rows = claims.ledger([])
    counts = {"T": 11, "B": 6, "L": 7, "D": 9, "C": 5}
    assert [row.id for row in rows] == [f"{p}{i + 1}" for p, n in counts.items() for i in range(n)]
    assert {row.verdict for row in rows} == {"pending"}


@pytest.mark.parametrize(("scale", "verdict"), [("book", "not run"), ("paper", "reproduced")])
def test_a_rule_that_needs_hardware_is_judged_at_paper_scale_alone(scale, verdict):
    finding = claims.Finding("ours", "", [Estimate(1.0, 0.1)], True)
    rule = claims.Rule("T1", "unshipped", "chapter", lambda _: finding, needs="a GPU")
    result = results.Result("unshipped", scale, {}, [0], {}, "", 0.0, [])
    assert claims.ledger([rule], lambda _: result)[0].verdict == verdict
    row = claims.ledger([rule])[0]
    assert (row.verdict, row.ours, row.scale) == ("not run", "", "needs a GPU")
    assert row.command == "iclab reproduce unshipped --scale paper"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("margin", "verdict"), [(-1, "differs"), (0, "inconclusive"), (1, "reproduced")]
)
def test_a_claim_with_two_rules_gets_the_worse_verdict(order, margin, verdict):
    def rule(name, margin):
        finding = claims.Finding(f"found {name}", "", [Estimate(margin, 0.1)], True)
        return claims.Rule("T1", name, name, lambda _: finding)

    def load(name):
        return results.Result(name, "book", {}, [0], {}, "", 0.0, [])

    row = claims.ledger([rule("one", 1), rule("two", margin)][::order], load)[0]
    assert row.verdict == verdict
    for name in ("one", "two"):
        assert f"found {name}" in row.ours
        assert f"iclab reproduce {name} " in row.command
