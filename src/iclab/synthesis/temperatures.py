"""Three ways to choose a trained transformer's temperature: by its scores, a grid, or gradients."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from iclab import lab
from iclab.core import checks, optimizers, training
from iclab.core.precision import full_precision
from iclab.diversity.models import Regressor
from iclab.diversity.tasks import Prompts, check_examples
from iclab.llm.moments import ScoreMoments

TEMPERATURES = 2.0 ** (np.arange(-8, 9) / 4)
_BATCH, _LEARNING_RATE = 128, 0.05
AnyPrompts = lab.Prompts | Prompts


def scores(
    model: Regressor, xs: Float[Array, "examples dim"], ys: Float[Array, " examples"]
) -> Float[Array, "layers heads tokens tokens"]:
    """Find one prompt's attention scores at τ = 1, before the causal mask and the softmax.

    Args:
        model: The model.
        xs: The prompt's inputs.
        ys: Their labels.

    Returns:
        For each layer and head, a row for each query and a column for each key.
    """
    body = model.transformer
    streams = body.activations(model.tokens(xs, ys))
    found = []
    for layer, block in enumerate(body.blocks):
        stream = streams[f"{layer - 1}.output" if layer else "embedding"]
        found.append(block.scores(block.source(stream, body.architecture), body.scales()[layer]))
    return jnp.stack(found).swapaxes(1, 2)


def score_moments(model: Regressor, prompts: AnyPrompts) -> ScoreMoments:
    """Measure the moments of each head's scores, as in Part V.

    Args:
        model: The model.
        prompts: The prompts to average over.

    Returns:
        The moments, over the tokens that predict a label from examples.
    """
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


def ratio_temperatures(model: Regressor, prompts: AnyPrompts, home: AnyPrompts) -> dict[str, float]:
    """Find the moment ratio under a shift, over its value on the training distribution.

    Dividing removes the factor v₂₂ of Part I's formula, which a deep model doesn't have. The
    moments are pooled over the heads.

    Args:
        model: The model.
        prompts: Prompts of the test distribution.
        home: Prompts of the training distribution.

    Returns:
        A temperature for each form of the ratio. Any of them can be negative.
    """
    shifted, usual = (score_moments(model, part).pooled().ratios() for part in (prompts, home))
    return {form: float(shifted[form] / usual[form]) for form in shifted}


def best_temperature(model: Regressor, prompts: AnyPrompts) -> float:
    """Search for the one temperature with the least squared error.

    Args:
        model: The model.
        prompts: Validation prompts. The error is on their labels, noisy as they are, from one
            example on.

    Returns:
        The best of `TEMPERATURES`.
    """
    errors = [
        np.mean((model.predict(prompts.xs, prompts.ys, tau) - prompts.ys)[:, 1:] ** 2)
        for tau in TEMPERATURES
    ]
    return float(TEMPERATURES[np.argmin(errors)])


def fit_heads(
    key: PRNGKeyArray, model: Regressor, prompts: AnyPrompts, start: float = 1.0, steps: int = 200
) -> Float[np.ndarray, "layers heads"]:
    """Fit a temperature for each head, by Adam on the error that `best_temperature` minimises.

    Args:
        key: Draws each step's batch from the prompts.
        model: The model, whose weights stay as they are.
        prompts: Validation prompts.
        start: The temperature that every head starts from.
        steps: The number of steps.

    Returns:
        The temperatures.
    """
    size = model.transformer.architecture
    checks.positive_array("start", start)
    log_tau = jnp.full((size.layers, size.heads), np.log(start), float)
    loss = eqx.Partial(_loss, model, *check_examples(prompts.xs, prompts.ys))
    adam = optimizers.cosine_adam(steps, _LEARNING_RATE)
    fitted = training.train(training.Job(log_tau, loss, adam, key, steps), progress=False)
    return np.exp(np.asarray(fitted.model, np.float64))


def _loss(model: Regressor, xs: Array, ys: Array, log_tau: Array, key: PRNGKeyArray) -> Array:
    rows = jax.random.randint(key, (_BATCH,), 0, len(xs), "int32")
    predicted = jax.vmap(model, (0, 0, None))(xs[rows], ys[rows], jnp.exp(log_tau))
    return jnp.mean((predicted - ys[rows])[:, 1:] ** 2)
