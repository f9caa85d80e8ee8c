"""Part IV's experiments on prompts as long as the paper's, with three seeds or more."""

from typing import Any

import jax
import numpy as np

from iclab.core import training
from iclab.core.experiments import Case, Config, TrainingExperiment, seed_key
from iclab.diversity import baselines, evaluation
from iclab.diversity.experiments import (
    ANGLES,
    FRESH,
    PAPER,
    PAPER_VARIANTS,
    QUICK,
    SMALL,
    band_errors,
    job,
    measure_ends,
    measure_phase,
    radius_errors,
    rounded,
    setup,
    sweep,
)
from iclab.diversity.pretraining import task_pool

# How far along the great circle from one task of a pool to another the test tasks lie.
FRACTIONS = np.linspace(0, 1, 9)
LENGTHS = (12, 25, 50, 100)


def _measure_radii(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    radii = radius_errors(config, case, trained.model)
    return measure_ends(config, case, trained) | rounded({"radii": radii})


def _measure_kind(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    return band_errors(config, case, trained.model, far=evaluation.FAR_BAND, sphere=(0, 180))


def _measure_pool(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    """Adds the great-circle test. Each prompt has a pair of the pool's tasks of its own."""
    found, (problem, _) = measure_phase(config, case, trained), setup(config)
    if case["pool"] == FRESH:
        return found
    pool = np.asarray(task_pool(seed_key(case, "training"), problem, case["angle"], case["pool"]))
    count, size = config["tested"] // 8, len(pool)
    first = np.arange(count) % size
    second = (first + jax.random.randint(seed_key(case, "pairs"), (count,), 1, size)) % size

    of_model, of_lookup = [], []
    for fraction in FRACTIONS:
        tasks = evaluation.arc(pool[first], pool[second], fraction)
        prompts = jax.device_get(problem.prompts(seed_key(case, "arc"), tasks))
        xs, ys = prompts.xs[:, :-1], prompts.ys[:, :-1]
        lookup = baselines.pool_posterior_mean(xs, ys, pool, problem.noise_std)
        of_model.append(evaluation.errors(trained.model, prompts).mean[-1])
        of_lookup.append(evaluation.estimate_errors(lookup, prompts, problem.examples - 1).mean())
    return found | rounded({"arc": of_model, "pool_bayes_arc": of_lookup})


def _settings(base: Config, tested: int, angles: list[int], settings: Config) -> Config:
    return sweep(base, tested, 3, {"setting": [*settings], "angle": angles}, settings=settings)


def _quick_setting(changes: Config) -> Config:
    grid = {"setting": ["changed"], "angle": [90]}
    return sweep(QUICK, 32, 1, grid, settings={"changed": changes})


# Fifty examples and a query. The heads, the batch and the rate gave the full-sphere model its
# least error for the time, among the few that were tried, on a seed that no experiment uses.
FIFTY = SMALL | {"examples": 51, "heads": 2, "batch": 16, "steps": 3000, "learning_rate": 0.004}
_LENGTHS = {f"{count} examples": {"examples": count + 1} for count in LENGTHS}
_BOOK_VARIANTS: Config = {
    "base": {},
    "noise": {"noise_std": 0.5},
    **{f"d = {dim}": {"dim": dim} for dim in (5, 10)},
    **{f"{layers} layers": {"layers": layers} for layers in (3, 4)},
}
_BOOK_KINDS = {kind: {"kind": kind} for kind in ("logistic", "relu-separate", "relu-joint-axis")}
_PAPER_KINDS = {
    kind: {"kind": kind, "dim": 10 if kind == "logistic" else 3} for kind in _BOOK_KINDS
}
# Each moves one thing toward the paper's recipe.
_TOWARD_THE_PAPER: Config = {
    "base": {},
    "constant rate": {"optimizer": "constant muon"},
    "AdamW": {"optimizer": "adamw", "learning_rate": 0.001},
    "width 64": {"width": 64, "hidden": 128},
    "9,000 steps": {"steps": 9000},
    "dropout": {"dropout": 0.1},
}
_FROM_THE_PAPER: Config = {
    "base": {},
    "Muon": {"optimizer": "muon", "learning_rate": 0.004},
    "width 32": {"width": 32, "hidden": 128},
    "14,500 steps": {"steps": 14_500},
    "dropout": {"dropout": 0.1},
}

EXPERIMENTS = (
    TrainingExperiment(
        "diversity-fifty",
        "Train on caps with the paper's 50 examples, and test on the far band and at other radii",
        {
            "quick": sweep(QUICK, 32, 1, {"angle": [90]}),
            "book": sweep(FIFTY, 4000, 6, {"angle": ANGLES[2:]}),
            "paper": sweep(PAPER, 32_000, 3, {"angle": ANGLES}),
        },
        job,
        _measure_radii,
    ),
    TrainingExperiment(
        "diversity-lengths",
        "Find the critical angle with 12, 25, 50 and 100 examples",
        {
            "quick": _quick_setting({"examples": 3}),
            "book": _settings(FIFTY, 2000, ANGLES[5:], _LENGTHS),
            "paper": _settings(PAPER | {"dim": 3}, 32_000, ANGLES, _LENGTHS),
        },
        job,
        measure_ends,
    ),
    TrainingExperiment(
        "diversity-pools",
        "Train on finite pools with 50 examples, and test between two tasks of the pool",
        {
            "quick": sweep(QUICK, 32, 1, {"pool": [4], "angle": [90]}, threshold=None),
            "book": sweep(
                FIFTY,
                4000,
                3,
                {"pool": [4, 32, 2048, FRESH], "angle": [45, 120, 180]},
                threshold=None,
            ),
            "paper": sweep(
                PAPER,
                32_000,
                3,
                {"pool": [4, 32, 256, 2048, FRESH], "angle": [45, 90, 120, 180]},
                threshold=0.01,
            ),
        },
        job,
        _measure_pool,
    ),
    TrainingExperiment(
        "diversity-variants",
        "Find the critical angle with 50 examples, as the noise, the dimension and the depth vary",
        {
            "quick": _quick_setting({"noise_std": 0.5}),
            "book": _settings(FIFTY, 4000, [90, 105, 120, 135, 150, 180], _BOOK_VARIANTS),
            "paper": _settings(PAPER, 32_000, ANGLES, {"base": {}} | PAPER_VARIANTS),
        },
        job,
        measure_ends,
    ),
    TrainingExperiment(
        "diversity-kinds",
        "Train on caps of logistic tasks and of ReLU networks, with 50 examples",
        {
            "quick": _quick_setting({"kind": "relu-joint-axis"}),
            "book": _settings(FIFTY, 8000, [30, 75, 120, 165, 180], _BOOK_KINDS),
            "paper": _settings(PAPER, 32_000, ANGLES, _PAPER_KINDS),
        },
        job,
        _measure_kind,
    ),
    TrainingExperiment(
        "diversity-recipes",
        "Change one part of the training at a time, and see how steep the transition is",
        {
            "quick": _quick_setting({"dropout": 0.1, "optimizer": "constant muon"}),
            "book": _settings(FIFTY, 4000, [90, 120, 180], _TOWARD_THE_PAPER),
            "paper": _settings(PAPER, 32_000, [90, 105, 120, 180], _FROM_THE_PAPER),
        },
        job,
        measure_ends,
    ),
)
