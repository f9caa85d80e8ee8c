"""A pretrained language model whose attention temperature can be set."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.llm.checkpoint import Checkpoint
from iclab.llm.decoder import Decoder, Hidden
from iclab.llm.matching import exact_match
from iclab.llm.reader import Progress, Reader
from iclab.llm.text import TextCodec

Request = tuple[str, Sequence[str]]


class Grades(NamedTuple):
    """For each answer, its log-likelihood and whether greedy decoding gives it."""

    log_likelihood: Float[np.ndarray, " answers"]
    exact_match: Bool[np.ndarray, " answers"]


@dataclasses.dataclass(frozen=True, eq=False)
class LanguageModel:
    """What `load` returns.

    In every method, `temperature` divides the attention scores. It is a scalar, or has the shape
    (layers,) or (layers, heads).
    """

    name: str
    decoder: Decoder = dataclasses.field(repr=False)
    codec: TextCodec = dataclasses.field(repr=False)
    checkpoint: Checkpoint | None = dataclasses.field(default=None, repr=False)

    @property
    def revision(self) -> str | None:
        """The commit on the hub that the model is from, or None for a folder."""
        return self.checkpoint.commit if self.checkpoint else None

    @property
    def digest(self) -> str | None:
        """A short string that identifies the content of the files that the model is from."""
        return self.checkpoint.digest if self.checkpoint else None

    @property
    def layers(self) -> int:
        """The number of layers."""
        return len(self.decoder.blocks)

    @property
    def heads(self) -> int:
        """The number of query heads in a layer."""
        return self.decoder.heads

    @property
    def window(self) -> int:
        """The most tokens that the model can read."""
        return self.decoder.window

    def fits(self, prompt: str, answer: str) -> bool:
        """Whether the prompt and its answer fit in the window."""
        # The token that ends the line is predicted, but never read.
        return len(self.codec.demonstrate(prompt, answer).ids) - 1 <= self.window

    def logits(self, ids: Any, temperature: Any = 1.0) -> Float[Array, "tokens vocabulary"]:
        """The next token's logits after each of the tokens `ids`."""
        reader = self._reader(temperature)
        chunks = [self.decoder.logits(states) for states in reader.states(_row(ids))]
        return reader.checked(jnp.concatenate(chunks)[: len(ids)])

    def hidden(self, ids: Any, temperature: Any = 1.0) -> Hidden:
        """The states h after the last normalisation: the logits are ``h @ unembedding.T``."""
        reader = self._reader(temperature)
        states = jnp.concatenate(reader.states(_row(ids)))
        return reader.checked(self.decoder.final_norm(states[: len(ids)]))

    def log_likelihood(
        self, context: str, continuations: Sequence[str], temperature: Any = 1.0
    ) -> Float[np.ndarray, " continuations"]:
        """The log-probability, in nats, of each continuation after `context`."""
        return self.score([(context, continuations)], temperature)[0]

    def score(
        self, requests: Iterable[Request], temperature: Any = 1.0
    ) -> list[Float[np.ndarray, " continuations"]]:
        """`log_likelihood` for many (context, continuations). A shared prefix is computed once."""
        requests = list(requests)
        if any(isinstance(continuations, str) for _, continuations in requests):
            raise InputError("continuations must be a list of strings, not one string")
        pairs = [self.codec.encode_pair(text, end) for text, ends in requests for end in ends]
        sums = (log_probs.sum() for log_probs, _ in self._reader(temperature).predict(pairs))
        return [np.array([next(sums) for _ in ends]) for _, ends in requests]

    def grade(
        self,
        answers: Iterable[tuple[str, str]],
        temperature: Any = 1.0,
        progress: Progress | None = None,
    ) -> Grades:
        """Score each (prompt, answer), and tell whether greedy decoding would give that answer.

        Both are split into tokens as in a demonstration. Decoding gives the answer if it writes
        that text, in any tokens, and then ends the line or the text. `progress` is called with
        each share of the work that is done.
        """
        reader = self._reader(temperature)
        shown = [self.codec.demonstrate(prompt, answer) for prompt, answer in answers]
        pairs = [(each.ids[: each.scored], each.ids[each.scored :]) for each in shown]
        sums, exact = [], []
        for each, prediction in zip(shown, reader.predict(pairs, progress), strict=True):
            sums.append(prediction.log_probs[: each.answered - each.scored].sum())
            exact.append(exact_match(self.codec, reader, each, prediction, self.window))
        return Grades(np.array(sums), np.array(exact))

    def generate(self, prompt: str, max_new_tokens: int, temperature: Any = 1.0) -> str:
        """The text that greedy decoding adds to `prompt`. Any of the end tokens stops it."""
        steps = checks.count("max_new_tokens", max_new_tokens, least=0)
        ids = self.codec.encode(prompt)
        tokens = self._reader(temperature).greedy(ids, steps)
        new = [*itertools.takewhile(lambda token: token not in self.codec.end_ids, tokens)]
        return self.codec.decode(new, after=ids)

    def by_head(self, temperature: Any) -> Float[Array, "layers heads"]:
        """A temperature of any accepted shape, checked and spread over the heads."""
        values = checks.positive_array("temperature", temperature).astype(jnp.float32)
        shape = (self.layers, self.heads)
        if values.shape not in ((), shape[:1], shape):
            raise InputError(
                f"temperature must be a scalar or have the shape (layers,) = {shape[:1]} or "
                f"(layers, heads) = {shape}, but has the shape {values.shape}"
            )
        return jnp.broadcast_to(values[:, None] if values.ndim == 1 else values, shape)

    def _reader(self, temperature: Any) -> Reader:
        return Reader(self.name, self.decoder, self.by_head(temperature))


def _row(ids: Any) -> list[int]:
    ids = np.asarray(ids)
    if ids.ndim != 1 or not ids.size or not np.issubdtype(ids.dtype, np.integer):
        raise InputError(
            f"ids must be a non-empty row of integers, not {ids.dtype} of shape {ids.shape}"
        )
    return list(ids.tolist())
