"""The posterior against quadrature and enumeration, which share no code with it."""

import itertools

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from iclab import bayes
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate

KEY = jax.random.key(0)


def enumerated(values, prior, family, ys, noise_std):
    """Bayes' rule, literally. `values` has a row for each function and a column for each input."""
    rows = []
    for k in range(1, len(ys) + 1):
        fit = stats.norm.logpdf(ys[:k], values[:, :k], noise_std).sum(axis=1)
        weights = special.softmax(np.log(prior) + fit)
        mean = weights @ values[:, k]
        rows.append([mean, weights @ (values[:, k] - mean) ** 2, *np.bincount(family, weights)])
    return np.array(rows)


def table(posterior):
    return np.column_stack([posterior.mean, posterior.variance, posterior.family])


def one_prompt(mixture, length, key=KEY):
    return (np.asarray(part[0], np.float64) for part in mixture.sample(key, length, 1).shown)


@pytest.mark.parametrize("seed", range(3))
def test_gaussian_families_agree_with_quadrature(seed):
    weights = [0.5, 0.2, 0.3]
    mixture = bayes.curves(0.5).replace(weights=weights)
    xs, ys = one_prompt(mixture, 6, jax.random.key(seed))
    x = xs[:, 0]
    designs = [[x**0, x], [x**0, x, x**2], [np.sin(4 * x), np.cos(4 * x)]]
    grid, values, prior, family = np.linspace(-6, 6, 61), [], [], []
    for index, design in enumerate(designs):
        ws = np.array([*itertools.product(grid, repeat=len(design))])
        values.append(ws @ np.array(design))
        prior.append(weights[index] * special.softmax(-(ws**2).sum(axis=1) / 2))
        family.append(np.full(len(ws), index))
    expected = enumerated(*map(np.concatenate, (values, prior, family)), ys, 0.5)
    np.testing.assert_allclose(table(mixture.posterior(xs, ys)), expected, atol=1e-4)


def test_a_prior_with_a_mean_and_a_singular_covariance_beside_a_finite_family():
    along = np.array([1.0, -2.0])
    line = bayes.Gaussian(lambda x: x, np.outer(along, along), mean=[0.5, 0.3])
    pair = bayes.Finite(lambda x: jnp.array([x[0] * x[1], 1.0]), weights=[3, 1])
    mixture = bayes.Mixture([line, pair], 0.7, inputs=bayes.Uniform(dim=2))
    xs, ys = one_prompt(mixture, 8)
    t = np.linspace(-7, 7, 701)
    values = np.vstack([([0.5, 0.3] + t[:, None] * along) @ xs.T, xs.prod(axis=1), np.ones(9)])
    prior = np.append(special.softmax(-(t**2) / 2), [0.75, 0.25])
    expected = enumerated(values, prior, np.append(np.zeros(701, int), [1, 1]), ys, 0.7)
    np.testing.assert_allclose(table(mixture.posterior(xs, ys)), expected, atol=1e-4)


@pytest.mark.parametrize("make", [bayes.curves, bayes.separated])
def test_a_thousand_examples_with_little_noise_stay_finite_and_right(make):
    mixture = make(1e-3)
    prompts = mixture.sample(KEY, 1000, 200)
    posterior = jax.device_get(mixture.posterior(*prompts.shown))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(posterior))
    assert (posterior.variance >= 0).all()
    assert (posterior.family[:, -1].argmax(axis=1) == prompts.family).all()
    errors = (posterior.mean - np.asarray(prompts.values[:, 1:]))[:, 500:]
    assert abs(errors).max() < 1e-3
    if make is bayes.curves:
        # The variance is near 1e-9 of the prior's, where a plain update in float32 is all rounding.
        assert Estimate.of((errors**2 / posterior.variance[:, 500:]).mean(axis=1)).agrees_with(1)


@pytest.mark.parametrize("make", [bayes.curves, bayes.separated])
def test_no_array_grows_faster_than_the_context(make):
    def sizes(jaxpr):
        yield from (variable.aval.size for step in jaxpr.eqns for variable in step.outvars)
        for inner in jax.extend.core.subjaxprs(jaxpr):
            yield from sizes(inner)

    mixture = make()
    short, long = (
        [*sizes(jax.make_jaxpr(mixture.posterior)(jnp.zeros((p + 1, 1)), jnp.zeros(p)).jaxpr)]
        for p in (100, 1000)
    )
    assert len(long) == len(short)
    assert max(short) < max(long) <= 10 * max(short)


