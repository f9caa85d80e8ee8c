"""Voters' cross-validated scores as one method: its predictions, its refit, and its doubts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from iclab.llm.comparing import noise
from iclab.llm.comparing.rows import FOLDS, Rows
from iclab.llm.comparing.trials import Trial
from iclab.llm.comparing.voters import LinearVoter, Voter

# A prompt makes a prediction several times slower, so it must add this much log-likelihood.
_WORTH_A_PROMPT = 3.0
# A voter whose weight times its scores' spread is less than this changes nothing.
_NEGLIGIBLE = 1e-3


class Doubts(NamedTuple):
    """The share of wrong labels with its interval, and what is believed of each row."""

    noise: float
    interval: tuple[float, float]
    probability_wrong: Float[np.ndarray, " rows"]
    suggested: Int[np.ndarray, " rows"]


def held_out_predictions(trials: Sequence[Trial], rows: Rows) -> Int[np.ndarray, " rows"]:
    """Each row's predicted class, with the vote's weights fitted on the other folds."""
    predicted = np.empty(len(rows.labels), int)
    for fold in range(FOLDS):
        scores = trials[0].scores[fold]
        if len(trials) > 1:
            kept, vote = _fit(trials, rows, fold)
            scores = vote.probabilities(_scores(kept, fold))
        predicted[rows.folds == fold] = scores[rows.folds == fold].argmax(axis=1)
    return predicted


def refit(trials: Sequence[Trial], rows: Rows) -> tuple[list[Voter], Float[np.ndarray, " voters"]]:
    """The voters that matter, fitted on all the rows, and their weights."""
    kept, _ = _fit(trials, rows, None)
    known, with_offsets = _testable(kept, rows), _has_offsets(trials)
    # The voters were chosen on these rows, which flatters them. So with few rows, weights that suit
    # the posterior mean of the noise are too bold on new ones.
    vote = noise.fit(*known, noise.estimate(*known, with_offsets).profile_mean, with_offsets)
    influence = vote.weights * noise.spreads(_scores(kept, None))
    used = np.flatnonzero(influence >= min(_NEGLIGIBLE, influence.max()))
    voters, weights = [kept[index].refit() for index in used], vote.weights[used]
    if with_offsets:
        return [*voters, LinearVoter.constant(vote.offsets)], np.append(weights, 1.0)
    return voters, weights


def doubts(trials: Sequence[Trial], rows: Rows) -> Doubts:
    """How many labels are wrong, and which. Every voter counts, since its scores are at hand."""
    known, with_offsets = _testable(trials, rows), _has_offsets(trials)
    share = noise.estimate(*known, with_offsets)
    vote = noise.fit(*known, share.mean, with_offsets)
    p = vote.probabilities(_scores(trials, None))
    # Nothing is known of a class that the other folds lack, so its rows keep the prior.
    wrong = np.where(rows.testable, noise.probability_wrong(p, rows.labels, vote.noise), vote.noise)
    p[np.arange(len(p)), rows.labels] = -1
    suggested = np.where(rows.testable & (wrong > 0.5), p.argmax(axis=1), rows.labels)
    return Doubts(vote.noise, share.interval, wrong, suggested)


def _has_offsets(trials: Sequence[Trial]) -> bool:
    """A lone voter is graded by its own scores, so its answers must not be moved afterwards."""
    return len(trials) > 1


def _scores(trials: Sequence[Trial], fold: int | None) -> noise.AllScores:
    return np.array([trial.scores[fold] for trial in trials])


def _testable(trials: Sequence[Trial], rows: Rows) -> tuple[noise.AllScores, noise.Labels]:
    """The scores and labels of the rows whose class could be learnt while they were held out."""
    return _scores(trials, None)[:, rows.testable], rows.labels[rows.testable]


def _fit(trials: Sequence[Trial], rows: Rows, fold: int | None) -> tuple[list[Trial], noise.Vote]:
    """The voters that are kept, and their vote, from the rows outside `fold`."""
    fitted = rows.outside(fold) & rows.testable

    def vote_of(some: list[Trial]) -> noise.Vote:
        scores = _scores(some, fold)[:, fitted]
        return noise.fit(scores, rows.labels[fitted], with_offsets=_has_offsets(trials))

    kept = [trial for trial in trials if not trial.optional]
    waiting = [trial for trial in trials if trial.optional]
    vote = vote_of(kept) if kept else None
    # The best joins first, or a weak prompt could keep a better one out.
    while waiting:
        wider = [vote_of([*kept, trial]) for trial in waiting]
        best = int(np.argmax([each.log_posterior for each in wider]))
        if vote and wider[best].log_posterior <= vote.log_posterior + _WORTH_A_PROMPT:
            break
        kept, vote = [*kept, waiting.pop(best)], wider[best]
    assert vote
    return kept, vote
