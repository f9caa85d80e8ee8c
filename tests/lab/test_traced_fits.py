import jax
import numpy as np
import pytest

from iclab.lab.learners import fits, traced_fits


@pytest.mark.parametrize("examples", [2, 9])
def test_the_traced_solver_agrees_with_the_hosts(examples):
    rng = np.random.default_rng(examples)
    scales = np.array([[1, 1, 1, 1], [1e-3, 1e3, 1, 1e-3]])[:, None]
    xs = np.float32(scales * rng.normal(size=(2, examples, 4)))
    ys = np.float32(rng.normal(size=(2, examples)))
    solve = jax.jit(jax.vmap(traced_fits.ridge_weights, (0, 0, None)))
    np.testing.assert_allclose(solve(xs, ys, 0.0), fits.least_squares_weights(xs, ys), rtol=2e-3)
    expected = fits.ridge_weights(xs, ys, np.array(0.25))
    np.testing.assert_allclose(solve(xs, ys, 0.5), expected, rtol=2e-3)
