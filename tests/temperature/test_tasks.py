import jax
import numpy as np
import pytest

from iclab import lab, temperature
from iclab.core.errors import InputError
from iclab.temperature import Regression, Weights
from regression_oracle import general_law

LAW = Regression.isotropic(2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mean_x": 0.0}, "mean_x must be a vector"),
        ({"mean_w": np.zeros(3)}, r"mean_w must have shape \(2,\), but has shape \(3,\)"),
        ({"cov_x": np.ones(2)}, r"cov_x must have shape \(2, 2\)"),
        ({"cov_x": [[1, 2], [2, 1]]}, "cov_x must be positive semi-definite.* -1"),
        ({"cov_w": -1e-9 * np.eye(2)}, "cov_w must be positive semi-definite"),
        ({"cov_w": [[1, 0.5], [0, 1]]}, "cov_w must be symmetric"),
        ({"cov_w": [[np.inf, 0], [0, 1]]}, "cov_w must be finite"),
        ({"noise_std": -0.1}, "noise_std must not be negative"),
    ],
)
def test_a_bad_law_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        LAW.replace(**change)


def test_bad_isotropic_laws_and_weights_are_refused():
    with pytest.raises(InputError, match="dim must be a whole number"):
        Regression.isotropic(0)
    with pytest.raises(InputError, match="input_var must not be negative"):
        Regression.isotropic(2, input_var=-1)
    with pytest.raises(InputError, match=r"m11 must have shape \(2, 2\)"):
        Weights(np.eye(3), np.zeros(2), 1.0)


def test_length_counts_the_query_and_each_prompt_has_its_own_task(key):
    (xs, ys, query), labels = LAW.replace(noise_std=0.0).sample(key, length=9, prompts=2)
    assert (xs.shape, ys.shape, query.shape) == ((2, 8, 2), (2, 8), (2, 2))
    tasks = np.array([np.linalg.lstsq(x, y)[0] for x, y in zip(xs, ys, strict=True)])
    np.testing.assert_allclose((tasks * query).sum(1), labels, atol=1e-4)
    assert not np.allclose(*tasks, atol=1e-3)


@pytest.mark.parametrize(
    "use",
    [
        lambda prior, weights, key: temperature.pretrained_weights(prior, 6),
        lambda prior, weights, key: temperature.error(weights, prior, 6, 1.5),
        lambda prior, weights, key: temperature.optimal_temperature(weights, prior, 6, exact=True),
        lambda prior, weights, key: temperature.moment_ratio(weights, prior, 6),
        lambda prior, weights, key: temperature.simulate(key, weights, prior, 6, 1.5, 100),
        lambda prior, weights, key: temperature.simulate_predictor(
            key, lambda prompt: temperature.bayes_ridge(prior, prompt), prior, 6, 100
        ),
    ],
)
def test_the_parts_functions_take_the_labs_linear_prior_and_no_other(use, key):
    released = general_law(0)
    weights = temperature.pretrained_weights(released, 6)
    found, expected = (use(prior, weights, key) for prior in (released.as_prior(), released))
    jax.tree.map(np.testing.assert_array_equal, found, expected)
    with pytest.raises(InputError, match="not a SparseRegression"):
        use(lab.SparseRegression(4), weights, key)


def test_as_a_learner_bayes_ridge_is_the_labs_posterior_mean(key):
    prior = general_law(0).as_prior()
    xs, ys = prior.sample(key, count=5, points=3)
    learner = temperature.as_learner(lambda prompt: temperature.bayes_ridge(prior, prompt))
    np.testing.assert_allclose(learner(xs, ys), prior.posterior(xs, ys).mean, atol=1e-3)
