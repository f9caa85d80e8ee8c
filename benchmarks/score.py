"""Scoring SciQ questions that share six demonstrations, beside lm-eval and transformers."""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import harness
from iclab import llm
from iclab.llm import prefix_tree, subjects
from iclab.llm.models import Request

MODEL, QUESTIONS, SHOTS = subjects.GPT2, 64, 6
# The sides must agree on every CHECKED-th question.
TURNS, CHECKED = 4, 16


def requests(answers: int, questions: int = QUESTIONS) -> list[Request]:
    """Each question with its own answer first, and then those of the next questions."""
    task = subjects.sciq_sample(questions)
    prompts = task.prompts(jax.random.key(0), SHOTS)
    outputs = [f" {question.output}" for question in task.questions] * 2
    return [(prompt.rstrip(), outputs[i : i + answers]) for i, prompt in enumerate(prompts)]


def with_iclab(asked: list[Request]) -> harness.Work:
    model = llm.load(MODEL)
    found: list[np.ndarray] = []

    def turn() -> None:
        found[:] = model.score(asked)

    def flops() -> float:
        """Of the layers' matrices on each distinct token, and the output layer on each target."""
        pairs = [model.codec.encode_pair(text, end) for text, ends in asked for end in ends]
        tree, nodes, _, _ = prefix_tree.predictions(pairs)
        weights = sum(leaf.size for leaf in jax.tree.leaves(model.decoder.blocks))
        return 2.0 * (len(tree.tokens) * weights + len(nodes) * model.decoder.unembedding.size)

    return harness.Work(turn, 1, lambda: np.concatenate(found[::CHECKED]), flops)


def many_questions(count: int) -> harness.Work:
    return with_iclab(requests(1, count))


def _fastest(score: Callable[[list[Request], int], Any], trial: list[Request]) -> int:
    score(trial[:1], 1)
    best = min(batch_sizes(), key=lambda size: harness.seconds(lambda: score(trial, size)))
    print(f"(a peer's best batch size, on {len(trial)} questions, is {best})", flush=True)
    return best


def batch_sizes() -> tuple[int, ...]:
    return (1, 2, 4, 8) if harness.torch_device() == "cpu" else (8, 16, 32, 64)


def lm_eval_scorer() -> Callable[[list[Request], int], np.ndarray]:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    peer = HFLM(MODEL, device=harness.torch_device(), dtype="float32")

    def score(asked: list[Request], batch: int) -> np.ndarray:
        peer.batch_size_per_gpu = batch
        pairs = [(text, end) for text, ends in asked for end in ends]
        instances = [Instance("loglikelihood", {}, pair, i) for i, pair in enumerate(pairs)]
        return np.array([value for value, _ in peer.loglikelihood(instances, disable_tqdm=True)])

    return score


def lm_eval_batch(asked: list[Request]) -> int:
    return _fastest(lm_eval_scorer(), asked[:: len(asked) // max(batch_sizes())])


def with_lm_eval(batch: int, asked: list[Request]) -> harness.Work:
    """It shares nothing between questions, so on a CPU each turn takes a different part of them."""
    score, parts = lm_eval_scorer(), TURNS if harness.torch_device() == "cpu" else 1
    answer = score(asked[::CHECKED], batch)
    shares = itertools.cycle(asked[first::parts] for first in range(parts))
    return harness.Work(lambda: score(next(shares), batch), 1 / parts, lambda: answer, warm=True)


def with_prefix_cache(asked: list[Request]) -> harness.Work:
    """The demonstrations run once. Their cache is copied for each batch of like-sized questions."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    device, encode = harness.torch_device(), AutoTokenizer.from_pretrained(MODEL).encode
    peer = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)

    @torch.inference_mode()
    def score(asked: list[Request], batch: int) -> np.ndarray:
        rows = [torch.tensor(encode(text + end), device=device) for text, (end,) in asked]
        starts = [len(encode(text)) for text, _ in asked]
        heads = torch.stack([row[: min(starts) - 1] for row in rows])
        shared = int((heads == heads[0]).all(0).cumprod(0).sum())
        prefix = peer.transformer(rows[0][None, :shared], use_cache=True).past_key_values
        order, found = np.argsort([len(row) for row in rows]), np.empty(len(rows))
        for group in np.split(order, range(batch, len(rows), batch)):
            cache = copy.deepcopy(prefix)
            cache.batch_repeat_interleave(len(group))
            ids = torch.nn.utils.rnn.pad_sequence([rows[i][shared:-1] for i in group], True)
            states = peer.transformer(ids, past_key_values=cache).last_hidden_state
            targets = [rows[i][starts[i] :] for i in group]
            read = [
                state[starts[i] - 1 - shared : len(rows[i]) - 1 - shared]
                for i, state in zip(group, states, strict=True)
            ]
            losses = torch.nn.functional.cross_entropy(
                peer.lm_head(torch.cat(read)), torch.cat(targets), reduction="none"
            )
            found[group] = [-part.sum().item() for part in losses.split([*map(len, targets)])]
        return found

    batch = _fastest(score, asked[: 2 * max(batch_sizes())])
    answer = score(asked[::CHECKED], batch)
    return harness.Work(lambda: score(asked, batch), 1, lambda: answer, warm=True)


if __name__ == "__main__":
    one, four = (harness.apart(requests, answers) for answers in (1, 4))
    agree = harness.close(10 * harness.apart(harness.rounding))
    lm_eval = functools.partial(with_lm_eval, harness.apart(lm_eval_batch, one))
    sides = {"iclab": with_iclab, "transformers' cache": with_prefix_cache, "lm-eval": lm_eval}
    for asked, names in ((one, sides), (four, ("iclab", "lm-eval"))):
        title = f"{QUESTIONS} SciQ questions on {MODEL}, {len(asked[0][1])} answer(s) each"
        harness.benchmark(
            title, {n: functools.partial(sides[n], asked) for n in names}, agree, TURNS
        )
    harness.growth("Questions", many_questions, 32)
