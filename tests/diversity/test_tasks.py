import jax
import numpy as np
import pytest

from iclab import diversity, lab
from iclab.core.errors import InputError
from iclab.diversity import Problem

KEY = jax.random.key(0)


def test_the_wrappers_draw_the_priors_prompts():
    problem, (task_key, prompt_key) = Problem("relu-joint", 3, 5, 0.5), jax.random.split(KEY)
    prior = lab.SphereRegression(3, 0.5, (20, 70), "relu-joint", radius=2.0)
    expected = jax.tree.leaves(prior.sample(KEY, count=4, points=5))
    in_two_steps = problem.prompts(prompt_key, 2 * problem.tasks(task_key, 20, 70, 4))
    for found in (diversity.band_prompts(KEY, problem, (20, 70), 4, 2.0), in_two_steps):
        for part, expected_part in zip(found, expected, strict=True):
            np.testing.assert_array_equal(part, expected_part)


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
