"""The stored experiments that set per-head temperatures against other uses of a noisy pool."""

import dataclasses
import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from iclab.core.errors import InputError
from iclab.core.experiments import Case, Config, Experiment, seed_key
from iclab.llm import fitting, lenient, lora, subjects, tasks, tuning
from iclab.llm.comparing import tfidf
from iclab.llm.comparing.asking import MAX_ANSWER_TOKENS, Asker
from iclab.llm.comparing.demonstrations import as_fluent_as_neighbours
from iclab.llm.examples import Example
from iclab.llm.exams import Exam
from iclab.llm.models import LanguageModel
from iclab.llm.retrieval import nearest_exam
from iclab.llm.subjects import GPT2, LLAMA

# The arms that fit temperatures, by their trusted share and whether the floor is per token.
_LOSSES = {"floor": (None, False), "plain": (1.0, False), "floor per token": (None, True)}
ARMS = ("untuned", "floor", "lora", "plain", "filtered", "nearest", "floor per token", "in passage")


def _split(config: Config, case: Case) -> tuple[tasks.Task, list[Example]]:
    """A seed's noisy pool with held-out training rows as its questions, and the test questions."""
    task = subjects.short_sciq(**config["characters"])
    split = tuning.hold_out(seed_key(case, "rivals split"), task, 0.0, config["held_out"])
    split = dataclasses.replace(split, pool=split.pool[: config["pool"]])
    pool = split.noisy_pool(seed_key(case, "rivals noise"), config["noise"])
    return dataclasses.replace(split, pool=pool), list(task.questions)


def _is_wrong(examples: Sequence[Example]) -> np.ndarray:
    return np.array([each.output == each.wrong for each in examples])


def _filtered(arm: str, model: LanguageModel, task: tasks.Task) -> list[Example]:
    """The rows whose answer is likely among their neighbours', or stands in their input."""
    if arm == "in passage":
        return [each for each in task.pool if each.output.casefold() in each.input.casefold()]
    inputs = [each.input for each in task.pool]
    fluency = Asker(model, task.template, MAX_ANSWER_TOKENS).fluency(task.pool)
    kept = as_fluent_as_neighbours(tfidf.Tfidf.fit(inputs)(inputs), fluency)
    return list(itertools.compress(task.pool, kept))


def _grades(model: LanguageModel, exam: Exam, temperatures: Any) -> dict[str, np.ndarray]:
    table = np.empty((4, len(exam.answers)))
    # One draw at a time, so that decoding finds the demonstrations in the cache.
    for draw in range(exam.draws):
        dealt = slice(draw, None, exam.draws)
        table[:, dealt] = lenient.grade(model, exam.answers[dealt], temperatures)
    matches = zip(lenient.LenientGrades._fields[1:], table[1:].astype(int), strict=True)
    return {"nll": -table[0].round(3), **dict(matches)}


def _run_arm(config: Config, case: Case, arm: str, task: tasks.Task) -> dict[str, Any]:
    """Prepare one method on the pool, and grade it on the questions. A seed's arms are paired."""
    if arm not in ARMS:
        raise InputError(f"an arm must be one of {', '.join(ARMS)}, but got {arm!r}")
    model, shots = subjects.model(config, case["model"]), config["shots"]
    key, start = seed_key(case, "rivals fit"), time.process_time()
    temperatures: Any = 1.0
    if arm in _LOSSES:
        trusted, per_token = _LOSSES[arm]
        recipe = fitting.Recipe("head", config["steps"], config["temperature_rate"], trusted)
        found = fitting.fit(key, model, task, shots, recipe, per_token=per_token)
        temperatures = found.temperatures
    elif arm == "lora":
        recipe = fitting.Recipe(steps=config["steps"], learning_rate=config["lora_rate"])
        model = lora.fit(key, model, task, shots, recipe)
    elif arm in ("filtered", "in passage"):
        task = dataclasses.replace(task, pool=_filtered(arm, model, task))
    prepared = time.process_time()

    if arm == "nearest":
        exam = nearest_exam(model, task, shots, config["draws"])
    else:
        exam = Exam.of(seed_key(case, "rivals test"), model, task, shots, draws=config["draws"])
    return _grades(model, exam, temperatures) | {
        "pool_noise": _is_wrong(task.pool).mean().round(4),
        "prepare_seconds": round(prepared - start, 1),
        "answer_seconds": round(time.process_time() - prepared, 1),
    }


