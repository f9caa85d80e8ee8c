"""A training step of Part IV's small and paper models beside transformers' GPT-2.

Both sides use AdamW, as the field's scripts do. The book trains its small models with Muon.
"""

import functools

import jax
import numpy as np

import flops
import harness
from iclab import diversity
from iclab.core import training
from iclab.diversity import experiments

SIZES = {
    "small model": experiments.SMALL | {"optimizer": "adamw", "steps": 200},
    "small model with 50 examples": (
        experiments.SMALL | {"optimizer": "adamw", "examples": 50, "steps": 50}
    ),
    "paper's model": experiments.PAPER | {"steps": 2},
}


def job_and_prompts(size: str) -> tuple[training.Job, diversity.Prompts]:
    problem, recipe = experiments.setup({"base": SIZES[size] | {"steps": 20}})
    job = recipe.job(jax.random.key(0), problem, 180)._replace(steps=SIZES[size]["steps"])
    return job, diversity.band_prompts(jax.random.key(1), problem, (0, 180), 4)


def start(size: str) -> tuple[diversity.Regressor, diversity.Prompts]:
    """The weights that every side starts from, and the prompts on which they must agree."""
    job, prompts = job_and_prompts(size)
    return jax.device_get(job.model), prompts


def with_iclab(size: str, models: int = 1) -> harness.Work:
    job, prompts = job_and_prompts(size)
    return harness.Work(
        lambda: training.train_together([job] * models, progress=False),
        job.steps * models,
        lambda: np.asarray(jax.jit(jax.vmap(job.model))(prompts.xs, prompts.ys)),
        lambda: flops.training_step(job),
    )


def with_gpt2(size: str, model: diversity.Regressor, prompts: diversity.Prompts) -> harness.Work:
    import torch

    import torch_peer

    device, sizes = harness.torch_device(), SIZES[size]
    peer = torch_peer.Regressor(model).to(device)
    shown = [torch.tensor(part, device=device) for part in prompts[:2]]
    answer = np.asarray(peer(*shown).detach().cpu())
    optimizer = torch.optim.AdamW(peer.parameters(), 3e-4, fused=True)

    def turn() -> float:
        for _ in range(sizes["steps"]):
            drawn = torch.randn(sizes["batch"], 1 + sizes["examples"], sizes["dim"], device=device)
            w, xs = torch.nn.functional.normalize(drawn[:, :1], dim=-1), drawn[:, 1:]
            ys = (xs * w).sum(-1)
            loss = torch.nn.functional.mse_loss(peer(xs, ys), ys)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return harness.Work(turn, sizes["steps"], lambda: answer)


if __name__ == "__main__":
    agree = harness.close(harness.apart(harness.rounding))
    for size in SIZES:
        sides = {
            "iclab": functools.partial(with_iclab, size),
            "iclab, two side by side": functools.partial(with_iclab, size, 2),
            "transformers' GPT-2": functools.partial(with_gpt2, size, *harness.apart(start, size)),
        }
        harness.benchmark(f"Part IV, one training step of the {size}", sides, agree)
