"""Looking inside a classifier: the logit lens, OV scores, patching, ablation and probes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from iclab.core import checks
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


def record(model: Classifier, episodes: Episodes, sites: Sequence[str]) -> dict[str, np.ndarray]:
    """The activations at these sites, episodes first. The last layer has only the query's row."""
    _site_shapes(model, episodes, sites)
    seen = in_batches(lambda batch: _pick(_activations(model, batch), sites), episodes)
    return checks.model_output(model, seen)


def query_streams(model: Classifier, episodes: Episodes) -> Float[np.ndarray, "sites count width"]:
    """The query's residual stream at each of `stream_sites`."""

    def last_rows(batch: Episodes) -> np.ndarray:
        seen = _activations(model, batch)
        return np.stack([np.asarray(seen[site])[:, -1] for site in stream_sites(model)], axis=1)

    return checks.model_output(model, in_batches(last_rows, episodes).swapaxes(0, 1))


def _pick(seen: dict[str, Array], sites: Iterable[str]) -> dict[str, Array]:
    return {site: seen[site] for site in sites}


@eqx.filter_jit
def _activations(model: Classifier, episodes: Episodes) -> dict[str, Array]:
    tokens = jax.vmap(model.tokens)(episodes.xs, episodes.ys, episodes.query)
    return jax.vmap(lambda rows: model.transformer.activations(rows, last_only=True))(tokens)


def logit_lens(model: Classifier, streams: ArrayLike) -> Float[np.ndarray, "*rows"]:
    """The logit that the readout would give for each state of the residual stream."""
    logits = model.transformer.read(checks.finite_array("streams", streams))[..., 0]
    return checks.model_output(model, np.asarray(logits))


def ov_scores(model: Classifier) -> Float[np.ndarray, "layers heads"]:
    """The cosine between the readout and the label's embedding after each head's W_V and W_O."""
    transformer = jax.device_get(model.transformer)
    size, label = transformer.architecture, np.asarray(model.label_embedding)
    values = [(label @ block.value.weight).reshape(size.heads, -1) for block in transformer.blocks]
    outputs = [
        block.output.weight.reshape(size.heads, -1, size.width) for block in transformer.blocks
    ]
    written, readout = np.einsum("lhd,lhdw->lhw", values, outputs), transformer.readout.weight[:, 0]
    checks.model_output(model, (written, readout))
    return written @ readout / np.linalg.norm(written, axis=-1) / np.linalg.norm(readout)


def patched_logits(
    model: Classifier, episodes: Episodes, donors: Episodes, patches: Sequence[Patch]
) -> Float[np.ndarray, "patches count"]:
    """The logits when each patch in turn takes its activations from the run on `donors`."""
    if donors.xs.shape != episodes.xs.shape:
        raise InputError(f"donors of shape {donors.xs.shape} don't match {episodes.xs.shape}")
    masks = _masks(model, episodes, patches)

    def run(batch: Episodes, donor_batch: Episodes) -> Array:
        return _intervened(model, masks, batch, _pick(_activations(model, donor_batch), masks))

    return checks.model_output(model, in_batches(run, episodes, donors).T)


def ablated_logits(
    model: Classifier, episodes: Episodes, patches: Sequence[Patch]
) -> Float[np.ndarray, "patches count"]:
    """The logits when each patch in turn is held at its mean over these episodes."""
    masks = _masks(model, episodes, patches)

    def summed(batch: Episodes) -> dict[str, np.ndarray]:
        seen = _activations(model, batch)
        return {site: np.asarray(seen[site]).sum(0, keepdims=True) for site in masks}

    means = {
        site: sums.sum(0) / len(episodes.xs) for site, sums in in_batches(summed, episodes).items()
    }

    def run(batch: Episodes) -> Array:
        held = {site: np.repeat(mean[None], len(batch.xs), 0) for site, mean in means.items()}
        return _intervened(model, masks, batch, held)

    return checks.model_output(model, in_batches(run, episodes).T)


@eqx.filter_jit
def _intervened(
    model: Classifier, masks: Masks, episodes: Episodes, donated: Mapping[str, ArrayLike]
) -> Float[Array, "count patches"]:
    def logit(mask: dict[str, Array], episode: Episodes, donor: Mapping[str, ArrayLike]) -> Array:
        def hook(site: str, value: Array) -> Array:
            return jnp.where(mask[site], donor[site], value) if site in mask else value

        return model(episode.xs, episode.ys, episode.query, hook=hook)

    return jax.lax.map(lambda mask: jax.vmap(logit, (None, 0, 0))(mask, episodes, donated), masks).T


def _site_shapes(model: Classifier, episodes: Episodes, sites: Iterable[str]) -> dict[str, Array]:
    shapes = eqx.filter_eval_shape(_activations, model, jax.device_get(episodes).at(slice(1)))
    for site in sites:
        if site not in shapes:
            raise InputError(f"unknown site {site!r}; there are {', '.join(shapes)}")
    return shapes


def _masks(model: Classifier, episodes: Episodes, patches: Sequence[Patch]) -> Masks:
    """Every patch as arrays of one shape, so that they all share one compilation."""
    if not patches:
        raise InputError("give at least one patch")
    shapes = _site_shapes(model, episodes, [patch.site for patch in patches])
    masks: Masks = {}
    for index, (site, rows, heads) in enumerate(patches):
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
    checks.finite_result((moved, whole), "the logits must be finite, but hold NaN or infinity")
    if not whole.any():
        raise InputError("the donors' logits equal the clean ones, so there is no effect to share")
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
    checks.finite_result((states, goal), "a probe's streams and target must be finite")
    if not np.ptp(goal, axis=0).any():
        raise InputError("the target is the same for every episode, so it has no R²")
    goal, half = goal.reshape(len(goal), -1), len(goal) // 2
    # Magnify the very small coordinates, which the cutoff below would take for rounding error.
    sizes = np.abs(states).max(axis=1, keepdims=True)
    states = states * np.maximum(1, 0.01 * sizes.max(2, keepdims=True) / np.where(sizes, sizes, 1))
    states, goal = states - states[:, :half].mean(1, keepdims=True), goal - goal[:half].mean(0)
    # Directions at the level of float32 rounding carry no signal, and would only be overfitted.
    fits = [np.linalg.lstsq(state[:half], goal[:half], rcond=1e-5)[0] for state in states]
    errors = ((states[:, half:] @ np.stack(fits) - goal[half:]) ** 2).sum((1, 2))
    return 1 - errors / (goal[half:] ** 2).sum()
