"""The methods that are linear in some features: the majority, TF-IDF, an encoder, hidden states."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from iclab.llm.comparing import linear, noise
from iclab.llm.comparing.features import POOLS, layers_to_try, named_states, needs_model
from iclab.llm.comparing.rows import FOLDS, Rows
from iclab.llm.comparing.trials import HELD_OUT, Found, Setting, Trial
from iclab.llm.comparing.voters import LinearVoter, Scores
from iclab.llm.comparing.work import batches

_TEXTS_A_STEP = 64

Path = Callable[..., Iterator[linear.Affine]]


class _Candidate(NamedTuple):
    """A choice of features and penalty, with each row's held-out scores and loss."""

    features: str
    penalty: float
    scores: Scores
    losses: Float[np.ndarray, " rows"]


def majority(setting: Setting) -> Found:
    """Every text gets the classes' frequencies."""
    return Found({"majority": [frequencies(setting.rows)]}, [])


def frequencies(rows: Rows) -> Trial:
    """A voter that ignores the text."""
    by_fold = np.array([log_frequencies(rows, fold) for fold in range(FOLDS)])
    voter = LinearVoter.constant(log_frequencies(rows, None))
    return Trial(dict.fromkeys(HELD_OUT, by_fold[rows.folds]), lambda: voter)


def log_frequencies(rows: Rows, held_out: int | None) -> Float[np.ndarray, " classes"]:
    """The logarithm of each class's share outside a fold, with half a row added to each."""
    counts = np.bincount(rows.labels[rows.outside(held_out)], minlength=len(rows.classes)) + 0.5
    return np.log(counts / counts.sum())


def tfidf(setting: Setting) -> Found:
    """Logistic regression on TF-IDF."""
    trial = _logistic(setting, "tfidf", setting.tfidf_vectors)
    return Found({"tfidf": [trial]}, [trial])


def encoder(setting: Setting) -> Found:
    """Logistic regression on a sentence encoder's vectors. The stack gets ridge on them too."""
    vectors = _for_all_rows(
        setting, "encoder", lambda texts: setting.features.of(["encoder"], texts)["encoder"]
    )
    trial = _logistic(setting, "encoder", vectors)
    return Found({"encoder": [trial]}, [trial, _ridge(setting.rows, {"encoder": vectors})])


def hidden_states(setting: Setting) -> Found:
    """A vote of two ridge regressions: on the last token's state, and on the tokens' mean."""
    assert setting.features.model
    layers = layers_to_try(setting.features.model)
    compute = functools.partial(setting.features.states, layers=layers)
    named = named_states(_for_all_rows(setting, "hidden-states", compute), layers)
    trials = [
        _ridge(setting.rows, {name: named[name] for name in named if name.startswith(pool)})
        for pool in POOLS
    ]
    return Found({"hidden-states": trials}, trials)


def _for_all_rows(
    setting: Setting, name: str, compute: Callable[[list[str]], np.ndarray]
) -> np.ndarray:
    texts = setting.rows.texts
    parts = batches(np.arange(len(texts)), _TEXTS_A_STEP)
    found = setting.work.steps(name, parts, lambda part: compute([texts[row] for row in part]))
    return np.concatenate(found)


def _logistic(setting: Setting, name: str, matrix: Any) -> Trial:
    rows = setting.rows
    held_out = functools.partial(_held_out_scores, linear.logistic_path, rows, matrix)
    by_penalty = _in_row_order(rows, setting.work.steps(f"{name}-fit", range(FOLDS), held_out))
    # The loss is taken after rescaling, or a strong penalty would lose for its small scores alone.
    candidates = (
        _Candidate(name, penalty, scores, noise.losses(scores, rows.labels))
        for penalty, scores in zip(linear.LOGISTIC_PENALTIES, by_penalty, strict=True)
    )
    return _trial(_best_of(candidates, rows), linear.logistic_path, rows, {name: matrix})


def _ridge(rows: Rows, matrices: Mapping[str, np.ndarray]) -> Trial:
    """Plain ridge chooses the features and penalty, and the choice is then fitted denoised."""
    one_hot = np.eye(len(rows.classes))[rows.labels]

    def held_out(path: Path, name: str) -> Float[np.ndarray, "penalties rows classes"]:
        by_fold = [_held_out_scores(path, rows, matrices[name], fold) for fold in range(FOLDS)]
        return _in_row_order(rows, by_fold)

    def candidates() -> Iterator[_Candidate]:
        for name in matrices:
            by_penalty = held_out(linear.ridge_path, name)
            for penalty, scores in zip(linear.RIDGE_PENALTIES, by_penalty, strict=True):
                yield _Candidate(name, penalty, scores, ((scores - one_hot) ** 2).sum(axis=1))

    @functools.cache
    def denoised(name: str, penalty: float) -> Scores:
        return held_out(functools.partial(linear.denoised_ridge_path, penalties=[penalty]), name)[0]

    best = {
        fold: each._replace(scores=denoised(each.features, each.penalty))
        for fold, each in _best_of(candidates(), rows).items()
    }
    return _trial(best, linear.denoised_ridge_path, rows, matrices)


def _held_out_scores(
    path: Path, rows: Rows, matrix: Any, fold: int
) -> Float[np.ndarray, "penalties held_out classes"]:
    outside = rows.outside(fold)
    fits, held_out = (
        path(matrix[outside], rows.labels[outside], len(rows.classes)),
        matrix[~outside],
    )
    return np.array([held_out @ weight + bias for weight, bias in fits])


def _in_row_order(
    rows: Rows, by_fold: list[np.ndarray]
) -> Float[np.ndarray, "penalties rows classes"]:
    scores = np.empty((len(by_fold[0]), len(rows.labels), len(rows.classes)))
    for fold, found in enumerate(by_fold):
        scores[:, rows.folds == fold] = found
    return scores


def _best_of(candidates: Iterable[_Candidate], rows: Rows) -> dict[int | None, _Candidate]:
    """The best outside each fold, by their loss, which is far steadier than their accuracy."""
    best: dict[int | None, _Candidate] = {}
    least = dict.fromkeys(HELD_OUT, np.inf)
    for candidate in candidates:
        for fold in HELD_OUT:
            if (loss := candidate.losses[rows.outside(fold)].sum()) < least[fold]:
                best[fold], least[fold] = candidate, loss
    return best


def _trial(
    best: Mapping[int | None, _Candidate], path: Path, rows: Rows, matrices: Mapping[str, Any]
) -> Trial:
    name, penalty = best[None].features, best[None].penalty

    def refit() -> LinearVoter:
        (fitted,) = path(matrices[name], rows.labels, len(rows.classes), [penalty])
        return LinearVoter(name, *fitted)

    scores = {fold: candidate.scores for fold, candidate in best.items()}
    return Trial(scores, refit, uses_model=needs_model(name))
