"""Features whose scales differ by a million, in float32, against literal float64 NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.linalg import inv

from iclab import temperature
from iclab.core.errors import InputError
from iclab.temperature import Prompt, Regression
from regression_oracle import general_law

STDS = np.array([1e-3, 1e3, 1e-3, 1e3])


def in_units(law, for_x, for_w):
    cov_x, cov_w = law.cov_x * np.outer(for_x, for_x), law.cov_w * np.outer(for_w, for_w)
    return Regression(law.mean_x * for_x, cov_x, law.mean_w * for_w, cov_w, law.noise_std)


LAW = in_units(general_law(0), STDS, 1 / STDS)


def prompt(examples):
    rng = np.random.default_rng(examples)
    xs = np.float64(np.float32(rng.normal(size=(examples + 1, 4)) * STDS))
    return Prompt(xs[:-1], rng.normal(size=examples), xs[-1])


def test_a_small_variance_is_simulated(key):
    law = Regression([0, 0], np.diag([2000.0**2, 1]), [0, 0], np.diag([2000.0**-2, 1]), 0.1)
    weights = temperature.pretrained_weights(law, 20)
    assert temperature.simulate(key, weights, law, 20, 1.0, 100_000).agrees_with(0.3161)


def test_whole_prompts_have_the_null_error_of_the_same_law_in_other_units(key):
    estimate = temperature.simulate_predictor(key, lambda p: 0 * p.ys[0], LAW, 2, 100_000)
    assert estimate.agrees_with(general_law(0).null_error)


@pytest.mark.parametrize("for_w", [1 / STDS, np.ones(4), STDS])
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_the_pretrained_weights_are_the_propositions(for_w, wrap):
    law = in_units(general_law(0), STDS, for_w)
    cov, precision = np.float64(law.cov_x), inv(np.float64(law.cov_w))
    weights = wrap(temperature.pretrained_weights)(law, 6)
    np.testing.assert_allclose(weights.m11, 4 * inv(cov + 0.25 / 6 * precision), rtol=1e-3)
    expected = 0.25 / 24 * inv(cov) @ precision @ np.float64(law.mean_w)
    np.testing.assert_allclose(weights.v21, expected, rtol=1e-3)


@pytest.mark.parametrize("examples", [1, 3, 9])
def test_least_squares_is_the_pseudo_inverse(examples):
    xs, ys, query = prompt(examples)
    expected = query @ np.linalg.pinv(xs) @ ys
    assert temperature.least_squares(prompt(examples)) == pytest.approx(expected, rel=1e-3)


def test_least_squares_can_be_differentiated():
    xs, ys, query = prompt(9)
    slopes = jax.grad(lambda ys: temperature.least_squares(Prompt(xs, ys, query)))(jnp.asarray(ys))
    np.testing.assert_allclose(slopes, query @ np.linalg.pinv(xs), atol=1e-3)


@pytest.mark.parametrize(("examples", "noise_std"), [(3, 0.5), (9, 0.5), (3, 0.0), (3, 1e-9)])
@pytest.mark.parametrize("for_w", [1 / STDS, 1 / STDS * [1, 1, 0, 1]])
def test_bayes_ridge_is_gaussian_conditioning(examples, noise_std, for_w):
    law = in_units(general_law(0, noise_std=noise_std), STDS, for_w)
    (xs, ys, query), mean, cov = prompt(examples), np.float64(law.mean_w), np.float64(law.cov_w)
    label_cov = xs @ cov @ xs.T + noise_std**2 * np.eye(examples)
    expected = query @ (mean + cov @ xs.T @ np.linalg.solve(label_cov, ys - xs @ mean))
    assert temperature.bayes_ridge(law, prompt(examples)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("small_block", "message"),
    [
        ([[1, 2], [2, 1]], "positive semi-definite, but its correlation matrix has"),
        ([[1, 0], [0, -1]], "positive semi-definite"),
        ([[1, 0.5], [0, 1]], "symmetric"),
    ],
)
def test_a_large_variance_hides_no_fault_among_the_small_ones(small_block, message):
    cov = np.diag([1e6, 0, 0])
    cov[1:, 1:] = small_block
    with pytest.raises(InputError, match=f"cov_x must be {message}"):
        Regression.isotropic(3).replace(cov_x=cov)
    # So small a fault could be float32's rounding of the large variance.
    cov[1:, 1:] *= 1e-6
    with pytest.warns(UserWarning, match=message):
        Regression.isotropic(3).replace(cov_x=cov)
    # Rounding error in place of a zero is no fault.
    Regression.isotropic(3).replace(cov_x=np.diag([1, 1, -2e-16]))
