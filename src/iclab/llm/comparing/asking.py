"""Asking a language model: prompts that fit, the likelihood of each label, and written answers."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from iclab.core.errors import InputError
from iclab.llm.chat import ChatTemplate
from iclab.llm.examples import Example
from iclab.llm.fitting import MAX_PROMPT_TOKENS
from iclab.llm.models import LanguageModel
from iclab.llm.prompts import Prompt, most_that_fit
from iclab.llm.reader import Reader
from iclab.llm.tasks import Task

MAX_ANSWER_TOKENS = 128
# The roles are swapped: a label is the input, and a text is the output.
_CHANNEL_TEMPLATE = "Label: {input}\nText: {output}"
# For a line break, and since parts that are joined may split into tokens in another way.
_SPARE_TOKENS = 8


def token_count(model: LanguageModel, text: str) -> int:
    """The number of tokens of an example's text, alone."""
    return len(model.codec.encode(Prompt.example(text)))


def most_answer_tokens(model: LanguageModel) -> int:
    """The most tokens that the model writes or scores after a prompt, but for a label."""
    return min(MAX_ANSWER_TOKENS, model.window // 4)


@dataclasses.dataclass(frozen=True)
class Asker:
    """A model and a template. Every prompt leaves room for an answer of `answer_tokens`."""

    model: LanguageModel
    template: str
    answer_tokens: int = 0
    most_tokens: int = MAX_PROMPT_TOKENS
    instruction: str = ""
    chat: ChatTemplate | None = None

    @functools.cached_property
    def _task(self) -> Task:
        return Task([], [], self.template, self.instruction, self.chat)

    @property
    def _prompt_tokens(self) -> int:
        return min(self.model.window, self.most_tokens) - self.answer_tokens - _SPARE_TOKENS

    @functools.cached_property
    def _input_tokens(self) -> int:
        empty = len(self.model.codec.encode(self._task.prompt([], Example("", ""))))
        room = (self._prompt_tokens - empty - _SPARE_TOKENS) // self.template.count("{input}")
        if room < _SPARE_TOKENS:
            raise InputError(
                "the template, any instruction and the longest answer leave no room for an input "
                f"in {min(self.model.window, self.most_tokens)} tokens"
            )
        return room

    def _start_of(self, text: str, tokens: int) -> str:
        """As much of `text` as has no more than that many tokens."""
        if token_count(self.model, text) <= tokens:
            return text
        kept = most_that_fit(
            len(text), lambda n: not n or token_count(self.model, text[:n]) <= tokens
        )
        return text[:kept]

    def prompt(self, demonstrations: Sequence[Example], text: str) -> Prompt:
        """The prompt for `text`. A long text loses its end, and a long prompt its start."""
        question = Example(self._start_of(text, self._input_tokens), "")
        if question.input != text:
            message = (
                f"the language model reads only the first {self._input_tokens} tokens of an input"
            )
            warnings.warn(message, stacklevel=1)

        def with_last(count: int) -> Prompt:
            shown = demonstrations[len(demonstrations) - count :]
            return Prompt.of(self._task.prompt(shown, question))

        def fits(count: int) -> bool:
            return (
                not count or len(self.model.codec.encode(with_last(count))) <= self._prompt_tokens
            )

        kept = most_that_fit(len(demonstrations), fits)
        if kept < len(demonstrations):
            message = "some prompts were too long, so their first demonstrations were dropped"
            warnings.warn(message, stacklevel=1)
        return with_last(kept)

    def label_scores(
        self, prompts: Sequence[Prompt], labels: Sequence[str], temperature: Any
    ) -> Float[np.ndarray, "prompts labels"]:
        """The log-probability of each label after each prompt, given that one of them follows.

        A label's line break counts, or "card" would always be likelier than "card arrival".
        """
        pairs = []
        for prompt in prompts:
            shown = [self.model.codec.demonstrate(prompt, label) for label in labels]
            # Some labels may share a token with the prompt's end. All are scored from before it.
            start = min(each.scored for each in shown)
            pairs += [(each.ids[:start], each.ids[start:]) for each in shown]
        sums = [found.log_probs.sum() for found in self._reader(temperature).predict(pairs)]
        return special.log_softmax(np.reshape(sums, (len(prompts), len(labels))), axis=1)

    def channel_scores(
        self, demonstrations: Sequence[Example], texts: Sequence[str], labels: Sequence[str]
    ) -> Float[np.ndarray, "texts labels"]:
        """Each label's log-probability under a flat prior, from the text's likelihood after it.

        The template, instruction and chat ask for a label, so they play no part.
        """
        tokens = most_answer_tokens(self.model)
        writer = Asker(self.model, _CHANNEL_TEMPLATE, tokens, self.most_tokens)
        swapped = [
            Example(each.output, self._start_of(each.input, tokens)) for each in demonstrations
        ]
        prompts = [writer.prompt(swapped, label) for label in labels]
        found = writer._log_probs([(prompt, text) for text in texts for prompt in prompts])
        sums = np.reshape([each.sum() for each in found], (len(texts), len(labels)))
        return special.log_softmax(sums, axis=1)

    def fluency(self, examples: Sequence[Example]) -> Float[np.ndarray, " examples"]:
        """The mean log-probability of each answer's tokens, with no demonstrations."""
        found = self._log_probs([(self.prompt([], each.input), each.output) for each in examples])
        return np.array([each.mean() for each in found])

    def _log_probs(self, answered: Sequence[tuple[Prompt, str]]) -> list[np.ndarray]:
        """The log-probabilities of as many of each answer's tokens as there is room for."""
        pairs = []
        for prompt, answer in answered:
            start = self._start_of(answer.strip(), self.answer_tokens)
            shown = self.model.codec.demonstrate(prompt, start)
            pairs.append((shown.ids[: shown.scored], shown.ids[shown.scored : shown.answered]))
        return [found.log_probs for found in self._reader(1.0).predict(pairs)]

    def write(self, prompts: Sequence[Prompt], temperature: Any) -> list[str]:
        """The line that greedy decoding writes after each prompt."""
        reader = self._reader(temperature)
        return [self._line(*self._decode(reader, prompt)) for prompt in prompts]

    def write_with_probabilities(
        self, prompts: Sequence[Prompt], temperature: Any
    ) -> tuple[list[str], Float[np.ndarray, " prompts"]]:
        """`write`, and the probability of the tokens written, which takes a second pass."""
        reader = self._reader(temperature)
        pairs = [self._decode(reader, prompt) for prompt in prompts]
        sums = [found.log_probs.sum() for found in reader.predict(pairs)]
        return [self._line(*pair) for pair in pairs], np.exp(sums)

    def _decode(self, reader: Reader, prompt: Prompt) -> tuple[list[int], list[int]]:
        """The prompt's tokens, and those that follow until the line or the text ends."""
        codec = self.model.codec
        given, written = codec.encode(open_ended(prompt)), []
        for token in reader.greedy(given, self.answer_tokens + _SPARE_TOKENS // 2):
            written.append(token)
            if token in codec.end_ids or "\n" in codec.spell([token]):
                break
        return given, written

    def _line(self, given: list[int], written: list[int]) -> str:
        text = [token for token in written if token not in self.model.codec.end_ids]
        return self.model.codec.decode(text, after=given).partition("\n")[0].strip()

    def _reader(self, temperature: Any) -> Reader:
        return Reader(self.model.name, self.model.decoder, self.model.by_head(temperature))


def open_ended(prompt: Prompt) -> Prompt:
    """`prompt` without its last spaces, which a tokenizer expects at the start of the next word."""
    return prompt.first(len(prompt.rstrip(" ")))
