"""The winner of a comparison, which answers new texts."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from iclab.core.errors import InputError
from iclab.llm.comparing import noise
from iclab.llm.comparing.asking import Asker
from iclab.llm.comparing.demonstrations import prompts_at_once
from iclab.llm.comparing.features import Features
from iclab.llm.comparing.voters import LinearVoter, PromptVoter, Scores, Voter

TEXTS_AT_ONCE = 256


class Predictions(NamedTuple):
    """An answer for each text.

    Args:
        answers: The likeliest labels, or the lines that the model writes.
        probabilities: For a label, the estimated probability that it is the true one. For a
            written answer, the model's own probability of it, which is not calibrated.
    """

    answers: list[str]
    probabilities: Float[np.ndarray, " texts"]


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted method, from `compare` or `load_predictor`.

    Args:
        method: The method's name.
        labels: The classes, or an empty list if the answers are free.
        voters: The fitted parts, each of which scores the classes.
        weights: The weight of each part's scores in the sum whose softmax is the prediction.
        features: The template, and the models that the parts need.
        answer_tokens: The room that a prompt leaves for its answer.
        input_column: The column of a file that `predict_file` reads by default.
    """

    method: str
    labels: list[str]
    voters: Sequence[Voter] = dataclasses.field(repr=False)
    weights: Float[np.ndarray, " voters"] = dataclasses.field(repr=False)
    features: Features = dataclasses.field(repr=False)
    answer_tokens: int = dataclasses.field(repr=False)
    input_column: str = "input"

    def predict(self, texts: Iterable[str]) -> Predictions:
        """Answer each text. Its answer doesn't depend on the other texts.

        Args:
            texts: The inputs, none of them empty.

        Returns:
            The answers and their probabilities, in the order of `texts`.
        """
        if self.labels:
            p = self.probabilities(texts)
            return Predictions([self.labels[index] for index in p.argmax(axis=1)], p.max(axis=1))
        (voter,) = self.voters
        assert isinstance(voter, PromptVoter)
        asker, answers, probabilities = self._asker(), [], []
        for batch in _batches(_checked(texts), prompts_at_once(1)):
            lines, p = asker.write_with_probabilities(
                voter.prompts(asker, batch), voter.temperatures
            )
            answers += lines
            probabilities += p.tolist()
        return Predictions(answers, np.array(probabilities))

    def probabilities(self, texts: Iterable[str]) -> Float[np.ndarray, "texts labels"]:
        """The probability of every label for each text.

        Args:
            texts: The inputs, none of them empty.

        Returns:
            A row for each text, in the order of `labels`. It is the distribution of the true label,
            and not of one that may be wrong as the examples' were.
        """
        if not self.labels:
            raise InputError(
                "this predictor writes free answers, so it has no labels. Use predict."
            )
        found = [np.empty((0, len(self.labels)))]
        for batch in _batches(_checked(texts), TEXTS_AT_ONCE):
            found.append(noise.probabilities(self.weights, np.array(self._scores(batch))))
        return np.concatenate(found)

    def _scores(self, texts: list[str]) -> list[Scores]:
        names = {voter.features for voter in self.voters if isinstance(voter, LinearVoter)}
        matrices, scores = self.features.of(names, texts), []
        for voter in self.voters:
            if isinstance(voter, LinearVoter):
                scores.append(voter.scores(matrices[voter.features]))
            else:
                at_once = prompts_at_once(len(self.labels), TEXTS_AT_ONCE)
                asker, parts = self._asker(), _batches(texts, at_once)
                scores.append(
                    np.concatenate([voter.scores(asker, part, self.labels) for part in parts])
                )
        return scores

    def _asker(self) -> Asker:
        return self.features.asker(self.answer_tokens)


def _checked(texts: Iterable[str]) -> list[str]:
    # A table can be iterated, but gives its columns' names.
    if isinstance(texts, str) or getattr(texts, "ndim", 1) != 1:
        raise InputError(f"texts must be a list or a column of strings, not {type(texts).__name__}")
    texts = list(texts)
    for row, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"texts[{row}] must be a string that isn't empty, not {text!r:.40}")
    return [text.strip() for text in texts]


def _batches(texts: list[str], size: int) -> Iterator[list[str]]:
    return (texts[start : start + size] for start in range(0, len(texts), size))
