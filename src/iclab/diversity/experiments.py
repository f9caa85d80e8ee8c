"""Part IV's experiments: the transition, the phase diagram, and other settings."""

import dataclasses
from typing import Any

import jax
import numpy as np

from iclab.core import training
from iclab.core.experiments import Case, Config, TrainingExperiment, seed_key
from iclab.diversity import baselines, evaluation
from iclab.diversity.evaluation import BANDS, FAR_BAND
from iclab.diversity.models import Regressor
from iclab.diversity.pretraining import Recipe, task_pool
from iclab.diversity.tasks import Problem

RADII = [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]
# As the size of a pool, it stands for a new task in every prompt.
FRESH = 0


def setup(config: Config, setting: str = "base") -> tuple[Problem, Recipe]:
    """The problem and the recipe of one of a configuration's settings."""
    fields = config["base"] | config.get("settings", {}).get(setting, {})
    problem = {field.name for field in dataclasses.fields(Problem)} & fields.keys()
    return (
        Problem(**{name: fields[name] for name in problem}),
        Recipe(**{name: fields[name] for name in fields.keys() - problem}),
    )


def job(config: Config, case: Case) -> training.Job:
    """A case's training. The cases of one seed start from the same weights."""
    problem, recipe = setup(config, case.get("setting", "base"))
    return recipe.job(seed_key(case, "training"), problem, case["angle"], case.get("pool") or None)


def band_errors(
    config: Config, case: Case, model: Regressor, **bands: tuple[float, float]
) -> dict[str, Any]:
    """The last position's error on new tasks from each named band, and the band's null error."""
    problem, _ = setup(config, case.get("setting", "base"))
    found = {}
    for name, band in bands.items():
        prompts = evaluation.band_prompts(seed_key(case, name), problem, band, config["tested"])
        found[name], found[f"{name}_stderr"] = evaluation.errors(model, prompts).at(-1)
        found[f"{name}_null"] = prompts.clean.var()
    return rounded(found)


def radius_errors(config: Config, case: Case, model: Regressor) -> list[float]:
    """The last position's error on tasks from the cap, scaled to each of `RADII`."""
    (problem, _), key, cap = setup(config), seed_key(case, "cap"), (0, case["angle"])
    count = config["tested"] // 4
    scaled = (evaluation.band_prompts(key, problem, cap, count, radius) for radius in RADII)
    return [evaluation.errors(model, prompts).mean[-1] for prompts in scaled]


