"""Each prior's draws and posterior, against a literal computation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from iclab import lab
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate

KEY = jax.random.key(0)
COV_X, COV_W = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([[1.0, -0.4], [-0.4, 0.5]])
SKEWED = lab.LinearRegression(2, 0.3, mean_x=[1, 0], cov_x=COV_X, mean_w=[0.5, -1], cov_w=COV_W)


def drawn(prior, count, points):
    prompts = prior.sample(KEY, count=count, points=points)
    return (np.asarray(part) for part in prompts)


def gaussian_conditional(mean, cov, ys, k):
    """Label k given those before it, from the labels' joint normal distribution."""
    gain = np.linalg.solve(cov[:k, :k], cov[:k, k])
    return mean[k] + gain @ (ys[:k] - mean[:k]), cov[k, k] - gain @ cov[:k, k]


def linear_joint(prior, xs):
    noise = float(prior.noise_std) ** 2 * np.eye(len(xs))
    return xs @ np.asarray(prior.mean_w), xs @ np.asarray(prior.cov_w) @ xs.T + noise


def kernel(xs):
    distances = np.array([[np.sum((a - b) ** 2) for a in xs] for b in xs])
    return np.exp(-distances / (2 * 0.4**2)) + 1e-4 * np.eye(len(xs))


@pytest.mark.parametrize(
    ("prior", "joint"),
    [
        (SKEWED, lambda xs: linear_joint(SKEWED, xs)),
        (lab.GaussianProcess(2, 0.2, 0.4), lambda xs: (np.zeros(5), kernel(xs) + 0.04 * np.eye(5))),
    ],
)
def test_a_gaussian_posterior_is_the_conditional_of_the_labels_joint_distribution(prior, joint):
    xs, ys = (part.astype(float) for part in drawn(prior, 3, 5))
    found = prior.posterior(xs, ys)
    for i, k in np.ndindex(3, 5):
        mean, variance = gaussian_conditional(*joint(xs[i]), ys[i], k)
        density = stats.norm.logpdf(ys[i, k], mean, np.sqrt(variance))
        ours = found.mean[i, k], found.variance[i, k] + found.noise_variance
        np.testing.assert_allclose(
            [*ours, found.log_density[i, k]], [mean, variance, density], atol=2e-5
        )


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_without_noise_the_task_is_known_after_as_many_examples_as_dimensions(scale):
    prior = lab.LinearRegression(3, cov_w=scale**2)
    xs, ys = drawn(prior, 50, 7)
    found = prior.posterior(xs, ys)
    np.testing.assert_allclose(found.mean / scale, lab.least_squares(xs, ys) / scale, atol=1e-3)
    assert np.median(found.variance[:, 3:]) < 1e-9 * scale**2 < found.variance[:, 2].min()


def test_a_gaussian_process_is_drawn_with_its_covariance_even_at_many_close_points():
    xs = np.array([[-0.5], [0.0], [0.1]], np.float32)
    prior = lab.GaussianProcess(length_scale=0.4)
    clean = np.asarray(prior.sample_labels(KEY, jnp.tile(xs, (20_000, 1, 1))).clean)
    assert Estimate.of(clean[:, :, None] * clean[:, None]).agrees_with(kernel(xs))
    assert np.isfinite(prior.replace(length_scale=3.0).sample(KEY, count=8, points=200).ys).all()


def test_sparse_tasks_have_so_many_weights_in_uniform_places():
    is_used = np.asarray(lab.SparseRegression(5, nonzero=2).sample_tasks(KEY, 5000)) != 0
    assert (is_used.sum(axis=1) == 2).all()
    assert Estimate.of(is_used).agrees_with(2 / 5)


def test_a_relu_task_is_a_two_layer_network_of_mean_square_dim():
    prior = lab.ReluRegression(3, hidden=7)
    first, second = prior.sample_tasks(KEY, 20_000)
    xs = jax.random.normal(jax.random.key(1), (20_000, 1, 3))
    values = np.asarray(prior.values((first, second), xs))
    np.testing.assert_allclose(values[0, 0], second[0] @ np.maximum(first[0] @ xs[0, 0], 0), 1e-5)
    assert Estimate.of(values**2).agrees_with(3)


@pytest.mark.parametrize("concentration", [1.0, 0.3])
def test_walks_have_the_probabilities_that_the_counts_give_them(concentration):
    prior = lab.MarkovChains(2, concentration)
    xs, ys = drawn(prior, 40_000, 3)
    assert np.array_equal(xs[:, 1:], ys[:, :-1])
    walks = np.hstack([xs[:, :1], ys])
    for walk in itertools.product((0, 1), repeat=4):
        counts = np.zeros((2, 2))
        np.add.at(counts, (walk[:-1], walk[1:]), 1)
        evidence = special.beta(*(counts + concentration).T) / special.beta(*[concentration] * 2)
        assert Estimate.of((walks == walk).all(axis=1)).agrees_with(evidence.prod() / 2)
        log_probs = prior.posterior([walk[:-1]], [walk[1:]])[0]
        np.testing.assert_allclose(np.exp(log_probs[range(3), walk[1:]].sum()), evidence.prod())


