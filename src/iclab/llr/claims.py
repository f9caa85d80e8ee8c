"""The rules that judge claims L1 to L7. Each docstring is its rule, as the ledger prints it.

Every seed has test episodes of its own, so a standard error over seeds covers training and test.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from iclab.core.claims import Finding, Rule
from iclab.core.estimates import Estimate
from iclab.core.results import Result
from iclab.llr.experiments import PAPER

A, B = "shifted-mean", "variance"
PAPER_ABLATIONS = {
    "no positions": 78.2,
    "shuffled pairs": 78.0,
    "frozen QK": 49.6,
    "shuffled labels": 49.6,
    "interleaved": 49.4,
    "label noise 0.1": 70.2,
    "label noise 0.2": 53.3,
    "label noise 0.4": 49.7,
}
_NOISY = [name for name in PAPER_ABLATIONS if name.startswith("label noise")]
# Places among `mechanism.stream_sites`, and among the targets of `evaluation.statistics`.
_LAYER_0, _LAYER_1, _FORECAST = 2, 4, 2


def _percent(result: Result, field: str, task: str) -> Float[np.ndarray, " seeds"]:
    return 100 * result.values(field, task=task)


def _finding(result: Result, ours: str, *margins: Any) -> Finding:
    recipe, seeds = result.config["recipe"], len(result.seeds)
    scale = (
        f"width {recipe['width']}, feed-forward {recipe['hidden']}, {recipe['steps']:,} steps, "
        f"{f'{seeds} seeds' if seeds > 1 else 'one seed'} of {result.config['episodes']:,} episodes"
    )
    estimates = [m if isinstance(m, Estimate) else Estimate.of(m) for m in margins]
    return Finding(ours, scale, estimates, recipe == PAPER, degrees=seeds - 1)


def _accuracy(result: Result, task: str, paper_model: float, paper_oracle: float) -> Finding:
    model, oracle, bayes = (
        _percent(result, f"{rule}_accuracy", task) for rule in ("model", "oracle", "bayes")
    )
    ours = (
        f"{Estimate.of(model):.1f}%; oracle {Estimate.of(oracle):.1f}%; "
        f"exact Bayes {Estimate.of(bayes):.1f}%; the model trails the oracle by "
        f"{Estimate.of(oracle - model):.1f} points"
    )
    differences = np.stack([model - paper_model, oracle - paper_oracle], axis=1)
    return _finding(result, ours, 1 - differences, 1 + differences)


def _shifted_mean_accuracy(result: Result) -> Finding:
    """The model's accuracy and the oracle's are each within one point of the paper's."""
    return _accuracy(result, A, 78.3, 84.6)


def _variance_accuracy(result: Result) -> Finding:
    """The model's accuracy and the oracle's are each within one point of the paper's."""
    return _accuracy(result, B, 83.0, 84.0)


def _follows_the_ratio(result: Result) -> Finding:
    """The correlation of the model's logits with the true log-likelihood ratio is no more than 0.03
    below the paper's: Pearson's on task A, and Spearman's on task B."""
    pearson = result.values("model_pearson_with_oracle", task=A)
    spearman = result.values("model_spearman_with_oracle", task=B)
    ours = f"Pearson {Estimate.of(pearson):.3f} (A), Spearman {Estimate.of(spearman):.3f} (B)"
    return _finding(result, ours, pearson - 0.83, spearman - 0.95)


def _larger_shift(result: Result) -> Finding:
    """At σ_k = 9 the accuracy is more than 2 points lower than at σ_k = 3, and the correlation with
    the true ratio is more than 0.05 lower."""
    accuracy, shifted, bayes = (
        _percent(result, f"{name}_accuracy", A)
        for name in ("model", "shifted_model", "shifted_bayes")
    )
    r, shifted_r = (
        result.values(f"{p}model_pearson_with_oracle", task=A) for p in ("", "shifted_")
    )
    ours = (
        f"r = {Estimate.of(shifted_r):.2f}, {Estimate.of(shifted):.1f}%; "
        f"exact Bayes keeps {Estimate.of(bayes):.1f}%"
    )
    return _finding(result, ours, accuracy - shifted - 2, r - shifted_r - 0.05)


def _not_smoothing(result: Result) -> Finding:
    """On task A the model's logits correlate by less than 0.5 with Nadaraya–Watson's under the
    kernel exp(xᵀq). The model also beats, by over 2 points, a Gaussian kernel whose bandwidth was
    chosen on validation episodes."""
    dot, gaussian = (result.values(f"{k}_pearson_with_model", task=A) for k in ("dot", "gaussian"))
    lead = _percent(result, "model_accuracy", A) - _percent(result, "gaussian_accuracy", A)
    ours = (
        f"r = {Estimate.of(dot):.2f} with the dot-product kernel; r = {Estimate.of(gaussian):.2f} "
        f"with a tuned Gaussian kernel, which the model beats by {Estimate.of(lead):.1f} points"
    )
    return _finding(result, ours, 0.5 - dot, lead - 2)


