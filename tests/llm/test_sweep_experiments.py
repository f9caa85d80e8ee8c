import pytest

from iclab import catalog, llm
from iclab.core import experiments
from iclab.llm import subjects

ROWS = [llm.Example(f"word{i} is {i % 5}x", f"{i % 5}x", "decoy") for i in range(25)]


@pytest.mark.parametrize("name", ["sciq-random", "sciq-nearest"])
def test_the_draws_ask_every_question_once_and_the_noise_changes_only_answers(
    monkeypatch, model, name
):
    graded, grade = [], type(model).grade

    def recording(self, answers, temperature=1.0):
        graded.append((answers, temperature))
        return grade(self, answers, temperature)

    monkeypatch.setattr(type(model), "grade", recording)
    monkeypatch.setattr(subjects, "sciq", lambda: llm.Task(ROWS[:20], ROWS[20:]))
    monkeypatch.setattr(subjects, "model", lambda config, name: model)
    experiment = catalog.EXPERIMENTS[name]
    config = experiments.configuration(experiment, "quick")
    config |= {"all_questions": 5, "shots": 2, "noise": 1.0}

    asked = []
    for seed in config["grid"]["seed"]:
        graded.clear()
        experiment.measure(config, {"model": "tiny", "seed": seed})
        (clean, noisy, hot), temperatures = zip(*graded, strict=True)
        assert temperatures == (1.0, 1.0, 1.35)
        assert noisy == hot
        for (prompt, answer), spoilt in zip(clean, noisy, strict=True):
            *shown, question = prompt.split("\n\n")
            assert len(shown) == 2
            assert "decoy" not in prompt
            wrong = [example[: -len("0x")] + "decoy" for example in shown]
            assert spoilt == ("\n\n".join([*wrong, question]), answer)
            asked.append(question.splitlines()[0])
    assert sorted(asked) == [f"Input: {row.input}" for row in ROWS[20:]]
