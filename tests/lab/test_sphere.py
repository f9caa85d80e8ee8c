import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.lab.priors import sphere

KEY = jax.random.key(0)
BANDS = [(0, 1), (175, 180), (0, 120), (0, 180), (80, 85), (88, 140), (30, 30.01)]


def mass(dim, low, high):
    """A band's share of the sphere from the Beta distribution of (1 − cos θ)/2, in 40 digits."""
    if low + high > 180:
        return mass(dim, 180 - high, 180 - low)
    with mpmath.workdps(40):
        ends = [mpmath.sin(mpmath.radians(angle) / 2) ** 2 for angle in (low, high)]
        return mpmath.betainc((dim - 1) / 2, (dim - 1) / 2, *ends, regularized=True)


@pytest.mark.parametrize("dim", [2, 3, 10, 200, 1000])
@pytest.mark.parametrize(("low", "high"), BANDS)
def test_angles_follow_the_exact_distribution(dim, low, high):
    w = np.asarray(sphere.sample_band(KEY, dim, low, high, 4000), np.float64)
    angles = np.sort(sphere.angle_from_pole(w))
    np.testing.assert_allclose(np.linalg.norm(w, axis=1), 1, atol=1e-5)
    assert low - 1e-4 <= angles[0] <= angles[-1] <= high + 1e-4

    # Kolmogorov's statistic at 19 order statistics. The bound has a probability of 1e-4.
    ranks, whole = np.arange(200, 4000, 200), mass(dim, low, high)
    shares = [float(mass(dim, low, angle) / whole) for angle in angles[ranks]]
    assert abs(shares - ranks / 4000).max() < 2.23 / np.sqrt(4000)

    found = sphere.moments(dim, low, high)
    assert found.log_share == pytest.approx(float(mpmath.log(whole)), abs=1e-8)
    assert Estimate.of(w[:, :1] ** [1, 2]).agrees_with(found[1:])


@pytest.mark.parametrize("dim", [3, 10, 1000])
def test_the_direction_around_the_pole_is_uniform(dim):
    w = np.asarray(sphere.sample_band(KEY, dim, 175, 180, 4000), np.float64)
    around = w[:, 1:] / np.linalg.norm(w[:, 1:], axis=1, keepdims=True)
    diagonal = around.sum(axis=1) / np.sqrt(dim - 1)
    exact = stats.beta(dim / 2 - 1, dim / 2 - 1, -1, 2)
    assert min(stats.kstest(part, exact.cdf).pvalue for part in (around[:, 0], diagonal)) > 1e-4
    assert stats.pearsonr(around[:, 0], sphere.angle_from_pole(w)).pvalue > 1e-4


def test_a_circle_has_two_sides():
    assert Estimate.of(sphere.sample_band(KEY, 2, 0, 120, 4000)[:, 1] > 0).agrees_with(0.5)


@pytest.mark.parametrize("angle", [0, 37, 90, 180])
def test_a_band_of_no_width_is_one_angle(angle):
    w = sphere.sample_band(KEY, 3, angle, angle, 4000)
    np.testing.assert_allclose(sphere.angle_from_pole(w), angle, atol=1e-4)


def test_traced_angles_give_the_same_draws_and_bad_ones_do_not_hang():
    sample = jax.jit(lambda low, high: sphere.sample_band(KEY, 3, low, high, 4000))
    np.testing.assert_allclose(
        sample(20.0, 70.0), sphere.sample_band(KEY, 3, 20, 70, 4000), atol=1e-6
    )
    assert np.isnan(sample(0.0, np.nan)).all()
    for bad in [(70.0, 20.0), (-30.0, 200.0), (190.0, 200.0), (120.0, 50.0)]:
        assert sample(*bad).shape == (4000, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, -1, 90, 5), "between 0° and 180°, but got -1°"),
        ((3, 0, 181, 5), "between 0° and 180°, but got 181°"),
        ((3, 90, 45, 5), "wrong order: 90° > 45°"),
        ((3, 0, np.nan, 5), "an angle must be finite"),
        ((1, 0, 90, 5), "dim"),
        ((3, 0, 90, 0), "count"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        sphere.sample_band(KEY, *arguments)
