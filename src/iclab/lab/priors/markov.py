"""Sequences of tokens from random Markov chains."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from iclab.core import checks, gaussian
from iclab.lab import validation
from iclab.lab.protocols import Inputs, Labels, Prompts


class MarkovChains(eqx.Module):
    """Each prompt is a walk on a chain of its own, from a uniform first token (Edelman et al.).

    Input k is token k, and its label is token k + 1.

    Args:
        states: The number of different tokens.
        concentration: Each row of the transition matrix is Dirichlet with this parameter. Below 1
            the rows are peaked, and so the sequences are easier to predict.

    Examples:
        After 0 → 1 → 0, the next token is 1 with probability (1 + 1) / (1 + 2):

        >>> log_probs = MarkovChains(states=2).posterior([[0, 1, 0]], [[1, 0, 0]])
        >>> np.exp(log_probs[0, 2]).round(3).tolist()
        [0.333, 0.667]
    """

    states: int = validation.size_field("states", least=2)
    concentration: float = eqx.field(default=1.0, static=True)

    def __check_init__(self) -> None:
        checks.positive_array("concentration", self.concentration)

    @property
    def classes(self) -> int:
        """The number of different labels, which is `states`."""
        return self.states

    def sample(self, key: PRNGKeyArray, *, count: int, points: int) -> Prompts:
        """Draw prompts, each with a chain of its own.

        Args:
            key: Decides every draw.
            count: The number of prompts.
            points: The number of transitions in each.

        Returns:
            The prompts.
        """
        count, points = validation.sizes(count, points)
        task_key, walk_key = jax.random.split(key)
        return self.sample_prompts(walk_key, self.sample_tasks(task_key, count), points)

    def sample_tasks(self, key: PRNGKeyArray, count: int) -> Float[Array, "count states states"]:
        """Draw chains.

        Args:
            key: Decides the draws.
            count: The number of chains.

        Returns:
            The log-probability of each transition, from a row to a column.
        """
        shape = (count, self.states, self.states)
        if self.concentration == 1:
            # The same distribution, without the seconds that JAX's gamma sampler takes to compile.
            exponentials = -jnp.log1p(-gaussian.unit_uniform(key, shape))
            logs = jnp.log(exponentials + jnp.finfo(jnp.float32).tiny)
        else:
            logs = jax.random.loggamma(key, self.concentration, shape, jnp.float32).astype(float)
        return jax.nn.log_softmax(logs)

    def sample_prompts(self, key: PRNGKeyArray, tasks: Array, points: int) -> Prompts:
        """Draw one walk on each of the given chains.

        Args:
            key: Decides the walks.
            tasks: The chains, as from `sample_tasks`.
            points: The number of transitions in a walk.

        Returns:
            The prompts.
        """
        first_key, step_key = jax.random.split(key)
        first = jax.random.randint(first_key, (len(tasks),), 0, self.states, jnp.int32)
        tokens = _walk(tasks, first, gaussian.unit_uniform(step_key, (points, len(tasks))))
        return Prompts(tokens[:, :-1], tokens[:, 1:])

    def values(
        self, tasks: Array, xs: Int[Array, "count points"]
    ) -> Float[Array, "count points states"]:
        """Predict with the chains known.

        Args:
            tasks: One chain for each prompt.
            xs: The prompts' tokens.

        Returns:
            The log-probabilities of each next token.
        """
        return jax.vmap(lambda chain, tokens: chain[tokens])(tasks, xs)

    def posterior(self, xs: Inputs, ys: Labels) -> Float[np.ndarray, "count points states"]:
        """Count the earlier transitions from the current token, and add `concentration` to each.

        Args:
            xs: The prompts' tokens.
            ys: The next tokens.

        Returns:
            The exact log-probabilities of each next token.
        """
        tokens, labels = validation.examples(xs, ys)
        validation.check_range("xs", tokens, self.states)
        validation.check_range("ys", labels, self.states)
        is_earlier = np.tri(labels.shape[-1], k=-1, dtype=bool)
        matches = (tokens[..., :, None] == tokens[..., None, :]) & is_earlier
        counts = matches @ np.eye(self.states)[labels] + self.concentration
        log_probs: np.ndarray = np.log(counts / counts.sum(axis=-1, keepdims=True))
        return log_probs


@jax.jit
def _walk(chains: Array, first: Array, uniforms: Array) -> Int[Array, "count points+1"]:
    thresholds = jnp.cumsum(jnp.exp(chains), axis=-1)[..., :-1]

    def step(current: Array, uniform: Array) -> tuple[Array, Array]:
        rows = thresholds[jnp.arange(len(chains)), current]
        following = jnp.sum(uniform[:, None] >= rows, axis=-1, dtype=jnp.int32)
        return following, following

    return jnp.concatenate([first[None], jax.lax.scan(step, first, uniforms)[1]]).T
