import json

import numpy as np
import pytest

from iclab import llm
from iclab.core.errors import InputError
from iclab.llm import toy_tasks

POOL = [llm.Example(f"question {i}", f"answer {i}", "decoy") for i in range(30)]


def test_no_input_is_on_both_sides_or_among_the_test_questions(key):
    copies = [example._replace(input=example.input.upper()) for example in POOL]
    split = llm.hold_out(key, llm.Task(POOL + copies, POOL[:6]))
    fitted, held = ({example.words for example in side} for side in (split.pool, split.questions))
    assert (len(split.pool), len(split.questions)) == (32, 8)
    assert not fitted & held
    assert fitted | held == {example.words for example in POOL[6:]}


def test_noise_corrupts_the_pool_and_spares_what_is_held_out(key):
    clean, noisy = (llm.hold_out(key, llm.Task(POOL, []), noise, 5) for noise in (0, 0.6))
    assert clean.questions == noisy.questions
    assert set(noisy.questions) <= set(POOL)
    assert [example.input for example in clean.pool] == [example.input for example in noisy.pool]
    assert sum(example.output == "decoy" for example in noisy.pool) == 15


def test_held_out_answers_do_not_reach_the_fit(key, model):
    held = llm.tune(key, model, llm.Task(POOL, []), 2, recipe=llm.Recipe(steps=2))
    changed = 0
    for index in range(6):
        pool = [*POOL[:index], POOL[index]._replace(output="other"), *POOL[index + 1 :]]
        found = llm.tune(key, model, llm.Task(pool, []), 2, recipe=llm.Recipe(steps=2))
        if (found.temperatures == held.temperatures).all():
            changed += found.nll.before != held.nll.before
    # Some of these rows are held out. They change the grade, and leave the temperatures alone.
    assert 0 < changed < 6


def test_a_random_model_is_told_that_it_gained_nothing(key, model):
    found = llm.tune(key, model, llm.Task(POOL, []), 2, recipe=llm.Recipe(steps=2))
    assert (found.verdict, found.fitted, found.held_out) == ("no gain", 20, 10)
    assert "within the noise" in found.report()
    assert json.loads(json.dumps(found.as_dict()))["exact_match"]["high"] > 0


@pytest.mark.parametrize(("order", "verdict"), [(1, "gain"), (-1, "loss")])
def test_the_verdict_follows_the_interval(order, verdict):
    change = llm.Change.of(*[np.zeros(40), np.arange(40) < 20][::order])
    found = llm.Tuning(np.ones((2, 4)), change, change, 80, 40, llm.Recipe())
    assert found.verdict == verdict
    assert f"{verdict.title()}:" in found.report()


def test_the_report_and_the_frame_hold_both_changes():
    exact_match = llm.Change(0.25, 0.5, 0.25, 0.1, 0.05, 0.45)
    nll = llm.Change(3.0, 2.5, -0.5, 0.2, -0.9, -0.1)
    found = llm.Tuning(np.ones((2, 4)), exact_match, nll, 80, 40, llm.Recipe())
    assert [" ".join(line.split()) for line in found.report().splitlines()[1:4]] == [
        "before after change 95% interval",
        "exact match % 25.0 50.0 +25.0 +5.0 to +45.0",
        "NLL, nats 3.00 2.50 -0.50 -0.90 to -0.10",
    ]
    frame = found.frame().set_index("metric")
    assert (frame.loc["exact_match", "after"], frame.loc["nll", "low"]) == (0.5, -0.9)
    assert nll.frame().iloc[0].to_dict() == frame.loc["nll"].to_dict()


@pytest.mark.parametrize(
    ("pool", "shots", "message"),
    [(POOL[:11], 2, "at least 12"), (POOL[:5] * 9, 2, "there are 5"), (POOL[:12], 8, "8 shots")],
)
def test_too_few_examples(key, model, pool, shots, message):
    with pytest.raises(InputError, match=f"too few examples.*{message}"):
        llm.tune(key, model, llm.Task(pool, []), shots)


@pytest.mark.parametrize(("task", "rows"), [(toy_tasks.intents(), 192), (toy_tasks.parcels(), 448)])
def test_toy_tasks_repeat_no_input(task, rows):
    assert len({example.words for example in task.pool}) == len(task.pool) == rows
