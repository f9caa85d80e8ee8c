"""What a trained word-level model does on a text: by sentence, by position and by word."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Float

from iclab.contextual import corpora, evaluation, heads
from iclab.contextual.lstm import WordModel
from iclab.core.estimates import Estimate

# Positions are compared within the sentences that have this many, so that the same sentences
# stand behind every point of a curve.
SPAN = 20
EARLY, LATE = slice(0, 5), slice(15, 20)
_HIGHEST = 6
_MEASURES: dict[str, Any] = {"entropy": 0, "added_entropy": 1, "felt": 2, "word": slice(3, None)}


def trend(by_position: Float[np.ndarray, "... positions"]) -> Float[np.ndarray, "..."]:
    """The mean over the late positions, less that over the early ones."""
    change: np.ndarray = by_position[..., LATE].mean(-1) - by_position[..., EARLY].mean(-1)
    return change


def survey(model: WordModel, text: corpora.Tokens) -> tuple[float, Float[np.ndarray, "words span"]]:
    """The perplexity, and each word's mean temperature at each of a sentence's first positions."""
    total, sums, counts = 0.0, np.zeros((SPAN, len(model.embedding))), np.zeros(SPAN)
    for chunk in evaluation.read_through(model, text):
        total += float(chunk.found.nll.sum(dtype=np.float64))
        at = chunk.positions == np.arange(SPAN)[:, None]
        sums, counts = sums + at.astype(np.float32) @ chunk.temperatures, counts + at.sum(axis=1)
    return math.exp(total / len(text)), sums.T / np.maximum(counts, 1)


def report(model: WordModel, corpus: corpora.Corpus, tau: float) -> dict[str, Any]:
    """A stored experiment's row. The words to follow are chosen on the validation text.

    They are the one whose temperature rises most along a sentence, the one whose temperature falls
    most, and those with the highest mean temperature. `added_entropy` is measured against the same
    weights at the constant `tau`. Curves and trends are stored as a mean and a standard error over
    test sentences.
    """
    valid, by_word = survey(model, corpus.valid)
    mean_tau = by_word.mean(axis=1)
    words = [trend(by_word).argmax(), trend(by_word).argmin(), *np.argsort(-mean_tau)[:_HIGHEST]]

    reliability, columns = evaluation.Reliability(), []
    constant = dataclasses.replace(model, head=heads.Constant(math.log(tau)))
    passes = (evaluation.read_through(each, corpus.test) for each in (model, constant))
    for chunk, control in zip(*passes, strict=True):
        reliability.add(chunk.found)
        followed = np.broadcast_to(chunk.temperatures, (len(chunk.felt), len(mean_tau)))[:, words]
        nll, entropy = chunk.found.nll, chunk.found.entropy
        added = entropy - control.found.entropy
        columns.append(np.vstack([nll, entropy, added, chunk.felt, followed.T]))
    nll, *measures = np.concatenate(columns, axis=1).astype(np.float64)

    starts = np.flatnonzero(corpora.inputs_and_positions(corpus.test)[1] == 0)
    tokens = np.diff([*starts, len(nll)])
    panel = np.array(measures)[:, starts[tokens >= SPAN, None] + np.arange(SPAN)].swapaxes(0, 1)
    curves, trends = np.round(Estimate.of(panel), 5), np.round(Estimate.of(trend(panel)), 6)
    row = {
        "parameters": model.size,
        "valid": valid,
        "test": np.exp(nll.mean()),
        "sentence_nll": np.add.reduceat(nll, starts).round(2),
        "sentence_tokens": tokens,
        "calibration_error": reliability.calibration_error,
        "words": [corpus.vocabulary.words[word] for word in words],
    }
    for name, at in _MEASURES.items():
        row |= {f"{name}_curve": curves[:, at], f"{name}_trend": trends[:, at]}
    return row
