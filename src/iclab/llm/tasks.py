"""Few-shot question answering: demonstrations, label noise and prompts."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from iclab.core import checks, datasets
from iclab.core.errors import InputError
from iclab.llm.examples import Example, read_examples

DEFAULT_TEMPLATE = "Input: {input}\nOutput: {output}"
SCIQ_NOISE = 0.6


@dataclasses.dataclass(frozen=True, repr=False)
class Task:
    """A pool to draw demonstrations from, the questions to ask, and how an example is written.

    The template holds ``{input}`` and ends with ``{output}``. Any other braces are text.
    """

    pool: Sequence[Example]
    questions: Sequence[Example]
    template: str = DEFAULT_TEMPLATE

    def __post_init__(self) -> None:
        question, found, rest = self.template.partition("{output}")
        if "{input}" not in question or not found or rest.strip():
            raise InputError(
                f"a template must hold {{input}} and end with {{output}}, unlike {self.template!r}"
            )

    def __repr__(self) -> str:
        return f"Task({len(self.pool)} in the pool, {len(self.questions)} questions)"

    def prompt(self, demonstrations: Sequence[Example], question: Example) -> str:
        """The demonstrations, then the question up to its answer, with empty lines between.

        >>> Task([], [], "{input} = {output}").prompt([Example("1+1", "2")], Example("2+2", "4"))
        '1+1 = 2\\n\\n2+2 = '
        """
        asked = self.template.partition("{output}")[0]
        shown = [asked.replace("{input}", demo.input) + demo.output for demo in demonstrations]
        return "\n\n".join([*shown, asked.replace("{input}", question.input)])

    def noisy_pool(self, key: PRNGKeyArray, noise: float) -> list[Example]:
        """The pool in random order, with the share `noise` of its answers made wrong.

        A wrong answer is the example's own `wrong`, or else a different answer from another row.
        For one key, the order is the same at every noise level.
        """
        if not 0 <= noise <= 1:
            raise InputError(f"noise is a share between 0 and 1, but got {noise}")
        rng = generator(key)
        pool = [self.pool[index] for index in rng.permutation(len(self.pool))]
        answers = [example.output for example in pool]
        all_alike = len(set(answers)) < 2
        for index in rng.permutation(len(pool))[: round(noise * len(pool))]:
            wrong = pool[index].wrong
            if wrong is None and all_alike:
                raise InputError("every example has the same answer, so noise needs a wrong column")
            while wrong is None:
                other = answers[rng.integers(len(answers))]
                wrong = other if other != answers[index] else None
            pool[index] = pool[index]._replace(output=wrong)
        return pool

    def prompts(
        self,
        key: PRNGKeyArray,
        shots: int,
        noise: float = 0.0,
        fits: Callable[[str, str], bool] = lambda prompt, answer: True,
    ) -> list[str]:
        """A prompt for each question, all with one draw of demonstrations.

        A question is never its own demonstration: the next in the pool takes its place. Until
        ``fits(prompt, answer)``, whole demonstrations are dropped from the front, with a warning.
        """
        shots = checks.count("shots", shots, least=0)
        pool = self.noisy_pool(key, noise)
        prompts, shortened = [], 0
        for number, question in enumerate(self.questions, start=1):
            others = (demo for demo in pool if demo.words != question.words)
            shown = list(itertools.islice(others, shots))
            if len(shown) < shots:
                raise InputError(
                    f"{shots} shots were asked for, but only {len(shown)} demonstrations "
                    f"differ from question {number}"
                )
            while not fits(self.prompt(shown, question), question.output):
                if not shown:
                    raise InputError(f"question {number} alone is longer than the model's window")
                shown.pop(0)
            shortened += len(shown) < shots
            prompts.append(self.prompt(shown, question))
        if shortened:
            warnings.warn(
                f"{shortened} of {len(prompts)} prompts were longer than the model's window, "
                "so their first demonstrations were dropped",
                stacklevel=2,
            )
        return prompts


def generator(key: PRNGKeyArray) -> np.random.Generator:
    """NumPy's random generator, seeded by `key`, for shuffling what isn't an array."""
    return np.random.default_rng(jax.random.bits(key, (4,), "uint32").tolist())


def sciq() -> Task:
    """SciQ (Welbl, Liu and Gardner, 2017), with the plausible wrong answers of Gao et al. (2024).

    The files are downloaded on first use. Their licence is CC BY-NC 3.0.
    """

    def read(name: str, *columns: str) -> list[Example]:
        examples = read_examples(datasets.fetch(f"sciq/{name}.csv"), "text", *columns)
        # The files spell a line break as a backslash and an n.
        return [
            example._replace(input="\n".join(map(str.strip, example.input.split("\\n"))))
            for example in examples
        ]

    pool, questions = read("sciq_train", "correct", "relevant"), read("sciq_test", "label")
    return Task(pool, questions, "{input}\nOutput: {output}")


def sample_task() -> Task:
    """180 short passages with a question, its answer and a plausible wrong one, shaped like SciQ.

    They come with the package. A language model wrote and labelled them for this book, so they
    serve to try the commands, and not as a benchmark. The result has 120 of them in its pool, and
    the other 60 as its questions.
    """
    path = Path(__file__).with_name("sample.model-labelled.csv")
    examples = read_examples(path, wrong_column="wrong")
    pool = [example for index, example in enumerate(examples) if index % 3]
    return Task(pool, examples[::3])
