"""Scoring SciQ questions that share six demonstrations, beside lm-eval."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

import harness
import scoring
from iclab.llm import subjects
from iclab.llm.models import Request
from workloads import Subject

SUBJECT = Subject(subjects.GPT2, offline=False)


def many_questions(count: int) -> harness.Work:
    return scoring.with_iclab(SUBJECT.model, SUBJECT.requests(count))


def lm_eval_scorer() -> Callable[[list[Request], int], np.ndarray]:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    peer = HFLM(SUBJECT.model, device=harness.torch_device(), dtype="float32")

    def score(asked: list[Request], batch: int) -> np.ndarray:
        peer.batch_size_per_gpu = batch
        pairs = [(text, end) for text, ends in asked for end in ends]
        instances = [Instance("loglikelihood", {}, pair, i) for i, pair in enumerate(pairs)]
        return np.array([value for value, _ in peer.loglikelihood(instances, disable_tqdm=True)])

    return score


def lm_eval_batch(asked: list[Request]) -> int:
    sizes = scoring.batch_sizes()
    return scoring.fastest(lm_eval_scorer(), asked[:: len(asked) // max(sizes)], sizes)


def with_lm_eval(batch: int, asked: list[Request]) -> harness.Work:
    """It shares nothing between questions, so on a CPU each turn takes a different part of them."""
    score, parts = lm_eval_scorer(), scoring.TURNS if harness.torch_device() == "cpu" else 1
    answer = score(asked[:: scoring.CHECKED], batch)
    shares = itertools.cycle(asked[first::parts] for first in range(parts))
    return harness.Work(lambda: score(next(shares), batch), 1 / parts, lambda: answer, warm=True)


if __name__ == "__main__":
    one, four = (harness.apart(SUBJECT.requests, scoring.QUESTIONS, n) for n in (1, 4))
    agree = harness.close(10 * harness.apart(harness.rounding))
    batch = harness.apart(lm_eval_batch, one)
    for asked in (one, four):
        sides = {
            "iclab": functools.partial(scoring.with_iclab, SUBJECT.model, asked),
            "lm-eval": functools.partial(with_lm_eval, batch, asked),
        }
        title = f"{len(asked)} SciQ questions on {SUBJECT}, {len(asked[0][1])} answer(s) each"
        harness.benchmark(title, sides, agree, scoring.TURNS)
    harness.growth("Questions", many_questions, 32)
