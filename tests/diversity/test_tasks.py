import jax
import numpy as np
import pytest
from scipy import stats

from iclab import diversity
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.diversity import Problem

KEY, OTHER = jax.random.split(jax.random.key(0))
LABELS = {
    "linear": lambda w, x: w @ x,
    "logistic": lambda w, x: float(w @ x > 0),
    "relu-separate": lambda w, x: w[9:] @ np.maximum(w[:9].reshape(3, 3) @ x, 0),
    "relu-joint": lambda w, x: w[9:] @ np.maximum(w[:9].reshape(3, 3) @ x, 0),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_are_those_of_the_task(kind):
    problem = Problem(kind, 3, 5)
    tasks = np.asarray(problem.tasks(KEY, 0, 90, 4))
    xs, ys, clean = jax.device_get(problem.prompts(OTHER, tasks))
    expected = [[LABELS[kind](w, x) for x in row] for w, row in zip(tasks, xs, strict=True)]
    np.testing.assert_allclose([ys, clean], [expected, expected], atol=1e-6)


def test_inputs_noise_and_radius():
    xs, ys, clean = diversity.band_prompts(KEY, Problem("linear", 3, 5, 0.5), (0, 60), 4000, 2.0)
    for values, std in [(xs, 1), (ys - clean, 0.5), (clean[:, 0], 2)]:
        assert stats.kstest(values.ravel(), stats.norm(0, std).cdf).pvalue > 1e-4
    _, ys, clean = diversity.band_prompts(KEY, Problem("logistic", 3, 5, 1.0), (0, 60), 4000)
    assert Estimate.of(np.ravel(ys != clean)).agrees_with(1 / 4)


def test_a_networks_layers_lie_in_their_bands():
    w = np.asarray(Problem("relu-separate", 3).tasks(KEY, 40, 50, 100))
    for layer in (w[:, :9], w[:, 9:]):
        np.testing.assert_allclose(np.linalg.norm(layer, axis=1), 1, rtol=1e-5)
        assert (abs(diversity.angle_from_pole(layer) - 45) <= 5).all()
    w = np.asarray(Problem("relu-joint", 3).tasks(KEY, 40, 50, 100))
    np.testing.assert_allclose((w**2).sum(axis=1), 2, rtol=1e-5)
    assert (abs(np.degrees(np.arccos((w[:, 0] + w[:, 9]) / 2)) - 45) <= 5).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem("quadratic"), "unknown kind 'quadratic'"),
        (lambda: Problem(noise_std=-1), "noise_std"),
        (lambda: Problem("relu-joint", 3).prompts(KEY, np.eye(3)), r"\(count, 12\)"),
        (lambda: diversity.band_prompts(KEY, Problem(), (0, 90), 5, -1), "radius"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
