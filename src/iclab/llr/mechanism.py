"""Looking inside a classifier: the logit lens, OV scores, patching, ablation and probes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from iclab.core.errors import InputError
from iclab.llr.models import Classifier, in_batches
from iclab.llr.tasks import Episodes

Masks = dict[str, Bool[np.ndarray, "patches ..."]]


class Patch(NamedTuple):
    """The activations to replace: a site of `Transformer`, at the "query" or at the "examples".

    At a site such as "0.heads", `heads` picks some of them. The default is all.
    """

    site: str
    rows: str = "query"
    heads: Sequence[int] | None = None


def stream_sites(model: Classifier) -> list[str]:
    """The names of the residual stream's states, from first to last."""
    layers = range(model.transformer.architecture.layers)
    return ["embedding", *(f"{i}.{stage}" for i in layers for stage in ("attended", "output"))]


def query_streams(model: Classifier, episodes: Episodes) -> Float[np.ndarray, "sites count width"]:
    """The query's residual stream at each of `stream_sites`."""
    return in_batches(functools.partial(_query_streams, model), episodes).swapaxes(0, 1)


@eqx.filter_jit
def _query_streams(model: Classifier, episodes: Episodes) -> Float[Array, "count sites width"]:
    seen = _activations(model, episodes)
    return jnp.stack([seen[site][:, -1] for site in stream_sites(model)], axis=1)


def _activations(model: Classifier, episodes: Episodes) -> dict[str, Array]:
    tokens = jax.vmap(model.tokens)(episodes.xs, episodes.ys, episodes.query)
    return jax.vmap(lambda rows: model.transformer.activations(rows, last_only=True))(tokens)


def logit_lens(model: Classifier, streams: ArrayLike) -> Float[np.ndarray, "sites count"]:
    """The logit that the readout would give for each of `query_streams`."""
    return np.asarray(model.transformer.read(jnp.asarray(streams))[..., 0])


def ov_scores(model: Classifier) -> Float[np.ndarray, "layers heads"]:
    """The cosine between the readout and the label's embedding after each head's W_V and W_O."""
    transformer = jax.device_get(model.transformer)
    size, label = transformer.architecture, np.asarray(model.label_embedding)
    values = [(label @ block.value.weight).reshape(size.heads, -1) for block in transformer.blocks]
    outputs = [
        block.output.weight.reshape(size.heads, -1, size.width) for block in transformer.blocks
    ]
    written, readout = np.einsum("lhd,lhdw->lhw", values, outputs), transformer.readout.weight[:, 0]
    return written @ readout / np.linalg.norm(written, axis=-1) / np.linalg.norm(readout)


def patched_logits(
    model: Classifier, episodes: Episodes, donors: Episodes, patches: Sequence[Patch]
) -> Float[np.ndarray, "patches count"]:
    """The logits when each patch in turn takes its activations from the run on `donors`."""
    if donors.xs.shape != episodes.xs.shape:
        raise InputError(f"donors of shape {donors.xs.shape} don't match {episodes.xs.shape}")
    run = functools.partial(_patched, model, _masks(model, episodes, patches))
    return in_batches(run, episodes, donors).T


@eqx.filter_jit
def _patched(model: Classifier, masks: Masks, episodes: Episodes, donors: Episodes) -> Array:
    return _intervened(model, masks, episodes, _activations(model, donors))


def ablated_logits(
    model: Classifier, episodes: Episodes, patches: Sequence[Patch]
) -> Float[np.ndarray, "patches count"]:
    """The logits when each patch in turn is held at its mean over these episodes."""
    masks = _masks(model, episodes, patches)
    sums = in_batches(functools.partial(_summed_activations, model, tuple(masks)), episodes)
    means = {site: value.sum(0, keepdims=True) / len(episodes.xs) for site, value in sums.items()}
    return in_batches(functools.partial(_intervened, model, masks, donated=means), episodes).T


