"""The stored experiments of Part V."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from iclab.core.experiments import Case, Config, Experiment, seed_key
from iclab.llm import fitting, loading, sweeps, tasks, toy_tasks, tuning
from iclab.llm.exams import DRAWS, Exam
from iclab.llm.models import Grades, LanguageModel
from iclab.llm.score_moments import score_moments

GPT2, SMOL, LLAMA = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "meta-llama/Llama-2-7b-hf",
)
NAMES = {GPT2: "GPT-2", SMOL: "SmolLM2-135M", LLAMA: "Llama-2-7B"}
_TASKS: dict[str, Callable[[], tasks.Task]] = {
    "sciq": functools.cache(tasks.sciq),
    "intents": toy_tasks.intents,
    "parcels": toy_tasks.parcels,
}

# Cases are ordered by model, so holding one at a time loads each once.
_load = functools.lru_cache(maxsize=1)(loading.load)


def _model(config: Config, name: str) -> LanguageModel:
    return _load(name, dtype=config.get("dtype", "float32"))


def _sciq(questions: int, share: slice = slice(None)) -> tasks.Task:
    """The test file is sorted by length, so the questions are taken evenly from all of it."""
    task = _TASKS["sciq"]()
    spread = np.linspace(0, len(task.questions) - 1, questions).astype(int)
    return dataclasses.replace(task, questions=[task.questions[i] for i in spread[share]])


def _seeds_share(config: Config, case: Case) -> tasks.Task:
    """Each seed has questions of its own, so that seeds are independent."""
    seeds = config["grid"]["seed"]
    return _sciq(
        len(seeds) * config["questions"], slice(seeds.index(case["seed"]), None, len(seeds))
    )


def _sweep(config: Config, case: Case, shots: int, noise: float) -> dict[str, Any]:
    """The key depends on the seed alone, which pairs the models and the noise levels."""
    model, task = _model(config, case["model"]), _seeds_share(config, case)
    found = sweeps.sweep(
        jax.random.key(case["seed"]), model, task, config["temperatures"], shots, noise
    )
    return {"exact_match": found.exact_match.mean(axis=0), "nll": found.nll.mean(axis=0)}


def _measure_sweep(config: Config, case: Case) -> dict[str, Any]:
    return _sweep(config, case, config["shots"], case["noise"])


def _measure_panels(config: Config, case: Case) -> dict[str, Any]:
    """A sweep, and the moment ratios on the prompt of its first question."""
    model, task = _model(config, case["model"]), _seeds_share(config, case)
    shots, noise = case["shots_noise"]
    prompt = task.prompts(jax.random.key(case["seed"]), shots, noise, model.fits)[0]
    return _sweep(config, case, shots, noise) | score_moments(model, prompt).pooled().ratios()


def _by_question(grades: Grades, prefix: str = "") -> dict[str, Any]:
    return {
        f"{prefix}exact_match": grades.exact_match.astype(int),
        f"{prefix}nll": -grades.log_likelihood.round(3),
    }


def _measure_settings(config: Config, case: Case) -> dict[str, Any]:
    """A recipe on held-out rows of the pool. No test question is asked. None means no tuning."""
    name, task = case["problem"]
    model, shots = _model(config, name), config["shots"]
    split = tuning.hold_out(
        seed_key(case, "settings split"), _TASKS[task](), config["noise"], config["held_out"]
    )
    temperatures: Any = 1.0
    if case["recipe"]:
        recipe = fitting.Recipe(steps=config["steps"], **case["recipe"])
        key = seed_key(case, "settings fit")
        temperatures = fitting.fit(key, model, split, shots, recipe).temperatures
    exam = Exam.of(seed_key(case, "settings exam"), model, split, shots, draws=config["draws"])
    return _by_question(exam.grade(model, temperatures))


def _test(config: Config, model: LanguageModel, shots: int, noise: float) -> Exam:
    """Every case sits the same exam, so that all comparisons are paired."""
    key = seed_key({"seed": 0}, "test")
    return Exam.of(key, model, _sciq(config["questions"]), shots, noise, config["draws"])


def _measure_tuning(config: Config, case: Case) -> dict[str, Any]:
    """What ``iclab tune --seed SEED`` does, and then the test questions. None means no tuning."""
    model, shots, noise = _model(config, case["model"]), config["shots"], config["noise"]
    exam = _test(config, model, shots, noise)
    if case["seed"] is None:
        return _by_question(exam.grade(model))
    found = tuning.tune(
        jax.random.key(case["seed"]),
        model,
        _TASKS["sciq"](),
        shots,
        noise,
        fitting.Recipe(**config["recipe"]),
        config["held_out"],
    )
    return _by_question(exam.grade(model, found.temperatures))


def _sweep_config(models: list[str], seeds: int, questions: int, **changes: Any) -> Config:
    grid = {"model": models, "noise": [0.0, tasks.SCIQ_NOISE], "seed": list(range(seeds))}
    defaults = {"temperatures": sweeps.TEMPERATURES, "shots": 6}
    return {"grid": grid, "questions": questions, **defaults, **changes}


def _panels_config(
    models: list[str],
    shots: list[int],
    noises: list[float],
    seeds: int,
    questions: int,
    **changes: Any,
) -> Config:
    cells = {(count, tasks.SCIQ_NOISE) for count in shots} | {(6, noise) for noise in noises}
    # These seeds follow those of sciq-sweep, so the demonstrations are new.
    grid = {"model": models, "shots_noise": sorted(cells), "seed": list(range(12, 12 + seeds))}
    defaults = {"temperatures": sweeps.TEMPERATURES, "dtype": "bfloat16"}
    return {"grid": grid, "questions": questions, **defaults, **changes}


def _settings_config(problems: list[tuple[str, str]], rates: list[float], **changes: Any) -> Config:
    recipes = [{"learning_rate": rate, "trusted": share} for rate in rates for share in (0.5, 1.0)]
    grid = {"problem": problems, "recipe": [None, *recipes], "seed": [0]}
    defaults = {"steps": 20, "held_out": 120, "draws": 6, "shots": 6, "dtype": "bfloat16"}
    return {"grid": grid, "noise": tasks.SCIQ_NOISE, **defaults, **changes}


_PROBLEMS = [(GPT2, "parcels"), (GPT2, "sciq"), (SMOL, "intents"), (SMOL, "sciq")]
_TINY = {"steps": 1, "held_out": 4, "draws": 2, "shots": 1, "dtype": "float32"}
_DEFINED = (
    Experiment(
        "sciq-sweep",
        "Language models on SciQ against attention temperature, with clean and noisy prompts",
        {
            "quick": _sweep_config([GPT2], 2, 2, temperatures=[1.0, 1.35], shots=1),
            "book": _sweep_config([GPT2, SMOL], 12, 24),
            "paper": _sweep_config([GPT2, LLAMA], 12, 48),
        },
        _measure_sweep,
    ),
    Experiment(
        "sciq-panels",
        "The same by number of demonstrations and by noise, with the moment ratios",
        {
            "quick": _panels_config(
                [GPT2], [1], [], 2, 2, temperatures=[1.0, 1.35], dtype="float32"
            ),
            "book": _panels_config([GPT2, SMOL], [1, 3, 6], [0.0, 0.3, 0.9], 12, 16),
            "paper": _panels_config([LLAMA], [1, 2, 4, 6, 8], [0.0, 0.2, 0.4, 0.8], 12, 48),
        },
        _measure_panels,
    ),
    Experiment(
        "tuning-settings",
        "Learning rates and losses for tuning, compared on held-out rows of three tasks",
        {
            "quick": _settings_config([(GPT2, "parcels")], [0.05], **_TINY),
            "book": _settings_config(_PROBLEMS, [0.05, 0.15]),
            "paper": _settings_config(
                _PROBLEMS, [0.025, 0.05, 0.1, 0.2], steps=60, held_out=1000, draws=DRAWS
            ),
        },
        _measure_settings,
    ),
)
# The catalog lists an experiment once its result ships.
EXPERIMENTS = _DEFINED[:1]
