import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iclab import temperature
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.temperature import Regression, Weights
from regression_oracle import general_law, general_weights, layer, literal_error

LAW, WEIGHTS = general_law(0), general_weights(1)
TAUS = np.array([0.7, 2.0, 50.0])
BOTH_FORMS = pytest.mark.parametrize("exact", [False, True])


@pytest.mark.parametrize(
    ("dim", "length", "shift", "tau_opt", "untuned", "tuned"),
    [
        (50, 50, {}, 2.000, 50.00, 25.01),
        (50, 250, {}, 1.200, 10.01, 8.34),
        (50, 50, {"cov_x": 2 * np.eye(50)}, 3.999, 499.81, 50.01),
        (50, 250, {"cov_x": 2 * np.eye(50)}, 2.400, 180.00, 16.68),
        (50, 50, {"noise_std": 10.0}, 3.999, 249.94, 137.50),
        (50, 100, {"mean_x": np.ones(50)}, 1.500, 50.01, 33.35),
        (5, 8, {"cov_x": 2 * np.eye(5), "noise_std": 0.5}, 3.277, 35.76, 4.15),
    ],
)
def test_the_theorems_give_the_reference_table(dim, length, shift, tau_opt, untuned, tuned):
    weights = temperature.pretrained_weights(Regression.isotropic(dim), length)
    law = Regression.isotropic(dim).replace(**shift)
    tau = temperature.optimal_temperature(weights, law, length)
    assert tau == pytest.approx(tau_opt, abs=6e-4)
    errors = temperature.error(weights, law, length, [1.0, tau])
    np.testing.assert_allclose(errors, [untuned, tuned], atol=6e-3)


def test_the_theorem_is_the_limit_of_the_exact_error_for_general_weights():
    # Without the mean value, which the theorem neglects: it is zero for centred inputs.
    law = LAW.replace(mean_x=np.zeros(4))
    theorem, exact = (temperature.error(WEIGHTS, law, 10**6, TAUS, e) for e in (False, True))
    np.testing.assert_allclose(theorem, exact, rtol=1e-4)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("length", [2, 3, 6, 30])
