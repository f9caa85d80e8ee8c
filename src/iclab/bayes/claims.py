"""The rules that judge claims B1 to B6. Each docstring is its rule, as the ledger prints it.

The paper's bounds have unknown constants, which no finite run can refute. So the rules test their
exponents, and allow 0.25 for the logarithms that the bounds leave out. A slope is fitted to each
seed, and its standard error is over seeds.
"""

from typing import Any

import numpy as np

from iclab.bayes import mixtures, rates, theory
from iclab.bayes.experiments import DISTANCES
from iclab.core.claims import Finding, Rule
from iclab.core.estimates import Estimate
from iclab.core.results import Result

MIDPOINTS = np.linspace(-1, 1, 2001)[1::2, None]


def _finding(ours: str, scale: str, *margins: Any, in_papers_setting: bool = False) -> Finding:
    return Finding(ours, scale, [Estimate.of(margin) for margin in margins], in_papers_setting)


def _models_scale(result: Result) -> str:
    recipe, widths = result.config["recipe"], result.config["widths"]
    return (
        f"three Gaussian families, d = 1, p = {recipe['length']}, N = {recipe['prompts']:,}, "
        f"m = {widths['uniform']}, {recipe['steps']:,} steps, {len(result.seeds)} seeds"
    )


def _sweep_scale(result: Result) -> str:
    m, p, n = (result.config["grid"][axis] for axis in rates.AXES)
    return (
        f"three bounded families, α = 1, d_eff = 2; m = {m[0]} to {m[-1]}, p = {p[0]} to {p[-1]}, "
        f"N = {n[0]} to {n[-1]:,}; {result.config['recipe']['steps']:,} steps, "
        f"{len(result.seeds)} seeds"
    )


def _identity(result: Result) -> Finding:
    """For least squares, ridge and both trained models, the risk is within 2% of the sum of the
    two terms, each measured separately. With a posterior that doubles the noise, it is not."""

    def share(name: str, model: str = "uniform") -> np.ndarray:
        residual, risk = (result.values(f"{name}_{t}", model=model) for t in ("residual", "risk"))
        return 100 * residual / risk

    names = {"least squares": share("least_squares"), "ridge": share("ridge")}
    names |= {model: share("model", model) for model in ("uniform", "softmax")}
    right, wrong = np.stack([*names.values()], axis=1), share("wrong_posterior")
    ours = (
        "risk − gap − variance, in % of the risk: "
        + ", ".join(f"{name} {Estimate.of(found):z.1f}" for name, found in names.items())
        + f"; with a wrong posterior {Estimate.of(wrong):.0f}"
    )
    margins = 2 - right, 2 + right, abs(wrong) - 2
    return _finding(ours, _models_scale(result), *margins, in_papers_setting=True)


def _order(result: Result) -> Finding:
    """Reordering the examples moves no Bayes prediction by 0.001, and the uniform-attention model's
    Bayes gap is under 5% of the zero predictor's, and under that of the best ridge regression."""
    moved, gap, zero, ridge = (
        result.values(field, model="uniform")
        for field in ("bayes_order_effect", "model_gap", "zero_gap", "ridge_gap")
    )
    ours = (
        f"order moves Bayes only by rounding ({moved.max():.0e}); "
        f"Bayes gap {Estimate.of(gap):.3f}, "
        f"against {Estimate.of(ridge):.3f} for ridge and {Estimate.of(zero):.2f} for zero"
    )
    return _finding(ours, _models_scale(result), 1e-3 - moved, 0.05 * zero - gap, ridge - gap)


def _three_terms(result: Result) -> Finding:
    """At p = 16, each exponent is no more than 0.25 above the bound's. The gap at the largest N
    falls as 1/m. At N = 256 it grows no faster than m. And at m = 16, for N from 256 (about as many
    examples as weights) to 4,096, its excess over the gap at the largest N falls as 1/N."""
    widths, prompts = (np.array(result.config["grid"][axis]) for axis in ("width", "prompts"))
    falling, growing = (
        rates.exponent(widths, rates.along(result, "width", prompts=n, length=16))
        for n in (prompts[-1], 256)
    )
    gaps = rates.along(result, "prompts", width=16, length=16)
    fitted = (prompts >= 256) & (prompts <= 4096)
    in_prompts = rates.exponent(prompts[fitted], abs(gaps - gaps[:, -1:])[:, fitted])
    ours = (
        f"exponent of m {Estimate.of(falling):.2f} at the largest N (bound −1) and "
        f"{Estimate.of(growing):.2f} at N = 256 (bound 1); of N {Estimate.of(in_prompts):.2f} "
        "(bound −1)"
    )
    return _finding(ours, _sweep_scale(result), -0.75 - falling, 1.25 - growing, -0.75 - in_prompts)


