"""Training a `WordModel` and its head from scratch."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from iclab.contextual import heads, windows
from iclab.contextual.averaging import triggered_averaging
from iclab.contextual.corpora import Corpus
from iclab.contextual.lstm import Dropout, Memory, WordModel
from iclab.core import checks, digests, experiments, training
from iclab.core.errors import InputError

Carry = tuple[Int[Array, ""], list[Memory]]
OPTIMIZERS = ("adam", "averaged sgd")
_VALIDATION_STREAMS = 10


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A word-level model's size and training. The defaults are the book's small model.

    Args:
        head: The kind of output head, one of `KINDS`.
        tau: The temperature that the head starts from.
        rank: The rank of the head's low-rank map, if it has one.
        features: The size of a word's embedding.
        widths: The size of each LSTM layer.
        softmaxes: The number of softmaxes in the mixture.
        epochs: The number of passes over the training text.
        batch: The number of parallel streams that the text is cut into.
        length: The number of tokens in a window of truncated backpropagation.
        spread: The standard deviation of a window's length. Above zero, lengths are drawn as
            AWD-LSTM draws them.
        optimizer: "adam" for AdamW with a rate that falls linearly to zero, or "averaged sgd" for
            AWD-LSTM's SGD, which averages its iterates once validation stops improving.
        learning_rate: The learning rate at the start.
        clip: The largest global norm of a gradient.
        weight_decay: The weight decay. AdamW applies it only to matrices.
        dropout: AWD-LSTM's six dropout rates, in the order of `lstm.Dropout`, which is words,
            inputs, recurrent weights, between layers, outputs and latents.
        activation: The weight of activation regularisation, the mean square of the last layer's
            output.
        slowness: The weight of temporal activation regularisation, the mean square of that output's
            change from one word to the next.
        start_at_unigram: Whether the biases start at the words' frequencies, which saves much of an
            epoch.
    """

    head: str = "constant"
    tau: float = 1.0
    rank: int = 16
    features: int = 128
    widths: Sequence[int] = (256,)
    softmaxes: int = 1
    epochs: int = 3
    batch: int = 16
    length: int = 16
    spread: float = 0.0
    optimizer: str = "adam"
    learning_rate: float = 6e-3
    clip: float = 0.25
    weight_decay: float = 0.1
    dropout: Sequence[float] = Dropout()
    activation: float = 0.0
    slowness: float = 0.0
    start_at_unigram: bool = True

    def __post_init__(self) -> None:
        for name in ("features", "softmaxes", "epochs", "batch", "length"):
            checks.count(name, getattr(self, name), least=1)
        checks.count("the narrowest of the widths", min(self.widths, default=0), least=1)
        if not self.learning_rate > 0:
            raise InputError(f"learning_rate must be positive, not {self.learning_rate}")
        if not all(0 <= rate < 1 for rate in self.dropout):
            raise InputError(f"dropout rates must be at least 0 and below 1, not {self.dropout}")
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"unknown optimizer {self.optimizer!r}; choose one of {OPTIMIZERS}")

    def model(self, key: PRNGKeyArray, vocabulary: int) -> WordModel:
        """Make an untrained model of this size, with this head.

        Args:
            key: The random key. Under one key, all kinds of head sit on the same weights.
            vocabulary: The number of words.

        Returns:
            The model.
        """
        for_head, for_body = jax.random.split(key)
        head = heads.head(
            for_head, self.head, self.widths[-1], vocabulary, self.rank, self.tau, learn_level=False
        )
        return WordModel.random(
            for_body, vocabulary, self.features, self.widths, self.softmaxes, head
        )


class WindowLoss(eqx.Module):
    """The training loss on the next window. Its carry is the step and the LSTM's state."""

    text: windows.Windows
    rates: Dropout = Dropout()
    activation: float = 0.0
    slowness: float = 0.0
    scaled: bool = False

    def __call__(
        self, model: WordModel, key: PRNGKeyArray | None, carry: Carry
    ) -> tuple[Float[Array, ""], Carry]:
        step, memory = carry
        (inputs, positions, targets), length = self.text.at(step), self.text.lengths[step]
        # Each epoch starts from a state of zeros.
        continues = self.text.starts[step] > 0
        memory = jax.tree.map(lambda state: jnp.where(continues, state, 0.0), memory)
        reading = model.read(inputs, memory, key, self.rates)

        def mean(values: Array, steps: Array = length) -> Array:
            by_time = values.reshape(len(values), -1).mean(axis=1)
            return jnp.sum(by_time, where=jnp.arange(len(values)) < steps) / jnp.maximum(steps, 1)

        hidden, latents = (x.reshape(inputs.size, -1) for x in (reading.hidden, reading.latents))
        weights, logits = model.components(hidden, latents, positions.ravel())
        labels = jnp.broadcast_to(targets.ravel(), weights.shape)
        each = weights - optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        loss = -mean(jax.nn.logsumexp(each, axis=0).reshape(inputs.shape))
        if self.scaled:
            taus = model.head.temperature(hidden, positions.ravel()).mean(axis=1)
            # With a gradient here, a head would lower the loss by lowering every temperature.
            loss *= jax.lax.stop_gradient(mean(taus.reshape(inputs.shape)))
        loss += self.activation * mean(reading.hidden**2)
        loss += self.slowness * mean(jnp.diff(reading.outputs, axis=0) ** 2, length - 1)
        return loss, (step + 1, jax.tree.map(lambda states: states[length - 1], reading.memories))


