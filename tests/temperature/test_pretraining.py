import functools

import jax
import numpy as np
import pytest
from numpy.linalg import inv

from iclab import temperature
from iclab.core.errors import InputError
from iclab.temperature import Regression
from regression_oracle import general_law

LAW = general_law(0)


@pytest.mark.parametrize("input_cov", [None, np.diag([1.0, 2, 3, 4])])
def test_pretrained_weights_are_the_propositions(input_cov):
    c = np.float64(LAW.cov_x) if input_cov is None else input_cov
    precision, mean = inv(np.float64(LAW.cov_w)), np.float64(LAW.mean_w)
    weights = temperature.pretrained_weights(LAW, 6, input_cov)
    np.testing.assert_allclose(weights.m11, 4 * inv(c + 0.25 / 6 * precision), atol=1e-4)
    np.testing.assert_allclose(weights.v21, 0.25 / 24 * inv(c) @ precision @ mean, atol=1e-6)
    assert weights.v22 == 0.25


@pytest.mark.parametrize("singular", ["cov_x", "cov_w"])
def test_a_singular_covariance_gives_the_limit_or_a_clear_error(singular):
    law = LAW.replace(**{singular: np.diag([1.0, 2, 1, 0])})
    centred = law.replace(mean_w=np.zeros(4))
    nearly = centred.replace(**{singular: np.diag([1.0, 2, 1, 1e-6])})
    weights, limit = (temperature.pretrained_weights(each, 6) for each in (centred, nearly))
    np.testing.assert_allclose(weights.m11, limit.m11, rtol=1e-3, atol=1e-3)
    assert not weights.v21.any()
    for impossible in (law, centred.replace(noise_std=0.0)):
        with pytest.raises(InputError, match="singular"):
            temperature.pretrained_weights(impossible, 6)


def test_the_estimated_covariance_is_centred(key):
    estimate = temperature.estimate_input_cov(key, LAW.replace(mean_x=np.full(4, 100.0)), 20)
    np.testing.assert_allclose(estimate, LAW.cov_x, atol=0.05)
    assert not np.allclose(estimate, LAW.cov_x, atol=1e-4)


def test_gradient_descent_beats_the_closed_form_and_leaves_nothing_to_tune():
    trained, closed = temperature.trained_weights(LAW, 12), temperature.pretrained_weights(LAW, 12)
    tau = temperature.optimal_temperature(closed, LAW, 12, exact=True)
    tuned_error = temperature.error(closed, LAW, 12, tau, exact=True)
    assert temperature.error(trained, LAW, 12, 1.0, exact=True) < tuned_error
    assert temperature.optimal_temperature(trained, LAW, 12, True) == pytest.approx(1, abs=0.01)


def test_a_softmax_layer_learns_in_context(key):
    law, (train_key, test_key) = Regression.isotropic(3), jax.random.split(key)
    weights = temperature.train_softmax(train_key, law, 40, steps=400)
    layer = functools.partial(temperature.predict_softmax, weights)
    assert temperature.simulate_predictor(test_key, layer, law, 40, 5000).mean < law.null_error / 3


def test_training_can_be_differentiated_by_its_learning_rate(key):
    def label_weight(rate):
        return temperature.train_softmax(key, LAW.as_prior(), 4, 1, rate, batch_size=2).v22

    # Adam's first step has the size of the learning rate.
    assert abs(jax.jit(jax.grad(label_weight))(0.01)) == pytest.approx(1, abs=1e-3)
