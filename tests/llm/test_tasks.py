from collections import Counter
from unittest import mock

import jax
import pytest

from iclab import llm
from iclab.core.errors import InputError
from iclab.llm import Example, Task

POOL = [Example(f"q{i}", f"a{i}", f"wrong{i}") for i in range(10)]
QUESTIONS = [Example("short", "x"), Example("a much longer question", "y")]


def test_noise_corrupts_its_share_and_keeps_the_order(key):
    clean, noisy = (Task(POOL, []).noisy_pool(key, noise) for noise in (0.0, 0.6))
    assert sorted(clean) == POOL != clean
    assert [each.input for each in clean] == [each.input for each in noisy]
    assert sum(each.output == each.wrong for each in noisy) == 6
    assert Task(POOL, []).noisy_pool(jax.random.key(1), 0.0) != clean


def test_without_wrong_answers_noise_borrows_a_different_one(key):
    pool = [Example(f"q{i}", "yes" if i else "no") for i in range(10)]
    assert sorted(Task(pool, []).noisy_pool(key, 1.0)) == [
        Example(f"q{i}", "no" if i else "yes") for i in range(10)
    ]
    with pytest.raises(InputError, match="same answer"):
        Task(pool[1:], []).noisy_pool(key, 0.5)


def test_a_question_is_never_its_own_demonstration(key):
    for question, prompt in zip(POOL, Task(POOL, POOL).prompts(key, shots=9), strict=True):
        assert (prompt.count(question.input), prompt.count("Input:")) == (1, 10)
    with pytest.raises(InputError, match="10 shots were asked for, but only 9"):
        Task(POOL, POOL).prompts(key, shots=10)


def test_braces_stay_text():
    task = Task([], [], "{note} {input} -> {output}")
    prompt = task.prompt([Example("{output}", "{input}")], Example("{0}", ""))
    assert prompt == "{note} {output} -> {input}\n\n{note} {0} -> "


@pytest.mark.parametrize(
    ("after", "separator"), [("\n", "\n\n"), (" ", " \n\n"), ("\n\n\n", "\n\n\n")]
)
def test_white_space_after_the_answer_is_shown_and_fitted(model, after, separator):
    prompt = Task([], [], "{input}={output}" + after).prompt([POOL[0]], POOL[1])
    assert prompt == f"q0=a0{separator}q1="
    shown = model.codec.demonstrate(prompt, "a1")
    assert model.codec.spell(shown.ids[shown.answered :]) == separator.replace("\n", "") + "\n"


@pytest.mark.parametrize("template", ["{input}", "{output}", "{output}{input}", "{input}{output}."])
def test_a_bad_template_is_refused(template):
    with pytest.raises(InputError, match="template must hold"):
        Task(POOL, QUESTIONS, template)


def test_long_prompts_lose_whole_demonstrations_with_a_warning(key):
    task = Task(POOL, QUESTIONS)
    whole = task.prompts(key, shots=3)
    with pytest.warns(UserWarning, match="1 of 2 prompts"):
        cut = task.prompts(key, 3, fits=lambda prompt, _: len(prompt) <= len(whole[0]))
    assert cut == [whole[0], whole[1].partition("\n\n")[2]]
    with pytest.raises(InputError, match="question 1 alone"):
        task.prompts(key, 3, fits=lambda *_: False)


def test_shots_that_cannot_fit_cost_no_more_work(key):
    task = Task([Example(f"q{i:04}", "a") for i in range(2000)], QUESTIONS)

    def characters_tried(shots):
        tried = []
        with pytest.warns(UserWarning, match="2 of 2 prompts"):
            task.prompts(key, shots, fits=lambda text, _: tried.append(text) or len(text) < 1500)
        return sum(map(len, tried))

    assert characters_tried(2000) == characters_tried(200)


def test_noise_takes_a_bounded_number_of_draws_a_row_when_one_label_has_nearly_all(
    key, monkeypatch
):
    rng = mock.Mock(wraps=llm.tasks.generator(key))
    monkeypatch.setattr(llm.tasks, "generator", lambda _: rng)
    pool = [Example(f"q{i}", {0: "rare", 1: "scarce"}.get(i, "usual")) for i in range(600)]
    counts = Counter(each.output for each in Task(pool, []).noisy_pool(key, 1.0))
    assert rng.integers.call_count <= 65 * len(pool)
    assert counts["usual"] <= 2
    assert abs(counts["rare"] - counts["scarce"]) < 4 * len(pool) ** 0.5


@pytest.mark.download("sciq")
def test_sciq_is_read_whole():
    task = llm.sciq()
    assert (len(task.pool), len(task.questions)) == (6058, 580)
    assert "none" in {example.output for example in [*task.pool, *task.questions]}
    assert all(example.wrong for example in task.pool)
    assert all("\nQuestion:" in each.input and "\\n" not in each.input for each in task.questions)


def test_the_samples_answers_and_wrong_answers_are_in_its_passages():
    task = llm.sample_task()
    examples = [*task.pool, *task.questions]
    assert (len(task.pool), len({example.words for example in examples})) == (120, 180)
    for text, answer, wrong in examples:
        assert answer != wrong
        assert answer.lower() in text.lower()
        assert wrong.lower() in text.lower()
