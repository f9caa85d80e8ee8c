"""The stored experiments of Part V that sweep one temperature for the whole model."""

from typing import Any

import jax

from iclab.core.experiments import Case, Config, Experiment
from iclab.llm import subjects, sweeps, tasks
from iclab.llm.moments import score_moments
from iclab.llm.subjects import GPT2, LLAMA, SMOL


def _seeds_share(config: Config, case: Case) -> tasks.Task:
    """Each seed has questions of its own, so that seeds are independent."""
    seeds = config["grid"]["seed"]
    return subjects.sciq_sample(
        len(seeds) * config["questions"], slice(seeds.index(case["seed"]), None, len(seeds))
    )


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
)