def measure_ends(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    """The errors on the training cap and on the far band."""
    return band_errors(config, case, trained.model, cap=(0, case["angle"]), far=FAR_BAND)


def _measure_bands(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    problem, _ = setup(config, case.get("setting", "base"))
    key, count = seed_key(case, "bands"), config["tested_per_band"]
    prompts = (evaluation.band_prompts(key, problem, band, count) for band in BANDS)
    bands = [evaluation.errors(trained.model, band).mean[-1] for band in prompts]
    return measure_ends(config, case, trained) | rounded({"bands": bands})


def _measure_transition(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    (problem, _), model, cap = setup(config), trained.model, (0, case["angle"])
    key, count, last = seed_key(case, "cap"), config["tested"], problem.examples - 1
    inside = evaluation.band_prompts(key, problem, cap, count)
    fits = (baselines.least_squares(inside.xs[:, :k], inside.ys[:, :k]) for k in range(last + 1))

    tasks = np.asarray(
        problem.tasks(seed_key(case, "far tasks"), *FAR_BAND, config["tested_by_bayes"])
    )
    far = jax.device_get(problem.prompts(seed_key(case, "far"), tasks))
    bayes = baselines.posterior_mean(
        seed_key(case, "posterior"),
        far.xs[:, :-1],
        far.ys[:, :-1],
        case["angle"],
        problem.noise_std,
    )
    found = {
        "by_length": evaluation.errors(model, inside).mean,
        "least_squares": [
            evaluation.estimate_errors(w, inside, k).mean() for k, w in enumerate(fits)
        ],
        "radii": radius_errors(config, case, model),
        # The mean over queries in closed form, since these prompts are few.
        "bayes_far": np.mean(np.sum((bayes - tasks) ** 2, axis=1)),
    }
    return _measure_bands(config, case, trained) | rounded(found)


def measure_phase(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    """With a pool, also the error on its own tasks, and its Bayes estimator's on new ones."""
    found, (problem, _) = measure_ends(config, case, trained), setup(config)
    if case["pool"] == FRESH:
        return found
    pool = task_pool(seed_key(case, "training"), problem, case["angle"], case["pool"])
    tasks = np.resize(pool, (config["tested"], problem.dim))
    seen = jax.device_get(problem.prompts(seed_key(case, "pool"), tasks))
    new = evaluation.band_prompts(
        seed_key(case, "cap"), problem, (0, case["angle"]), config["tested"]
    )
    lookup = baselines.pool_posterior_mean(new.xs[:, :-1], new.ys[:, :-1], pool, problem.noise_std)
    return found | rounded(
        {
            "seen": evaluation.errors(trained.model, seen).mean[-1],
            "pool_bayes": evaluation.estimate_errors(lookup, new, problem.examples - 1).mean(),
        }
    )


def rounded(found: dict[str, Any]) -> dict[str, Any]:
    """Four significant digits of each measurement."""
    digits = np.vectorize(lambda value: float(f"{value:.4g}"))
    return {name: digits(values) for name, values in found.items()}


def sweep(base: Config, tested: int, seeds: int, grid: Config, **more: Any) -> Config:
    """A configuration that trains a model for each case, and tests it on `tested` prompts."""
    return {"grid": {**grid, "seed": [*range(seeds)]}, "base": base, "tested": tested, **more}


def _settings(base: Config, tested: int, seeds: int, angles: list[int], changes: Config) -> Config:
    grid = {"setting": ["base", *changes], "angle": angles}
    return sweep(base, tested, seeds, grid, settings=changes, tested_per_band=tested // 16)


PAPER = dataclasses.asdict(Problem()) | Recipe().settings
SMALL = PAPER | {"dim": 3, "examples": 12, "layers": 2, "width": 32, "heads": 4, "hidden": 64}
SMALL |= {"optimizer": "muon", "learning_rate": 0.01, "batch": 64, "steps": 6000}
QUICK = PAPER | {"dim": 2, "examples": 3, "layers": 1, "width": 4, "heads": 1, "hidden": 4}
QUICK |= {"batch": 4, "steps": 20}
ANGLES = [*range(15, 181, 15)]
_KINDS = ("logistic", "relu-separate", "relu-joint")
_BOOK_SETTINGS: Config = {
    "noise": {"noise_std": 0.5},
    "d = 5": {"dim": 5, "examples": 16},
    "3 layers": {"layers": 3},
    **{kind: {"kind": kind} for kind in _KINDS},
    "1,500 steps": {"steps": 1500},
    "18,000 steps": {"steps": 18_000},
}
PAPER_VARIANTS: Config = {
    "noise": {"noise_std": 0.5},
    **{f"d = {dim}": {"dim": dim} for dim in (3, 5, 20)},
    **{f"{layers} layers": {"layers": layers} for layers in (2, 3)},
}
_PAPER_SETTINGS: Config = {
    **PAPER_VARIANTS,
    **{kind: {"kind": kind, "dim": 10 if kind == "logistic" else 3} for kind in _KINDS},
    "14,500 steps": {"steps": 14_500},
}

EXPERIMENTS = (
    TrainingExperiment(
        "diversity-transition",
        "Train on caps of every size, and test on every band, length and radius",
        {
            "quick": sweep(QUICK, 32, 1, {"angle": [90]}, tested_per_band=8, tested_by_bayes=2),
            "book": sweep(
                SMALL, 4000, 3, {"angle": ANGLES}, tested_per_band=250, tested_by_bayes=200
            ),
            "paper": sweep(
                PAPER, 32_000, 3, {"angle": ANGLES}, tested_per_band=32_000, tested_by_bayes=2000
            ),
        },
        job,
        _measure_transition,
    ),
    TrainingExperiment(
        "diversity-phases",
        "Train on finite pools of tasks from caps of several sizes",
        {
            "quick": sweep(QUICK, 32, 1, {"pool": [4], "angle": [90]}, threshold=None),
            "book": sweep(
                SMALL,
                4000,
                1,
                {"pool": [4, 16, 64, 256, 2048, FRESH], "angle": [30, 75, 120, 150, 180]},
                threshold=None,
            ),
            "paper": sweep(
                PAPER,
                32_000,
                4,
                {"pool": [*(2**power for power in range(2, 12)), FRESH], "angle": ANGLES},
                threshold=0.01,
            ),
        },
        job,
        measure_phase,
    ),
    TrainingExperiment(
        "diversity-settings",
        "Find the critical angle with noise, other sizes, other tasks and other training times",
        {
            "quick": _settings(QUICK, 32, 1, [90], {"relu-joint": {"kind": "relu-joint"}}),
            "book": _settings(SMALL, 8000, 1, [60, 105, 120, 135, 150, 165, 180], _BOOK_SETTINGS),
            "paper": _settings(PAPER, 32_000, 3, ANGLES, _PAPER_SETTINGS),
        },
        job,
        _measure_bands,
    ),
)
