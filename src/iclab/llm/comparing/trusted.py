"""The methods that prompt with labels which the earlier methods trust: directly, and in reverse."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from iclab.llm.comparing import probes, stack
from iclab.llm.comparing.demonstrations import prompts_at_once
from iclab.llm.comparing.rows import Rows
from iclab.llm.comparing.trials import HELD_OUT, Found, Setting, Trial
from iclab.llm.comparing.voters import DrawsVoter, Scores
from iclab.llm.comparing.work import batches
from iclab.llm.tasks import generator

# The number of draws that each averages. A draw of the channel costs a pass for every class.
DRAWS = {"trusted": 2, "channel": 1}
METHODS = tuple(DRAWS)
_TEXTS_A_STEP = 50
# Stands for a demonstration whose class has no other row to take its place.
_NOBODY = -1

# For each draw, the rows that it shows, and the row that stands in for each of them.
Draws = Int[np.ndarray, "draws 2 shots"]


def for_labels(name: str, setting: Setting, earlier: Sequence[Trial]) -> Found:
    """Scores from prompts that all the rows share, less each class's mean score."""
    rows, work = setting.rows, setting.work

    def choose(_: None) -> Draws:
        rng = generator(jax.random.fold_in(setting.key, len(HELD_OUT) + METHODS.index(name)))
        doubt = stack.doubts(earlier, rows).probability_wrong if earlier else None
        return draw(rng, rows, doubt, DRAWS[name], setting.shots)

    # They are stored, since a run that resumes may have other earlier methods.
    (draws,) = work.steps(f"{name}-draws", [None], choose)

    def voter(shown: Sequence[Sequence[int]]) -> DrawsVoter:
        examples = [[rows.examples[row] for row in each] for each in shown]
        return DrawsVoter(examples, channel=name == "channel")

    def scores_of(part: np.ndarray) -> Scores:
        found = np.zeros((len(part), len(rows.classes)))
        for shown, stand_ins in draws:
            prompts = [without(row, shown, stand_ins, rows) for row in part]
            for prompt in set(prompts):
                alike = [place for place, each in enumerate(prompts) if each == prompt]
                texts = [rows.texts[row] for row in part[alike]]
                found[alike] += voter([prompt]).scores(setting.asker, texts, rows.classes)
        return found / len(draws)

    at_once = prompts_at_once(len(rows.classes), _TEXTS_A_STEP)
    parts = batches(np.arange(len(rows.labels)), at_once)
    scores = np.concatenate(work.steps(name, parts, scores_of))
    offset = -scores.mean(axis=0)
    refit = functools.partial(dataclasses.replace, voter(draws[:, 0]), offset=offset)
    trial = Trial(dict.fromkeys(HELD_OUT, scores + offset), refit, uses_model=True)
    # Centring removes the classes' frequencies too. In the stack the regressions supply them, and
    # only there must a prompt earn its place.
    return Found({name: [probes.frequencies(rows), trial]}, [trial._replace(optional=True)])


def draw(
    rng: np.random.Generator,
    rows: Rows,
    doubt: Float[np.ndarray, " rows"] | None,
    count: int,
    shots: int,
) -> Draws:
    """Demonstrations from the less doubted half of each class, with the classes in equal shares.

    A model leans to the last label that it saw, so each draw ends with another class.
    """
    classes, queues = rng.permutation(len(rows.classes)), {}
    for label in classes:
        members = rng.permutation(np.flatnonzero(rows.labels == label))
        if doubt is not None:
            members = members[np.argsort(doubt[members] > np.median(doubt[members]), kind="stable")]
        queues[label] = members

    draws, taken = np.empty((count, 2, shots), int), np.zeros(len(classes), int)
    for index in range(count):
        labels = np.resize(np.roll(classes, -index), shots)
        for place, label in enumerate([*rng.permutation(labels[1:]), *labels[:1]]):
            queue = np.roll(queues[label], -taken[label])
            others = queue[rows.groups[queue] != rows.groups[queue[0]]]
            draws[index, :, place] = queue[0], others[0] if len(others) else _NOBODY
            taken[label] += 2
    return draws


def without(
    row: int, shown: Int[np.ndarray, " shots"], stand_ins: Int[np.ndarray, " shots"], rows: Rows
) -> tuple[int, ...]:
    """The demonstrations for `row`. If it is one, or a copy of one, a stand-in takes that place.

    The prompt's labels then stay as they were, so its lean says nothing of the row's own label.
    """
    swapped = np.where(rows.groups[shown] == rows.groups[row], stand_ins, shown)
    return tuple(swapped[swapped != _NOBODY].tolist())
