"""Part II's experiments. The paper has none, so its scale here is a larger one of our own."""

from typing import Any

import jax
import numpy as np

from iclab.bayes import mixtures, risk
from iclab.bayes.pretraining import Recipe
from iclab.bayes.tasks import Mixture, Prompts
from iclab.core import training
from iclab.core.experiments import Case, Config, Experiment, TrainingExperiment, case_key, seed_key

# The Wasserstein distances by which the inputs are moved, each in both directions.
DISTANCES = [0.0125, 0.025, 0.05, 0.1, 0.2, 0.4]
# Least squares on a line has a risk with no finite variance before this many examples.
LEAST_SQUARES_FROM = 6


def _model_job(config: Config, case: Case) -> training.Job:
    recipe = Recipe(case["model"], config["widths"][case["model"]], **config["recipe"])
    return recipe.job(seed_key(case, "training"), mixtures.curves())


def _measure_model(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    mixture, length, key = mixtures.curves(), config["recipe"]["length"], seed_key(case, "test")

    def split(
        predictor: risk.Predictor, source: Mixture = mixture, size: str = "tested", **options: Any
    ) -> risk.Decomposition:
        return risk.decompose(key, source, predictor, length, config[size], **options)

    classical = mixtures.classical_predictors()
    splits = {
        "model": split(trained.model),
        "zero": split(lambda _, ys: np.zeros_like(ys)),
        "ridge": split(classical["ridge"]),
        "least_squares": split(classical["least squares"], shortest=LEAST_SQUARES_FROM),
        "wrong_posterior": split(trained.model, believed=mixtures.curves(noise_std=0.6)),
    }
    found: dict[str, Any] = {
        f"{name}_{term}": estimate.mean
        for name, terms in splits.items()
        for term, estimate in terms.average._asdict().items()
    }
    found["unshifted_gap"] = split(trained.model, size="shifted").average.gap.mean
    for kind in ("mean", "scale"):
        moved = [[mixtures.shifted(mixture, kind, sign * w) for w in DISTANCES] for sign in (-1, 1)]
        found[f"{kind}_shift_gap"] = [
            [split(trained.model, one, "shifted").average.gap.mean for one in row] for row in moved
        ]

    xs, ys = jax.device_get(mixture.sample(key, length, 1000).shown)
    order = np.asarray(jax.random.permutation(seed_key(case, "order"), length))
    reordered = xs[:, [*order, length]], ys[:, order]
    for name, predictor in (("bayes", mixture.predict), ("model", trained.model)):
        found[f"{name}_order_effect"] = abs(predictor(xs, ys) - predictor(*reordered))[:, -1].max()
    return found


def _sweep_recipe(config: Config, case: Case) -> Recipe:
    return Recipe(**config["recipe"], **{name: case[name] for name in case if name != "seed"})


def _sweep_job(config: Config, case: Case) -> training.Job:
    return _sweep_recipe(config, case).job(seed_key(case, "training"), mixtures.separated())


def _measure_sweep(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    length = _sweep_recipe(config, case).length
    test, validation = (
        risk.decompose(
            seed_key(case, purpose),
            mixtures.separated(),
            trained.model,
            length,
            config["tested_examples"] // length,
        )
        for purpose in ("test", "validation")
    )
    found = {
        "gap": test.average.gap.mean,
        "validation_gap": validation.average.gap.mean,
        "early_gap": test.gap.mean[:4].mean(),
        "training_loss": trained.losses[-max(1, len(trained.losses) // 50) :].mean(),
    }
    return {name: float(f"{value:.4g}") for name, value in found.items()}


def _measure_identification(config: Config, case: Case) -> dict[str, Any]:
    mixture, true = mixtures.separated(), case["true_family"]
    source = Mixture([mixture.families[true]], mixture.noise_std)

    def statistics(batch: Prompts) -> np.ndarray:
        posterior = jax.device_get(mixture.posterior(*batch.shown))
        doubt = np.delete(posterior.family, true, axis=-1).sum(-1)
        return np.stack([doubt, posterior.variance, posterior.within.variance[..., true]], axis=1)

    found = risk.average(case_key(case, "test"), source, statistics, **config["size"])
    return dict(zip(("doubt", "variance", "family_variance"), found.mean, strict=True))


def _models(seeds: int, uniform: int, softmax: int, tested: int, **recipe: int) -> Config:
    return {
        "grid": {"model": ["uniform", "softmax"], "seed": [*range(seeds)]},
        "widths": {"uniform": uniform, "softmax": softmax},
        "recipe": {"length": 16, "learning_rate": 0.01, **recipe},
        "tested": tested,
        "shifted": tested // 5,
    }


def _sweep(seeds: int, tested: int, recipe: dict[str, Any], **grid: list[int]) -> Config:
    return {
        "grid": {**grid, "seed": [*range(seeds)]},
        "recipe": {"learning_rate": 0.01, **recipe},
        "tested_examples": tested,
    }


def _identification(seeds: int, prompts: int) -> Config:
    grid = {"true_family": [0, 1, 2], "seed": [*range(seeds)]}
    return {"grid": grid, "size": {"length": 50, "prompts": prompts}}


_WIDTHS, _PROMPTS = [2**power for power in range(1, 7)], [4**power for power in range(3, 9)]
_QUICK, _BOOK, _LONG = {"steps": 10, "batch_examples": 16}, {"steps": 3000}, {"steps": 50_000}
_COUNTING = {"model": "counting", "length": 16, "prompts": _PROMPTS[-1]}

EXPERIMENTS = (
    TrainingExperiment(
        "bayes-models",
        "Train both kinds of attention on a mixture, split their risk, and shift their inputs",
        {
            "quick": _models(1, 4, 4, 10, prompts=8, **_QUICK),
            "book": _models(3, 64, 32, 50_000, prompts=200_000, steps=15_000),
            "paper": _models(5, 256, 128, 500_000, prompts=10**7, steps=200_000),
        },
        _model_job,
        _measure_model,
    ),
    Experiment(
        "bayes-identification",
        "Follow the posterior probability of the wrong families as examples arrive",
        {
            "quick": _identification(1, 100),
            "book": _identification(5, 400_000),
            "paper": _identification(5, 10**7),
        },
        _measure_identification,
    ),
    TrainingExperiment(
        "bayes-rates",
        "Sweep the Bayes gap over the width m, the number of prompts N and their length p",
        {
            "quick": _sweep(1, 64, _QUICK, width=[2], length=[4], prompts=[8, 32]),
            "book": _sweep(3, 64_000, _BOOK, width=_WIDTHS, length=[4, 16, 64], prompts=_PROMPTS),
            "paper": _sweep(
                5,
                640_000,
                _LONG,
                width=[*_WIDTHS, 128, 256],
                length=[4, 16, 64],
                prompts=[*_PROMPTS, 4**9, 4**10],
            ),
        },
        _sweep_job,
        _measure_sweep,
    ),
    TrainingExperiment(
        "bayes-counting",
        "Repeat the sweep over m with a decoder that is told the number of examples",
        {
            "quick": _sweep(1, 64, _QUICK | _COUNTING, width=[2]),
            "book": _sweep(3, 64_000, _BOOK | _COUNTING, width=_WIDTHS),
            "paper": _sweep(
                5, 640_000, _LONG | _COUNTING | {"prompts": 4**10}, width=[*_WIDTHS, 128, 256]
            ),
        },
        _sweep_job,
        _measure_sweep,
    ),
)
