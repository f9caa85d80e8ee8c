"""The time and memory of `iclab tune`, its gradient beside PyTorch's, and the memory of loading.

Run it on an idle machine. It downloads SmolLM2-135M and SciQ.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL, REPEATS = "HuggingFaceTB/SmolLM2-135M", 5
# Four layers of Llama-2-7B's size, in bfloat16 shards.
WRITE_LLAMA = f"""
import sys, torch, transformers
config = transformers.LlamaConfig(num_hidden_layers=4, vocab_size=1000)
with torch.device("meta"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.to_empty(device="cpu").save_pretrained(sys.argv[1], max_shard_size="500MB")
transformers.AutoTokenizer.from_pretrained({MODEL!r}).save_pretrained(sys.argv[1])
"""
IMPORT = "import sys, jax; from iclab import llm; jax.numpy.ones(1)"
LOAD = IMPORT + "; jax.block_until_ready(llm.load(sys.argv[1], dtype=sys.argv[2]).decoder)"


def measured(code: str, *arguments: str) -> tuple[float, float]:
    """The seconds and the peak GiB of a fresh Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {code}")
    unit = 2**30 if sys.platform == "darwin" else 2**20
    return time.perf_counter() - start, usage.ru_maxrss / unit


def whole_command() -> None:
    with tempfile.TemporaryDirectory() as out:
        code = "from iclab.cli import main; main()"
        seconds, peak = measured(code, "tune", "--model", MODEL, "--out", out)
        verdict = json.loads(Path(out, "temperatures.json").read_text())["verdict"]
    print(f"iclab tune: {seconds / 60:.1f} minutes, peak {peak:.2f} GiB, verdict: {verdict}")


def loading() -> None:
    with tempfile.TemporaryDirectory() as folder:
        measured(WRITE_LLAMA, folder)
        stored = sum(file.stat().st_size for file in Path(folder).glob("*.safetensors")) / 2**30
        _, empty = measured(IMPORT)
        for dtype in ("bfloat16", "float32"):
            added = measured(LOAD, folder, dtype)[1] - empty
            print(f"loading {stored:.2f} GiB as {dtype} adds {added:.2f} GiB at its peak")


def gradient() -> None:
    # Imported late, since a child process inherits its parent's peak memory.
    import jax
    import numpy as np
    import torch
    from transformers import AutoModelForCausalLM

    from iclab import llm
    from iclab.llm import fitting

    model, task = llm.load(MODEL), llm.sciq()
    shown = task.noisy_pool(jax.random.key(0), 0.6)[:7]
    pairs = [
        model.codec.encode_pair(task.prompt(shown[:i], shown[i]), shown[i].output)
        for i in range(1, 7)
    ]
    ids = torch.tensor(pairs[-1][0] + pairs[-1][1])
    places = torch.cat([len(given) + torch.arange(len(answer)) for given, answer in pairs])
    peer = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    tau = torch.ones(model.layers, model.heads, requires_grad=True)
    for index, layer in enumerate(peer.model.layers):
        layer.self_attn.q_proj.register_forward_hook(
            lambda _, __, q, i=index: q / tau[i].repeat_interleave(peer.config.head_dim)
        )

    def with_iclab() -> np.ndarray:
        total = jax.grad(lambda tau: fitting.log_likelihoods(model.decoder, pairs, tau).sum())
        return np.asarray(total(model.by_head(1.0)))

    def with_torch() -> np.ndarray:
        logits = peer(ids[None], logits_to_keep=places - 1, use_cache=False).logits[0]
        total = -torch.nn.functional.cross_entropy(logits, ids[places], reduction="sum")
        return torch.autograd.grad(total, tau)[0].numpy()

    ours, theirs = with_iclab(), with_torch()
    if np.abs(ours - theirs).max() > 1e-2 * np.abs(theirs).max():
        sys.exit("the two gradients disagree")
    times: dict[str, list[float]] = {"iclab": [], "PyTorch": []}
    for _ in range(REPEATS):
        for taken, side in zip(times.values(), (with_iclab, with_torch), strict=True):
            start = time.perf_counter()
            side()
            taken.append(time.perf_counter() - start)
    print(f"the gradient of six answers in {len(ids)} tokens, on {os.cpu_count()} CPU cores")
    for name, taken in times.items():
        print(f"  {name}: {statistics.median(taken):.2f} s ({min(taken):.2f} to {max(taken):.2f})")
    ratio = statistics.median(times["PyTorch"]) / statistics.median(times["iclab"])
    print(f"  PyTorch's time over ours: {ratio:.2f}")


if __name__ == "__main__":
    whole_command()
    loading()
    gradient()
