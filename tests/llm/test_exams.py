import numpy as np
import pytest
from scipy import stats

from iclab import llm
from iclab.core.errors import InputError

POOL = [llm.Example(f"shown {i}", f"answer {i}", "decoy") for i in range(20)]
QUESTIONS = [llm.Example(f"asked {i}", f"answer {i}") for i in range(7)]


def test_questions_are_dealt_among_draws_and_keep_their_order(key, model):
    exam = llm.Exam.of(key, model, llm.Task(POOL, QUESTIONS), 2, draws=3)
    shown = [prompt.rpartition("Input: asked")[0] for prompt, _ in exam.answers]
    assert len(set(shown)) == 3
    assert shown[:4] == shown[3:]
    assert [answer for _, answer in exam.answers] == [question.output for question in QUESTIONS]
    alone = [model.log_likelihood(prompt, [answer], 1.2)[0] for prompt, answer in exam.answers]
    assert exam.grade(model, 1.2).log_likelihood == pytest.approx(alone, abs=1e-3)


def test_an_error_counts_its_question_among_all_of_them(key, model):
    task = llm.Task(POOL, [*QUESTIONS[:4], llm.Example("z" * 700, "long"), *QUESTIONS[4:]])
    with pytest.raises(InputError, match=r"question 5 alone is longer .*'zzz"):
        llm.Exam.of(key, model, task, 2, draws=3)


def test_noise_changes_only_the_answers_that_are_shown(key, model):
    clean, noisy = (llm.Exam.of(key, model, llm.Task(POOL, QUESTIONS), 2, n) for n in (0, 1))
    for (first, _), (second, _) in zip(clean.answers, noisy.answers, strict=True):
        assert first.split("\n")[::3] == second.split("\n")[::3]
        assert (first.count("decoy"), second.count("decoy")) == (0, 2)


def test_the_interval_is_a_paired_t_test_on_the_draws():
    rng = np.random.default_rng(0)
    before = rng.normal(size=(10, 6))
    after = before + rng.normal(size=6) + rng.normal(0, 0.1, (10, 6))
    found = llm.Change.of(before.ravel(), after.ravel(), draws=6)
    expected = stats.ttest_rel(after.mean(0), before.mean(0)).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize("luck_of_the_draw", [0.0, 0.2])
@pytest.mark.parametrize("questions", [12, 40, 256])
def test_no_effect_is_seldom_called_a_gain_or_a_loss(questions, luck_of_the_draw):
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(400):
        probability = 0.5 + np.resize(rng.normal(0, luck_of_the_draw, 12), questions)
        wrong += (
            llm.Change.of(rng.random(questions) < 0.5, rng.random(questions) < probability).sign
            != 0
        )
    assert wrong <= 0.07 * 400


def test_signs_and_a_change_that_a_few_answers_cannot_prove():
    assert llm.Change.of([0] * 40, [1] * 20 + [0] * 20).sign == 1
    assert llm.Change.of([1] * 20 + [0] * 20, [0] * 40).sign == -1
    assert llm.Change.of([0] * 40, [0] * 40).high > 0
    assert llm.Change.of([0] * 4, [1, 1, 1, 0]).sign == 0
