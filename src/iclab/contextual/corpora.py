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
    """The words that a model knows. A word's id is its place in the list.

    Args:
        words: ``<eos>``, then the words of a training text from the commonest to the rarest.
    """

    words: tuple[str, ...]

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Vocabulary":
        """Count the words of a text.

        Args:
            lines: The text's lines, with spaces between the words.

        Returns:
            Its vocabulary. Words that are equally common keep the text's order.
        """
        counts = collections.Counter(word for line in lines for word in line.split())
        return cls((END, *(word for word, _ in counts.most_common() if word != END)))

    def __len__(self) -> int:
        return len(self.words)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """The id of each word."""
        return {word: index for index, word in enumerate(self.words)}

    def encode(self, lines: Iterable[str]) -> Tokens:
        """Turn lines of text into ids.

        Args:
            lines: The lines, with spaces between the words. A word outside the vocabulary becomes
                ``<unk>``, and is refused if the vocabulary lacks that too.

        Returns:
            One stream of ids, with ``<eos>`` after each line.

        Examples:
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
    """A training, a validation and a test text, as ids in one vocabulary.

    Args:
        vocabulary: The words of the training text.
        train: The text to train on.
        valid: The text on which to choose settings.
        test: The text on which to report results.
    """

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
        """Read a corpus from three UTF-8 files with spaces between the words.

        Args:
            train: The file of the training text, which also gives the vocabulary.
            valid: The file of the validation text.
            test: The file of the test text.

        Returns:
            The corpus, in which every line ends with ``<eos>``.
        """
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
    """The Penn Treebank of Marcus et al. (1993), in Mikolov's preprocessing.

    It is downloaded once, or read from the folder that ``ICLAB_DATA`` names.

    Returns:
        The corpus, with a vocabulary of 10,000 words and a sentence to a line.
    """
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
