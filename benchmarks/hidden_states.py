"""The last token's state, after the middle layer, for 1,000 short texts, beside transformers."""

import functools

import numpy as np

import harness
import scoring
import workloads
from iclab import llm

TEXTS, LAYER, CHECKED = 1000, 5, 100


def with_iclab(name: str, texts: list[str]) -> harness.Work:
    model = llm.load(name)
    found: list[np.ndarray] = []

    def turn() -> None:
        found[:] = model.hidden_states(texts, layers=LAYER, progress=False)

    return harness.Work(turn, 1, lambda: np.stack(found[::CHECKED]))


def with_transformers(name: str, texts: list[str]) -> harness.Work:
    """The later layers are cut off, and the texts are sorted so that there is little padding."""
    import tokenizers
    import torch
    from transformers import AutoModel
    from transformers.utils import cached_file

    device = harness.torch_device()
    tokenizer = tokenizers.Tokenizer.from_file(cached_file(name, "tokenizer.json"))
    peer = AutoModel.from_pretrained(name, dtype=torch.float32).to(device)
    peer.h, peer.ln_f = peer.h[: LAYER + 1], torch.nn.Identity()

    @torch.inference_mode()
    def read(texts: list[str], batch: int) -> np.ndarray:
        rows = [torch.tensor(encoded.ids) for encoded in tokenizer.encode_batch(texts)]
        lengths = np.array([len(row) for row in rows])
        found = np.empty((len(rows), peer.config.hidden_size), np.float32)
        for group in np.split(np.argsort(lengths), range(batch, len(rows), batch)):
            ids = torch.nn.utils.rnn.pad_sequence([rows[i] for i in group], True).to(device)
            states = peer(ids, use_cache=False).last_hidden_state
            found[group] = states[np.arange(len(group)), lengths[group] - 1].cpu().numpy()
        return found

    sizes = [16 * size for size in scoring.batch_sizes()]
    batch = scoring.fastest(read, texts[: 4 * max(sizes)], sizes)
    answer = read(texts[::CHECKED], batch)
    return harness.Work(lambda: read(texts, batch), 1, lambda: answer, warm=True)


if __name__ == "__main__":
    # GPT-2's states reach some tens.
    agree = harness.close(10 * harness.apart(harness.rounding))
    with workloads.chosen() as subject:
        texts = harness.apart(subject.short_texts, TEXTS)
        sides = {
            "iclab": functools.partial(with_iclab, subject.model, texts),
            "transformers": functools.partial(with_transformers, subject.model, texts),
        }
        title = f"The hidden states of {len(texts):,} short texts, on {subject}"
        harness.benchmark(title, sides, agree, scoring.TURNS)
