import jax
import numpy as np
import pytest
from scipy import special, stats

from iclab import lab, llr
from iclab.core.errors import InputError

RNG = np.random.default_rng(0)
XS, YS, QUERY = RNG.normal(size=(7, 3)), np.array([0, 1, 1, 0, 1, 1, 0]), RNG.normal(size=3)


def test_plug_in_rules_are_ratios_of_fitted_densities():
    ones, zeros = XS[YS == 1], XS[YS == 0]
    by_mean = [stats.norm.logpdf(QUERY, points.mean(0)).sum() for points in (zeros, ones)]
    by_std = [stats.norm.logpdf(QUERY, *stats.norm.fit(p, floc=0)).sum() for p in (zeros, ones)]
    assert llr.mean_plug_in_logit(XS, YS, QUERY) == pytest.approx(np.diff(by_mean)[0])
    assert llr.variance_plug_in_logit(XS, YS, QUERY) == pytest.approx(np.diff(by_std)[0])


def test_nadaraya_watson_is_a_weighted_mean_of_labels():
    kernels = {"gaussian": stats.norm.pdf(XS, QUERY, 2).prod(1), "dot": np.exp(XS @ QUERY / 4)}
    for kernel, weights in kernels.items():
        found = special.expit(llr.nadaraya_watson_logit(XS, YS, QUERY, 2, kernel))
        assert found == pytest.approx(np.average(YS, weights=weights))
        assert np.isfinite(llr.nadaraya_watson_logit(XS + 1000, YS, QUERY + 1000, 0.1, kernel))
    with pytest.raises(InputError, match="'gaussian' or 'dot'"):
        llr.nadaraya_watson_logit(XS, YS, QUERY, kernel="box")


@pytest.mark.parametrize(
    "rule", [llr.mean_plug_in_logit, llr.variance_plug_in_logit, llr.nadaraya_watson_logit]
)
def test_a_batch_gives_each_episodes_logit_and_an_absent_class_gives_zero(rule):
    found = rule([XS, XS], [YS, np.ones(7)], [QUERY, QUERY])
    np.testing.assert_allclose(found, [rule(XS, YS, QUERY), 0])


@pytest.mark.parametrize(
    "rule",
    [
        llr.mean_plug_in_logit,
        llr.variance_plug_in_logit,
        llr.nadaraya_watson_logit,
        llr.shifted_mean_bayes_logit,
        llr.variance_bayes_logit,
    ],
)
def test_as_a_learner_a_rule_sees_the_k_examples_before_each_point(rule):
    found = special.logit(np.exp(llr.as_learner(rule)(XS[None], YS[None])[0, :, 1]))
    np.testing.assert_allclose(found, [rule(XS[:k], YS[:k], XS[k]) for k in range(7)], atol=1e-9)


def test_a_classifier_is_evaluated_in_the_lab_and_a_rule_for_one_episode_is_refused(key):
    model = llr.Classifier(key, 3, 1, layers=1, width=4, heads=1, hidden=4, positions=False)
    learner = llr.as_learner(jax.jit(jax.vmap(model)))
    report = lab.evaluate(key, lab.VarianceClasses(3), {"model": learner}, count=200, points=2)
    assert report.residual["model"].agrees_with(0)
    with pytest.raises(InputError, match="a logit for each episode"):
        llr.as_learner(lambda xs, ys, query: ys.sum())(XS[None], YS[None])
