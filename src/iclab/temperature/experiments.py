"""The stored experiments of Part I. Pretraining is always on `Regression.isotropic(dim)`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from iclab import lab
from iclab.core import attention
from iclab.core.experiments import Case, Config, Experiment, case_key
from iclab.temperature import baselines, models, pretraining, simulation, theory
from iclab.temperature.models import Weights
from iclab.temperature.tasks import LinearPrior, Prompt, Regression

# The temperatures that are searched, in steps of 7%.
_TAUS = np.geomspace(1 / 4, 64, 81)


def shifted_priors(dim: int) -> dict[str, lab.LinearRegression]:
    """The test distributions of the experiment on shifts, by name."""
    prior = lab.LinearRegression(dim, noise_std=0.1)
    return {
        "none": prior,
        "input mean": prior.replace(mean_x=2 / dim**0.5),
        "large input mean": prior.replace(mean_x=1.0),
        "input covariance": prior.replace(cov_x=2.0),
        "task": prior.replace(mean_w=1 / dim**0.5, cov_w=3.0),
        "noise": prior.replace(noise_std=10.0),
    }


def shifted_laws(dim: int) -> dict[str, Regression]:
    """`shifted_priors`, each as a `Regression`."""
    return {
        name: Regression(prior.mean_x, prior.cov_x, prior.mean_w, prior.cov_w, prior.noise_std)
        for name, prior in shifted_priors(dim).items()
    }


def _minimum(errors: Float[Array, " taus"]) -> tuple[float, float]:
    """The best temperature and its error, from a parabola in 1/τ through the lowest three.

    With a shifted mean and l < d the error can fall for ever, and the grid's end is returned.
    """
    lowest = int(np.argmin(errors))
    if not 0 < lowest < len(_TAUS) - 1:
        return _TAUS[lowest], float(errors[lowest])
    near = slice(lowest - 1, lowest + 2)
    a, b, c = np.polyfit(1 / _TAUS[near], np.asarray(errors, np.float64)[near], deg=2)
    return -2 * a / b, c - b**2 / (4 * a)


def _measure_expansion(config: Config, case: Case) -> dict[str, Any]:
    scores = jax.random.normal(case_key(case, "scores"), (config["rows"], config["length"]))
    true = attention.softmax(scores, case["tau"])
    approximate = attention.approximate_softmax(scores, case["tau"])
    return {
        "sum_error": jnp.abs(approximate.sum(axis=1) - 1).max(),
        "spread_ratio": approximate.std() / true.std(),
    }


@functools.lru_cache(maxsize=1)
def _estimated_weights(dim: int, length: int, prompts: int, seed: int) -> Weights:
    """One seed's pretrained layer, which all the shifts share."""
    prior, key = (
        Regression.isotropic(dim),
        case_key({"length": length, "seed": seed}, "pretraining"),
    )
    input_cov = pretraining.estimate_input_cov(key, prior, length, prompts)
    return pretraining.pretrained_weights(prior, length, input_cov)


@functools.partial(jax.jit, static_argnames=("length", "prompts"))
def _baseline_errors(
    key: PRNGKeyArray, weights: Weights, prior: LinearPrior, length: int, prompts: int
) -> Any:
    def both(prompt: Prompt) -> Float[Array, " 2"]:
        linear = models.predict(weights, prompt, attention=attention.linear)
        return jnp.stack([linear, baselines.bayes_ridge(prior, prompt)])

    return simulation.simulate_predictor(key, both, prior, length, prompts).mean


def _measure_shift(config: Config, case: Case) -> dict[str, Any]:
    dim, length = config["dim"], case["length"]
    weights = _estimated_weights(dim, length, config["pretraining_prompts"], case["seed"])
    prior = shifted_priors(dim)[case["shift"]]
    tau_opt = theory.optimal_temperature(weights, prior, length)
    taus = np.array([1.0, tau_opt, *_TAUS])
    simulated = simulation.simulate(
        case_key(case, "test"), weights, prior, length, taus, config["prompts"]
    ).mean
    best_tau, least_error = _minimum(simulated[2:])
    linear, bayes = _baseline_errors(
        case_key(case, "baselines"), weights, prior, length, config["baseline_prompts"]
    )
    return {
        "tau_opt": tau_opt,
        "best_tau": best_tau,
        "least_error": least_error,
        "error": simulated[0],
        "tuned_error": simulated[1],
        "theory": theory.error(weights, prior, length, 1.0),
        "tuned_theory": theory.error(weights, prior, length, tau_opt),
        "linear_error": linear,
        "bayes_error": bayes,
        "null_error": prior.null_error,
    }


def _measure_rule(config: Config, case: Case) -> dict[str, Any]:
    dim, best = config["dim"], []
    for value in config["values"][case["varied"]]:
        setting = config["base"] | {case["varied"]: value}
        length = setting.pop("length_per_dim") * dim
        weights = pretraining.pretrained_weights(Regression.isotropic(dim), length)
        prior, key = Regression.isotropic(dim, **setting), case_key(case, f"test at {value}")
        simulated = simulation.simulate(key, weights, prior, length, _TAUS, config["prompts"])
        best.append(_minimum(simulated.mean)[0])
    return {"best_tau": best}


