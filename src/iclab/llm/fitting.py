"""Attention temperatures by gradient descent, on examples that may be wrongly labelled."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from tqdm import tqdm

from iclab.core import checks, devices
from iclab.core.errors import InputError
from iclab.llm import prefix_tree
from iclab.llm.decoder import Decoder
from iclab.llm.examples import Example
from iclab.llm.models import LanguageModel, read_logits
from iclab.llm.tasks import Task, generator

DIALS = ("head", "layer", "scalar", "gain")
# A gradient's memory grows with the prompt, so a longer one loses its first demonstrations.
MAX_PROMPT_TOKENS = 2048
_ANSWERS_A_STEP = 12
_ANSWERS_REMEMBERED = 120
_ROWS = 32

Pairs = list[tuple[list[int], list[int]]]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to fit.

    `dials` says what is free: a temperature for each "head", for each "layer", or one "scalar";
    or, as a control, a "gain" on each head's output. Adam moves their logarithms, at a rate that
    falls linearly to zero. The likeliest share `trusted` of the answers gets more than half of a
    full weight. ``trusted=1`` gives plain maximum likelihood, and None leaves it to `trusted_in`.
    """

    dials: str = "head"
    steps: int = 60
    learning_rate: float = 0.05
    trusted: float | None = None

    def __post_init__(self) -> None:
        if self.dials not in DIALS:
            raise InputError(f"dials must be one of {', '.join(DIALS)}, but got {self.dials!r}")
        checks.count("steps", self.steps, least=1)
        checks.positive_array("learning_rate", self.learning_rate)
        if self.trusted is not None and not 0 < self.trusted <= 1:
            raise InputError(f"trusted is a share above 0 and at most 1, but got {self.trusted}")

    def trusted_in(self, pool: Sequence[Example]) -> float:
        """`trusted` if it is set. Otherwise a half, or three quarters if the answers are labels,
        which is taken to mean that they occur three times or more on average.

        A label is often unlikely only because the prompt hasn't shown it yet.
        """
        labels = 3 * len({example.output for example in pool}) <= len(pool)
        return self.trusted or (0.75 if labels else 0.5)


class Fit(NamedTuple):
    """Temperatures and output gains. Those that were not free are all 1."""

    temperatures: Float[np.ndarray, "layers heads"]
    gains: Float[np.ndarray, "layers heads"]

    def with_gains(self, model: LanguageModel) -> LanguageModel:
        """`model` with these gains. The temperatures are an argument of its methods."""
        decoder = model.decoder.with_head_gains(jnp.asarray(self.gains))
        return dataclasses.replace(model, decoder=decoder)


def trust(log_likelihood: Any, floor: Any) -> Float[Array, "..."]:
    """The slope of ``logaddexp(log_likelihood, floor)``: how hard each answer pulls.

    >>> [f"{pull:.2f}" for pull in trust([-1.0, -6.0, -11.0], floor=-6.0)]
    ['0.99', '0.50', '0.01']
    """
    return jax.nn.sigmoid(jnp.asarray(log_likelihood) - floor)


def fit(
    key: PRNGKeyArray,
    model: LanguageModel,
    task: Task,
    shots: int = 6,
    recipe: Recipe | None = None,
    progress: bool = False,
) -> Fit:
    """Fit to the task's pool, as it is labelled. The task's questions are not read.

    A prompt holds ``shots + 1`` examples. Every answer that follows a demonstration is a target,
    with its line end, so that one pass through the prompt serves `shots` of them.
    """
    recipe, shots = recipe or Recipe(), checks.count("shots", shots, least=0)
    frozen, shape = model.decoder.for_gradients(), (model.layers, model.heads)
    start = jnp.zeros({"scalar": (1, 1), "layer": (model.layers, 1)}.get(recipe.dials, shape))

    def dials(logs: Array) -> tuple[Array, Array]:
        free, fixed = jnp.broadcast_to(jnp.exp(logs), shape), jnp.ones(shape)
        return (fixed, free) if recipe.dials == "gain" else (free, fixed)

    def likelihoods(logs: Array, pairs: Pairs) -> Array:
        temperatures, gains = dials(logs)
        decoder = frozen.with_head_gains(gains) if recipe.dials == "gain" else frozen
        return log_likelihoods(decoder, pairs, temperatures)

    prompts, trusted = _prompts(key, model, task, shots), recipe.trusted_in(task.pool)
    steps = devices.one_ahead(_descend(likelihoods, start, prompts, recipe, trusted))
    bar = tqdm(steps, "fit", int(recipe.steps), unit="step", disable=not progress)
    for step, logs in enumerate(bar, 1):
        if not np.isfinite(np.asarray(logs)).all():
            raise InputError(
                f"the gradient is not finite at step {step}. "
                "The learning rate is too high, or the model's weights hold NaN."
            )
    return Fit(*map(np.array, dials(logs)))


