"""Part III's experiments: the paper's two tasks, its ablations, and unequal class priors."""

import dataclasses
from typing import Any

import jax
import numpy as np

from iclab.core import training
from iclab.core.experiments import Case, Config, TrainingExperiment, case_key, seed_key
from iclab.llr import evaluation, metrics, theory
from iclab.llr.pretraining import Recipe
from iclab.llr.tasks import ShiftedMean, Task, Variance

TASKS: dict[str, Task] = {"shifted-mean": ShiftedMean(), "variance": Variance()}
# The examples are exchangeable, so training on shuffled pairs is training with no ablation.
ABLATIONS: dict[str, dict[str, Any]] = {
    "shuffled pairs": {},
    "no positions": {"positions": False},
    "interleaved": {"interleaved": True},
    "frozen QK": {"frozen_qk": True},
    "shuffled labels": {"shuffle_labels": True},
    "label noise 0.1": {"label_noise": 0.1},
    "label noise 0.2": {"label_noise": 0.2},
    "label noise 0.4": {"label_noise": 0.4},
}
_CURVE_POINTS = 71


def _recipe(config: Config, case: Case) -> Recipe:
    changes = ABLATIONS.get(case.get("ablation", ""), {})
    return Recipe(**config["recipe"], **changes, random_prior=case.get("random_prior", False))


def _job(config: Config, case: Case) -> training.Job:
    # Variants of one task and seed share a key, so they start alike and draw alike.
    key = case_key({"task": case["task"], "seed": case["seed"]}, "training")
    return _recipe(config, case).job(key, TASKS[case["task"]])


def _curve(trained: training.Trained) -> list[float]:
    blocks = np.array_split(trained.losses, min(_CURVE_POINTS, len(trained.losses)))
    return [round(float(block.mean()), 5) for block in blocks]


def _measure_task(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    task, model = TASKS[case["task"]], trained.model
    test, validation, inspected = (
        jax.device_get(task.sample(case_key(case, purpose), config[size]))
        for purpose, size in (
            ("test", "episodes"),
            ("validation", "inspected"),
            ("inside", "inspected"),
        )
    )
    bandwidth = evaluation.best_bandwidth(validation)
    logits = evaluation.references(task, test) | evaluation.smoothers(test, bandwidth)
    found = {
        "curve": _curve(trained),
        "bandwidth": bandwidth,
        **evaluation.scores(logits | {"model": model.logits(test)}, test.label),
        **evaluation.readings(model, task, inspected),
        "vote_nudges": evaluation.vote_nudges(model, inspected),
        **evaluation.routes(model, inspected),
        **evaluation.head_effects(model, inspected),
    }
    if isinstance(task, ShiftedMean):
        wider = dataclasses.replace(task, shift_std=config["shift_std"])
        far = jax.device_get(wider.sample(case_key(case, "shifted"), config["episodes"]))
        logits = evaluation.references(wider, far) | {"model": model.logits(far)}
        found |= {f"shifted_{k}": v for k, v in evaluation.scores(logits, far.label).items()}
    return found


def _measure_ablation(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    task, recipe = TASKS[case["task"]], _recipe(config, case)
    test = jax.device_get(recipe.episodes(case_key(case, "test"), task, config["episodes"]))
    if case["ablation"] == "shuffled pairs":
        places = np.indices(test.ys.shape)[1]
        order = np.asarray(jax.random.permutation(case_key(case, "order"), places, 1, True))
        xs = np.take_along_axis(test.xs, order[..., None], 1)
        test = test._replace(xs=xs, ys=np.take_along_axis(test.ys, order, 1))
    logits = {
        "model": trained.model.logits(test),
        "plug_in": evaluation.references(task, test)["plug_in"],
    }
    accuracies = {f"{r}_accuracy": metrics.correct(z, test.label).mean() for r, z in logits.items()}
    return {"curve": _curve(trained), **accuracies}


def _measure_priors(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    task, key = TASKS[case["task"]], seed_key(case, "unequal priors")
    test = jax.device_get(Recipe(random_prior=True).episodes(key, task, config["episodes"]))
    fair, model = evaluation.references(task, test)["bayes"], trained.model.logits(test)
    logits = {"model": model, "fair_bayes": fair, "bayes": fair + theory.prior_logit(test.ys)}
    return {
        "slopes": evaluation.threshold_shift(model, fair, test.ys),
        **{f"{r}_accuracy": metrics.correct(z, test.label).mean() for r, z in logits.items()},
    }


def _config(recipe: dict[str, Any], episodes: int, seeds: int, **grid: list[Any]) -> Config:
    return {"grid": {**grid, "seed": [*range(seeds)]}, "recipe": recipe, "episodes": episodes}


PAPER = {
    "steps": 15_620,
    "batch": 64,
    "learning_rate": 3e-4,
    "width": 128,
    "heads": 4,
    "hidden": 512,
}
_QUICK = PAPER | {"steps": 20, "batch": 8, "width": 8, "heads": 2, "hidden": 8}
_SMALL = PAPER | {"steps": 3000, "learning_rate": 2e-3, "width": 64, "hidden": 128}
_A, _B = (["shifted-mean"], ["variance"])
_BOTH_TASKS = _config(PAPER, 50_000, 3, task=[*TASKS]) | {"inspected": 4000, "shift_std": 9.0}
_ALL_ABLATIONS = _config(PAPER, 50_000, 3, task=_A, ablation=[*ABLATIONS])

EXPERIMENTS = (
    TrainingExperiment(
        "llr-tasks",
        "Train on the shifted-mean and variance tasks, and look inside",
        {
            "quick": _BOTH_TASKS | _config(_QUICK, 250, 1, task=[*TASKS]) | {"inspected": 250},
            "book": _BOTH_TASKS,
            "paper": _BOTH_TASKS,
        },
        _job,
        _measure_task,
    ),
    TrainingExperiment(
        "llr-ablations",
        "Train on the shifted-mean task with a part of the model or data spoiled",
        {
            "quick": _config(_QUICK, 250, 1, task=_A, ablation=["shuffled pairs", "frozen QK"]),
            "book": _ALL_ABLATIONS,
            "paper": _ALL_ABLATIONS,
        },
        _job,
        _measure_ablation,
    ),
    TrainingExperiment(
        "llr-priors",
        "Train with fair and with unequal class priors, and find the threshold",
        {
            "quick": _config(_QUICK, 250, 1, task=_B, random_prior=[True]),
            "book": _config(_SMALL, 50_000, 3, task=_B, random_prior=[False, True]),
            "paper": _config(PAPER, 50_000, 3, task=[*TASKS], random_prior=[False, True]),
        },
        _job,
        _measure_priors,
    ),
)