@pytest.mark.parametrize("pretrained", [False, True])
def test_exact_error_and_simulate_match_a_literal_layer(key, length, pretrained):
    weights = temperature.pretrained_weights(general_law(2), length) if pretrained else WEIGHTS
    literal = literal_error(weights, LAW, length, TAUS, prompts=1_500_000 // length)
    exact = temperature.error(weights, LAW, length, TAUS, exact=True)
    simulated = temperature.simulate(key, weights, LAW, length, TAUS, 2_000_000)
    assert literal.agrees_with(exact)
    assert literal.agrees_with(simulated)
    assert simulated.agrees_with(exact)
    assert not literal.agrees_with(temperature.error(weights, LAW, length, TAUS))


def test_exact_error_and_simulate_match_a_literal_layer_at_the_papers_size(key):
    weights = temperature.pretrained_weights(Regression.isotropic(50), 100)
    law = Regression.isotropic(50).replace(mean_x=np.ones(50))
    literal = literal_error(weights, law, 100, TAUS, prompts=6000)
    assert literal.agrees_with(temperature.error(weights, law, 100, TAUS, exact=True))
    assert literal.agrees_with(temperature.simulate(key, weights, law, 100, TAUS, 100_000))


def test_exact_error_equals_quadrature_over_every_random_number():
    """No Monte Carlo error here, so even the smallest term of the formula is checked."""
    law, weights = Regression([0.7], [[1.44]], [-0.4], [[0.81]], 0.6), Weights([[1.3]], [0.5], 0.8)
    nodes, masses = np.polynomial.hermite_e.hermegauss(4)
    grid = np.array(list(itertools.product(range(4), repeat=7)))
    z, mass = nodes[grid], (masses / masses.sum())[grid].prod(axis=1)
    w, xs = -0.4 + 0.9 * z[:, :1], 0.7 + 1.2 * z[:, 1:4]
    ys = w * xs + 0.6 * z[:, 4:]
    tokens = np.stack([xs, ys * [1, 1, 0]], axis=1)
    expected = [mass @ (layer(weights, tokens, tau) - ys[:, -1]) ** 2 for tau in TAUS]
    np.testing.assert_allclose(temperature.error(weights, law, 3, TAUS, True), expected, rtol=1e-5)


@pytest.mark.usefixtures("optimised")
def test_singular_covariances_and_no_noise_work(key):
    law = LAW.replace(cov_x=np.diag([1.0, 2, 0, 0]), cov_w=np.zeros((4, 4)), noise_std=0.0)
    literal = literal_error(WEIGHTS, law, 6, TAUS, prompts=200_000)
    assert literal.agrees_with(temperature.error(WEIGHTS, law, 6, TAUS, exact=True))
    assert literal.agrees_with(temperature.simulate(key, WEIGHTS, law, 6, TAUS, 2_000_000))


@BOTH_FORMS
def test_the_optimal_temperature_beats_a_fine_grid(exact):
    tau = temperature.optimal_temperature(WEIGHTS, LAW, 6, exact)
    errors = temperature.error(WEIGHTS, LAW, 6, tau * np.geomspace(0.5, 2, 41), exact)
    assert errors.argmin() == 20


@BOTH_FORMS
def test_error_can_be_jitted_vmapped_and_differentiated(exact):
    def at(scale, tau=1.5, length=6):
        law = LAW.replace(cov_x=scale * LAW.cov_x, noise_std=scale)
        return temperature.error(temperature.pretrained_weights(law, 6), law, length, tau, exact)

    jitted = jax.jit(temperature.error, static_argnames="exact")(WEIGHTS, LAW, 6, 1.5, exact=exact)
    np.testing.assert_allclose(jitted, temperature.error(WEIGHTS, LAW, 6, 1.5, exact), rtol=1e-5)
    grids = jnp.array([1.0, 2.0]), jnp.array([0.5, 3.0]), jnp.array([4, 9])
    one_by_one = [at(*point) for point in zip(*grids, strict=True)]
    np.testing.assert_allclose(jax.vmap(at)(*grids), one_by_one, rtol=1e-4)
    by_scale, by_tau = jax.grad(at, (0, 1))(1.0, 1.5)
    np.testing.assert_allclose(by_scale, (at(1.01) - at(0.99)) / 0.02, rtol=0.01)
    np.testing.assert_allclose(by_tau, (at(1.0, 1.51) - at(1.0, 1.49)) / 0.02, rtol=0.01)


@BOTH_FORMS
def test_closed_forms_ask_for_full_precision(exact):
    program = jax.jit(lambda w: temperature.error(w, LAW, 6, 1.0, exact)).lower(WEIGHTS).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_moment_ratio_matches_sampled_scores():
    weights, law = general_weights(3), Regression.isotropic(4, 2.0, 3.0, noise_std=1.5)
    x, other = np.random.default_rng(0).normal(scale=2**0.5, size=(2, 400_000, 4))
    m = np.asarray(weights.m11)
    pairs, own = Estimate.of(((x @ m) * other).sum(1) ** 2), Estimate.of(((x @ m) * x).sum(1))
    expected = 0.3 * pairs.mean / own.mean + (1.5**2 / 3 + 2 * 4) / 10
    assert temperature.moment_ratio(weights, law, 10) == pytest.approx(expected, rel=0.02)


@BOTH_FORMS
@pytest.mark.parametrize("sign", [-1, 0])
def test_a_law_with_no_positive_optimum_is_refused(exact, sign):
    weights, law = Weights(sign * np.eye(4), np.zeros(4), 1.0), Regression.isotropic(4)
    with pytest.raises(InputError, match="no positive temperature"):
        temperature.optimal_temperature(weights, law, 6, exact)
    assert jnp.isnan(jax.jit(lambda w: temperature.optimal_temperature(w, law, 6, exact))(weights))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tau": 0.0}, "tau must be positive"),
        ({"tau": [1.0, -2.0]}, "tau must be positive, but got -2"),
        ({"tau": np.nan}, "tau must be finite"),
        ({"tau": "hot"}, "tau must be a number"),
        ({"length": 1}, "length must be a whole number, at least 2"),
        ({"length": 6.5}, "length must be a whole number"),
        ({"law": Regression.isotropic(3)}, "weights have dimension 4, but the inputs have .* 3"),
    ],
)
def test_bad_arguments_are_named(key, change, message):
    arguments = {"weights": WEIGHTS, "law": LAW, "length": 6, "tau": 1.0} | change
    with pytest.raises(InputError, match=message):
        temperature.error(**arguments)
    with pytest.raises(InputError, match=message):
        temperature.simulate(key, **arguments, prompts=10)