@eqx.filter_jit
def _summed_activations(
    model: Classifier, sites: tuple[str, ...], episodes: Episodes
) -> dict[str, Array]:
    seen = _activations(model, episodes)
    return {site: seen[site].sum(0, keepdims=True) for site in sites}


@eqx.filter_jit
def _intervened(
    model: Classifier, masks: Masks, episodes: Episodes, donated: dict[str, Array]
) -> Float[Array, "count patches"]:
    count = len(episodes.xs)
    donated = {s: jnp.broadcast_to(donated[s], (count, *donated[s].shape[1:])) for s in masks}

    def logit(mask: dict[str, Array], episode: Episodes, donor: dict[str, Array]) -> Array:
        def hook(site: str, value: Array) -> Array:
            return jnp.where(mask[site], donor[site], value) if site in mask else value

        return model(episode.xs, episode.ys, episode.query, hook=hook)

    return jax.lax.map(lambda mask: jax.vmap(logit, (None, 0, 0))(mask, episodes, donated), masks).T


def _masks(model: Classifier, episodes: Episodes, patches: Sequence[Patch]) -> Masks:
    """Every patch as arrays of one shape, so that they all share one compilation."""
    if not patches:
        raise InputError("give at least one patch")
    shapes = eqx.filter_eval_shape(_activations, model, jax.device_get(episodes).at(slice(1)))
    masks: Masks = {}
    for index, (site, rows, heads) in enumerate(patches):
        if site not in shapes:
            raise InputError(f"unknown site {site!r}; there are {', '.join(shapes)}")
        if rows not in ("query", "examples"):
            raise InputError(f"rows must be 'query' or 'examples', but got {rows!r}")
        if rows == "examples" and shapes[site].shape[1] == 1:
            raise InputError(f"at {site!r} only the query's row is computed: no other is read")
        *by_head, _ = shapes[site].shape[2:]
        if heads is not None and not (by_head and set(heads) <= set(range(by_head[0]))):
            raise InputError(f"site {site!r} has no heads {list(heads)}")
        shape = (len(patches), *shapes[site].shape[1:-1], 1)
        mask = masks.setdefault(site, np.zeros(shape, bool))[index]
        chosen = slice(None) if heads is None else list(heads)
        mask[slice(-1, None) if rows == "query" else slice(-1), chosen] = True
    return masks


def share_of_effect(
    patched: ArrayLike, clean: ArrayLike, donor: ArrayLike
) -> Float[np.ndarray, "..."]:
    """How far a patch moves the logits toward the donors': the least-squares slope, 0 to 1."""
    moved, whole = (np.asarray(run, np.float64) - np.asarray(clean) for run in (patched, donor))
    return moved @ whole / (whole @ whole)


def probe(streams: ArrayLike, target: ArrayLike) -> Float[np.ndarray, " sites"]:
    """The R² of a linear probe for `target` at each site of `query_streams`.

    Least squares is fitted on the first half of the episodes, and scored on the second.
    """
    states, goal = np.asarray(streams, np.float64), np.asarray(target, np.float64)
    if states.ndim != 3 or goal.shape[:1] != states.shape[1:2] or len(goal) < 4 * states.shape[2]:
        raise InputError(
            "a probe needs streams (sites, count, width), a target for each episode, and a count "
            f"of 4 widths or more, but got the shapes {states.shape} and {goal.shape}"
        )
    goal, half = goal.reshape(len(goal), -1), len(goal) // 2
    states, goal = states - states[:, :half].mean(1, keepdims=True), goal - goal[:half].mean(0)
    # Directions at the level of float32 rounding carry no signal, and would only be overfitted.
    fits = [np.linalg.lstsq(state[:half], goal[:half], rcond=1e-5)[0] for state in states]
    errors = ((states[:, half:] @ np.stack(fits) - goal[half:]) ** 2).sum((1, 2))
    return 1 - errors / (goal[half:] ** 2).sum()
