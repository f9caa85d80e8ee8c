"""Training on a cap of tasks, or on a finite pool drawn from one."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.core import checks, data_parallel, experiments, microbatches, optimizers, training
from iclab.core.errors import InputError
from iclab.diversity.models import Regressor
from iclab.diversity.tasks import Problem
from iclab.lab.priors.pool import Pool
from iclab.lab.protocols import Prior

SHIPPED_ANGLES = range(15, 181, 15)
OPTIMIZERS = ("adamw", "muon", "constant muon")
# Folding in 0 or 1 would give one of the two keys that a prior splits off for its prompts.
_DROPOUT_STREAM = 2


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model is built and trained. The defaults are the paper's, but with no dropout.

    Args:
        steps: The number of steps, at least 20.
        batch: The number of new prompts in a step.
        optimizer: "adamw", at a constant rate, "muon", whose rate warms up and then falls, or
            "constant muon".
        learning_rate: The constant rate, or the peak.
        layers: The number of layers.
        width: The width of the residual stream, a multiple of `heads`.
        heads: The number of attention heads in a layer.
        hidden: The width of the feed-forward sublayers.
        dropout: The probability that training drops an activation. The authors' code has 0.1.
        norm: Whether the model has LayerNorm.
    """

    steps: int = 58_000
    batch: int = 128
    optimizer: str = "adamw"
    learning_rate: float = 3e-4
    layers: int = 10
    width: int = 128
    heads: int = 8
    hidden: int = 512
    dropout: float = 0.0
    norm: bool = True

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"optimizer must be one of {OPTIMIZERS}, but got {self.optimizer!r}")
        for name, least in {"steps": 20, "batch": 1}.items():
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least))
        checks.positive_array("learning_rate", self.learning_rate)

    @property
    def settings(self) -> dict[str, Any]:
        """The fields, as a checkpoint records them. `dropout` and `norm` appear only if changed."""
        fields = dataclasses.asdict(self)
        if not self.dropout:
            del fields["dropout"]
        if self.norm:
            del fields["norm"]
        return fields

    def regressor(self, key: PRNGKeyArray, problem: Problem) -> Regressor:
        """Build an untrained model.

        Args:
            key: Draws the initial weights.
            problem: Gives the dimension and the number of the inputs.

        Returns:
            The model.
        """
        names = ("layers", "width", "heads", "hidden", "dropout", "norm")
        sizes = {name: getattr(self, name) for name in names}
        return Regressor(key, problem.dim, problem.examples, **sizes)

    def job(
        self, key: PRNGKeyArray, problem: Problem, half_angle_deg: float, pool: int | None = None
    ) -> training.Job:
        """Describe a model's training on a cap.

        Args:
            key: Draws the initial weights, the pool and all the prompts.
            problem: The kind and size of the prompts.
            half_angle_deg: The cap's half-angle, in degrees.
            pool: A number of tasks to draw from the cap once, and to train on alone. By default
                every prompt has a new task.

        Returns:
            What `training.train` needs.
        """
        model_key, _, data_key = jax.random.split(key, 3)
        cap = problem.as_prior((0, half_angle_deg))
        prior = cap if pool is None else _pool(key, cap, pool)
        return training.Job(
            self.regressor(model_key, problem),
            _Loss(self.batch, prior, problem.examples),
            _optimizer(self.optimizer, self.steps, self.learning_rate),
            data_key,
            self.steps,
            {
                "recipe": self.settings,
                "problem": dataclasses.asdict(problem),
                "half_angle_deg": half_angle_deg,
                "pool": pool,
            },
        )


def task_pool(
    key: PRNGKeyArray, problem: Problem, half_angle_deg: float, pool: int
) -> Float[Array, "pool parameters"]:
    """Find the tasks that `Recipe.job` trains on, given the same arguments.

    Args:
        key: The job's key.
        problem: The kind and size of the tasks.
        half_angle_deg: The cap's half-angle, in degrees.
        pool: The number of tasks.

    Returns:
        A task in each row.
    """
    return _pool(key, problem.as_prior((0, half_angle_deg)), pool).tasks


def load(source: int | str | Path) -> Regressor:
    """Open a trained model.

    Args:
        source: A checkpoint's path, or a half-angle of 15, 30, …, 180 for the book's model of that
            cap. Those twelve are seed 0 of the experiment ``diversity-transition``.

    Returns:
        The model. Its `network` is a learner for `iclab.lab`.

    Examples:
        >>> load(120).network.encoding.kind
        'interleaved'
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
    return training.stored_model(stored, recipe.regressor, problem)


class _Loss(data_parallel.MeanLoss):
    batch: int
    prior: Prior
    points: int

    def draw(self, model: Regressor, key: PRNGKeyArray) -> tuple[Array, ...]:
        xs, ys = self.prior.sample(key, count=self.batch, points=self.points)
        if not model.transformer.architecture.dropout:
            return xs, ys
        # A key for each prompt, so that what is dropped doesn't depend on the microbatches.
        keys = jax.random.split(jax.random.fold_in(key, _DROPOUT_STREAM), self.batch)
        return xs, ys, jax.random.key_data(keys)

    def mean(self, model: Regressor, rows: tuple[Array, ...]) -> Float[Array, ""]:
        return microbatches.batch_loss(model, _squared_error, self.numbers_per_row(model), *rows)

    def numbers_per_row(self, model: Regressor) -> int:
        return model.transformer.architecture.length * model.transformer.architecture.width


def _squared_error(
    model: Regressor, xs: Array, ys: Array, dropout_keys: Array | None = None
) -> Float[Array, ""]:
    def predict(xs: Array, ys: Array, key: PRNGKeyArray | None) -> Array:
        return model.network.forward(xs, ys, key=key)

    keys = None if dropout_keys is None else jax.random.wrap_key_data(dropout_keys)
    return jnp.mean((jax.vmap(predict)(xs, ys, keys) - ys) ** 2)


# One optimiser object for all jobs, so that they share compilations.
@functools.cache
def _optimizer(name: str, steps: int, rate: float) -> optax.GradientTransformation:
    if name == "adamw":
        return optax.adamw(rate, weight_decay=0.01)
    if name == "constant muon":
        return optax.contrib.muon(rate)
    return optimizers.one_cycle("muon", steps, rate, warm_up=0.05)


def _pool(key: PRNGKeyArray, cap: Prior, size: int) -> Pool:
    return Pool(jax.random.split(key, 3)[1], cap, checks.count("pool", size, least=1))