def _measure_rivals(config: Config, case: Case) -> dict[str, Any]:
    """One arm on the test questions, which are the same for every arm and seed."""
    task, questions = _split(config, case)
    count = min(config["questions"], len(questions))
    asked = [questions[index] for index in np.linspace(0, len(questions) - 1, count).astype(int)]
    tokens = [
        len(subjects.model(config, case["model"]).codec.encode(" " + q.output)) for q in asked
    ]
    row = _run_arm(config, case, case["arm"], dataclasses.replace(task, questions=asked))
    return row | {"answer_tokens": tokens}


def _measure_rate(config: Config, case: Case) -> dict[str, Any]:
    """LoRA at one learning rate, on held-out rows of the pool. No test question is asked."""
    task, _ = _split(config, case)
    return _run_arm({**config, "lora_rate": case["rate"]}, case, "lora", task)


def _measure_trust(config: Config, case: Case) -> dict[str, Any]:
    """What the untuned model makes of the pool's answers, in prompts like those of a fit."""
    model, size = subjects.model(config, case["model"]), config["shots"] + 1
    task, _ = _split(config, case)
    values: list[float] = []
    tokens: list[int] = []
    targets: list[Example] = []
    for first in range(0, config["prompts"] * size, size):
        shown = task.pool[first : first + size]
        found, lengths = fitting.scored_answers(model, task, shown)
        values += found.tolist()
        tokens += lengths
        targets += shown[-len(lengths) :]
    wrong = _is_wrong(targets).astype(int)
    return {"log_likelihood": np.round(values, 3), "tokens": tokens, "wrong": wrong}


# Only inputs of at most this many characters are used, since the time goes with the tokens.
_SHORT, _ALL = {"pool": 170, "test": 200}, {"pool": 10_000, "test": 10_000}
_DATA = {"characters": _SHORT, "pool": 280, "held_out": 48, "noise": tasks.SCIQ_NOISE, "shots": 6}
_BOOK: Config = _DATA | {"dtype": "float32"}
_QUICK: Config = _DATA | {"pool": 12, "held_out": 4, "shots": 3, "dtype": "float32"}
_PAPER: Config = _DATA | {"characters": _ALL, "pool": 5000, "held_out": 256, "dtype": "bfloat16"}
# The first is the larger rate of tuning-settings, and the second the best of tuning-lora-rate.
_RATES = {"temperature_rate": 0.15, "lora_rate": 0.02}


def _config(base: Config, model: str, seeds: int, grid: Config, **settings: Any) -> Config:
    return {"grid": {"model": [model], **grid, "seed": list(range(seeds))}, **base, **settings}


EXPERIMENTS = (
    Experiment(
        "tuning-lora-rate",
        "Learning rates for rank-1 LoRA, compared on held-out rows of noisy SciQ",
        {
            "quick": _config(_QUICK, GPT2, 1, {"rate": [0.003]}, steps=1, draws=2),
            "book": _config(_BOOK, GPT2, 1, {"rate": [0.006, 0.02, 0.06]}, steps=8, draws=3),
            "paper": _config(_PAPER, LLAMA, 3, {"rate": [3e-4, 0.001, 0.003]}, steps=60, draws=12),
        },
        _measure_rate,
        subjects.content,
    ),
    Experiment(
        "tuning-rivals",
        "Per-head temperatures against LoRA, and filtered and nearest demonstrations",
        {
            "quick": _config(
                _QUICK,
                GPT2,
                1,
                {"arm": ["filtered", "nearest"]},
                **_RATES,
                steps=1,
                questions=2,
                draws=2,
            ),
            "book": _config(
                _BOOK, GPT2, 3, {"arm": ARMS}, **_RATES, steps=8, questions=96, draws=8
            ),
            "paper": _config(
                _PAPER,
                LLAMA,
                3,
                {"arm": ARMS},
                temperature_rate=0.05,
                lora_rate=0.001,
                steps=60,
                questions=580,
                draws=12,
            ),
        },
        _measure_rivals,
        subjects.content,
    ),
    Experiment(
        "tuning-trust",
        "The log-likelihoods and lengths of right and wrong answers in a noisy SciQ pool",
        {
            "quick": _config(_QUICK, GPT2, 1, {}, prompts=2),
            "book": _config(_BOOK, GPT2, 3, {}, prompts=25),
            "paper": _config(_PAPER, LLAMA, 3, {}, prompts=400),
        },
        _measure_trust,
        subjects.content,
    ),
)
