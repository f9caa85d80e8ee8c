"""Text to tokens and back, by the conventions of lm-evaluation-harness."""

from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer

from iclab.core.errors import InputError


def _without_cuts_or_padding(tokenizer: Any) -> Any:
    """A saved tokenizer may be set to cut or pad every text, which it would do silently."""
    # tokenizers 1.0 encodes only after compiling. transformers, and so Colab, still needs 0.x.
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class TextCodec:
    """A tokenizer, with the tokens that begin and end a text."""

    def __init__(self, tokenizer: Tokenizer, start_id: int | None, end_ids: Sequence[int]) -> None:
        self._tokenizer = _without_cuts_or_padding(tokenizer)
        self.end_ids = tuple(end_ids)
        probe = self._tokenizer.encode("a").ids
        self._prefix: list[int] = probe[: probe.index(self._bare("a")[0])]
        self._empty_text = self._prefix or ([*end_ids[:1]] if start_id is None else [start_id])

    def encode(self, text: str) -> list[int]:
        """The tokens of `text`, after a beginning-of-text token if the tokenizer adds one."""
        ids = self._bare(text)
        if not ids and not self._empty_text:
            raise InputError("the text is empty, and the model has no token that begins a text")
        prefix = self._prefix if ids else self._empty_text
        return ids if ids[: len(prefix)] == prefix else prefix + ids

    def encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        """The tokens of a context, and those that continue it.

        Space at the end of the context moves to the continuation, where a tokenizer expects it.
        The two are encoded together, and split at the context's own number of tokens.
        """
        whole, context = context + continuation, context.rstrip()
        if whole == context:
            raise InputError("a continuation is empty, so there is nothing to score")
        given = self.encode(context)
        rest = self.encode(whole)[len(given) :] if context else []
        # With no context, or a continuation that merged wholly into it, encode it alone.
        return given, rest or self._bare(whole[len(context) :])

    def decode(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that `ids` add to the tokens `after`, with the space that may lead it."""
        before: str = self._tokenizer.decode(list(after))
        whole: str = self._tokenizer.decode([*after, *ids])
        return whole[len(before) :]

    @property
    def line_end(self) -> int:
        """The token for a line break after a word."""
        return self._bare("a\n")[-1]

    def ends_line(self, token: int, after: Sequence[int]) -> bool:
        """Whether `token` ends the text or the line."""
        return token in self.end_ids or self.decode([token], after).lstrip(" \r").startswith("\n")

    def _bare(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids
