"""The stored experiments of Part V that sweep one temperature for the whole model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from iclab.core.experiments import Case, Config, Experiment, seed_key
from iclab.llm import exams, subjects, sweeps, tasks
from iclab.llm.models import LanguageModel
from iclab.llm.moments import score_moments
from iclab.llm.retrieval import nearest_exam
from iclab.llm.subjects import GPT2, LLAMA, SMOL, SMOL_360M

# From a key, a model, a task, the shots and the noise, to each question's prompt and answer.
_Ask = Callable[[PRNGKeyArray, LanguageModel, tasks.Task, int, float], list[tuple[str, str]]]
_FINE_GRID = [0.9, 0.95, 1.0, 1.05, 1.1, 1.2]
_SCIQ_QUESTIONS = 580


def _seeds_share(config: Config, case: Case) -> tasks.Task:
    """Each seed has questions of its own, so that seeds are independent.

    A configuration gives either the ``"questions"`` of one seed or ``"all_questions"``.
    """
    seeds = config["grid"]["seed"]
    total = len(seeds) * config["questions"] if "questions" in config else config["all_questions"]
    return subjects.sciq_sample(total, slice(seeds.index(case["seed"]), None, len(seeds)))


def _sweep(config: Config, case: Case, shots: int, noise: float) -> dict[str, Any]:
    """The key depends on the seed alone, which pairs the models and the noise levels."""
    model, task = subjects.model(config, case["model"]), _seeds_share(config, case)
    found = sweeps.sweep(
        jax.random.key(case["seed"]), model, task, config["temperatures"], shots, noise
    )
    return {"exact_match": found.exact_match.mean(axis=0), "nll": found.nll.mean(axis=0)}


def _measure_sweep(config: Config, case: Case) -> dict[str, Any]:
    return _sweep(config, case, config["shots"], case["noise"])


def _measure_panels(config: Config, case: Case) -> dict[str, Any]:
    """A sweep, and the moment ratios on the prompt of its first question."""
    model, task = subjects.model(config, case["model"]), _seeds_share(config, case)
    shots, noise = case["shots_noise"]
    prompt = task.prompts(jax.random.key(case["seed"]), shots, noise, model.fits)[0]
    return _sweep(config, case, shots, noise) | score_moments(model, prompt).pooled().ratios()


def _ask_after_random(
    key: PRNGKeyArray, model: LanguageModel, task: tasks.Task, shots: int, noise: float
) -> list[tuple[str, str]]:
    return exams.ask([key], model, task, shots, noise)


def _ask_after_nearest(
    key: PRNGKeyArray, model: LanguageModel, task: tasks.Task, shots: int, noise: float
) -> list[tuple[str, str]]:
    noisy = dataclasses.replace(task, pool=task.noisy_pool(key, noise))
    return nearest_exam(model, noisy, shots, draws=1).answers


def _measure_repair(ask: _Ask, config: Config, case: Case) -> dict[str, Any]:
    """One share of the questions: after clean demonstrations at τ = 1, and then after the same
    demonstrations with noise at each temperature."""
    model, task = subjects.model(config, case["model"]), _seeds_share(config, case)
    key = seed_key(case, "repair")
    task = dataclasses.replace(task, pool=task.pool[: config["pool"]])
    clean = model.grade(ask(key, model, task, config["shots"], 0.0))
    asked = ask(key, model, task, config["shots"], config["noise"])
    noisy = [model.grade(asked, tau) for tau in config["temperatures"]]
    return {
        "clean_exact_match": clean.exact_match.mean(),
        "clean_nll": -clean.log_likelihood.mean(),
        "exact_match": [grades.exact_match.mean() for grades in noisy],
        "nll": [-grades.log_likelihood.mean() for grades in noisy],
    }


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


def _repair_config(
    models: list[str], temperatures: list[float], seeds: int = 12, **changes: Any
) -> Config:
    return {
        "grid": {"model": models, "seed": list(range(seeds))},
        "all_questions": _SCIQ_QUESTIONS,
        "pool": None,
        "temperatures": temperatures,
        "shots": 6,
        "noise": tasks.SCIQ_NOISE,
        "dtype": "float32",
        **changes,
    }


_QUICK_REPAIR = _repair_config([GPT2], [1.0, 1.35], 2, all_questions=4, pool=20, shots=1)
_PAPER_REPAIR = _repair_config([LLAMA], [0.7, 0.8, *_FINE_GRID, 1.35], dtype="bfloat16")

EXPERIMENTS = (
    Experiment(
        "sciq-sweep",
        "Language models on SciQ against attention temperature, with clean and noisy prompts",
        {
            "quick": _sweep_config([GPT2], 2, 2, temperatures=[1.0, 1.35], shots=1),
            "book": _sweep_config([GPT2, SMOL], 12, 24),
            "paper": _sweep_config([GPT2, LLAMA], 12, 48),
        },
        _measure_sweep,
        subjects.content,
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
        subjects.content,
    ),
    Experiment(
        "sciq-random",
        "What noise in random demonstrations costs on SciQ, and what a temperature wins back",
        {
            "quick": _QUICK_REPAIR,
            "book": _repair_config([GPT2, SMOL, SMOL_360M], _FINE_GRID),
            "paper": _PAPER_REPAIR,
        },
        functools.partial(_measure_repair, _ask_after_random),
        subjects.content,
    ),
    Experiment(
        "sciq-nearest",
        "The same with each question's nearest demonstrations",
        {
            "quick": _QUICK_REPAIR,
            "book": _repair_config([SMOL], [0.9, 1.0, 1.1]),
            "paper": _PAPER_REPAIR,
        },
        functools.partial(_measure_repair, _ask_after_nearest),
        subjects.content,
    ),
)
