"""A training step of Part III's model beside ``nn.TransformerEncoder``. Use an idle machine."""

import os
import statistics
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

import torch_peer
from iclab import llr
from iclab.core import training

STEPS, REPEATS = 50, 7
TASK, RECIPE = llr.ShiftedMean(), llr.Recipe(steps=STEPS)


def torch_batch() -> tuple[torch.Tensor, ...]:
    direction = torch.nn.functional.normalize(torch.randn(RECIPE.batch, 1, TASK.dim), dim=-1)
    shift = TASK.shift_std * torch.randn(RECIPE.batch, 1, TASK.dim)
    labels = torch.randint(2, (RECIPE.batch, TASK.examples + 1)).float()
    points = shift + (2 * labels[..., None] - 1) * direction + torch.randn(*labels.shape, TASK.dim)
    return points[:, :-1], labels[:, :-1], points[:, -1], labels[:, -1]


def with_torch(job: training.Job) -> None:
    trainer = torch_peer.Trainer(torch_peer.Classifier(job.model), RECIPE)
    for _ in range(STEPS):
        trainer.step(*torch_batch())


def check_agreement(job: training.Job) -> None:
    episodes = TASK.sample(jax.random.key(1), RECIPE.batch)
    theirs = torch_peer.Classifier(job.model)(*torch_peer.tensors(episodes)[:3]).detach().numpy()
    if (gap := np.abs(job.model.logits(episodes) - theirs).max()) > 1e-4:
        sys.exit(f"the two models' logits differ by {gap}")


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


if __name__ == "__main__":
    torch.manual_seed(0)
    jobs = [RECIPE.job(jax.random.key(seed), TASK) for seed in range(2)]
    check_agreement(jobs[0])
    sides = {
        "PyTorch": (1, lambda: with_torch(jobs[0])),
        "iclab": (1, lambda: training.train(jobs[0], progress=False)),
        "iclab, two side by side": (2, lambda: training.train_together(jobs, progress=False)),
    }
    first = {name: seconds(run) for name, (_, run) in sides.items()}
    # Taking turns spreads any drift in the machine's speed over all sides.
    rounds = [
        {name: 1e3 * seconds(run) / (models * STEPS) for name, (models, run) in sides.items()}
        for _ in range(REPEATS)
    ]
    print(f"JAX on {jax.devices()[0].device_kind}, PyTorch on the CPU; {os.cpu_count()} cores")
    for name in sides:
        times = [turn[name] for turn in rounds]
        ratio = statistics.median(turn["PyTorch"] / turn[name] for turn in rounds)
        print(
            f"  {name}: {statistics.median(times):.1f} ms a step ({min(times):.1f} to "
            f"{max(times):.1f}), ratio {ratio:.2f}; first turn {first[name]:.1f} s"
        )