def _forecast_probes(result: Result, task: str) -> Float[np.ndarray, "2 seeds"]:
    """The R² of a probe for the Bayes forecast, after layer 0 and after layer 1."""
    return result.values("probes", task=task)[:, _FORECAST, [_LAYER_0, _LAYER_1]].T


def _lens(result: Result, task: str) -> str:
    means = result.values("lens", task=task).mean(0)[[0, _LAYER_0, _LAYER_1]]
    return "logit lens " + " / ".join(f"{r:z.2f}" for r in means)


def _early_vote(result: Result) -> Finding:
    """On task A, some head of layer 0 has an OV score above 0.5 in size, and after that layer the
    logit lens correlates with the true ratio by more than 0.1."""
    lens = result.values("lens", task=A)[:, _LAYER_0]
    largest = abs(result.values("ov_scores", task=A)[:, 0]).max(axis=1)
    ours = f"{_lens(result, A)}; largest OV score in layer 0, {Estimate.of(largest):.2f}"
    finding = _finding(result, ours, lens - 0.1, largest - 0.5)
    return finding._replace(clause="early heads vote on the linear task", hindsight=True)


def _solved_early(result: Result) -> Finding:
    """On task A, the query's state after layer 0 holds the answer: a probe explains more than half
    of the Bayes forecast's variance, and patching in that state from a run with flipped labels
    gives a logit that correlates with that run's by more than 0.5."""
    early, late = _forecast_probes(result, A)
    # The patch's share won't do, since a patch that only scrambles the logit gets a half.
    moved = result.values("route_correlation", task=A)[:, 0]
    ours = (
        f"a probe for the answer has R² = {Estimate.of(early):.2f} after layer 0 and "
        f"{Estimate.of(late):.2f} after layer 1; the patched logit has r = {Estimate.of(moved):.2f}"
    )
    finding = _finding(result, ours, early - 0.5, moved - 0.5)
    return finding._replace(clause="the linear task is solved early", hindsight=True)


def _solved_late(result: Result) -> Finding:
    """On task B, the probe explains more than half of the forecast's variance after layer 1 and
    less than half after layer 0, where the query's state carries under half of the labels'
    effect."""
    early, late = _forecast_probes(result, B)
    share = result.values("route_share", task=B)[:, 0]
    ours = (
        f"{_lens(result, B)}; R² = {Estimate.of(early):.2f} and then {Estimate.of(late):.2f}; "
        f"layer 0 delivers {share.mean():z.1%} of the labels' effect to the query"
    )
    finding = _finding(result, ours, 0.5 - early, late - 0.5, 0.5 - share)
    return finding._replace(clause="the quadratic task is solved late", hindsight=True)


def ablation_accuracy(result: Result, ablation: str, rule: str = "model") -> Estimate:
    """An accuracy in percent. With one seed, its standard error covers only the test episodes."""
    shares = result.values(f"{rule}_accuracy", ablation=ablation)
    if len(shares) > 1:
        return Estimate.of(100 * shares)
    (share,) = shares
    return Estimate(100 * share, 100 * np.sqrt(share * (1 - share) / result.config["episodes"]))


def _near_the_papers(result: Result, names: list[str], clause: str) -> Finding:
    found = {name: ablation_accuracy(result, name) for name in names}
    margins = [
        Estimate(3 - abs(accuracy.mean - PAPER_ABLATIONS[name]), accuracy.stderr)
        for name, accuracy in found.items()
    ]
    ours = ", ".join(f"{name} {accuracy:.1f}" for name, accuracy in found.items())
    return _finding(result, ours, *margins)._replace(clause=clause, hindsight=True)


def _ablations_without_noise(result: Result) -> Finding:
    """Each of the five accuracies without label noise is within 3 points of the paper's."""
    names = [name for name in PAPER_ABLATIONS if name not in _NOISY]
    return _near_the_papers(result, names, "the five without noise")


def _ablations_with_noise(result: Result) -> Finding:
    """So is each of the three with label noise. We split the claim in two after seeing the first
    seed, and before the others were trained."""
    return _near_the_papers(result, _NOISY, "the three with noise")


RULES = (
    Rule("L1", "llr-tasks", "neural-statistician", _shifted_mean_accuracy),
    Rule("L2", "llr-tasks", "neural-statistician", _variance_accuracy),
    Rule("L3", "llr-tasks", "neural-statistician", _follows_the_ratio),
    Rule("L4", "llr-tasks", "neural-statistician", _larger_shift),
    Rule("L5", "llr-tasks", "neural-statistician", _not_smoothing),
    Rule("L6", "llr-tasks", "inside-the-model", _early_vote),
    Rule("L6", "llr-tasks", "inside-the-model", _solved_early),
    Rule("L6", "llr-tasks", "inside-the-model", _solved_late),
    Rule("L7", "llr-ablations", "neural-statistician", _ablations_without_noise),
    Rule("L7", "llr-ablations", "neural-statistician", _ablations_with_noise),
)
