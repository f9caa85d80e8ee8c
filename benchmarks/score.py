"""Scoring one answer to each question, beside a careful script on transformers."""

import copy
import functools

import numpy as np

import harness
import scoring
import workloads
from iclab.llm.models import Request

# With demonstrations of its own, a question takes about seven times as long.
UNSHARED_QUESTIONS = 16


def with_transformers(name: str, asked: list[Request]) -> harness.Work:
    """What all prompts start with runs once. Its cache is copied for each batch of like lengths."""
    import tokenizers
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.utils import cached_file

    device = harness.torch_device()
    tokenizer = tokenizers.Tokenizer.from_file(cached_file(name, "tokenizer.json"))
    peer = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)

    @torch.inference_mode()
    def score(asked: list[Request], batch: int) -> np.ndarray:
        wholes = [tokenizer.encode(text + end).ids for text, (end,) in asked]
        rows = [torch.tensor(ids, device=device) for ids in wholes]
        starts = [len(tokenizer.encode(text).ids) for text, _ in asked]
        heads = torch.stack([row[: min(starts) - 1] for row in rows])
        shared = int((heads == heads[0]).all(0).cumprod(0).sum())
        prefix = None
        if shared:
            prefix = peer.transformer(rows[0][None, :shared], use_cache=True).past_key_values
        order, found = np.argsort([len(row) for row in rows]), np.empty(len(rows))
        for group in np.split(order, range(batch, len(rows), batch)):
            cache = copy.deepcopy(prefix)
            if shared:
                cache.batch_repeat_interleave(len(group))
            ids = torch.nn.utils.rnn.pad_sequence([rows[i][shared:-1] for i in group], True)
            states = peer.transformer(ids, past_key_values=cache, use_cache=bool(shared))[0]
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

    sizes = scoring.batch_sizes()
    batch = scoring.fastest(score, asked[: max(len(asked) // 4, max(sizes))], sizes)
    answer = score(asked[:: scoring.CHECKED], batch)
    return harness.Work(lambda: score(asked, batch), 1, lambda: answer, warm=True)


if __name__ == "__main__":
    agree = harness.close(10 * harness.apart(harness.rounding))
    with workloads.chosen() as subject:
        cases = {
            "shared demonstrations": (scoring.QUESTIONS, 1, 1),
            "demonstrations of their own": (UNSHARED_QUESTIONS, 1, UNSHARED_QUESTIONS),
        }
        for case, sizes in cases.items():
            asked = harness.apart(subject.requests, *sizes)
            sides = {
                "iclab": functools.partial(scoring.with_iclab, subject.model, asked),
                "transformers": functools.partial(with_transformers, subject.model, asked),
            }
            title = f"{len(asked)} questions with {case}, on {subject}"
            harness.benchmark(title, sides, agree, scoring.TURNS)
