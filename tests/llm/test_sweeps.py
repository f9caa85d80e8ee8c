import numpy as np
import pytest

from iclab import llm
from iclab.core.errors import InputError
from iclab.llm import Example, Task

TASK = Task([Example(f"q{i}", f"a{i}") for i in range(9)], [Example("x", "a"), Example("y", "bb")])


def test_a_sweep_scores_each_answer_at_each_temperature(model, key):
    found = llm.sweep(key, model, TASK, [0.5, 2.0], shots=3, noise=0.5)
    prompt = TASK.prompts(key, 3, 0.5)[1]
    expected = [-model.log_likelihood(prompt, ["bb"], tau)[0] for tau in (0.5, 2.0)]
    np.testing.assert_allclose(found.nll[1], expected, rtol=1e-4)


def test_a_sweep_keeps_prompts_within_the_window(model, key):
    long = Task([Example("z" * 200 + str(i), "a") for i in range(6)], TASK.questions)
    with pytest.warns(UserWarning, match="2 of 2 prompts"):
        assert np.isfinite(llm.sweep(key, model, long, [1.0]).nll).all()


def test_changes_are_paired_with_the_temperature_nearest_one():
    nll = np.array([[11.0, 10.0], [23.0, 20.0]])
    found = llm.Sweep(np.array([0.5, 1.1]), np.array([[1.0, 1.0], [0.0, 1.0]]), nll)
    assert found.rows()[0] == pytest.approx(
        {
            "temperature": 0.5,
            "exact_match": 0.5,
            "exact_match_stderr": 0.5,
            "exact_match_change": -0.5,
            "exact_match_change_stderr": 0.5,
            "nll": 17,
            "nll_stderr": 6,
            "nll_change": 2,
            "nll_change_stderr": 1,
        }
    )
    assert found.frame().to_dict("records") == found.rows()
    first, second = (" ".join(line.split()) for line in found.table().splitlines()[1:])
    assert first == "0.5 50.0 ± 50.0 -50.0 ± 50.0 17.00 ± 6.00 +2.00 ± 1.00"
    assert second == "1.1 100.0 ± 0.0 baseline 15.00 ± 5.00 baseline"


def test_bad_sweeps_are_refused(model, key):
    with pytest.raises(InputError, match="temperature must be positive"):
        llm.sweep(key, model, TASK, [1.0, 0.0])
    with pytest.raises(InputError, match="number of questions"):
        llm.sweep(key, model, Task(TASK.pool, TASK.questions[:1]))
    with pytest.raises(InputError, match="between 0 and 1"):
        llm.sweep(key, model, TASK, noise=60)
