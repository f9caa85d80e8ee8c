"""The stored experiments of Part V that fit temperatures by gradient."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from iclab.core.experiments import Case, Config, Experiment, seed_key
from iclab.llm import fitting, subjects, tasks, toy_tasks, tuning
from iclab.llm.exams import DRAWS, Exam
from iclab.llm.models import Grades, LanguageModel
from iclab.llm.subjects import GPT2, LLAMA, SMOL

_TASKS: dict[str, Callable[[], tasks.Task]] = {
    "sciq": subjects.sciq,
    "intents": toy_tasks.intents,
    "parcels": toy_tasks.parcels,
}
# What is free in each arm of the controls, and whether its pool is noisy.
ARMS = {
    "scalar": ("scalar", True),
    "layer": ("layer", True),
    "head": ("head", True),
    "head, clean pool": ("head", False),
    "gain": ("gain", True),
}


def _by_question(grades: Grades, prefix: str = "") -> dict[str, Any]:
    return {
        f"{prefix}exact_match": grades.exact_match.astype(int),
        f"{prefix}nll": -grades.log_likelihood.round(3),
    }


def _measure_settings(config: Config, case: Case) -> dict[str, Any]:
    """A recipe on held-out rows of the pool. No test question is asked. None means no tuning."""
    name, task, noise = case["problem"]
    model, shots = subjects.model(config, name), config["shots"]
    split = tuning.hold_out(
        seed_key(case, "settings split"), _TASKS[task](), noise, config["held_out"]
    )
    temperatures: Any = 1.0
    if case["recipe"]:
        recipe = fitting.Recipe(steps=config["steps"], **case["recipe"])
        key = seed_key(case, "settings fit")
        temperatures = fitting.fit(key, model, split, shots, recipe).temperatures
    exam = Exam.of(seed_key(case, "settings exam"), model, split, shots, draws=config["draws"])
    return _by_question(exam.grade(model, temperatures))


def _measure_tasks(config: Config, case: Case) -> dict[str, Any]:
    """What ``iclab tune --noise`` reports on a toy task."""
    name, task, noise = case["problem"]
    model, recipe = subjects.model(config, name), fitting.Recipe(**config["recipe"])
    key, shots = seed_key(case, "tasks"), config["shots"]
    found = tuning.tune(key, model, _TASKS[task](), shots, noise, recipe, config["held_out"])
    return {"exact_match": found.exact_match, "nll": found.nll, "held_out": found.held_out}


def _characters(config: Config) -> float:
    """The longest input of SciQ to use. Only the quick scale has a limit."""
    return float(config.get("characters", math.inf))


def _sciq(config: Config) -> tasks.Task:
    return subjects.short_sciq(_characters(config), _characters(config))


def _test(
    model: LanguageModel, questions: int, characters: float, shots: int, noise: float
) -> Exam:
    """Every case sits the same exam, and noise changes only its answers, so all are paired."""
    key = seed_key({"seed": 0}, "test")
    return Exam.of(key, model, subjects.sciq_sample(questions, characters=characters), shots, noise)


@functools.lru_cache(maxsize=1)
def _untuned(
    model: LanguageModel, questions: int, characters: float, shots: int, noise: float
) -> Grades:
    return _test(model, questions, characters, shots, noise).grade(model)


def _measure_tuning(config: Config, case: Case) -> dict[str, Any]:
    """What ``iclab tune --seed SEED`` does, and then the test questions."""
    model, shots, noise = subjects.model(config, case["model"]), config["shots"], config["noise"]
    key, recipe = jax.random.key(case["seed"]), fitting.Recipe(**config["recipe"])
    found = tuning.tune(key, model, _sciq(config), shots, noise, recipe, config["held_out"])
    test = model, config["questions"], _characters(config), shots, noise
    return {
        "held_out_exact_match": found.exact_match,
        "held_out_nll": found.nll,
        "temperatures": found.temperatures.astype(float).round(4),
        **_by_question(_untuned(*test), "untuned_"),
        **_by_question(_test(*test).grade(model, found.temperatures)),
    }


def _measure_controls(config: Config, case: Case) -> dict[str, Any]:
    """One arm's fit, tested with three kinds of prompt. Arms see the same examples in order."""
    model, shots, noise = subjects.model(config, case["model"]), config["shots"], config["noise"]
    found = fitting.Fit(*np.ones((2, model.layers, model.heads)))
    if case["arm"] != "untuned":
        free, noisy = ARMS[case["arm"]]
        pool_noise = noise if noisy else 0.0
        split = tuning.hold_out(seed_key(case, "controls split"), _sciq(config), pool_noise)
        recipe = fitting.Recipe(**config["recipe"] | {"dials": free})
        found = fitting.fit(seed_key(case, "controls fit"), model, split, shots, recipe)
        model = found.with_gains(model) if free == "gain" else model
    row = {name: values.astype(float).round(4) for name, values in found._asdict().items()}
    for name, prompts in {"noisy": (shots, noise), "clean": (shots, 0.0), "bare": (0, 0.0)}.items():
        exam = _test(model, config["questions"], _characters(config), *prompts)
        row |= _by_question(exam.grade(model, found.temperatures), f"{name}_")
    return row


