"""The time to reach the error of the field's usual script on linear regression, compiling included.

The peer trains for 12,000 steps at each of three rates, and validation prompts choose among them.
`lab.pretrain` then gets more and more steps, each time in a new process and with nothing else set,
until it is as good on those prompts. The chosen models are compared on test prompts.
"""

import time

import jax
import numpy as np
from tabulate import tabulate

import harness
from iclab import lab
from iclab.core.estimates import Estimate

DIM, POINTS, PROMPTS = 5, 11, 10_000
PEER_STEPS, RATES = 12_000, (1e-4, 3e-4, 1e-3)
STEPS, SEEDS = (300, 400, 600, 800, 1200, 1600, 2400, 3200, 4800), (0, 1, 2)
# The seconds, and each prompt's error averaged over k: on validation prompts, and on test prompts.
Run = tuple[float, np.ndarray, np.ndarray]


def errors(learner: lab.Learner) -> list[np.ndarray]:
    prior = lab.LinearRegression(DIM)
    sets = (prior.sample(jax.random.key(seed), count=PROMPTS, points=POINTS) for seed in (100, 101))
    return [((learner(xs, ys) - ys) ** 2).mean(axis=1) for xs, ys in jax.device_get([*sets])]


def peer(rate: float) -> Run:
    import garg_peer

    device, start = harness.torch_device(), time.perf_counter()
    model = garg_peer.train(DIM, POINTS, PEER_STEPS, rate, device)
    return time.perf_counter() - start, *errors(model.predict)


def ours(steps: int, seed: int) -> Run:
    start = time.perf_counter()
    key, prior = jax.random.key(seed), lab.LinearRegression(DIM)
    model = lab.pretrain(key, prior, points=POINTS, steps=steps, progress=False)
    return time.perf_counter() - start, *errors(model)


def shown(name: str, run: Run) -> Run:
    print(f"({name}: {run[0]:.1f} s, validation error {run[1].mean():.3f})", flush=True)
    return run


def first_as_good(seed: int, target: float) -> tuple[int, Run]:
    for steps in STEPS:
        run = shown(f"seed {seed}, {steps} steps", harness.apart(ours, steps, seed))
        if run[1].mean() <= target:
            return steps, run
    raise SystemExit(f"lab.pretrain did not reach the peer's error in {STEPS[-1]} steps")


if __name__ == "__main__":
    harness.matmul_rate()
    peers = {rate: shown(f"peer, rate {rate:g}", harness.apart(peer, rate)) for rate in RATES}
    best = min(peers, key=lambda rate: peers[rate][1].mean())
    # The rate changes no operation, so all three runs time the same work.
    seconds, (_, validation, test) = np.median([run[0] for run in peers.values()]), peers[best]
    rows = [[f"GPT-2, rate {best:g}", PEER_STEPS, seconds, None, f"{Estimate.of(test):.3f}", ""]]
    for seed in SEEDS:
        steps, (own_seconds, _, own) = first_as_good(seed, validation.mean())
        tested = f"{Estimate.of(own):.3f}", f"{Estimate.of(own - test):+.3f}"
        rows.append(
            [f"lab.pretrain, seed {seed}", steps, own_seconds, seconds / own_seconds, *tested]
        )
    headers = ["side", "steps", "seconds", "ratio", "test error", "less the peer's"]
    print(tabulate(rows, headers, floatfmt=".1f"), end="\n\n")
