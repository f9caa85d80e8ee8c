import jax
import numpy as np
import optax
import pytest

from iclab.core import optimizers
from iclab.core.layers import Dense, uniform


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_stacking_the_weights_changes_no_update(name):
    rng = np.random.default_rng(0)
    shapes = {"a": (3, 5), "b": (5,), "c": (3, 5), "d": (5, 3), "e": (), "f": (2,)}
    start, *gradients = (
        {key: np.float32(rng.normal(size=shape)) for key, shape in shapes.items()} for _ in range(4)
    )

    def trained(optimizer):
        weights, state, update = start, optimizer.init(start), jax.jit(optimizer.update)
        for gradient in gradients:
            updates, state = update(gradient, state, weights)
            weights = optax.apply_updates(weights, updates)
        return weights

    makers = optimizers.one_cycle, optimizers.stacked_one_cycle
    plain, stacked = (trained(make(name, 3, 0.5, 0.05)) for make in makers)
    for key in shapes:
        assert np.abs(plain[key] - start[key]).max() > 1e-2
        np.testing.assert_allclose(stacked[key], plain[key], atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 4), (100, 100)])
def test_initial_weights_are_jaxs_own_draws_of_that_size_traced_or_not(shape):
    key = jax.random.key(0)
    expected = 0.3 * jax.random.uniform(key, (np.prod(shape),), "float32", -1, 1).reshape(shape)
    np.testing.assert_array_equal(uniform(key, shape, 0.3), expected)
    traced = jax.jit(lambda key: Dense.random(key, shape[0] - 1, shape[1], 0.3))(key)
    np.testing.assert_allclose(traced.weight, expected[:-1], atol=1e-7)