def test_a_pool_uses_each_of_its_tasks_and_weights_them_by_bayes_rule(monkeypatch):
    pool = lab.Pool(KEY, lab.LinearRegression(2, 0.5), size=3)
    prompts, tasks = pool.sample(KEY, count=301, points=4), np.asarray(pool.tasks)
    values = np.asarray(prompts.xs) @ tasks.T
    is_task = np.isclose(values, np.asarray(prompts.clean)[..., None], atol=1e-5).all(axis=1)
    assert is_task.any(axis=1).all()
    assert Estimate.of(is_task).agrees_with(1 / 3)

    monkeypatch.setattr("iclab.lab.priors.pool._PREDICTIONS", 1200)
    found, ys = pool.posterior(*prompts), np.asarray(prompts.ys)
    for i, k in itertools.product((0, 150, 300), range(4)):
        weights = stats.norm.pdf(ys[i, :k, None], values[i, :k], 0.5).prod(axis=0)
        mean = np.average(values[i, k], weights=weights)
        variance = np.average((values[i, k] - mean) ** 2, weights=weights)
        np.testing.assert_allclose([found.mean[i, k], found.variance[i, k]], [mean, variance], 1e-4)


def test_a_mixture_weights_its_priors_by_the_joint_density_of_the_earlier_labels():
    priors = [lab.LinearRegression(2, 0.1, mean_w=1.0), lab.LinearRegression(2, 1.0)]
    mixture = lab.Mixture(priors, [1, 3])
    xs, ys = (part.astype(float) for part in drawn(mixture, 4, 4))
    found = mixture.posterior(xs, ys)
    for i, k in itertools.product(range(4), range(1, 4)):
        joints = [linear_joint(prior, xs[i]) for prior in priors]
        evidence = [stats.multivariate_normal.pdf(ys[i, :k], m[:k], c[:k, :k]) for m, c in joints]
        weights = np.multiply(evidence, [1, 3])
        means, variances = np.transpose([gaussian_conditional(*j, ys[i], k) for j in joints])
        mean = np.average(means, weights=weights)
        variance = np.average(variances + (means - mean) ** 2, weights=weights)
        ours = found.mean[i, k], found.variance[i, k] + found.noise_variance[i, k]
        np.testing.assert_allclose(ours, [mean, variance], rtol=1e-4)


def test_a_mixture_draws_by_weight_and_claims_no_posterior_when_its_inputs_tell_it_apart():
    far = lab.LinearRegression(1, mean_x=100.0)
    mixture = lab.Mixture([lab.LinearRegression(1), far], [1, 3])
    xs, ys = drawn(mixture, 2000, 2)
    assert Estimate.of(xs[:, 0, 0] > 50).agrees_with(3 / 4)
    assert mixture.posterior(xs, ys) is None
    with pytest.raises(InputError, match="doesn't know its posterior"):
        lab.bayes_predictor(mixture)(xs, ys)


def test_a_shift_moves_the_inputs_before_they_are_labelled():
    pool = lab.Pool(KEY, lab.LinearRegression(2), size=1)
    shifted = lab.Shifted(pool, input_scale=[1, 3], input_shift=5, label_scale=-2)
    xs, ys = drawn(shifted, 2000, 2)
    assert Estimate.of(xs[:, 0]).agrees_with(5)
    assert Estimate.of((xs[:, 0] - 5) ** 2).agrees_with([1, 9])
    np.testing.assert_allclose(ys, -2 * xs @ np.asarray(pool.tasks[0]), atol=1e-4)
    unmoved, _ = drawn(lab.Shifted(pool), 2000, 2)
    np.testing.assert_allclose(xs, unmoved * [1, 3] + 5, atol=1e-5)


class Plain:
    def sample(self, key, *, count, points):
        xs = jax.random.normal(key, (count, points, 1))
        return lab.Prompts(xs, xs[..., 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.LinearRegression(0), "dim must be a whole number"),
        (lambda: lab.SparseRegression(2.5), "dim must be a whole number"),
        (lambda: lab.SparseRegression(2, nonzero=3), "at most dim = 2"),
        (lambda: lab.ReluRegression(2, -1.0), "noise_std must not be negative"),
        (lambda: lab.LinearRegression(2, mean_w=[1, 2, 3]), r"mean_w must have shape \(2,\)"),
        (lambda: lab.LinearRegression(2, cov_x=[[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: lab.GaussianProcess(length_scale=0), "length_scale must be positive"),
        (lambda: lab.MarkovChains(1), "states must be a whole number, at least 2"),
        (lambda: lab.MarkovChains(2).posterior([[0]], [[2]]), "between 0 and 1, but hold 2"),
        (lambda: SKEWED.sample(KEY, count=0, points=3), "count must be a whole number"),
        (lambda: SKEWED.posterior(np.ones((1, 2, 3)), np.ones((1, 2))), "must have dimension 2"),
        (lambda: lab.Pool(KEY, Plain(), 4), "subclass lab.FunctionClass"),
        (lambda: lab.Mixture([SKEWED, Plain()]), "dimension 1 .* another inputs of dimension 2"),
        (lambda: lab.Mixture([lab.MarkovChains(2), lab.MarkovChains(3)]), "2 classes"),
        (lambda: lab.Mixture([SKEWED], [1, 2]), "1 priors, but 2 weights"),
        (lambda: lab.Shifted(Plain(), input_scale=2), "can't label other inputs"),
        (lambda: lab.Shifted(lab.MarkovChains(2)), "numerical labels"),
        (lambda: lab.Shifted(SKEWED, label_scale=0), "must not be zero"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
