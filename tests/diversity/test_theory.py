import jax
import numpy as np
import pytest

from iclab import diversity
from iclab.core.estimates import Estimate

KEY, OTHER = jax.random.split(jax.random.key(0))
PROBLEM = diversity.Problem(dim=4, examples=7, noise_std=0.8)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("angle", [40, 110, 180])
def test_the_weights_are_those_that_regression_finds(angle):
    xs, ys, _ = diversity.band_prompts(KEY, PROBLEM, (0, angle), 400_000)
    evidence = np.column_stack([np.ones(len(xs)), (ys[:, :-1, None] * xs[:, :-1]).mean(axis=1)])
    design = (xs[:, -1, :, None] * evidence[:, None]).reshape(len(xs), -1)
    fitted = np.linalg.lstsq(design, ys[:, -1])[0].reshape(4, 5)
    layer = diversity.linear_layer(4, angle, 6, 0.8)
    expected = np.column_stack([[layer.bias, 0, 0, 0], np.diag([layer.along, *[layer.across] * 3])])
    np.testing.assert_allclose(fitted, expected, atol=0.015)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("angle", [40, 110])
@pytest.mark.parametrize("band", [(0, 5), (60, 100), (175, 180)])
def test_the_error_agrees_with_simulation(angle, band):
    layer = diversity.linear_layer(4, angle, 6, 0.8)
    prompts = diversity.band_prompts(OTHER, PROBLEM, band, 400_000)
    w = layer.estimate(prompts.xs[:, :-1], prompts.ys[:, :-1])
    assert Estimate.of(diversity.estimate_errors(w, prompts, 6)).agrees_with(layer.error(*band))
