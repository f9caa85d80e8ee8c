"""A sweep of pretraining runs, for ``iclab run``."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from iclab.core import checks, training
from iclab.core.errors import InputError
from iclab.core.experiments import Case, Config, TrainingExperiment, seed_key
from iclab.lab import pretraining
from iclab.lab.evaluation import evaluate
from iclab.lab.objective import Stage
from iclab.lab.protocols import Learner, Prior
from iclab.lab.recipe import SETTINGS, Recipe, from_settings
from iclab.lab.report import Report

_MODEL = "transformer"


def experiment(
    name: str,
    prior: Prior | Callable[..., Prior],
    *,
    points: int,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 1,
    baselines: Mapping[str, Learner] | None = None,
    count: int = 2000,
    curriculum: Sequence[Stage] = (),
    **settings: Any,
) -> TrainingExperiment:
    """Describe a sweep that trains a model for each case, and evaluates it beside baselines.

    Keep it in a variable of a file, and ``iclab run FILE.py`` runs it. There ``--set steps=500``
    changes a setting, and ``--set grid.width=16,32`` sweeps one. The cases of one seed share their
    random numbers, so differences between them are paired.

    Args:
        name: Names the result's file.
        prior: A prior, or a function or class that makes one from the settings that aren't
            `Recipe`'s.
        points: The number of inputs in a prompt.
        grid: Settings with lists of values. Each combination is a case.
        seeds: How many times each case is trained.
        baselines: Learners to measure on the same prompts.
        count: The number of test prompts.
        curriculum: Easier tasks for the first steps.
        **settings: Fields of `Recipe`, and arguments of `prior`.

    Returns:
        An experiment with the one scale "default". A row of its result has the model's `risk`,
        averaged over k, its `risk_by_examples`, its `validation` curve, and its `gap` and
        `accuracy` where they are known. A baseline's fields start with its name.

    Examples:
        >>> from iclab import lab
        >>> sweep = experiment("noise", lab.LinearRegression, points=8, dim=2,
        ...                    grid={"noise_std": [0.0, 0.5]})
        >>> sweep.configs["default"]["grid"]
        {'noise_std': [0.0, 0.5], 'seed': [0]}
    """
    grid, baselines = dict(grid or {}), dict(baselines or {})
    if _MODEL in baselines:
        raise InputError(f"{_MODEL!r} names the trained model: give the baseline another name")
    for setting, values in grid.items():
        if isinstance(values, str) or not hasattr(values, "__iter__"):
            raise InputError(f"the grid needs a list of values for {setting!r}, not {values!r}")
    grid = {setting: [*map(_plain, values)] for setting, values in grid.items()}
    grid["seed"] = grid.pop("seed", [*range(checks.count("seeds", seeds, least=1))])

    defaults = {"points": points, "count": count} | dataclasses.asdict(Recipe())
    names = [*(defaults | settings | grid)]
    names.remove("seed")
    own = [setting for setting in names if setting not in defaults]
    is_made = isinstance(prior, type) or not hasattr(prior, "sample")
    if not is_made:
        from_settings(dict.fromkeys(own))

    def of_case(config: Config, case: Case) -> tuple[Any, dict[str, Any]]:
        chosen = config | case
        make: Any = prior
        return (make(**{setting: chosen[setting] for setting in own}) if is_made else prior), chosen

    def job(config: Config, case: Case) -> training.Job:
        source, chosen = of_case(config, case)
        recipe = {setting: chosen[setting] for setting in SETTINGS}
        key = seed_key(case, "training")
        return pretraining.job(
            key, source, points=chosen["points"], curriculum=curriculum, **recipe
        )

    def measure(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
        source, chosen = of_case(config, case)
        learners, sizes = {_MODEL: trained.model, **baselines}, (chosen["count"], chosen["points"])
        report = evaluate(seed_key(case, "test"), source, learners, count=sizes[0], points=sizes[1])
        return _row(report) | {"validation": [*trained.validation.values()]}

    fixed = {
        name: _plain(value) for name, value in (defaults | settings).items() if name not in grid
    }
    summary = f"Pretrain on {getattr(prior, '__name__', type(prior).__name__)}"
    configs = {"default": {"grid": grid, **fixed}}
    return TrainingExperiment(name, summary, configs, job, measure, sweepable=names)


def _plain(value: Any) -> Any:
    """A configuration is JSON, so an array becomes a list."""
    return value.tolist() if hasattr(value, "tolist") else value


def _row(report: Report) -> dict[str, Any]:
    row = {}
    for name, risk in report.risk.items():
        prefix = "" if name == _MODEL else f"{name} "
        for term in ("risk", "gap", "accuracy"):
            if (by_learner := getattr(report.average, term)) is not None:
                row[f"{prefix}{term}"] = by_learner[name].mean
        row[f"{prefix}risk_by_examples"] = risk.mean
        row[f"{prefix}risk_stderr_by_examples"] = risk.stderr
    return row
