import jax
import numpy as np
import pytest
from scipy import special, stats

from iclab import lab
from iclab.core.errors import InputError

KEY = jax.random.key(0)
SHIFTED, VARIANCE = lab.ShiftedMeanClasses(2, shift_std=1.5), lab.VarianceClasses(2, 0.7, 2.0)


def shifted_mean_evidence(xs, ys):
    """A grid of directions for μ, with k left inside the points' joint covariance."""
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    residuals = xs.T - directions[:, :, None] * (2 * ys - 1)
    precision = np.linalg.inv(np.eye(len(ys)) + 1.5**2)
    return special.logsumexp(-np.sum(residuals @ precision * residuals, axis=(1, 2)) / 2)


def variance_evidence(xs, ys):
    edges = np.linspace(0.7, 2.0, 2001)[:, None]
    stds = (edges[1:] + edges[:-1]) / 2
    by_class = (stats.norm.logpdf(xs[ys == y].ravel(), scale=stds).sum(1) for y in (0, 1))
    return sum(map(special.logsumexp, by_class))


@pytest.mark.parametrize(
    ("prior", "evidence"), [(SHIFTED, shifted_mean_evidence), (VARIANCE, variance_evidence)]
)
def test_the_posterior_is_bayes_rule_on_a_grid_at_every_k(prior, evidence):
    xs, ys = jax.device_get(prior.sample(KEY, count=2, points=6))
    found = prior.posterior(xs, ys)
    for row, k in np.ndindex(ys.shape):
        logs = [evidence(np.float64(xs[row, : k + 1]), np.append(ys[row, :k], y)) for y in (0, 1)]
        np.testing.assert_allclose(found[row, k], special.log_softmax(logs), atol=1e-5)
    np.testing.assert_allclose(prior.posterior(xs[0, :1], ys[0, :1]), np.log([[0.5, 0.5]]))


@pytest.mark.parametrize("prior", [SHIFTED, VARIANCE])
def test_a_learners_loss_is_its_gap_plus_the_entropy(prior):
    learners = {"kernel": lab.kernel_smoother(classes=2), "bayes": lab.bayes_predictor(prior)}
    report = lab.evaluate(KEY, prior, learners, count=4000, points=6)
    assert report.residual["kernel"].agrees_with(0)
    assert report.risk["bayes"].at(slice(1, None)).agrees_with(report.variance.at(slice(1, None)))
    assert report.average.gap["kernel"].z_score(0) > 10


def test_a_mixture_whose_inputs_tell_its_priors_apart_claims_no_posterior():
    either = lab.Mixture([SHIFTED, VARIANCE])
    assert either.posterior(*either.sample(KEY, count=8, points=4)) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.ShiftedMeanClasses(2, -1), "shift_std must not be negative"),
        (lambda: lab.VarianceClasses(2, low=4), "0 < low < high"),
        (lambda: VARIANCE.sample_with_classes(KEY, count=2, points=2, probability=2), "0 and 1"),
        (lambda: SHIFTED.posterior(np.zeros((1, 2, 3)), [[0, 1]]), "dimension 2"),
        (lambda: SHIFTED.posterior(np.zeros((1, 2, 2)), [[-1, 1]]), "between 0 and 1"),
        (lambda: lab.Pool(KEY, SHIFTED, 4), "a pool needs"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