def test_prompts_follow_the_stated_distribution():
    mixture = bayes.curves().replace(weights=[1, 1, 2], inputs=bayes.Uniform(1.0, 0.5))
    xs, ys, values, family = jax.device_get(mixture.sample(KEY, 1, 20_000))
    assert stats.kstest(xs.ravel(), stats.uniform(0.5, 1).cdf).pvalue > 1e-4
    assert stats.kstest((ys - values).ravel(), stats.norm(0, 0.3).cdf).pvalue > 1e-4
    assert Estimate.of(np.eye(3)[family]).agrees_with([0.25, 0.25, 0.5])
    a, b = xs[..., 0].T
    kernels = np.array([1 + a * b, 1 + a * b + (a * b) ** 2, np.cos(4 * (a - b))])
    assert Estimate.of(values.prod(axis=1) - kernels[family, np.arange(len(a))]).agrees_with(0)


@pytest.mark.parametrize("kind", ["mean", "scale"])
def test_a_shift_has_its_wasserstein_distance(kind):
    mixture = bayes.curves().replace(inputs=bayes.Uniform(1.0, 0.5))
    old, new = (
        m.sample(KEY, 1, 20_000).xs.ravel() for m in (mixture, bayes.shifted(mixture, kind, -0.2))
    )
    assert stats.wasserstein_distance(old, new) == pytest.approx(0.2, rel=0.02)


def test_the_lab_prior_draws_the_same_prompts():
    mixture = bayes.curves().replace(weights=[1, 2, 4])
    prior, expected = mixture.as_prior(), mixture.sample(KEY, 1, 50)
    drawn = prior.sample(KEY, count=50, points=2)
    found = (*drawn, drawn.clean, prior.sample_families(KEY, 50))
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(part, wanted)


def test_a_finite_family_is_drawn_by_its_weights():
    family = bayes.Finite(lambda x: jnp.array([0.0, 1.0, 2.0]), [1, 2, 5])
    values = np.asarray(bayes.Mixture([family], 1.0).sample(KEY, 1, 5000).values[:, 0], int)
    assert Estimate.of(np.eye(3)[values]).agrees_with([1 / 8, 2 / 8, 5 / 8])


class Coin:
    """A user's own family: f is the constant 1 or −1."""

    def sample(self, key, xs):
        return jnp.full(len(xs), jax.random.rademacher(key, (), float))

    def forecast(self, xs, ys, noise_std):
        fits = jax.scipy.stats.norm.logpdf(ys[:, None], jnp.array([[1.0, -1.0]]), noise_std)
        mean = jnp.tanh(jnp.cumsum(ys) / noise_std**2)
        evidence = jax.nn.logsumexp(jnp.cumsum(fits, axis=0), axis=1) - jnp.log(2)
        return bayes.Forecast(mean, 1 - mean**2, evidence)


def test_a_users_family_mixes_with_the_librarys():
    listed = bayes.Finite(lambda x: jnp.array([1.0, -1.0]), [1, 1])
    own, reference = (bayes.Mixture([f, bayes.polynomial(1)], 1.0) for f in (Coin(), listed))
    xs, ys = one_prompt(own, 5)
    found, expected = (table(mixture.posterior(xs, ys)) for mixture in (own, reference))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert bayes.decompose(KEY, own, own.predict, 5, 4000).residual.agrees_with(0)


class TooLong(Coin):
    def forecast(self, xs, ys, noise_std):
        return super().forecast(xs, jnp.append(ys, 0.0), noise_std)


LINE = bayes.polynomial(1)
FROZEN = bayes.Mixture([LINE], 1.0, inputs=lambda _, points: np.random.rand(points, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bayes.Mixture([], 1.0), "at least one family"),
        (lambda: bayes.Mixture(LINE, 1.0), "a list"),
        (lambda: bayes.Mixture([np.sin], 1.0), "not a family"),
        (lambda: bayes.Mixture([LINE], 0.0), "noise_std must be positive"),
        (lambda: bayes.Mixture([LINE], 1.0, [1, 1]), "1 families, but 2 weights"),
        (lambda: bayes.Mixture([LINE, LINE], 1.0, [1, -1]), "weights must be positive"),
        (lambda: bayes.Gaussian(jnp.sin, [[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: bayes.fourier([]), "number of frequencies"),
        (lambda: bayes.curves().posterior(np.ones((3, 1)), np.ones(3)), r"p \+ 1"),
        (lambda: bayes.curves().posterior(np.ones((2, 1)), [np.nan]), "ys must be finite"),
        (lambda: bayes.curves().posterior(np.ones((2, 2)), [1.0]), "input of dimension 2"),
        (lambda: bayes.separated().posterior(np.ones((2, 2)), [1.0]), "input of dimension 2"),
        (lambda: bayes.curves().sample(KEY, 0, 5), "length"),
        (lambda: FROZEN.sample(KEY, 3, 5), "with jax.random"),
        (lambda: bayes.shifted(FROZEN, "mean", 0.1), "Uniform"),
        (lambda: bayes.shifted(bayes.curves(), "skew", 0.1), "'mean' or 'scale'"),
        (lambda: bayes.shifted(bayes.curves(), "scale", -0.6), "0.5 at most"),
        (lambda: bayes.Mixture([TooLong()], 1.0).predict([[0], [1]], [1]), "TooLong.forecast"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
