"""Training on a cap of tasks, or on a finite pool drawn from one."""

import dataclasses
import functools
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.core import checks, experiments, microbatches, training
from iclab.core.errors import InputError
from iclab.diversity.models import Regressor
from iclab.diversity.sphere import check_band
from iclab.diversity.tasks import Problem

SHIPPED_ANGLES = range(15, 181, 15)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model is built and trained. The defaults are the paper's.

    `optimizer` is "adamw", at a constant rate, or "muon", whose rate warms up and then falls.
    """

    steps: int = 58_000
    batch: int = 128
    optimizer: str = "adamw"
    learning_rate: float = 3e-4
    layers: int = 10
    width: int = 128
    heads: int = 8
    hidden: int = 512

    def __post_init__(self) -> None:
        if self.optimizer not in ("adamw", "muon"):
            raise InputError(f"optimizer must be 'adamw' or 'muon', but got {self.optimizer!r}")
        for name, least in {"steps": 20, "batch": 1}.items():
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least))
        checks.positive_array("learning_rate", self.learning_rate)

    def regressor(self, key: PRNGKeyArray, problem: Problem) -> Regressor:
        """An untrained model."""
        sizes = {name: getattr(self, name) for name in ("layers", "width", "heads", "hidden")}
        return Regressor(key, problem.dim, problem.examples, **sizes)

    def job(
        self, key: PRNGKeyArray, problem: Problem, half_angle_deg: float, pool: int | None = None
    ) -> training.Job:
        """What `training.train` needs to train on a cap, or on `pool` tasks drawn from it once."""
        model_key, _, data_key = jax.random.split(key, 3)
        angle = check_band(0, half_angle_deg)[1]
        tasks = None if pool is None else task_pool(key, problem, half_angle_deg, pool)
        return training.Job(
            self.regressor(model_key, problem),
            eqx.Partial(_loss, problem, self.batch, angle, tasks),
            _optimizer(self.optimizer, self.steps, self.learning_rate),
            data_key,
            self.steps,
            {
                "recipe": dataclasses.asdict(self),
                "problem": dataclasses.asdict(problem),
                "half_angle_deg": half_angle_deg,
                "pool": pool,
            },
        )


def task_pool(
    key: PRNGKeyArray, problem: Problem, half_angle_deg: float, pool: int
) -> Float[Array, "pool parameters"]:
    """The tasks that `Recipe.job` trains on, given the same arguments."""
    size = checks.count("pool", pool, least=1)
    return problem.tasks(jax.random.split(key, 3)[1], 0, half_angle_deg, size)


def load(source: int | str | Path) -> Regressor:
    """A trained model: the book's for a half-angle of 15, 30, …, 180, or a checkpoint's path.

    The book's twelve are seed 0 of the experiment ``diversity-transition``.
    """
    shipped = {
        str(angle): experiments.shipped_model("diversity-transition", angle=angle)
        for angle in SHIPPED_ANGLES
    }
    name = source if isinstance(source, str | Path) else f"{source:g}"
    stored = training.read_checkpoint(name, shipped)
    try:
        settings = stored.notes["settings"]
        recipe, problem = Recipe(**settings["recipe"]), Problem(**settings["problem"])
    except (KeyError, TypeError):
        raise InputError(f"{source} does not hold a model of iclab.diversity") from None
    like = eqx.filter_eval_shape(recipe.regressor, jax.random.key(0), problem)
    return stored.fill({"model": like})["model"]


def _loss(
    problem: Problem,
    batch: int,
    angle: Array,
    pool: Array | None,
    model: Regressor,
    key: PRNGKeyArray,
) -> Float[Array, ""]:
    task_key, prompt_key = jax.random.split(key)
    if pool is None:
        tasks = problem.tasks(task_key, 0, angle, batch)
    else:
        tasks = pool[jax.random.randint(task_key, (batch,), 0, len(pool), "int32")]
    xs, ys, _ = problem.prompts(prompt_key, tasks)
    size = model.transformer.architecture
    return microbatches.batch_loss(model, _squared_error, size.length * size.width, xs, ys)


def _squared_error(model: Regressor, xs: Array, ys: Array) -> Float[Array, ""]:
    return jnp.mean((jax.vmap(model)(xs, ys) - ys) ** 2)


# One optimizer object for all jobs, so that they share compilations.
@functools.cache
def _optimizer(name: str, steps: int, rate: float) -> optax.GradientTransformation:
    if name == "adamw":
        return optax.adamw(rate, weight_decay=0.01)
    return optax.contrib.muon(optax.cosine_onecycle_schedule(steps, rate, pct_start=0.05))
