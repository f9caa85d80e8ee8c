"""A training step of Part III's model beside ``nn.TransformerEncoder``, eager and compiled."""

import functools

import jax
import numpy as np

import flops
import harness
from iclab import llr
from iclab.core import training

STEPS, TASK = 40, llr.ShiftedMean()


def start() -> tuple[llr.Classifier, llr.Episodes]:
    """The weights that every side starts from, and the episodes on which they must agree."""
    job = llr.Recipe().job(jax.random.key(0), TASK)
    return jax.device_get((job.model, TASK.sample(jax.random.key(1), llr.Recipe.batch)))


def with_iclab(steps: int = STEPS, models: int = 1) -> harness.Work:
    jobs = [llr.Recipe(steps=steps).job(jax.random.key(seed), TASK) for seed in range(models)]
    return harness.Work(
        lambda: training.train_together(jobs, progress=False),
        steps * models,
        lambda: jobs[0].model.logits(start()[1]),
        lambda: flops.training_step(jobs[0]),
    )


def with_torch(model: llr.Classifier, episodes: llr.Episodes, compiled: bool) -> harness.Work:
    import torch

    import torch_peer

    device, recipe = harness.torch_device(), llr.Recipe()
    peer = torch_peer.Classifier(model).to(device)
    shown = [part.to(device) for part in torch_peer.tensors(episodes)[:3]]
    answer = np.asarray(peer(*shown).detach().cpu())
    trainer = torch_peer.Trainer(torch.compile(peer) if compiled else peer, recipe)

    def turn() -> None:
        for _ in range(STEPS):
            direction, shift = torch.randn(2, recipe.batch, 1, TASK.dim, device=device)
            labels = torch.randint(2, (recipe.batch, TASK.examples + 1), device=device).float()
            means = (2 * labels[..., None] - 1) * torch.nn.functional.normalize(direction, dim=-1)
            points = TASK.shift_std * shift + means + torch.randn_like(means)
            trainer.step(points[:, :-1], labels[:, :-1], points[:, -1], labels[:, -1])

    return harness.Work(turn, STEPS, lambda: answer)


if __name__ == "__main__":
    peer = functools.partial(with_torch, *harness.apart(start))
    sides = {
        "iclab": with_iclab,
        "iclab, two side by side": functools.partial(with_iclab, models=2),
        "PyTorch, eager": functools.partial(peer, False),
        "torch.compile": functools.partial(peer, True),
    }
    harness.benchmark(
        "Part III, one training step", sides, harness.close(harness.apart(harness.rounding))
    )
    harness.growth("Steps", with_iclab, 50)
