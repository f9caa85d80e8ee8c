"""What the methods share: the setting of a comparison, and the record of a cross-validation."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import PRNGKeyArray

from iclab.llm.comparing.asking import Asker
from iclab.llm.comparing.features import Features
from iclab.llm.comparing.rows import FOLDS, Rows
from iclab.llm.comparing.voters import Scores, Voter
from iclab.llm.comparing.work import Work
from iclab.llm.fitting import Recipe

# Each fold is held out in turn, and then none is.
HELD_OUT = (*range(FOLDS), None)


@dataclasses.dataclass(frozen=True, eq=False)
class Setting:
    """Everything that a method may use."""

    key: PRNGKeyArray
    rows: Rows
    features: Features
    answer_tokens: int
    shots: int
    recipe: Recipe
    work: Work

    @functools.cached_property
    def asker(self) -> Asker:
        return self.features.asker(self.answer_tokens)

    @functools.cached_property
    def tfidf_vectors(self) -> Any:
        return self.features.of(["tfidf"], self.rows.texts)["tfidf"]


class Trial(NamedTuple):
    """One voter's cross-validation. A row's scores always come from a fit to the other folds.

    ``scores[fold]`` has the layer and penalty that did best outside `fold`, so that choosing them
    earns no credit on it. ``scores[None]`` has those that did best on all rows, as `refit` does.
    An `optional` voter is slow, and is left out of a vote to which it adds little.
    """

    scores: dict[int | None, Scores]
    refit: Callable[[], Voter]
    uses_model: bool = False
    optional: bool = False


class Found(NamedTuple):
    """The methods that one piece of work gives, each as its voters, and what the stack gets."""

    methods: dict[str, list[Trial]]
    for_stack: list[Trial]
