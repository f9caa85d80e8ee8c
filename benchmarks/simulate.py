"""`temperature.simulate` beside batched NumPy on whole prompts."""

import functools
from typing import Any

import jax
import numpy as np

import flops
import harness
from iclab import temperature
from iclab.core.estimates import Estimate

DIM, TAU = 50, 2.4


def problem(length: int) -> tuple[temperature.Weights, temperature.Regression]:
    weights = temperature.pretrained_weights(temperature.Regression.isotropic(DIM), length)
    return jax.device_get((weights, temperature.Regression.isotropic(DIM, input_var=2.0)))


def with_iclab(length: int, prompts: int = 500_000) -> harness.Work:
    weights, test = problem(length)

    def estimate(key: Any) -> Estimate:
        return temperature.simulate(key, weights, test, length, TAU, prompts)

    def turn() -> Estimate:
        return jax.device_get(estimate(jax.random.key(0)))

    def each() -> float:
        return flops.count(estimate, jax.random.key(0)) / prompts

    return harness.Work(turn, prompts, turn, each)


def with_numpy(
    layer: temperature.Weights, test: temperature.Regression, length: int
) -> harness.Work:
    """Whole prompts in float32, in batches that stay in the processor's cache."""
    batch, prompts = 10_000 // length, 1_000_000 // length
    root_x, root_w = np.linalg.cholesky(test.cov_x).T, np.linalg.cholesky(test.cov_w).T

    def errors(rng: np.random.Generator) -> np.ndarray:
        w = test.mean_w + rng.standard_normal((batch, DIM), np.float32) @ root_w
        x = test.mean_x + rng.standard_normal((batch * length, DIM), np.float32) @ root_x
        x = x.reshape(batch, length, DIM)
        noise = test.noise_std * rng.standard_normal((batch, length), np.float32)
        y = (x @ w[..., None])[..., 0] + noise
        label = y[:, -1].copy()
        y[:, -1] = 0
        scores = (x @ (x[:, -1] @ layer.m11.T)[..., None])[..., 0]
        attention = (1 + (scores - scores.mean(axis=1, keepdims=True)) / TAU) / length
        return ((attention * (x @ layer.v21 + layer.v22 * y)).sum(axis=1) - label) ** 2

    def turn() -> Estimate:
        rng = np.random.default_rng(0)
        return Estimate.of(np.concatenate([errors(rng) for _ in range(prompts // batch)]))

    return harness.Work(turn, prompts, turn)


if __name__ == "__main__":
    for length in (250, 2500):
        sides = {
            "iclab": functools.partial(with_iclab, length),
            "NumPy": functools.partial(with_numpy, *harness.apart(problem, length), length),
        }
        harness.benchmark(
            f"Part I, one prompt at d = {DIM}, l = {length}", sides, Estimate.agrees_with
        )
    harness.growth("Prompts", functools.partial(with_iclab, 250), 1_000_000)
