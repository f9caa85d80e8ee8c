"""Three ways to choose a trained transformer's temperature: by its scores, a grid, or gradients."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from iclab.core import checks, training
from iclab.core.precision import full_precision
from iclab.diversity.models import Regressor
from iclab.diversity.tasks import Prompts, check_examples
from iclab.llm.moments import ScoreMoments

TEMPERATURES = 2.0 ** (np.arange(-8, 9) / 4)
_BATCH, _LEARNING_RATE = 128, 0.05


def scores(
    model: Regressor, xs: Float[Array, "examples dim"], ys: Float[Array, " examples"]
) -> Float[Array, "layers heads tokens tokens"]:
    """One prompt's scores at τ = 1, before the causal mask and the softmax."""
    body = model.transformer
    streams = body.activations(model.tokens(xs, ys))
    found = []
    for layer, block in enumerate(body.blocks):
        source = block.attention_norm(streams[f"{layer - 1}.output" if layer else "embedding"])
        by_head = (len(source), body.architecture.heads, -1)
        queries, keys = block.query(source).reshape(by_head), (source @ block.key).reshape(by_head)
        found.append(jnp.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(keys.shape[-1]))
    return jnp.stack(found)


def score_moments(model: Regressor, prompts: Prompts) -> ScoreMoments:
    """Each head's moments, as in Part V, over the tokens that predict a label from examples."""
    moments = np.asarray(_moments(model, *check_examples(prompts.xs, prompts.ys)), np.float64)
    return ScoreMoments(*checks.model_output(model, moments))


@full_precision
@eqx.filter_jit
def _moments(model: Regressor, xs: Array, ys: Array) -> Float[Array, "4 layers heads"]:
    def of_prompt(prompt: tuple[Array, Array]) -> Array:
        table = scores(model, *prompt)
        earlier = jnp.tri(table.shape[-1], k=-1, dtype=bool)[None, None, 2::2]
        rows, own = table[:, :, 2::2], jnp.diagonal(table, axis1=2, axis2=3)[..., 2::2]
        mean, variance = (f(rows, axis=-1, where=earlier) for f in (jnp.mean, jnp.var))
        return jnp.stack([mean, variance + mean**2, own, variance]).mean(axis=-1)

    return jax.lax.map(of_prompt, (xs, ys), batch_size=250).mean(axis=0)


def ratio_temperatures(model: Regressor, prompts: Prompts, home: Prompts) -> dict[str, float]:
    """Each form of the moment ratio on `prompts`, over its value on prompts of the training law.

    Dividing removes the factor v₂₂ of Part I's formula, which a deep model doesn't have. The
    moments are pooled over the heads. Any form can be negative.
    """
    shifted, usual = (score_moments(model, part).pooled().ratios() for part in (prompts, home))
    return {form: float(shifted[form] / usual[form]) for form in shifted}


def best_temperature(model: Regressor, prompts: Prompts) -> float:
    """The one of `TEMPERATURES` with the least squared error on the labels, noisy as they are."""
    errors = [
        np.mean((model.predict(prompts.xs, prompts.ys, tau) - prompts.ys)[:, 1:] ** 2)
        for tau in TEMPERATURES
    ]
    return float(TEMPERATURES[np.argmin(errors)])


def fit_heads(
    key: PRNGKeyArray, model: Regressor, prompts: Prompts, start: float = 1.0, steps: int = 200
) -> Float[np.ndarray, "layers heads"]:
    """A temperature for each head, by Adam on the same error, from the common value `start`."""
    size = model.transformer.architecture
    checks.positive_array("start", start)
    log_tau = jnp.full((size.layers, size.heads), np.log(start), float)
    loss = eqx.Partial(_loss, model, *check_examples(prompts.xs, prompts.ys))
    fitted = training.train(training.Job(log_tau, loss, _adam(steps), key, steps), progress=False)
    return np.exp(np.asarray(fitted.model, np.float64))


def _loss(model: Regressor, xs: Array, ys: Array, log_tau: Array, key: PRNGKeyArray) -> Array:
    rows = jax.random.randint(key, (_BATCH,), 0, len(xs), "int32")
    predicted = jax.vmap(model, (0, 0, None))(xs[rows], ys[rows], jnp.exp(log_tau))
    return jnp.mean((predicted - ys[rows])[:, 1:] ** 2)


# One optimizer object for all fits, so that they share a compilation.
@functools.cache
def _adam(steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))
