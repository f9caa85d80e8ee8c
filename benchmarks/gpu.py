"""The checks that need a GPU, which `make gpu` runs around the benchmarks."""

import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import typer
from tabulate import tabulate

import harness
import workloads
from iclab import bayes, diversity, llm, llr, temperature
from iclab.core import devices, fused, training

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def closed_form(_: str) -> Any:
    weights = temperature.pretrained_weights(temperature.Regression.isotropic(50), 250)
    distribution = temperature.Regression.isotropic(50, input_var=2.0)
    # Outside jit, NumPy would evaluate it.
    error = jax.jit(temperature.error, static_argnames="exact")
    return error(weights, distribution, 250, np.array([1.0, 2.4]), exact=True)


def posterior(_: str) -> Any:
    return bayes.curves().predict(*bayes.curves().sample(jax.random.key(0), 16, 100).shown)


def losses(job: training.Job, dtype: str) -> Any:
    return training.train(job._replace(steps=5, dtype=dtype), progress=False).losses


def part_three(dtype: str) -> Any:
    return losses(llr.Recipe().job(jax.random.key(0), llr.ShiftedMean()), dtype)


def part_four(dtype: str) -> Any:
    recipe = diversity.Recipe(layers=3, batch=16)
    return losses(recipe.job(jax.random.key(0), diversity.Problem(), 90), dtype)


@functools.cache
def stand_in() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    harness.apart(workloads.write_stand_in, folder.name)
    return folder


def language_model(dtype: str) -> Any:
    subject = workloads.Subject(stand_in().name, offline=True)
    return np.concatenate(llm.load(subject.model, dtype=dtype).score(subject.requests(4), 1.2))


# What is computed, in what type, and how far it may lie from the CPU's float32 over its own size.
CHECKS: list[tuple[Callable[[str], Any], str, float]] = [
    (closed_form, "float32", 1e-4),
    (posterior, "float32", 1e-3),
    (part_three, "float32", 1e-2),
    (part_three, "bfloat16", 5e-2),
    (part_four, "float32", 1e-2),
    (part_four, "bfloat16", 5e-2),
    (language_model, "float32", 1e-3),
    (language_model, "bfloat16", 5e-2),
]


@app.callback()
def require_a_gpu(anyway: bool = False) -> None:
    """With --anyway the checks run on a CPU, which shows only that they run."""
    if jax.default_backend() != "gpu" and not anyway:
        sys.exit("JAX finds no GPU. Check that nvidia-smi shows a card, and CUDA 13 or later.")
    print(f"{devices.describe()}; fused attention: {fused.kernel() or 'none'}")


@app.command()
def parity() -> None:
    """Compare the GPU, at its default precision and in bfloat16, with the CPU."""
    rows, failed = [], False
    for compute, dtype, tolerance in CHECKS:
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(compute("float32"))
        gap = abs(np.asarray(compute(dtype)) - expected).max() / abs(expected).max()
        failed |= not gap <= tolerance
        rows.append([compute.__name__, dtype, gap, tolerance])
    print(tabulate(rows, ["check", "type", "difference", "tolerance"], floatfmt=".1e"))
    if failed:
        sys.exit("The GPU and the CPU disagree.")


@app.command()
def paper_model(steps: int = diversity.Recipe.steps, out: Path = Path("results")) -> None:
    """Train Part IV's model at the paper's size on a cap of 120°, in bfloat16. It resumes."""
    problem, half_angle = diversity.Problem(), 120
    job = diversity.Recipe(steps=steps).job(jax.random.key(0), problem, half_angle)
    trained = training.train(job._replace(dtype="bfloat16"), out / "gpu-check.safetensors")
    print(f"{1e3 * trained.seconds / steps:.1f} ms a step, compilation included")
    for name, band in {"its cap": (0, half_angle), "the far band": (175, 180)}.items():
        prompts = diversity.band_prompts(jax.random.key(1), problem, band, 1000)
        print(f"error on {name}: {diversity.errors(trained.model, prompts).at(-1):.4f}")


if __name__ == "__main__":
    app()
