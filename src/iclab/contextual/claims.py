"""The rules that judge claims C1 to C5. Each docstring is its rule, as the ledger prints it."""

import functools
from collections.abc import Iterable

import numpy as np

from iclab.contextual import evaluation
from iclab.core.claims import Finding, Rule
from iclab.core.estimates import Estimate
from iclab.core.results import Result

_HARDWARE = "a GPU, for 1,000 epochs of a model with 15 softmaxes"


def best(result: Result, variants: Iterable[str]) -> str:
    """The variant with the lowest validation loss, over its seeds."""
    return min(variants, key=lambda name: np.log(result.values("valid", variant=name)).mean())


def gain(result: Result, variant: str, over: str, across_seeds: bool = True) -> Estimate:
    """How many nats a token `variant` saves on the test text, paired by sentence and by seed.

    The standard error is over sentences and, with `across_seeds`, over training runs as well.
    """
    saved = result.values("sentence_nll", variant=over) - result.values(
        "sentence_nll", variant=variant
    )
    tokens = result.values("sentence_tokens", variant=variant)[0]
    found = evaluation.per_token(saved.mean(axis=0), tokens)
    return _widened(found, saved.sum(axis=1) / tokens.sum()) if across_seeds else found


def trend(result: Result, measure: str, variant: str = "contextual") -> Estimate:
    """A stored change from early to late in a sentence, with its error over sentences and seeds."""
    means, stderrs = result.values(f"{measure}_trend", variant=variant).swapaxes(0, 1)
    return _widened(Estimate(means.mean(axis=0), stderrs.mean(axis=0)), means)


def _widened(estimate: Estimate, by_seed: np.ndarray) -> Estimate:
    return Estimate(estimate.mean, np.hypot(estimate.stderr, Estimate.of(by_seed).stderr))


def _finding(result: Result, ours: str, margin: Estimate, clause: str = "") -> Finding:
    recipe = result.config["recipe"]
    softmaxes = "1 softmax" if recipe["softmaxes"] == 1 else f"{recipe['softmaxes']} softmaxes"
    scale = (
        f"LSTM of {result.values('parameters').min() / 1e6:.1f}M parameters, "
        f"{softmaxes}, {recipe['epochs']} epochs, {len(result.seeds)} seeds"
    )
    at_paper_scale = result.scale == "paper"
    return Finding(
        ours, scale, [margin], at_paper_scale, degrees=len(result.seeds) - 1, clause=clause
    )


def _reaches(paper: float, result: Result) -> Finding:
    """At the paper's scale, and at no other, the test perplexity of the model with the contextual
    temperature is no more than 2% above the paper's, across seeds."""
    ours = Estimate.of(result.values("test", variant="contextual"))
    return _finding(result, f"{ours:.2f}", Estimate(1.02 * paper - ours.mean, ours.stderr))


def _perplexity_rule(claim: str, experiment: str, paper: float, needs: str = _HARDWARE) -> Rule:
    judge = functools.update_wrapper(functools.partial(_reaches, paper), _reaches)
    return Rule(claim, experiment, "penn-treebank", judge, needs)


def _beats_a_constant(result: Result) -> Finding:
    """The contextual head has a lower test loss than a constant temperature. Both start from the
    level at which a constant does best on validation text. Errors are over test sentences and seeds
    together. The search's lowest level was added after the next lowest had won among the rest."""
    saved = gain(result, "contextual", "constant")
    ours = f"{saved:+.4f} nats a token saved against the best constant"
    return _finding(result, ours, saved, "beats a fixed temperature")


def _beats_a_schedule(result: Result) -> Finding:
    """The same head has a lower test loss than a learned schedule over positions, which starts from
    the same level."""
    saved = gain(result, "contextual", "schedule")
    ours = f"{saved:+.4f} nats a token saved against a learned schedule"
    return _finding(result, ours, saved, "beats a schedule")


def word_gap(result: Result) -> Estimate:
    """How far apart the two extreme words' changes of τ are, as a share of the head's range."""
    # With α = 1, τ runs from the level to twice the level.
    _, level = result.config["variants"]["contextual"]
    trends = result.values("word_trend", variant="contextual")[..., :2] / level
    means, stderrs = trends.swapaxes(0, 1)
    by_seed = means[:, 0] - means[:, 1]
    # The two words' covariance is not stored, and the sum of their errors bounds that of the gap.
    return _widened(Estimate(by_seed.mean(), stderrs.sum(axis=1).mean()), by_seed)


def _words_differ(result: Result) -> Finding:
    """Measure a word's trajectory by the change in its temperature from a sentence's first five
    positions to its 16th to 20th. Take the words with the highest and the lowest change on
    validation text. On test text their changes differ by more than a tenth of the head's range.
    They need not move in opposite directions."""
    gap = word_gap(result)
    ours = f"the two extreme words' changes of τ differ by {gap:.2f} of the head's range"
    return _finding(result, ours, Estimate(gap.mean - 0.1, gap.stderr))


def _controls_uncertainty(result: Result) -> Finding:
    """The abstract says that the temperatures help to control uncertainty, and names no measure. We
    ask that the model's confidence be nearer to its accuracy: across seeds, its calibration error
    on test text is lower with the contextual head than with the constant that the head starts from.
    The fall of temperature along the context, which only an earlier abstract claims, is reported
    and not judged."""
    method, control = (
        result.values("calibration_error", variant=name) for name in ("contextual", "constant")
    )
    lowered = Estimate.of(100 * (control - method))
    ours = (
        f"the head lowers the calibration error by {lowered:+.2f} points; "
        f"along a sentence the expected τ changes by {trend(result, 'felt'):+.4f}"
    )
    return _finding(result, ours, lowered)


RULES = (
    _perplexity_rule("C1", "ptb-heads", 55.31),
    _perplexity_rule("C2", "wikitext-heads", 62.89, f"the training text, and {_HARDWARE}"),
    Rule("C3", "ptb-dropout", "penn-treebank", _beats_a_constant),
    Rule("C3", "ptb-dropout", "penn-treebank", _beats_a_schedule),
    Rule("C4", "ptb-dropout", "penn-treebank", _words_differ),
    Rule("C5", "ptb-dropout", "penn-treebank", _controls_uncertainty),
)
