"""The four kinds of task, each indexed by a point on a sphere, and the prompts that they make."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.diversity.sphere import sample_band

KINDS = ("linear", "logistic", "relu-separate", "relu-joint")


class Prompts(NamedTuple):
    """Inputs, their labels, and the labels that they would have without noise."""

    xs: Float[Array, "*batch examples dim"]
    ys: Float[Array, "*batch examples"]
    clean: Float[Array, "*batch examples"]


@dataclasses.dataclass(frozen=True)
class Problem:
    """Prompts of `examples` standard normal inputs, labelled by one task.

    "linear" has y = w·x + ε, and "logistic" has y = 1 where that is positive and 0 elsewhere. The
    ReLU kinds have y = v·relu(Ux) + ε with a square U, and a task is U's rows followed by v.
    "relu-separate" draws U and v from a band each. "relu-joint" draws them as one vector, of length
    √2. For both, the pole is the network relu(x₁). The defaults are the paper's.
    """

    kind: str = "linear"
    dim: int = 10
    examples: int = 50
    noise_std: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"unknown kind {self.kind!r}; choose one of {', '.join(KINDS)}")
        for name in ("dim", "examples"):
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least=2))
        checks.non_negative_scalar("noise_std", self.noise_std)
        object.__setattr__(self, "noise_std", float(self.noise_std))

    def tasks(
        self, key: PRNGKeyArray, low_deg: ArrayLike, high_deg: ArrayLike, count: int
    ) -> Float[Array, "count parameters"]:
        """Tasks from a band. Keep them for a finite pool, or scale them for another radius."""
        matrix = self.dim**2
        if self.kind == "relu-separate":
            parts = zip(jax.random.split(key), (matrix, self.dim), strict=True)
            return jnp.hstack([sample_band(k, size, low_deg, high_deg, count) for k, size in parts])
        if self.kind == "relu-joint":
            # Turn the pole by 45° toward v₁. On the first axis v is 0, and so is every label.
            w = sample_band(key, matrix + self.dim, low_deg, high_deg, count)
            first, second = w[:, 0] - w[:, matrix], w[:, 0] + w[:, matrix]
            return (2**0.5 * w).at[:, 0].set(first).at[:, matrix].set(second)
        return sample_band(key, self.dim, low_deg, high_deg, count)

    def prompts(self, key: PRNGKeyArray, tasks: ArrayLike) -> Prompts:
        """One prompt for each row of `tasks`."""
        tasks = checks.finite_array("tasks", tasks)
        size = self.dim * (self.dim + 1) if self.kind.startswith("relu") else self.dim
        if tasks.shape[1:] != (size,):
            raise InputError(f"tasks must have shape (count, {size}), but have {tasks.shape}")
        return _prompts(self, key, tasks)


@eqx.filter_jit
def _prompts(problem: Problem, key: PRNGKeyArray, tasks: Array) -> Prompts:
    input_key, noise_key = jax.random.split(key)
    dim = problem.dim
    xs = features = gaussian.standard_normal(input_key, (len(tasks), problem.examples, dim))
    # Sums, not products of matrices: tiny batched products are slow, and TF32 on a GPU.
    if problem.kind.startswith("relu"):
        rows = tasks[:, :-dim].reshape(-1, 1, dim, dim)
        features = jax.nn.relu(jnp.sum(rows * xs[:, :, None], axis=-1))
    ys = clean = jnp.sum(features * tasks[:, None, -dim:], axis=-1)
    if problem.noise_std:
        ys = clean + problem.noise_std * gaussian.standard_normal(noise_key, clean.shape)
    if problem.kind == "logistic":
        return Prompts(xs, (ys > 0).astype(float), (clean > 0).astype(float))
    return Prompts(xs, ys, clean)


def check_examples(xs: ArrayLike, ys: ArrayLike) -> tuple[Array, Array]:
    """Examples as arrays, which must be finite and have one label for each input."""
    xs, ys = checks.finite_array("xs", xs), checks.finite_array("ys", ys)
    if xs.ndim < 2 or xs.shape[:-1] != ys.shape:
        raise InputError(
            "xs must have shape (…, examples, dim) and ys shape (…, examples), "
            f"but they have {xs.shape} and {ys.shape}"
        )
    return xs, ys
