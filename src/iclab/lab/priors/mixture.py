"""A mixture of priors."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.core.errors import InputError
from iclab.lab import validation
from iclab.lab.priors import conditioning
from iclab.lab.priors.pool import Pool
from iclab.lab.protocols import Inputs, Labels, Predictive, Prior, Prompts


class Mixture(eqx.Module):
    """Each prompt comes from one of several priors, and doesn't say which.

    The posterior is known if every prior's is, and their inputs have one distribution, so that
    only the labels tell them apart.

    Args:
        priors: Priors whose prompts have the same shapes and kind of label.
        weights: Their probabilities, up to a factor. The default is equal.

    Examples:
        >>> from iclab.lab import LinearRegression
        >>> either = Mixture([LinearRegression(2, noise_std=0.1), LinearRegression(2, 1.0)])
        >>> either.posterior(*either.sample(jax.random.key(0), count=8, points=5)).mean.shape
        (8, 5)
    """

    priors: tuple[Prior, ...]
    weights: Float[Array, " priors"]
    _inputs_agree: bool = eqx.field(static=True, repr=False)

    def __init__(self, priors: Sequence[Prior], weights: ArrayLike | None = None) -> None:
        if not isinstance(priors, Sequence) or not priors:
            raise InputError("priors must be a list of at least one prior")
        self.priors = tuple(map(validation.as_prior, priors))
        self.weights = probabilities(
            "weights", np.ones(len(priors)) if weights is None else weights
        )
        if len(self.weights) != len(priors):
            raise InputError(f"there are {len(priors)} priors, but {len(self.weights)} weights")
        kinds = sorted({_kind(prior) for prior in self.priors})
        if len(kinds) > 1:
            raise InputError(f"the priors can't be mixed: one has {kinds[0]}, another {kinds[1]}")
        first, *others = map(_telltale_inputs, self.priors)
        self._inputs_agree = all(np.allclose(first, other, atol=1e-6) for other in others)

    @property
    def classes(self) -> int | None:
        """The priors' number of classes, if they say."""
        return getattr(self.priors[0], "classes", None)

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts, each from a prior that is chosen by weight.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of inputs in each.

        Returns:
            The prompts.
        """
        count, points = validation.sizes(count, points)
        choice_key, prompt_key = jax.random.split(key)
        # One key serves all the priors, since only one of their draws is kept.
        drawn = [validation.draw(prior, prompt_key, count, points) for prior in self.priors]
        if any(prompts.clean is None for prompts in drawn):
            drawn = [Prompts(*prompts) for prompts in drawn]
        chosen = choose(choice_key, self.weights, (count,))
        mixed: Prompts = jax.tree.map(
            lambda *parts: jnp.stack(parts)[chosen, jnp.arange(count)], *drawn
        )
        return mixed

    def posterior(self, xs: Inputs, ys: Labels) -> Predictive | np.ndarray | None:
        """Weight each prior's posterior by how well it has predicted the earlier labels.

        Args:
            xs: The prompts' inputs.
            ys: Their labels.

        Returns:
            Each label's exact distribution, or None if it isn't known.
        """
        inputs, labels = validation.examples(xs, ys)
        if not self._inputs_agree:
            return None
        parts = [posterior_of(prior, inputs, labels) for prior in self.priors]
        if any(part is None for part in parts):
            return None
        weights = np.asarray(self.weights, np.float64)
        if validation.is_discrete(labels):
            return conditioning.mix_classes(weights, np.stack(parts, -1, dtype=np.float64), labels)
        if any(part.log_density is None for part in parts):
            return None
        fields = (
            np.stack([np.broadcast_to(value, labels.shape) for value in values], -1, dtype=float)
            for values in zip(*parts, strict=True)
        )
        return conditioning.mix_numbers(weights, Predictive(*fields))


def posterior_of(prior: Any, xs: np.ndarray, ys: np.ndarray) -> Any:
    """The prior's posterior for these prompts, or None if it has none."""
    return prior.posterior(xs, ys) if hasattr(prior, "posterior") else None


def probabilities(name: str, weights: ArrayLike) -> Float[Array, " options"]:
    """Positive weights, scaled to sum to one."""
    array = checks.positive_array(name, weights)
    if array.ndim != 1 or not array.size:
        raise InputError(f"{name} must be a list of numbers, but has shape {array.shape}")
    return array / array.sum()


def choose(
    key: PRNGKeyArray, weights: Float[Array, " options"], shape: tuple[int, ...] = ()
) -> Array:
    """Indices drawn by weight, the same ones whether or not 64-bit floats are switched on."""
    thresholds = jnp.broadcast_to(jnp.cumsum(weights)[:-1], (*shape, len(weights) - 1))
    return jnp.sum(gaussian.unit_uniform(key, shape)[..., None] >= thresholds, axis=-1)


def _kind(prior: Prior) -> str:
    xs, ys = validation.draw(prior, jax.random.key(0), 8, 4)
    inputs = "tokens" if validation.has_tokens(xs, ys) else f"inputs of dimension {xs.shape[-1]}"
    if not validation.is_discrete(ys):
        return f"{inputs} and numerical labels"
    return f"{inputs} and {getattr(prior, 'classes', None) or 'unnumbered'} classes"


def _telltale_inputs(prior: Any) -> np.ndarray:
    """Draws from a fixed key. Priors that agree on them have the same distribution of inputs."""
    key = jax.random.key(0)
    if isinstance(prior, Pool):
        return _telltale_inputs(prior.prior)
    if hasattr(prior, "sample_inputs"):
        return np.asarray(prior.sample_inputs(key, 8, 4))
    prompts = validation.draw(prior, key, 8, 4)
    # A sequence's later tokens are labels.
    return np.asarray(prompts.xs[:, 0] if validation.is_next_token(prompts) else prompts.xs)
