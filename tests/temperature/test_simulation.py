import functools

import jax
import numpy as np
import pytest

from iclab import temperature
from iclab.core import attention
from iclab.core.errors import InputError
from iclab.temperature import simulation
from regression_oracle import general_law, general_weights, layer

LAW, WEIGHTS = general_law(0), general_weights(1)


@pytest.fixture
def prompt(key):
    return jax.tree.map(lambda batch: np.asarray(batch[0]), LAW.sample(key, 6, 1)[0])


def test_predict_is_the_literal_layer(prompt):
    tokens = np.vstack([np.vstack([prompt.xs, prompt.query]).T, np.append(prompt.ys, 0)])
    expected = [layer(WEIGHTS, tokens, tau) for tau in (0.5, 3.0)]
    np.testing.assert_allclose(temperature.predict(WEIGHTS, prompt, [0.5, 3.0]), expected, 1e-4)


def test_softmax_and_linear_attention_by_hand(prompt):
    m, v21, v22 = map(np.asarray, (WEIGHTS.m11, WEIGHTS.v21, WEIGHTS.v22))
    scores, values = prompt.xs @ m @ prompt.query / 2, prompt.xs @ v21 + v22 * prompt.ys
    softmax = np.average(values, weights=np.exp(scores))
    assert temperature.predict_softmax(WEIGHTS, prompt, 2.0) == pytest.approx(softmax, rel=1e-4)
    linear = temperature.predict(WEIGHTS, prompt, 2.0, attention.linear, mask_query=True)
    assert linear == pytest.approx(np.mean(scores * values), rel=1e-4)


def test_whole_prompts_give_the_exact_error(key):
    predictor = functools.partial(temperature.predict, WEIGHTS, tau=np.array([1.0, 4.0]))
    estimate = temperature.simulate_predictor(key, predictor, LAW, 6, 300_000)
    assert estimate.agrees_with(temperature.error(WEIGHTS, LAW, 6, [1.0, 4.0], exact=True))


def test_predicting_zero_gives_the_null_error(key):
    estimate = temperature.simulate_predictor(key, lambda p: 0 * p.ys[0], LAW, 2, 200_000)
    assert estimate.agrees_with(LAW.null_error)


def test_temperatures_share_their_prompts(key):
    together = temperature.simulate(key, WEIGHTS, LAW, 6, np.array([[1.0, 2.0]]), 1000)
    alone = temperature.simulate(key, WEIGHTS, LAW, 6, 2.0, 1000)
    assert (together.mean.shape, alone.mean.shape) == ((1, 2), ())
    np.testing.assert_allclose(together.at((0, 1)), alone, rtol=1e-4)


def test_the_standard_error_is_the_spread_between_keys(key):
    runs = [
        temperature.simulate(k, WEIGHTS, LAW, 30, 9.0, 1000) for k in jax.random.split(key, 400)
    ]
    means, stderrs = np.transpose(runs)
    assert means.std() == pytest.approx(np.sqrt(np.mean(stderrs**2)), rel=0.2)


def test_memory_does_not_grow_with_prompts_or_length(key):
    def working_memory(length, prompts):
        run = jax.jit(lambda k: temperature.simulate(k, WEIGHTS, LAW, length, 1.0, prompts))
        return run.lower(key).compile().memory_analysis().temp_size_in_bytes

    assert 0 < working_memory(10**6, 2**28) < 1.1 * working_memory(6, 2**14)


def test_a_standard_error_needs_two_prompts(key):
    with pytest.raises(InputError, match="prompts must be a whole number, at least 2"):
        temperature.simulate(key, WEIGHTS, LAW, 6, 1.0, 1)


def test_a_new_length_law_or_short_list_of_temperatures_compiles_no_new_simulation(key):
    temperature.simulate(key, WEIGHTS, LAW, 6, 1.0, 1000)
    compiled = simulation._simulate._cache_size()
    for length, tau in [(9, [1.0, 2.0]), (2, np.ones((4, 4)))]:
        temperature.simulate(key, WEIGHTS, general_law(length), length, tau, 1000)
    assert simulation._simulate._cache_size() == compiled


def test_a_result_that_is_not_finite_names_its_cause(key, prompt):
    with pytest.raises(InputError, match="the predictor returned NaN"):
        temperature.simulate_predictor(key, lambda p: jax.numpy.log(p.ys[0]), LAW, 6, 100)
    with pytest.raises(InputError, match="overflow float32: tau is too small"):
        temperature.simulate(key, WEIGHTS, LAW, 6, 1e-30, 1000)
    with pytest.raises(InputError, match="the prompt holds such a number"):
        temperature.predict(WEIGHTS, prompt._replace(ys=np.nan * prompt.ys))
    with pytest.raises(InputError, match="the tasks' variance is zero"):
        temperature.moment_ratio(WEIGHTS, LAW.replace(cov_w=np.zeros((4, 4))), 6)