def _descend(
    likelihoods: Callable[..., Array],
    logs: Array,
    prompts: Iterator[Pairs],
    recipe: Recipe,
    trusted: float,
) -> Iterator[Array]:
    """The dials' logarithms after each step. Nothing here reads from the device."""
    optimiser = optax.adam(optax.linear_schedule(recipe.learning_rate, 0, int(recipe.steps)))
    state, recent = optimiser.init(logs), jnp.full(_ANSWERS_REMEMBERED, jnp.nan)
    for _ in range(int(recipe.steps)):
        gradient, answers = jnp.zeros_like(logs), 0
        while answers < _ANSWERS_A_STEP:
            pairs = next(prompts)
            values, pull_back = jax.vjp(functools.partial(likelihoods, pairs=pairs), logs)
            recent = jnp.concatenate([recent, values])[-_ANSWERS_REMEMBERED:]
            floor = jnp.nanquantile(recent, 1 - trusted) if trusted < 1 else -jnp.inf
            gradient -= pull_back(trust(values, floor))[0]
            answers += len(pairs)
            del pull_back  # It holds a prompt's activations.
        update, state = optimiser.update(gradient / answers, state)
        yield (logs := logs + update)


def log_likelihoods(
    decoder: Decoder, pairs: Pairs, temperatures: Float[Array, "layers heads"]
) -> Float[Array, " pairs"]:
    """The log-probability of each pair's second tokens after its first, in a form that JAX can
    differentiate. All the pairs' tokens are run as one chunk, with shared prefixes merged."""
    tree, nodes, targets, counts = prefix_tree.predictions(pairs)
    chunk = prefix_tree.chunk(tree.tokens, tree.depths, capacity=0)
    states, _ = decoder(chunk, decoder.empty_cache(0), temperatures)
    # Padding rows belong to no pair. They keep the number of compiled shapes small.
    padding = (0, -len(nodes) % _ROWS)
    owners = np.pad(np.repeat(np.arange(len(pairs)), counts), padding, constant_values=len(pairs))
    logits = decoder.logits(states[np.pad(nodes, padding)])
    by_token, _ = read_logits(logits, np.pad(targets, padding))
    return jax.ops.segment_sum(by_token, owners, len(pairs))


def _prompts(key: PRNGKeyArray, model: LanguageModel, task: Task, shots: int) -> Iterator[Pairs]:
    """Prompts without end, which go through the pool in a new order each time."""
    if (distinct := len({example.words for example in task.pool})) <= shots:
        raise InputError(f"{shots} shots need {shots + 1} different examples, not {distinct}")
    rng, limit = generator(key), min(model.window, MAX_PROMPT_TOKENS)
    # Refuse a long example now, not minutes into the fit. A token is at least a byte.
    for example in task.pool:
        if len((task.prompt([], example) + example.output).encode()) >= limit:
            _targets(model, task, [example], limit)
    orders = (rng.permutation(len(task.pool)) for _ in itertools.count())
    shown: dict[tuple[str, ...], Example] = {}
    for index in itertools.chain.from_iterable(orders):
        shown.setdefault(task.pool[index].words, task.pool[index])
        if len(shown) > shots:
            yield _targets(model, task, list(shown.values()), limit)
            shown = {}


def _targets(model: LanguageModel, task: Task, shown: Sequence[Example], limit: int) -> Pairs:
    def pair(index: int) -> tuple[list[int], list[int]]:
        prompt = task.prompt(shown[:index], shown[index])
        given, answer = model.codec.encode_pair(prompt, shown[index].output)
        return given, [*answer, model.codec.line_end]

    pairs = [pair(index) for index in range(len(shown) > 1, len(shown))]
    if (length := sum(map(len, pairs[-1])) - 1) <= limit:
        return pairs
    if len(shown) == 1:
        raise InputError(
            f"the example {shown[0].input[:40]!r}… has {length} tokens, but the model's window "
            f"and the limit for tuning allow {limit}"
        )
    warnings.warn(
        f"some prompts for fitting were longer than {limit} tokens, "
        "so their first demonstrations were dropped",
        stacklevel=1,
    )
    return _targets(model, task, shown[1:], limit)
