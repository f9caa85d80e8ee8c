"""The posterior against whole Gaussian likelihoods and enumeration, which share no code with it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from iclab import lab
from iclab.core.errors import InputError

KEY = jax.random.key(0)
NOISE, MEAN, COV = 0.5, np.array([0.5, -1.0]), np.array([[2.0, 0.6], [0.6, 1.0]])
LINE = lab.GaussianFamily(lambda x: jnp.append(x, 1.0), COV, MEAN)
PAIR = lab.FiniteFamily(lambda x: jnp.array([x[0] ** 2, 1.0]), [3, 1])
PRIOR = lab.FamilyMixture([LINE, PAIR], NOISE, weights=[2, 3])


def within_line(x, ys, k):
    """The mean and variance of f(x[k]) given k labels, and their log-evidence."""
    design = np.column_stack([x, np.ones(len(x))])
    mean, kernel = design @ MEAN, design @ COV @ design.T
    seen = kernel[:k, :k] + NOISE**2 * np.eye(k)
    gain = np.linalg.solve(seen, kernel[:k, k])
    evidence = stats.multivariate_normal.logpdf(ys[:k], mean[:k], seen) if k else 0.0
    return mean[k] + gain @ (ys[:k] - mean[:k]), kernel[k, k] - gain @ kernel[:k, k], evidence


def within_pair(x, ys, k):
    values = np.array([x**2, np.ones(len(x))])
    joint = np.log([0.75, 0.25]) + stats.norm.logpdf(ys[:k], values[:, :k], NOISE).sum(axis=1)
    weights = special.softmax(joint)
    mean = weights @ values[:, k]
    return mean, weights @ (values[:, k] - mean) ** 2, special.logsumexp(joint)


@pytest.mark.parametrize("points", [1, 6])
def test_the_posterior_is_bayes_rule_from_no_example_on(points):
    xs, ys = (np.asarray(part, float) for part in PRIOR.sample(KEY, count=3, points=points))
    found, within = jax.device_get((PRIOR.posterior(xs, ys), PRIOR.within_families(xs, ys)))
    probabilities = np.asarray(PRIOR.family_probabilities(xs, ys))
    for row in range(3):
        x = np.append(xs[row], 0.0)
        table = [[f(x, ys[row], k) for f in (within_line, within_pair)] for k in range(points + 1)]
        means, variances, evidence = np.moveaxis(table, -1, 0)
        weights = special.softmax(np.log([0.4, 0.6]) + evidence[:-1], axis=1)
        means, variances, densities = means[:-1], variances[:-1], np.diff(evidence, axis=0)
        mean = (weights * means).sum(axis=1)
        for value, expected in [
            (probabilities, weights),
            (found.mean, mean),
            (found.variance, (weights * (variances + means**2)).sum(axis=1) - mean**2),
            (found.noise_variance, NOISE**2),
            (found.log_density, np.log((weights * np.exp(densities)).sum(axis=1))),
            (within.mean, means),
            (within.variance, variances),
            (within.log_density, densities),
        ]:
            np.testing.assert_allclose(value[row], expected, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-4, 1e6])
def test_the_first_entry_is_the_prior_at_any_scale(scale):
    constants = lab.GaussianFamily(jnp.ones_like, [[scale**2]], [scale])
    found = lab.FamilyMixture([constants], 1e-3).posterior([[0.0]], [7.0])
    np.testing.assert_allclose([found.mean[0], found.variance[0]], [scale, scale**2], rtol=1e-5)


def test_the_identity_holds_under_a_shift_and_fails_with_a_wrong_posterior():
    def residual(prior, **options):
        learners = {"ridge": lab.ridge(1.0), "Bayes": lab.bayes_predictor(PRIOR)}
        return lab.evaluate(KEY, prior, learners, count=1300, points=6, **options).residual["ridge"]

    assert residual(PRIOR, clean=True).agrees_with(0)
    assert residual(lab.Shifted(PRIOR, input_shift=1.0)).agrees_with(0)
    assert not residual(PRIOR, believed=PRIOR.replace(noise_std=1.0)).agrees_with(0)


def test_a_shift_keeps_each_prompts_task_and_noise():
    moved = PRIOR.replace(inputs=lab.UniformInputs(centre=1.0, radius=2.0))
    expected = moved.sample(KEY, count=3, points=6)
    found = PRIOR.sample_labels(KEY, 1 + 2 * PRIOR.sample_inputs(KEY, 3, 6))
    np.testing.assert_allclose(found.ys, expected.ys, atol=1e-5)
    np.testing.assert_allclose(found.clean, expected.clean, atol=1e-5)


def test_a_mixture_of_single_families_has_the_same_posterior():
    mixed = lab.Mixture([lab.FamilyMixture([family], NOISE) for family in (LINE, PAIR)], [2, 3])
    prompts = PRIOR.sample(KEY, count=3, points=6)
    np.testing.assert_allclose(mixed.posterior(*prompts), PRIOR.posterior(*prompts), atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PRIOR.sample(KEY, count=2, points=0), "points"),
        (lambda: PRIOR.posterior(np.ones((3, 1)), np.ones(2)), "ys must have shape"),
        (lambda: PRIOR.posterior([[0, 1]], [[1, 0]]), "not tokens"),
        (lambda: PRIOR.sample_labels(KEY, np.ones((3, 1))), r"\(count, points, dim\)"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