def _best_width(result: Result) -> Finding:
    """Over all p and N, with the width chosen on validation prompts: that width grows as a positive
    power of pN, and its test gap goes as a power of at least 0.75 of the rate (pN)^(−1/2) + 1/N."""
    grid = result.config["grid"]
    p, n = (axis.ravel() for axis in np.meshgrid(grid["length"], grid["prompts"], indexing="ij"))
    width, gap = (rates.at_best_width(result, f).reshape(-1, len(p)) for f in ("width", "gap"))
    growth, power = rates.exponent(p * n, width), rates.exponent((p * n) ** -0.5 + 1 / n, gap)
    ours = (
        f"best m ∝ (pN)^({Estimate.of(growth):.2f}), against the bound's 0.5; "
        f"its gap ∝ rate^({Estimate.of(power):.2f})"
    )
    return _finding(ours, _sweep_scale(result), growth, power - 0.75)


def _identification(result: Result) -> Finding:
    """For each true family, the mean chance of the wrong ones is under the theorem's bound at every
    k. Its rate of decay over k = 35 to 50 exceeds the bound's, and is more than half that over
    k = 5 to 20, where a power law would give a quarter. At k = 50 the posterior variance is within
    10% of the true family's own."""
    k, margins, found = np.arange(1, result.config["size"]["length"] + 1), [], []
    for true in result.config["grid"]["true_family"]:
        doubt, variance, own = (
            result.values(field, true_family=true)
            for field in ("doubt", "variance", "family_variance")
        )
        constants = theory.identification(mixtures.separated(), true, MIDPOINTS)
        promised = min(constants.drift.min() / 2, constants.tail_rate)
        early, late = (-rates.slope(k[s], np.log(doubt[:, s])) for s in (np.s_[4:20], np.s_[34:50]))
        margins += [constants.bound(k) - doubt, late - promised, late - early / 2]
        margins += [0.1 - abs(variance[:, 49] / own[:, 49] - 1)]
        found.append(f"{Estimate.of(late):.2f} (bound {promised:.3f})")
    ours = f"rate of decay for each true family: {', '.join(found)}"
    scale = (
        f"three bounded families, k ≤ {k[-1]}, {len(result.seeds)} seeds of "
        f"{result.config['size']['prompts']:,} prompts for each"
    )
    return _finding(ours, scale, *margins, in_papers_setting=True)


def _shift(result: Result) -> Finding:
    """For the uniform-attention model, and shifts of mean and of scale, the larger change of the
    gap in either direction goes as a power of at least 0.75 of W₁ for W₁ ≤ 0.05. A smaller power
    would mean that no constant of proportionality serves as W₁ → 0."""
    base = result.values("unshifted_gap", model="uniform")[:, None, None]
    shifts = [result.values(f"{kind}_shift_gap", model="uniform") for kind in ("mean", "scale")]
    change = np.stack([abs(gaps - base).max(axis=1) for gaps in shifts], axis=1)
    near, far = (rates.exponent(DISTANCES[s], change[..., s]) for s in (np.s_[:3], np.s_[3:]))
    ours = (
        f"power of W₁ for [mean, scale]: {Estimate.of(near):.2f} up to W₁ = 0.05, "
        f"but {Estimate.of(far):.2f} from 0.1 to 0.4"
    )
    return _finding(ours, _models_scale(result), near - 0.75)


RULES = (
    Rule("B1", "bayes-models", "risk-decomposition", _identity),
    Rule("B2", "bayes-models", "closing-the-gap", _order),
    Rule("B3", "bayes-rates", "closing-the-gap", _three_terms),
    Rule("B4", "bayes-rates", "closing-the-gap", _best_width),
    Rule("B5", "bayes-identification", "identifying-the-task", _identification),
    Rule("B6", "bayes-models", "input-shift", _shift),
)
