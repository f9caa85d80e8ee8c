"""The kinds of fitted method. Each gives a text a score for every class."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from iclab.llm.comparing import tfidf
from iclab.llm.comparing.asking import Asker
from iclab.llm.comparing.features import needs_model
from iclab.llm.examples import Example
from iclab.llm.prompts import Prompt

Scores = Float[np.ndarray, "rows classes"]


class LinearVoter(NamedTuple):
    """An affine function of the features that are named."""

    features: str
    weight: Float[np.ndarray, "features classes"]
    bias: Float[np.ndarray, " classes"]

    @classmethod
    def constant(cls, scores: Float[np.ndarray, " classes"]) -> "LinearVoter":
        """The voter that gives every text the same `scores`."""
        return cls("none", np.zeros((0, len(scores))), scores)

    @property
    def uses_model(self) -> bool:
        return needs_model(self.features)

    def scores(self, matrix: Any) -> Scores:
        return np.asarray(matrix @ self.weight + self.bias)


@dataclasses.dataclass(frozen=True, eq=False)
class PromptVoter:
    """The language model after demonstrations from `pool`.

    With `retriever` they are a text's `shots` nearest, and without it they are the whole pool.
    `offset` is added to the labels' log-probabilities.
    """

    pool: Sequence[Example]
    shots: int
    retriever: tfidf.Tfidf | None = None
    temperatures: Float[np.ndarray, "*heads"] = dataclasses.field(
        default_factory=lambda: np.ones(())
    )
    offset: Float[np.ndarray, "*classes"] = dataclasses.field(default_factory=lambda: np.zeros(()))

    @property
    def uses_model(self) -> bool:
        return True

    @functools.cached_property
    def _pool_vectors(self) -> Any:
        assert self.retriever
        return self.retriever([example.input for example in self.pool])

    def prompts(self, asker: Asker, texts: Sequence[str]) -> list[Prompt]:
        """A prompt for each text. Its nearest demonstration comes last."""
        if self.retriever is None:
            return [asker.prompt(self.pool, text) for text in texts]
        neighbours = tfidf.nearest(self.retriever(texts), self._pool_vectors, self.shots)
        return [
            asker.prompt([self.pool[index] for index in order[::-1]], text)
            for text, (order, _) in zip(texts, neighbours, strict=True)
        ]

    def scores(self, asker: Asker, texts: Sequence[str], labels: Sequence[str]) -> Scores:
        found = asker.label_scores(self.prompts(asker, texts), labels, self.temperatures)
        return found + self.offset


@dataclasses.dataclass(frozen=True, eq=False)
class DrawsVoter:
    """The mean of the labels' log-probabilities over `draws` of demonstrations, plus `offset`.

    With `channel` they come by Bayes' rule from the text's likelihood after each label.
    """

    draws: Sequence[Sequence[Example]]
    channel: bool
    offset: Float[np.ndarray, "*classes"] = dataclasses.field(default_factory=lambda: np.zeros(()))

    @property
    def uses_model(self) -> bool:
        return True

    def scores(self, asker: Asker, texts: Sequence[str], labels: Sequence[str]) -> Scores:
        def after(shown: Sequence[Example]) -> Scores:
            if self.channel:
                return asker.channel_scores(shown, texts, labels)
            return asker.label_scores([asker.prompt(shown, text) for text in texts], labels, 1.0)

        return np.mean([after(shown) for shown in self.draws], axis=0) + self.offset


Voter = LinearVoter | PromptVoter | DrawsVoter
