"""Training on a fixed set of N prompts of length p, as the paper's theory assumes."""

import dataclasses
import math
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.bayes.models import SoftmaxAttention, UniformAttention
from iclab.bayes.tasks import Mixture, Prompts
from iclab.core import checks, experiments, optimizers, training
from iclab.core.errors import InputError

Model = UniformAttention | SoftmaxAttention
MODELS = ("uniform", "counting", "softmax")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model is built, and trained on a fixed set. `lab.pretrain` draws new prompts instead.

    Args:
        model: "uniform", "counting" (the same, but told k) or "softmax".
        width: The number m of pooled features, or the transformer's width. A uniform model's
            hidden layers have 8√m units, so its size grows with m, as in the paper's theorem.
        prompts: The number N of prompts in the set.
        length: The number p of examples in each.
        steps: The number of steps of Muon.
        batch_examples: About how many examples a step takes, in whole prompts drawn from the set
            with replacement.
        learning_rate: The peak rate, reached after a tenth of the steps.
    """

    model: str = "uniform"
    width: int = 64
    prompts: int = 100_000
    length: int = 16
    steps: int = 4000
    batch_examples: int = 1024
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise InputError(f"unknown model {self.model!r}; choose one of {', '.join(MODELS)}")
        least = {"width": 2, "prompts": 1, "length": 1, "steps": 10, "batch_examples": 1}
        for name, bound in least.items():
            object.__setattr__(self, name, checks.count(name, getattr(self, name), bound))
        checks.positive_array("learning_rate", self.learning_rate)

    def network(self, key: PRNGKeyArray, dim: int) -> Model:
        """Build an untrained model.

        Args:
            key: Draws the initial weights.
            dim: The dimension of an input.

        Returns:
            The model.
        """
        if self.model == "softmax":
            return SoftmaxAttention(key, dim, self.length, self.width)
        hidden = round(8 * math.sqrt(self.width))
        return UniformAttention(key, dim, self.width, hidden, counts=self.model == "counting")

    def training_set(self, key: PRNGKeyArray, mixture: Mixture) -> Prompts:
        """Draw the whole training set.

        Args:
            key: The key that is given to `job`.
            mixture: The distribution of the prompts.

        Returns:
            The prompts that ``job(key, mixture)`` trains on.
        """
        return mixture.sample(jax.random.split(key, 3)[1], self.length, self.prompts)

    def job(self, key: PRNGKeyArray, mixture: Mixture) -> training.Job:
        """Describe the fit of a new model to the set's noisy labels.

        Args:
            key: Draws the initial weights, the set and the batches.
            mixture: The distribution of the prompts.

        Returns:
            The job, for `training.train`.
        """
        model_key, set_key, order_key = jax.random.split(key, 3)
        dim = mixture.inputs(key, 1).shape[-1]
        batch = math.ceil(self.batch_examples / self.length)
        # The mixture's functions can't be stored, so a few of its labels stand for them.
        arrays = jax.tree.leaves(eqx.filter(mixture, eqx.is_array))
        arrays.append(mixture.sample(key, 1, 16).ys)
        return training.Job(
            self.network(model_key, dim),
            eqx.Partial(_loss, mixture, set_key, jnp.int32(self.prompts), self.length, batch),
            # On networks this small, Muon ends nearer to Bayes than Adam does in the same steps.
            optimizers.one_cycle("muon", self.steps, self.learning_rate, 0.1),
            order_key,
            self.steps,
            {
                "recipe": dataclasses.asdict(self),
                "dim": dim,
                "mixture": [np.asarray(array, np.float64).round(3) for array in arrays],
            },
        )


def load(source: str | Path) -> Model:
    """Open a trained model.

    Args:
        source: A checkpoint's path, or "uniform" or "softmax" for the book's two, which are
            seed 0 of the experiment ``bayes-models``.

    Returns:
        The model, which is a predictor. `as_learner` makes it a learner of `iclab.lab`.
    """
    names = ("uniform", "softmax")
    shipped = {name: experiments.shipped_model("bayes-models", model=name) for name in names}
    stored = training.read_checkpoint(source, shipped)
    try:
        recipe, dim = Recipe(**stored.notes["settings"]["recipe"]), stored.notes["settings"]["dim"]
    except (KeyError, TypeError):
        raise InputError(f"{source} does not hold a model of iclab.bayes") from None
    model: Model = training.stored_model(stored, recipe.network, dim)
    return model


def _loss(
    mixture: Mixture,
    set_key: PRNGKeyArray,
    prompts: Array,
    length: int,
    batch: int,
    model: Model,
    key: PRNGKeyArray,
) -> Float[Array, ""]:
    # A prompt is remade from its number, so N costs neither memory nor a new compilation.
    drawn = mixture.numbered(
        set_key, length, jax.random.randint(key, (batch,), 0, prompts, "int32")
    )
    return jnp.mean((model(*drawn.shown) - drawn.ys[:, 1:]) ** 2)
