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


def of_kind(result: Result, head: str) -> list[str]:
    """The variants that have this kind of head."""
    return [name for name, (kind, _) in result.config["variants"].items() if kind == head]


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


def _finding(result: Result, ours: str, *margins: Estimate) -> Finding:
    recipe = result.config["recipe"]
    softmaxes = "1 softmax" if recipe["softmaxes"] == 1 else f"{recipe['softmaxes']} softmaxes"
    scale = (
        f"LSTM of {result.values('parameters', variant='baseline')[0] / 1e6:.1f}M parameters, "
        f"{softmaxes}, {recipe['epochs']} epochs, {len(result.seeds)} seeds"
    )
    return Finding(ours, scale, margins, result.scale == "paper")


def _reaches(paper: float, result: Result) -> Finding:
    """At the paper's scale, and at no other, the test perplexity of the model with the contextual
    temperature is no more than 2% above the paper's, across seeds."""
    ours = Estimate.of(result.values("test", variant="contextual"))
    return _finding(result, f"{ours:.2f}", Estimate(1.02 * paper - ours.mean, ours.stderr))


def _perplexity_rule(claim: str, experiment: str, paper: float, needs: str = _HARDWARE) -> Rule:
    judge = functools.update_wrapper(functools.partial(_reaches, paper), _reaches)
    return Rule(claim, experiment, "penn-treebank", judge, needs)


def _beats_fixed_and_scheduled(result: Result) -> Finding:
    """The contextual head has a lower test loss than the constant temperature and than the
    schedule. Its β and the constant are chosen on validation text. Errors are over test sentences
    and seeds together."""
    method = best(result, of_kind(result, "contextual"))
    controls = [best(result, of_kind(result, kind)) for kind in ("constant", "schedule")]
    constant, schedule = (gain(result, method, control) for control in controls)
    ours = (
        f"nats saved per token: {constant:+.4f} against the best constant, "
        f"{schedule:+.4f} against a schedule"
    )
    return _finding(result, ours, constant, schedule)


def _words_differ(result: Result) -> Finding:
    """Take the words whose temperatures rise most and fall most on validation text, from a
    sentence's first five positions to its 16th to 20th. On test text the first rises, and the
    second falls, by more than 0.1, which is a twentieth of the head's range."""
    rise, fall = (trend(result, "word").at(index) for index in (0, 1))
    ours = f"along a sentence, the steepest words' τ changes by {rise:+.2f} and {fall:+.2f}"
    margins = Estimate(rise.mean - 0.1, rise.stderr), Estimate(-fall.mean - 0.1, fall.stderr)
    return _finding(result, ours, *margins)


def _cools_along_the_sentence(result: Result) -> Finding:
    """From a sentence's first five positions to its 16th to 20th, two things fall: the temperature
    of a word drawn from the model's prediction, and the entropy that the head adds to that of the
    same weights at a constant temperature."""
    tau, added = trend(result, "felt"), trend(result, "added_entropy")
    ours = f"along a sentence τ changes by {tau:+.3f}, and the added entropy by {added:+.3f} nats"
    return _finding(result, ours, *(Estimate(-each.mean, each.stderr) for each in (tau, added)))


RULES = (
    _perplexity_rule("C1", "ptb-heads", 55.31),
    _perplexity_rule("C2", "wikitext-heads", 62.89, f"the training text, and {_HARDWARE}"),
    Rule("C3", "ptb-heads", "penn-treebank", _beats_fixed_and_scheduled),
    Rule("C4", "ptb-heads", "penn-treebank", _words_differ),
    Rule("C5", "ptb-heads", "penn-treebank", _cools_along_the_sentence),
)
