"""The paper's training recipe, and its ablations."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.core import checks, experiments, optimizers, training
from iclab.core.errors import InputError
from iclab.core.gaussian import unit_uniform
from iclab.llr.models import Classifier
from iclab.llr.tasks import Episodes, Task


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a classifier is built and trained. The defaults are the paper's.

    The fields from `positions` on are ablations.

    Args:
        steps: The number of steps of AdamW, at least 4.
        batch: The number of episodes in a step.
        learning_rate: The peak of the one-cycle schedule.
        layers: The number of layers.
        width: The width of the residual stream.
        heads: The number of attention heads in a layer.
        hidden: The width of the feed-forward sublayers.
        positions: Whether each position has a learned vector.
        interleaved: Give an example's x and y a token each.
        frozen_qk: Keep the query and key maps as they were drawn.
        shuffle_labels: Permute the examples' labels.
        label_noise: The probability with which each example's label is flipped.
        random_prior: Let each episode draw its probability of label 1 uniformly.
    """

    steps: int = 15_620
    batch: int = 64
    learning_rate: float = 3e-4
    layers: int = 2
    width: int = 128
    heads: int = 4
    hidden: int = 512
    positions: bool = True
    interleaved: bool = False
    frozen_qk: bool = False
    shuffle_labels: bool = False
    label_noise: float = 0.0
    random_prior: bool = False

    def __post_init__(self) -> None:
        # With fewer steps the schedule's warm-up is empty.
        checks.count("steps", self.steps, least=4)
        checks.count("batch", self.batch, least=2)
        checks.positive_array("learning_rate", self.learning_rate)
        if not 0 <= self.label_noise <= 1:
            raise InputError(f"label_noise must lie between 0 and 1, but got {self.label_noise}")

    def episodes(self, key: PRNGKeyArray, task: Task, count: int) -> Episodes:
        """Draw episodes as this recipe shows them.

        Args:
            key: Decides every draw.
            task: Their distribution.
            count: The number of episodes.

        Returns:
            The episodes. The query's label is never corrupted.
        """
        task_key, prior_key, order_key, flip_key = jax.random.split(key, 4)
        prior = unit_uniform(prior_key, (count,)) if self.random_prior else 0.5
        episodes = task.sample(task_key, count, prior)
        ys = episodes.ys
        if self.shuffle_labels:
            ys = jax.random.permutation(order_key, ys, axis=1, independent=True)
        if self.label_noise:
            ys = jnp.where(unit_uniform(flip_key, ys.shape) < self.label_noise, 1 - ys, ys)
        return episodes._replace(ys=ys)

    def classifier(self, key: PRNGKeyArray, dim: int, examples: int) -> Classifier:
        """Build an untrained model.

        Args:
            key: Draws the initial weights.
            dim: The dimension of an input.
            examples: The number of labelled examples before the query.

        Returns:
            The model.
        """
        names = ("layers", "width", "heads", "hidden", "positions", "interleaved")
        return Classifier(key, dim, examples, **{name: getattr(self, name) for name in names})

    def job(self, key: PRNGKeyArray, task: Task) -> training.Job:
        """Describe the training of a new classifier.

        Args:
            key: Draws the initial weights and the batches.
            task: What to train on.

        Returns:
            What to pass to `training.train`.
        """
        model_key, data_key = jax.random.split(key)
        return training.Job(
            self.classifier(model_key, task.dim, task.examples),
            eqx.Partial(_loss, self, task),
            _optimizer(self.steps, self.learning_rate, self.frozen_qk),
            data_key,
            self.steps,
            {
                "task": {"name": type(task).__name__, **dataclasses.asdict(task)},
                "recipe": dataclasses.asdict(self),
            },
        )


def load(source: str | Path) -> Classifier:
    """Open a trained classifier.

    Args:
        source: The book's "shifted-mean" or "variance", which are seed 0 of the experiment
            ``llr-tasks``, or a checkpoint's path.

    Returns:
        The model.
    """
    names = ("shifted-mean", "variance")
    shipped = {name: experiments.shipped_model("llr-tasks", task=name) for name in names}
    stored = training.read_checkpoint(source, shipped)
    try:
        settings = stored.notes["settings"]
        recipe, task = Recipe(**settings["recipe"]), settings["task"]
    except (KeyError, TypeError):
        raise InputError(f"{source} does not hold a classifier of iclab.llr") from None
    return training.stored_model(stored, recipe.classifier, task["dim"], task["examples"])


def cross_entropy(model: Classifier, episodes: Episodes) -> Float[Array, ""]:
    """The mean loss on a batch, in two halves that XLA can give to two CPU cores."""
    middle = len(episodes.label) // 2
    halves = episodes.at(slice(middle)), episodes.at(slice(middle, None))
    logits = jnp.concatenate([jax.vmap(model)(half.xs, half.ys, half.query) for half in halves])
    return optax.sigmoid_binary_cross_entropy(logits, episodes.label).mean()


def _loss(recipe: Recipe, task: Task, model: Classifier, key: PRNGKeyArray) -> Float[Array, ""]:
    return cross_entropy(model, recipe.episodes(key, task, recipe.batch))


# One optimiser object for all seeds, so that they share one compilation.
@functools.cache
def _optimizer(steps: int, peak: float, frozen_qk: bool) -> optax.GradientTransformation:
    adamw = optimizers.one_cycle("adamw", steps, peak, warm_up=0.3)
    # Zeroed before, to stay out of the clipped norm, and after, to escape weight decay.
    freeze = optax.stateless(lambda updates, _: _without_queries_and_keys(updates))
    return optax.chain(freeze, adamw, freeze) if frozen_qk else adamw


def _without_queries_and_keys(updates: Any) -> Any:
    def frozen(model: Classifier) -> list[Any]:
        return [part for block in model.transformer.blocks for part in (block.query, block.key)]

    return eqx.tree_at(frozen, updates, replace_fn=optax.tree.zeros_like)
