"""Output heads: what stands between a model's logits and its softmax.

A head needs only the logits, the hidden states that made them and each token's position, so it
fits on any model. Its arrays are trained, and its Python numbers stay as they are set.
"""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from iclab.core import checks, layers
from iclab.core.errors import InputError

Hidden = Float[Array, "tokens width"]
Positions = Int[Array, " tokens"]
Logits = Float[Array, "*softmaxes tokens vocabulary"]
Temperatures = Float[Array, "tokens #vocabulary"]
Scalar = float | Float[Array, ""]

# A schedule is linear between these positions, and constant after the last.
KNOTS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


class Head(eqx.Module):
    """The map from logits z to z/τ, elementwise. A subclass defines `temperature`."""

    @abc.abstractmethod
    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        """Compute the temperature τ at each token.

        Args:
            hidden: The hidden states that made the logits.
            positions: Each token's position, counted from zero.

        Returns:
            One column if all words share a temperature, and otherwise a column for each word.
        """

    def __call__(self, logits: Logits, hidden: Hidden, positions: Positions) -> Logits:
        """Apply the head to a model's logits.

        Args:
            logits: The logits at each token. A mixture of softmaxes has a leading axis.
            hidden: The hidden states that made the logits.
            positions: Each token's position, counted from zero.

        Returns:
            The logits to pass to the softmax.
        """
        return logits / jnp.broadcast_to(self.temperature(hidden, positions), logits.shape)


class LowRank(eqx.Module):
    """The map h ↦ hᵀW₁W₂, from a hidden state to a number for each word.

    Args:
        down: The matrix W₁.
        up: The matrix W₂.
    """

    down: Float[Array, "width rank"]
    up: Float[Array, "rank vocabulary"]

    @classmethod
    def zero(cls, key: PRNGKeyArray, width: int, rank: int, vocabulary: int) -> "LowRank":
        """Make a map that starts at zero and can be trained.

        Args:
            key: The random key for W₁.
            width: The size of a hidden state.
            rank: The inner size of the product W₁W₂.
            vocabulary: The number of words.

        Returns:
            A map whose W₂ is zero. W₁ is random, or neither would ever get a gradient.
        """
        return cls(layers.uniform(key, (width, rank), width**-0.5), jnp.zeros((rank, vocabulary)))

    def __call__(self, hidden: Hidden) -> Float[Array, "tokens vocabulary"]:
        """Apply the map.

        Args:
            hidden: A hidden state for each token.

        Returns:
            A number for each token and word.
        """
        return (hidden @ self.down) @ self.up


class Constant(Head):
    """One temperature for every context and word.

    Args:
        log_tau: The logarithm of τ. An array is trained, and a Python number stays fixed.
    """

    log_tau: Scalar = 0.0

    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        return jnp.full((len(hidden), 1), jnp.exp(self.log_tau))


class Schedule(Head):
    """A temperature that depends on the position alone.

    Args:
        log_tau: The logarithm of τ at the positions `KNOTS`, which are 0, 1, 2, 4, …, 512. It is
            linear between them, and constant after the last.
    """

    log_tau: Float[Array, " knots"]

    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        return jnp.exp(jnp.interp(positions, jnp.array(KNOTS), self.log_tau))[:, None]


class PerContext(Head):
    """One temperature for each context: log τ = hᵀw/√width + b.

    Args:
        weight: The vector w.
        log_tau: The offset b.
    """

    weight: Float[Array, " width"]
    log_tau: Scalar

    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        return jnp.exp(hidden @ self.weight / math.sqrt(len(self.weight)) + self.log_tau)[:, None]


class PerWord(Head):
    """One temperature for each word, whatever the context.

    Args:
        log_tau: The logarithm of each word's τ.
    """

    log_tau: Float[Array, " vocabulary"]

    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        return jnp.broadcast_to(jnp.exp(self.log_tau), (len(hidden), len(self.log_tau)))


