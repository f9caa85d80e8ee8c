import numpy as np
import pytest
from scipy import special, stats

from iclab import llr
from iclab.core.errors import InputError

RNG = np.random.default_rng(0)
LOGITS = np.round(RNG.normal(size=5000), 1)
LABELS = RNG.random(5000) < special.expit(LOGITS)


def test_the_roc_curve_counts_each_threshold_and_its_area_is_mann_and_whitneys():
    curve, ones, zeros = llr.roc(LOGITS, LABELS), LOGITS[LABELS], LOGITS[~LABELS]
    thresholds = [np.inf, *np.unique(LOGITS)[::-1]]
    np.testing.assert_allclose(curve.size, [(zeros >= t).mean() for t in thresholds])
    np.testing.assert_allclose(curve.power, [(ones >= t).mean() for t in thresholds])
    pairs = len(ones) * len(zeros)
    assert curve.area == pytest.approx(stats.mannwhitneyu(ones, zeros).statistic / pairs)


def test_log_loss_is_minus_the_log_probability():
    expected = -stats.bernoulli.logpmf(LABELS, special.expit(LOGITS))
    np.testing.assert_allclose(llr.log_loss(LOGITS, LABELS), expected)


def test_calibration_tells_true_forecasts_from_overconfident_ones():
    for factor, calibrated in ((1, True), (2, False)):
        forecasts, frequencies = llr.calibration(factor * LOGITS, LABELS)
        assert frequencies.agrees_with(forecasts) == calibrated


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        ([1.0, 2.0], [1], "each logit needs one label"),
        ([1.0, 2.0], [1, -1], r"labels begin \[1, -1\]"),
        ([[1.0, 2.0]], [1, 0], "one rule's logits"),
        ([1.0, np.nan], [1, 0], "NaN"),
        ([1.0, 2.0], [1, 1], "both classes"),
    ],
)
def test_bad_arguments_are_named(logits, labels, message):
    with pytest.raises(InputError, match=message):
        llr.roc(logits, labels)
