"""Training on a fixed set of N prompts of length p, as the paper's theory assumes."""

import dataclasses
import functools
import math
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.bayes.models import SoftmaxAttention, UniformAttention
from iclab.bayes.tasks import Mixture, Prompts
from iclab.core import checks, experiments, training
from iclab.core.errors import InputError

Model = UniformAttention | SoftmaxAttention
MODELS = ("uniform", "counting", "softmax")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model is built, and trained on `prompts` (N) prompts of `length` (p) examples.

    `model` is "uniform", "counting" (the same, but told k) or "softmax". `width` is the number m
    of pooled features, or the transformer's width. A uniform model's hidden layers have 8√m
    units, so its size grows with m, as in the paper's theorem. Each step of Muon takes about
    `batch_examples` examples, in whole prompts drawn from the set with replacement.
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
        """An untrained model."""
        if self.model == "softmax":
            return SoftmaxAttention(key, dim, self.length, self.width)
        hidden = round(8 * math.sqrt(self.width))
        return UniformAttention(key, dim, self.width, hidden, counts=self.model == "counting")

    def training_set(self, key: PRNGKeyArray, mixture: Mixture) -> Prompts:
        """The prompts that ``job(key, mixture)`` trains on."""
        return mixture.sample(jax.random.split(key, 3)[1], self.length, self.prompts)

    def job(self, key: PRNGKeyArray, mixture: Mixture) -> training.Job:
        """What `training.train` needs to fit a new model to the set's noisy labels."""
        model_key, set_key, order_key = jax.random.split(key, 3)
        dim = mixture.inputs(key, 1).shape[-1]
        batch = math.ceil(self.batch_examples / self.length)
        # The mixture's functions can't be stored, so a few of its labels stand for them.
        arrays = jax.tree.leaves(eqx.filter(mixture, eqx.is_array))
        arrays.append(mixture.sample(key, 1, 16).ys)
        return training.Job(
            self.network(model_key, dim),
            eqx.Partial(_loss, mixture, set_key, jnp.int32(self.prompts), self.length, batch),
            _optimizer(self.steps, self.learning_rate),
            order_key,
            self.steps,
            {
                "recipe": dataclasses.asdict(self),
                "dim": dim,
                "mixture": [np.asarray(array, np.float64).round(3) for array in arrays],
            },
        )


def load(source: str | Path) -> Model:
    """A trained model: the book's "uniform" or "softmax", or a checkpoint's path.

    The book's two are seed 0 of the experiment ``bayes-models``.
    """
    names = ("uniform", "softmax")
    shipped = {name: experiments.shipped_model("bayes-models", model=name) for name in names}
    stored = training.read_checkpoint(source, shipped)
    try:
        recipe, dim = Recipe(**stored.notes["settings"]["recipe"]), stored.notes["settings"]["dim"]
    except (KeyError, TypeError):
        raise InputError(f"{source} does not hold a model of iclab.bayes") from None
    like = eqx.filter_eval_shape(recipe.network, jax.random.key(0), dim)
    return stored.fill({"model": like})["model"]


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


# One optimizer object for all jobs, so that they share compilations.
@functools.cache
def _optimizer(steps: int, peak: float) -> optax.GradientTransformation:
    schedule = optax.cosine_onecycle_schedule(steps, peak, pct_start=0.1)
    # On networks this small, Muon ends nearer to Bayes than Adam does in the same steps.
    return optax.contrib.muon(schedule)
