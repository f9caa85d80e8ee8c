"""The methods that prompt: random, nearest and filtered demonstrations, and fitted temperatures."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from iclab.llm.comparing import noise, tfidf
from iclab.llm.comparing.probes import log_frequencies
from iclab.llm.comparing.rows import FOLDS
from iclab.llm.comparing.trials import HELD_OUT, Found, Setting, Trial
from iclab.llm.comparing.voters import PromptVoter, Scores
from iclab.llm.comparing.work import batches
from iclab.llm.fitting import resume_fit
from iclab.llm.tasks import generator

METHODS = ("random", "nearest", "filtered", "temperatures")
_RETRIEVING = ("nearest", "filtered")
_PROMPTS_A_STEP, _LABELS_A_STEP = 24, 300
_VOTING_NEIGHBOURS, _RANKED_NEIGHBOURS = 10, 4

# Makes the voter for a held-out fold, or with None the one to save.
Voters = Callable[[int | None], PromptVoter]
Filter = Callable[[np.ndarray], Bool[np.ndarray, " pool"]]


def for_labels(name: str, setting: Setting) -> Found:
    """The likeliest label, as the model gives it and after calibration."""
    rows, voters = setting.rows, _voters(name, setting)
    scores = np.array(
        _for_held_out_rows(
            name,
            setting,
            lambda fold, texts: voters(fold).scores(setting.asker, texts, rows.classes),
            at_once=prompts_at_once(len(rows.classes)),
        )
    )
    # A fold's own draw of demonstrations has a bias of its own.
    alike = [
        rows.outside(None) if name in _RETRIEVING else rows.folds == fold for fold in range(FOLDS)
    ]
    offsets = np.array(
        [calibration(scores[alike[fold]], log_frequencies(rows, fold)) for fold in range(FOLDS)]
    )
    plain = Trial(
        dict.fromkeys(HELD_OUT, scores), lambda: voters(None), uses_model=True, optional=True
    )
    saved_offset = calibration(scores[alike[0]], log_frequencies(rows, None))
    calibrated = plain._replace(
        scores=dict.fromkeys(HELD_OUT, scores + offsets[rows.folds]),
        refit=lambda: dataclasses.replace(voters(None), offset=saved_offset),
    )
    return Found({name: [plain], f"{name}-calibrated": [calibrated]}, [calibrated])


def for_free_answers(name: str, setting: Setting) -> tuple[list[str], Callable[[], PromptVoter]]:
    """What the model writes for each row while it is held out, and what makes the saved voter."""
    voters, asker = _voters(name, setting), setting.asker

    def write(fold: int, texts: list[str]) -> list[str]:
        return asker.write(voters(fold).prompts(asker, texts), voters(fold).temperatures)

    return _for_held_out_rows(name, setting, write, _PROMPTS_A_STEP // 3), lambda: voters(None)


def prompts_at_once(classes: int, most: int = _PROMPTS_A_STEP) -> int:
    """How many prompts to score together, since each is encoded with every label."""
    return int(np.clip(_LABELS_A_STEP // max(classes, 1), 1, most))


def calibration(
    scores: Scores, log_prior: Float[np.ndarray, " classes"]
) -> Float[np.ndarray, " classes"]:
    """What to add to log-probabilities, to replace their mean distribution by `log_prior`."""
    return np.asarray(log_prior - special.logsumexp(scores, axis=0) + np.log(len(scores)))


def _for_held_out_rows(
    name: str, setting: Setting, compute: Callable[[int, list[str]], Any], at_once: int
) -> list[Any]:
    """A result for each row, in their order, from ``compute(fold, texts)``."""
    folds, texts = setting.rows.folds, setting.rows.texts
    parts = [part for f in range(FOLDS) for part in batches(np.flatnonzero(folds == f), at_once)]
    found = setting.work.steps(
        name, parts, lambda part: compute(int(folds[part[0]]), [texts[row] for row in part])
    )
    results = [result for batch in found for result in batch]
    return [results[place] for place in np.argsort(np.concatenate(parts))]


def _voters(name: str, setting: Setting) -> Voters:
    rows = setting.rows
    keeps = _filter(setting) if name == "filtered" else None

    @functools.cache
    def voter(fold: int | None) -> PromptVoter:
        if fold is None and name not in _RETRIEVING:
            # Another draw would be no better, and its bias would be unknown.
            return voter(0)
        indices = np.flatnonzero(rows.outside(fold))
        if keeps and (kept := keeps(indices)).any():
            indices = indices[kept]
        pool = [rows.examples[index] for index in indices]
        if name in _RETRIEVING:
            return PromptVoter(pool, setting.shots, setting.features.tfidf)

        assert fold is not None
        draw_key, fit_key = jax.random.split(jax.random.fold_in(setting.key, fold))
        drawn = [
            pool[index] for index in generator(draw_key).permutation(len(pool))[: setting.shots]
        ]
        if name == "random":
            return PromptVoter(drawn, setting.shots)
        fitted = resume_fit(
            setting.work.saved(f"temperatures-fit.{fold}"),
            fit_key,
            setting.asker.model,
            setting.features.task(pool),
            setting.shots,
            setting.recipe,
            setting.work.progress,
        )
        return PromptVoter(drawn, setting.shots, temperatures=fitted.temperatures)

    return voter


def _filter(setting: Setting) -> Filter:
    """Tells which rows of a pool to keep. It reads no answer outside that pool."""
    rows = setting.rows
    if rows.classes:
        return lambda pool: agree_with_neighbours(
            setting.tfidf_vectors[pool], rows.labels[pool], len(rows.classes)
        )
    parts = batches(np.arange(len(rows.examples)), _PROMPTS_A_STEP)
    found = setting.work.steps(
        "fluency", parts, lambda part: setting.asker.fluency([rows.examples[row] for row in part])
    )
    fluency = np.concatenate(found)
    return lambda pool: as_fluent_as_neighbours(setting.tfidf_vectors[pool], fluency[pool])


def _neighbours(vectors: Any, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each row's nearest other rows, and their cosines."""
    for row, (order, cosines) in enumerate(tfidf.nearest(vectors, vectors, count + 1)):
        yield order[order != row][:count], cosines[order != row][:count]


def agree_with_neighbours(vectors: Any, labels: np.ndarray, classes: int) -> np.ndarray:
    """Which labels are more probably right than wrong, given the vote of their neighbours."""
    votes = np.array(
        [
            np.bincount(labels[order], cosines, classes) / (cosines.sum() + 1e-9)
            for order, cosines in _neighbours(vectors, _VOTING_NEIGHBOURS)
        ]
    )
    vote = noise.fit(votes[None], labels)
    p = vote.probabilities(votes[None])
    return noise.probability_wrong(p, labels, vote.noise) < 0.5


def as_fluent_as_neighbours(vectors: Any, fluency: np.ndarray) -> np.ndarray:
    """Which answers are not in the less likely half among their neighbours (Gao et al., 2024)."""
    medians = [
        np.median(fluency[[row, *order]])
        for row, (order, _) in enumerate(_neighbours(vectors, _RANKED_NEIGHBOURS))
    ]
    return fluency >= np.array(medians)
