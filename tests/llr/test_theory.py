import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats

from iclab import llr
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.llr import theory

BAYES = {llr.shifted_mean_bayes_logit: llr.ShiftedMean, llr.variance_bayes_logit: llr.Variance}


def episodes_of(task, count, prior=0.5):
    return jax.device_get(task.sample(jax.random.key(0), count, prior))


def brute_force_shifted_mean(xs, ys, query, shift_std, directions):
    """Average over `directions` for μ, with k left inside the points' joint covariance."""
    points = np.vstack([xs, query]).astype(float)
    law = stats.multivariate_normal(cov=np.eye(len(points)) + shift_std**2)

    def log_evidence(label):
        signs = 2 * np.append(ys, label) - 1
        residuals = points.T - directions[:, :, None] * signs
        return special.logsumexp(law.logpdf(residuals).reshape(len(directions), -1).sum(1))

    return log_evidence(1) - log_evidence(0)


def sphere(dim, count):
    """Directions spread evenly: both in one dimension, a grid on the circle, else Sobol points."""
    if dim <= 2:
        angles = np.linspace(0, 2 * np.pi, 2 if dim == 1 else 720, endpoint=False)
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :dim]
    normal = stats.qmc.MultivariateNormalQMC(np.zeros(dim), rng=0).random(count)
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("dim", "examples", "shift_std", "prior", "tolerance"),
    [
        (1, 5, 3.0, 0.5, 1e-8),
        (2, 32, 3.0, 0.5, 1e-8),
        (2, 32, 0.0, 0.5, 1e-8),
        (2, 32, 100.0, 0.5, 1e-6),
        (2, 32, 3.0, 1.0, 1e-8),
        (16, 4, 3.0, 0.5, 0.02),
    ],
)
def test_task_a_equals_brute_force(dim, examples, shift_std, prior, tolerance):
    task = llr.ShiftedMean(dim=dim, examples=examples, shift_std=shift_std)
    episodes, directions = episodes_of(task, 3, prior), sphere(dim, 2**16)
    for seen in zip(*episodes[:3], strict=True):
        expected = brute_force_shifted_mean(*seen, shift_std, directions)
        assert abs(llr.shifted_mean_bayes_logit(*seen, shift_std) - expected) < tolerance


def test_task_a_equals_brute_force_at_the_papers_size():
    """Importance sampling for μ, from a von Mises–Fisher law around the sample means."""
    for xs, ys, query in zip(*episodes_of(llr.ShiftedMean(), 2)[:3], strict=True):
        guess = xs[ys == 1].mean(0, float) - xs[ys == 0].mean(0, float)
        proposal = stats.vonmises_fisher(guess / np.linalg.norm(guess), 30, seed=0)
        directions, points = proposal.rvs(100_000), np.vstack([xs, query]).astype(float)
        precision = np.linalg.inv(np.eye(33) + 9)
        evidence = []
        for label in (0, 1):
            signs = 2 * np.append(ys, label) - 1
            exponent = directions @ (points.T @ precision @ signs) - signs @ precision @ signs / 2
            evidence.append(special.logsumexp(exponent - proposal.logpdf(directions)))
        assert abs(llr.shifted_mean_bayes_logit(xs, ys, query) - np.diff(evidence)[0]) < 0.02


@pytest.mark.parametrize("dim", [1, 2, 16, 3000])
def test_the_sphere_average_equals_the_hypergeometric_function(dim):
    lengths = [0, 1e-30, 0.5, 1.5, 40, 700, 5000, 1e12]
    expected = [float(mpmath.log(mpmath.hyp0f1(dim / 2, mpmath.mpf(z) ** 2 / 4))) for z in lengths]
    np.testing.assert_allclose(theory.log_sphere_average(lengths, dim), expected, 1e-10, 1e-10)


@pytest.mark.parametrize(
    ("dim", "examples", "prior", "scale"),
    [
        (16, 32, 0.5, 1),
        (1, 1, 0.5, 1),
        (16, 32, 0.0, 1),
        (4, 2000, 0.5, 1),
        (16, 8, 0.5, 4),
        (16, 8, 0.5, 0),
    ],
)
def test_task_b_equals_brute_force(dim, examples, prior, scale):
    episodes = episodes_of(llr.Variance(dim=dim, examples=examples), 2, prior)
    edges = np.linspace(0.5, 3, 200_001)
    stds = (edges[1:] + edges[:-1]) / 2

    def log_likelihood(points):
        return -points.size * np.log(stds) - (points.astype(float) ** 2).sum() / (2 * stds**2)

    for xs, ys, query in zip(scale * episodes.xs, episodes.ys, scale * episodes.query, strict=True):
        posteriors = [special.log_softmax(log_likelihood(xs[ys == y])) for y in (0, 1)]
        zero, one = (special.logsumexp(p + log_likelihood(query)) for p in posteriors)
        assert abs(llr.variance_bayes_logit(xs, ys, query) - (one - zero)) < 1e-4