def _settings_config(
    problems: list[tuple[str, str, float]], rates: list[float], **changes: Any
) -> Config:
    shares = 0.5, 0.75, 1.0
    recipes = [{"learning_rate": rate, "trusted": share} for rate in rates for share in shares]
    grid = {"problem": problems, "recipe": [None, *recipes], "seed": [0]}
    defaults = {"steps": 20, "held_out": 120, "draws": 6, "shots": 6, "dtype": "bfloat16"}
    return {"grid": grid, **defaults, **changes}


def _fit_config(grid: Config, steps: int = fitting.Recipe.steps, **changes: Any) -> Config:
    recipe = dataclasses.asdict(fitting.Recipe(steps=steps))
    return {"grid": grid, "recipe": recipe, "shots": 6, "dtype": "bfloat16", **changes}


def _tasks_config(problems: list[tuple[str, str, float]], seeds: int, **changes: Any) -> Config:
    grid = {"problem": problems, "seed": list(range(seeds))}
    return _fit_config(grid, **{"held_out": tuning.HELD_OUT} | changes)


def _tuning_config(models: list[str], seeds: int, **changes: Any) -> Config:
    defaults = _SCIQ | {"held_out": tuning.HELD_OUT}
    return _fit_config({"model": models, "seed": list(range(seeds))}, **defaults | changes)


def _controls_config(models: list[str], arms: list[str], seeds: int, **changes: Any) -> Config:
    grid = {"model": models, "arm": ["untuned", *arms], "seed": list(range(seeds))}
    return _fit_config(grid, **_SCIQ | changes)


# A model, a task, and the share of its pool that is wrong.
_PROBLEMS = [
    (GPT2, "parcels", 0.6),
    (GPT2, "sciq", 0.6),
    (SMOL, "intents", 0.3),
    (SMOL, "intents", 0.6),
    (SMOL, "sciq", 0.6),
]
_OTHER_TASKS = [(GPT2, "parcels", 0.3), (SMOL, "intents", 0.0), (SMOL, "intents", 0.3)]
_SCIQ: Config = {"questions": 580, "noise": tasks.SCIQ_NOISE}
_TINY: Config = {"steps": 1, "dtype": "float32"}
# A step needs a fixed number of answers, so it is quickest with several short ones in a prompt.
_TINY_SCIQ: Config = _TINY | {"questions": 2, "characters": 170, "shots": 3}
EXPERIMENTS = (
    Experiment(
        "tuning-settings",
        "Learning rates and losses for tuning, compared on held-out rows of three tasks",
        {
            "quick": _settings_config(_PROBLEMS[:1], [0.05], held_out=4, draws=2, **_TINY),
            "book": _settings_config(_PROBLEMS, [0.05, 0.15]),
            "paper": _settings_config(
                _PROBLEMS, [0.025, 0.05, 0.1, 0.2], steps=60, held_out=1000, draws=DRAWS
            ),
        },
        _measure_settings,
        subjects.content,
    ),
    Experiment(
        "tuning-sciq",
        "A temperature for each head, fitted on noisy SciQ examples and tested on its questions",
        {
            "quick": _tuning_config([GPT2], 1, held_out=4, **_TINY_SCIQ),
            "book": _tuning_config([GPT2, SMOL], 3),
            "paper": _tuning_config([LLAMA], 3),
        },
        _measure_tuning,
        subjects.content,
    ),
    Experiment(
        "tuning-controls",
        "Fewer temperatures, gains and a clean pool, tested with noisy, clean and no examples",
        {
            "quick": _controls_config([GPT2], ["gain"], 1, **_TINY_SCIQ),
            "book": _controls_config([SMOL], [*ARMS], 1, questions=240),
            "paper": _controls_config([LLAMA], [*ARMS], 3),
        },
        _measure_controls,
        subjects.content,
    ),
    Experiment(
        "tuning-tasks",
        "The defaults of iclab tune on intent labels and on one-word answers",
        {
            "quick": _tasks_config(_OTHER_TASKS[:1], 1, held_out=4, **_TINY),
            "book": _tasks_config(_OTHER_TASKS, 2),
            "paper": _tasks_config(_OTHER_TASKS + _PROBLEMS[:1] + _PROBLEMS[3:4], 10),
        },
        _measure_tasks,
        subjects.content,
    ),
)
