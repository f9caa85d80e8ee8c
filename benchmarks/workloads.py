"""The language model and the texts of the benchmarks. With --offline, they need no download.

Offline, the model has GPT-2's sizes and random weights, which take as long as real ones. Its
tokenizer and the questions come from the examples that ship with the package.
"""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import jax

import harness
from iclab import llm
from iclab.llm import subjects
from iclab.llm.models import Request

SHOTS = 6


class Subject(NamedTuple):
    """A model's name or folder, and whether it is the stand-in."""

    model: str
    offline: bool

    def __str__(self) -> str:
        return "a random model of GPT-2's sizes" if self.offline else self.model

    def task(self, questions: int) -> llm.Task:
        if not self.offline:
            return subjects.sciq_sample(questions)
        sample = llm.sample_task()
        examples = [*sample.questions, *sample.pool]
        return llm.Task(examples[questions:], examples[:questions])

    def requests(self, questions: int, answers: int = 1, draws: int = 1) -> list[Request]:
        """Each question with its own answer first, under `draws` sets of demonstrations in all."""
        task, keys = self.task(questions), jax.random.split(jax.random.key(0), draws)
        if draws == 1:
            prompts = task.prompts(jax.random.key(0), SHOTS)
        else:
            prompts = task.dealt_prompts([*keys], SHOTS, 0.0, lambda *_: True)
        outputs = [f" {question.output}" for question in task.questions] * 2
        return [(prompt.rstrip(), outputs[i : i + answers]) for i, prompt in enumerate(prompts)]

    def short_texts(self, count: int) -> list[str]:
        """Different texts of about a dozen words: the ends of the questions' passages."""
        task = llm.sample_task() if self.offline else subjects.sciq()
        passages = [example.input.split() for example in (*task.pool, *task.questions)]
        ends = (" ".join(words[-size:]) for size in (12, 9, 15, 7, 13, 10) for words in passages)
        return [*dict.fromkeys(ends)][:count]


@contextlib.contextmanager
def chosen() -> Iterator[Subject]:
    """The subject that the command line asks for."""
    if "--offline" not in sys.argv:
        yield Subject(subjects.GPT2, offline=False)
        return
    with tempfile.TemporaryDirectory() as folder:
        harness.apart(write_stand_in, folder)
        yield Subject(folder, offline=True)


def write_stand_in(folder: str) -> None:
    import tokenizers
    import torch
    import transformers

    task, end = llm.sample_task(), "<|endoftext|>"
    texts = [f"{example.input} {example.output}" for example in (*task.pool, *task.questions)]
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, min_frequency=1, special_tokens=[end], show_progress=False)
    tokenizer.save(f"{folder}/tokenizer.json")
    torch.manual_seed(0)
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
