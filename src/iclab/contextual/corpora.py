"""Word-level corpora, counted as the literature counts them: every line ends with ``<eos>``."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Int

from iclab.core import datasets, digests
from iclab.core.errors import InputError

END, UNKNOWN = "<eos>", "<unk>"
END_ID = 0
Tokens = Int[np.ndarray, " tokens"]


@dataclasses.dataclass(frozen=True, eq=False)
class Vocabulary:
    """`END`, then the words of a training text from the commonest to the rarest."""

    words: tuple[str, ...]

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Vocabulary":
        """The vocabulary of a text. Words that are equally common keep the text's order."""
        counts = collections.Counter(word for line in lines for word in line.split())
        return cls((END, *(word for word, _ in counts.most_common() if word != END)))

    def __len__(self) -> int:
        return len(self.words)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """Each word's place."""
        return {word: index for index, word in enumerate(self.words)}

    def encode(self, lines: Iterable[str]) -> Tokens:
        """The lines as one stream. A word outside the vocabulary becomes `UNKNOWN`.

        >>> Vocabulary.of(["a b b <unk>"]).encode(["b a", "c"])
        array([1, 2, 0, 3, 0], dtype=int32)
        """
        if isinstance(lines, str):
            raise InputError("lines must be a list of strings, not one string")
        return np.fromiter(
            (self._id(word) for line in lines for word in (*line.split(), END)), np.int32
        )

    def _id(self, word: str) -> int:
        if (found := self.ids.get(word, self.ids.get(UNKNOWN))) is None:
            raise InputError(f"the training text has neither the word {word!r} nor {UNKNOWN}")
        return found


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """Three texts in the vocabulary of the first."""

    vocabulary: Vocabulary
    train: Tokens
    valid: Tokens
    test: Tokens

    @property
    def digest(self) -> str:
        """A short string that changes if any token of the three texts does."""
        texts = self.train, self.valid, self.test
        return digests.of_arrays(np.asarray(text, np.int32) for text in texts)

    @classmethod
    def read(cls, train: str | Path, valid: str | Path, test: str | Path) -> "Corpus":
        """From UTF-8 files with spaces between the words."""
        vocabulary = Vocabulary.of(_lines(train))
        if len(vocabulary) == 1:
            raise InputError(f"{train} has no words")
        return cls(vocabulary, *(vocabulary.encode(_lines(path)) for path in (train, valid, test)))


def _lines(path: str | Path) -> Iterator[str]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield from file
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"could not read {path} as UTF-8 text ({error})") from error


@functools.cache
def penn_treebank() -> Corpus:
    """Marcus et al. (1993), in Mikolov's preprocessing: 10,000 words, a sentence to a line."""
    return Corpus.read(*(datasets.fetch(f"ptb/ptb.{s}.txt") for s in ("train", "valid", "test")))


def wikitext(train: str | Path) -> Corpus:
    """WikiText-2 (Merity et al., 2016), given its training file, which has no pinned copy."""
    # A file that can't be read is refused before anything is downloaded.
    next(_lines(train), None)
    return _wikitext(train, digests.of_files([Path(train)]))


@functools.lru_cache(maxsize=1)
def _wikitext(train: str | Path, digest: str) -> Corpus:
    """The `digest` is only part of the cache's key, so that a changed file is read again."""
    return Corpus.read(train, *(datasets.fetch(f"wikitext-2/{s}.txt") for s in ("valid", "test")))


def inputs_and_positions(
    targets: Tokens, before: int = END_ID, position: int = 0
) -> tuple[Tokens, Tokens]:
    """For each token of a stream, the token before it, and how many words its line has so far.

    A text's first token follows an `END`, so that every token is predicted. For a later stretch
    of the text, give the token `before` it and its `position` in that token's line.

    >>> inputs_and_positions(np.array([5, 6, 0, 7]))
    (array([0, 5, 6, 0], dtype=int32), array([0, 1, 2, 0], dtype=int32))
    """
    inputs = np.concatenate([[before], targets[:-1]]).astype(np.int32)
    index = np.arange(len(inputs))
    starts = np.maximum.accumulate(np.where(inputs == END_ID, index, -position))
    return inputs, (index - starts).astype(np.int32)