class Contextual(Head):
    """τ = (softmax(hᵀW₁W₂) + α)/β: the book's reading of Wang et al., arXiv 2012.13575.

    Args:
        scores: The map h ↦ hᵀW₁W₂.
        log_alpha: The logarithm of α.
        log_beta: The logarithm of β.
    """

    scores: LowRank
    log_alpha: Scalar
    log_beta: Scalar

    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        shares = jax.nn.softmax(self.scores(hidden))
        return (shares + jnp.exp(self.log_alpha)) * jnp.exp(-self.log_beta)


class LogLinear(Head):
    """log τ = hᵀW₁W₂/rank + b: by word and context, with no softmax for the words to share.

    Args:
        scores: The map h ↦ hᵀW₁W₂.
        log_tau: The offset b.
    """

    scores: LowRank
    log_tau: Scalar

    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        return jnp.exp(self.scores(hidden / len(self.scores.up)) + self.log_tau)


class Additive(Head):
    """z + hᵀW₁W₂: a control that adds `Contextual`'s scores to the logits, with no temperature.

    Args:
        scores: The map h ↦ hᵀW₁W₂.
    """

    scores: LowRank

    def temperature(self, hidden: Hidden, positions: Positions) -> Temperatures:
        return jnp.ones((len(hidden), 1))

    def __call__(self, logits: Logits, hidden: Hidden, positions: Positions) -> Logits:
        return logits + jnp.broadcast_to(self.scores(hidden), logits.shape)


KINDS = ("constant", "schedule", "per context", "per word", "contextual", "log-linear", "additive")


def head(
    key: PRNGKeyArray,
    kind: str,
    width: int,
    vocabulary: int,
    rank: int = 16,
    tau: float = 1.0,
    learn_level: bool = True,
) -> Head:
    """Make an untrained head, which starts with the same temperature everywhere.

    Args:
        key: The random key for the heads that have a low-rank map.
        kind: One of `KINDS`, which are "constant", "schedule", "per context", "per word",
            "contextual", "log-linear" and "additive".
        width: The size of the model's hidden state.
        vocabulary: The number of words, V.
        rank: The rank of the contextual, log-linear and additive heads' maps.
        tau: The starting temperature. At 1 the head leaves the model as it is, and the additive
            head takes no other. The contextual head has α = 1 and β = (1 + 1/V)/tau.
        learn_level: Whether to train the constant's τ, the offset b, and α and β.

    Returns:
        The head, an Equinox module whose arrays are its trained parameters.

    Examples:
        >>> start = head(jax.random.key(0), "contextual", width=4, vocabulary=10, tau=2.0)
        >>> print(f"{start.temperature(jnp.ones((1, 4)), jnp.zeros(1, int)).max():.4f}")
        2.0000
    """
    if kind not in KINDS:
        raise InputError(f"unknown head {kind!r}; choose one of {', '.join(KINDS)}")
    width, vocabulary = checks.count("width", width, 1), checks.count("vocabulary", vocabulary, 1)
    log_tau = math.log(float(checks.positive_array("tau", tau)))
    scores = LowRank.zero(key, width, checks.count("rank", rank, 1), vocabulary)
    if kind == "additive" and log_tau:
        raise InputError(f"the additive head has no temperature, so tau must be 1, not {tau}")

    def level(value: float) -> Scalar:
        return jnp.float32(value) if learn_level else value

    return {
        "constant": Constant(level(log_tau)),
        "schedule": Schedule(jnp.full(len(KNOTS), log_tau, jnp.float32)),
        "per context": PerContext(jnp.zeros(width), level(log_tau)),
        "per word": PerWord(jnp.full(vocabulary, log_tau, jnp.float32)),
        "contextual": Contextual(scores, level(0.0), level(math.log1p(1 / vocabulary) - log_tau)),
        "log-linear": LogLinear(scores, level(log_tau)),
        "additive": Additive(scores),
    }[kind]