@functools.partial(jax.jit, static_argnames=("length", "prompts"))
def _softmax_errors(
    key: PRNGKeyArray, weights: Weights, prior: LinearPrior, length: int, prompts: int
) -> Any:
    layer = functools.partial(models.predict_softmax, weights, tau=_TAUS)
    return simulation.simulate_predictor(key, layer, prior, length, prompts).mean


def _measure_moment_ratio(config: Config, case: Case) -> dict[str, Any]:
    dim, length, prompts = config["dim"], config["length"], config["prompts"]
    train = Regression.isotropic(dim)
    softmax = case["layer"] == "trained softmax"
    if softmax:
        key = case_key(case, "pretraining")
        weights = pretraining.train_softmax(key, train, length, config["steps"])
    else:
        weights = pretraining.pretrained_weights(train, length)
    rows = []
    for shift in config["shifts"]:
        prior, key = Regression.isotropic(dim, **shift), case_key(case, f"test at {shift}")
        if softmax:
            errors = _softmax_errors(key, weights, prior, length, prompts)
        else:
            errors = simulation.simulate(key, weights, prior, length, _TAUS, prompts).mean
        ratio = float(theory.moment_ratio(weights, prior, length))
        at_ratio, untuned = np.interp(np.log([ratio, 1.0]), np.log(_TAUS), errors)
        rows.append((ratio, *_minimum(errors), at_ratio, untuned))
    names = ("moment_ratio", "best_tau", "least_error", "error_at_ratio", "error")
    return dict(zip(names, np.array(rows).T, strict=True))


def _seeds(count: int) -> dict[str, list[int]]:
    return {"seed": list(range(count))}


def _expansion(rows: int, seeds: int) -> Config:
    return {"grid": {"tau": [0.5, 1, 2, 4, 8], **_seeds(seeds)}, "rows": rows, "length": 250}


def _shifts(dim: int, lengths: list[int], seeds: int, prompts: int, pretraining: int) -> Config:
    names = ["none", "input mean", "large input mean", "input covariance", "task", "noise"]
    return {
        "grid": {"length": lengths, **_seeds(seeds), "shift": names},
        "dim": dim,
        "prompts": prompts,
        "baseline_prompts": prompts // 200,
        "pretraining_prompts": pretraining,
    }


def _rule(dim: int, seeds: int, prompts: int) -> Config:
    values = {
        "input_var": [0.5, 1, 2, 4],
        "noise_std": [0.1, 2.5, 5, 10],
        "task_var": [0.5, 1, 2, 4],
        "length_per_dim": [1, 4, 16, 64, 256],
    }
    return {
        "grid": {"varied": list(values), **_seeds(seeds)},
        "base": {"input_var": 2, "noise_std": 5, "task_var": 1, "length_per_dim": 1},
        "values": values,
        "dim": dim,
        "prompts": prompts,
    }


def _moment_ratio(dim: int, length: int, seeds: int, steps: int, prompts: int) -> Config:
    shifts = [{}, *({"input_var": a} for a in (0.5, 2, 4)), {"task_var": 3}]
    return {
        "grid": {"layer": ["approximate", "trained softmax"], **_seeds(seeds)},
        "shifts": [*shifts, {"noise_std": dim**0.5}, {"noise_std": 2 * dim**0.5}],
        "dim": dim,
        "length": length,
        "steps": steps,
        "prompts": prompts,
    }


_LENGTHS = [10, 25, 50, 100, 250, 500, 1000]
EXPERIMENTS = (
    Experiment(
        "softmax-expansion",
        "Approximate softmax beside softmax, on standard normal scores",
        {"quick": _expansion(20, 2), "book": _expansion(1000, 10), "paper": _expansion(10**5, 10)},
        _measure_expansion,
    ),
    Experiment(
        "temperature-shifts",
        "The error under shifts of input, task and noise, with linear attention and Bayes ridge",
        {
            "quick": _shifts(10, [10, 50], seeds=2, prompts=20_000, pretraining=200),
            "book": _shifts(50, _LENGTHS, seeds=10, prompts=100_000, pretraining=5000),
            "paper": _shifts(50, _LENGTHS, seeds=20, prompts=2_000_000, pretraining=5000),
        },
        _measure_shift,
    ),
    Experiment(
        "temperature-rule",
        "The best temperature against input variance, noise, task variance and length",
        {"quick": _rule(10, 2, 10**4), "book": _rule(50, 10, 10**5), "paper": _rule(50, 20, 10**7)},
        _measure_rule,
    ),
    Experiment(
        "moment-ratio",
        "The moment ratio against the best temperature, for approximate and trained softmax",
        {
            "quick": _moment_ratio(4, 32, seeds=2, steps=300, prompts=4000),
            "book": _moment_ratio(10, 100, seeds=10, steps=2000, prompts=40_000),
            "paper": _moment_ratio(50, 500, seeds=10, steps=20_000, prompts=400_000),
        },
        _measure_moment_ratio,
    ),
)