@pytest.mark.parametrize("bayes", BAYES)
def test_bayes_is_calibrated_and_between_plug_in_and_oracle(bayes):
    episodes = episodes_of(BAYES[bayes](examples=8), 20_000)
    logits = bayes(*episodes[:3])
    forecasts, frequencies = llr.calibration(
        logits[abs(logits) < 3], episodes.label[abs(logits) < 3]
    )
    assert frequencies.agrees_with(forecasts)
    plug_in = (
        llr.mean_plug_in_logit if BAYES[bayes] is llr.ShiftedMean else llr.variance_plug_in_logit
    )
    losses = llr.log_loss(
        [llr.oracle_logit(episodes), logits, plug_in(*episodes[:3])], episodes.label
    )
    assert (Estimate.of(np.diff(losses, axis=0), axis=1).z_score(0) > 3).all()


@pytest.mark.parametrize("bayes", BAYES)
def test_with_2000_examples_bayes_is_near_the_oracle(bayes):
    episodes = episodes_of(BAYES[bayes](examples=2000), 20)
    found, oracle = special.expit([bayes(*episodes[:3]), llr.oracle_logit(episodes)])
    assert np.abs(found - oracle).mean() < 0.05


def test_task_a_is_finite_for_a_huge_shift_a_long_context_and_one_class_together():
    episodes = episodes_of(llr.ShiftedMean(examples=2000, shift_std=100), 3, np.array([0, 0.5, 1]))
    assert np.isfinite(llr.shifted_mean_bayes_logit(*episodes[:3], shift_std=100)).all()


@pytest.mark.parametrize("bayes", BAYES)
def test_one_episode_many_and_traced_agree_and_no_examples_say_nothing(bayes):
    xs, ys, query = episodes_of(BAYES[bayes](), 3)[:3]
    many = bayes(xs, ys, query)
    np.testing.assert_allclose(bayes(xs[0].tolist(), ys[0] == 1, query[0]), many[0])
    np.testing.assert_allclose(jax.jit(jax.vmap(bayes))(xs, ys, query), many, rtol=1e-5)
    np.testing.assert_allclose(bayes(xs, 1 - ys, query), -many)
    assert bayes(xs[0, :0], ys[0, :0], query[0]) == pytest.approx(0, abs=1e-12)


def test_the_oracle_and_the_prior_logit_equal_their_definitions():
    for task in (llr.ShiftedMean(), llr.Variance()):
        one = episodes_of(task, 3).at(0)
        zero, first = stats.norm.logpdf(one.query, one.means, one.stds[:, None]).sum(1)
        assert llr.oracle_logit(one) == pytest.approx(first - zero, abs=1e-4)
    assert llr.prior_logit([1, 1, 1, 0]) == pytest.approx(special.logit(stats.beta(4, 2).mean()))


@pytest.mark.parametrize("bayes", BAYES)
@pytest.mark.parametrize(
    ("xs", "ys", "query", "message"),
    [
        ([[1.0], [2.0]], [1, -1], [0.0], "only the labels 0 and 1, but holds -1"),
        ([[1.0], [2.0]], [1], [0.0], r"but have \(2, 1\), \(1,\) and \(1,\)"),
        ([[1.0], [2.0]], [1, 0], [0.0, 1.0], "must have the shapes"),
        ([1.0, 2.0], [1, 0], 0.0, "must have the shapes"),
        ([[np.nan], [2.0]], [1, 0], [0.0], "must be finite"),
        ([["a"], [2.0]], [1, 0], [0.0], "arrays of numbers"),
    ],
)
def test_bad_episodes_are_named(bayes, xs, ys, query, message):
    with pytest.raises(InputError, match=message):
        bayes(xs, ys, query)


def test_bad_priors_are_named():
    with pytest.raises(InputError, match="shift_std must not be negative"):
        llr.shifted_mean_bayes_logit([[1.0]], [1], [0.0], shift_std=-1)
    with pytest.raises(InputError, match="0 < low < high"):
        llr.variance_bayes_logit([[1.0]], [1], [0.0], low=3, high=0.5)
