import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iclab.core.errors import InputError
from iclab.core.estimates import Estimate, monte_carlo


def test_mean_and_standard_error_by_hand():
    assert Estimate.of([2.0, 4.0, 9.0]) == pytest.approx((5.0, (13 / 3) ** 0.5))


def test_one_sample_has_no_standard_error():
    with pytest.raises(InputError, match="at least 2 samples"):
        Estimate.of([1.0])


def test_agreement_is_counted_in_standard_errors():
    estimate = Estimate(np.array([1.0, 2.0]), np.array([0.3, 0.3]))
    assert estimate.agrees_with(np.array([2.1, 2.0]))
    assert not estimate.agrees_with(np.array([2.3, 2.0]))
    assert estimate.at(0).agrees_with(Estimate(2.9, 0.4))
    assert not estimate.at(0).agrees_with(Estimate(3.1, 0.4))
    assert not Estimate(np.nan, 1.0).agrees_with(0.0)
    assert Estimate(1.0, 0.0).agrees_with(1.0)


def test_formatting():
    estimate = Estimate(np.array([1.234, -2.0]), np.array([0.06, 0.5]))
    assert f"{estimate:+.1f}" == "[+1.2 ± 0.1, -2.0 ± 0.5]"
    assert f"{Estimate(1.5, 0.0007):.2f}, {Estimate(1.5, 0.0):.2f}" == "1.500 ± 0.001, 1.50 ± 0.00"


@pytest.mark.parametrize(
    ("samples", "sizes"), [(2, [2]), (12, [4, 4, 4]), (10, [4, 3, 3]), (5, [3, 2])]
)
def test_batches_merge_to_exactly_the_samples_asked_for(key, samples, sizes):
    def draw(key, size):
        return jax.random.normal(key, (size, 2))

    drawn = [draw(jax.random.fold_in(key, i), sizes[0])[:size] for i, size in enumerate(sizes)]
    expected = Estimate.of(np.concatenate(drawn))
    np.testing.assert_allclose(monte_carlo(key, draw, samples, batch_size=4), expected, rtol=1e-4)


def test_a_large_mean_does_not_swamp_the_variance(key):
    estimate = monte_carlo(key, lambda k, size: 1e4 + jax.random.normal(k, (size,)), 100_000)
    assert estimate.stderr * jnp.sqrt(100_000) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("index", [3, -4, (0, 2), [0, 3]])
def test_an_index_past_the_end_is_refused(index):
    with pytest.raises(InputError, match="out of bounds"):
        Estimate(jax.numpy.zeros((3, 2)), jax.numpy.ones((3, 2))).at(index)