def job(
    key: PRNGKeyArray, recipe: Recipe, corpus: Corpus, steps: int | None = None
) -> training.Job:
    """Set up the training of a word-level model from scratch.

    Args:
        key: The random key for the first weights, the windows' lengths and dropout.
        recipe: The model's size and training.
        corpus: The texts. Training reads `train`, and averaged SGD also scores `valid`.
        steps: The most steps to take, which shortens the learning rate's schedule too. By default
            the run takes all the recipe's epochs.

    Returns:
        The job to pass to `training.train`.
    """
    for_model, for_windows, for_dropout = jax.random.split(key, 3)
    model = recipe.model(for_model, len(corpus.vocabulary))
    if recipe.start_at_unigram:
        log_counts = jnp.log1p(jnp.bincount(corpus.train, length=len(corpus.vocabulary)))
        bias = recipe.tau * (log_counts - log_counts.mean())
        model = dataclasses.replace(model, bias=bias)
    text = windows.cut(
        corpus.train, recipe.batch, recipe.length, recipe.epochs, for_windows, recipe.spread
    )
    steps = None if steps is None else checks.count("steps", steps, least=1)
    text = text._replace(starts=text.starts[:steps], lengths=text.lengths[:steps])
    loss = WindowLoss(
        text, Dropout(*recipe.dropout), recipe.activation, recipe.slowness, scaled=True
    )
    if recipe.optimizer == "adam":
        optimizer = _adam(recipe, len(text.starts))
    else:
        optimizer = _averaged_sgd(recipe, model, text, corpus)
    settings = {
        "vocabulary": len(corpus.vocabulary),
        "recipe": dataclasses.asdict(recipe),
        digests.ENTRY: {"the corpus": corpus.digest},
    }
    carry = jnp.zeros((), jnp.int32), model.blank(recipe.batch)
    return training.Job(model, loss, optimizer, for_dropout, len(text.starts), settings, carry)


def _adam(recipe: Recipe, steps: int) -> optax.GradientTransformation:
    rate = optax.linear_schedule(recipe.learning_rate, 0.0, steps)
    # A softmax over V words makes the contextual head's gradients V times smaller than the
    # others. Adam's usual ε of 1e-8 would be larger than they are, and would freeze the head.
    return optax.chain(
        optax.clip_by_global_norm(recipe.clip),
        optax.adamw(rate, b2=0.999, eps=1e-12, weight_decay=recipe.weight_decay, mask=_matrices),
    )


def _matrices(weights: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.ndim == 2, weights)


def _averaged_sgd(
    recipe: Recipe, model: WordModel, text: windows.Windows, corpus: Corpus
) -> optax.GradientTransformation:
    fixed = eqx.filter(model, eqx.is_inexact_array, inverse=True)
    valid = windows.cut(corpus.valid, _VALIDATION_STREAMS, recipe.length)

    def validate(weights: WordModel) -> Float[Array, ""]:
        def score(carry: Carry, _: None) -> tuple[Carry, Array]:
            loss, carry = WindowLoss(valid)(eqx.combine(weights, fixed), None, carry)
            return carry, loss

        start = jnp.zeros((), jnp.int32), model.blank(_VALIDATION_STREAMS)
        losses = jax.lax.scan(score, start, length=len(valid.starts))[1]
        return jnp.average(losses, weights=valid.lengths)

    sgd = optax.chain(
        optax.clip_by_global_norm(recipe.clip),
        optax.add_decayed_weights(recipe.weight_decay),
        # Without this, each word of a short window would count for more.
        optax.sgd(lambda step: recipe.learning_rate * text.lengths[step] / recipe.length),
    )
    return triggered_averaging(sgd, validate, text.epoch_ends)


def load(source: str | Path = "contextual") -> WordModel:
    """Open a trained word-level model.

    Args:
        source: The path of a checkpoint, or "contextual" for the book's small model with the
            contextual head.

    Returns:
        The model, with its head.

    Examples:
        >>> model = load("contextual")
        >>> model.embedding.shape, type(model.head).__name__
        ((10000, 128), 'Contextual')
    """
    shipped = {"contextual": experiments.shipped_model("ptb-heads", variant="contextual")}
    stored = training.read_checkpoint(source, shipped)
    settings = stored.notes.get("settings", {})
    if "vocabulary" not in settings:
        raise InputError(f"{stored.path} is not the checkpoint of a word-level model")
    blank = Recipe(**settings["recipe"]).model(jax.random.key(0), settings["vocabulary"])
    model: WordModel = stored.fill({"model": blank})["model"]
    return model
