"""Hooks that ablate or patch activations, in any model with the sites of `iclab.core.hooks`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from iclab.core import checks, hooks
from iclab.core.errors import InputError
from iclab.core.hooks import Hook

Sites = str | Sequence[str] | Mapping[str, Sequence[int] | None]
Tokens = int | slice | Sequence[int] | None


def ablate(
    *, heads: Sequence[tuple[int, int]] = (), sites: Sites = (), tokens: Tokens = None
) -> Hook:
    """Make a hook that sets activations to zero. To hold them at their means, `patch` those in.

    Args:
        heads: Pairs (layer, head), whose outputs are zeroed.
        sites: Whole sites, such as ``["0.heads"]``, or sites with some of their heads, such as
            ``{"0.pattern": [1, 2]}``.
        tokens: The positions at which to act, as an index, a list or a slice. The default is all.

    Returns:
        What to pass to a model as `hook`.

    Examples:
        >>> ablate(heads=[(0, 1)])("0.heads", jnp.ones((1, 2, 1))).tolist()
        [[[1.0], [0.0]]]
    """
    chosen = _chosen(heads, sites)
    return _Intervention(chosen, dict.fromkeys(chosen, 0.0), tokens)


def patch(
    donor: Mapping[str, ArrayLike],
    *,
    heads: Sequence[tuple[int, int]] = (),
    sites: Sites = (),
    tokens: Tokens = None,
) -> Hook:
    """Make a hook that puts another run's activations in place of the model's own.

    Args:
        donor: Activations by site, as from `record`. One that lacks leading axes, such as a mean
            over prompts or over tokens too, is repeated along them.
        heads: Pairs (layer, head), whose outputs are replaced.
        sites: Whole sites, such as ``["1.output"]``, or sites with some of their heads, such as
            ``{"0.pattern": [1, 2]}``.
        tokens: The positions at which to act, as an index, a list or a slice. The default is all.
            They are looked up in each run, so −1 moves the last token between prompts of any
            lengths.

    Returns:
        What to pass to a model as `hook`.
    """
    chosen = _chosen(heads, sites)
    hooks.check_sites(chosen, donor)
    values = {site: checks.finite_array(f"the donor's {site}", donor[site]) for site in chosen}
    return _Intervention(chosen, values, tokens)


@dataclasses.dataclass(frozen=True, eq=False)
class _Intervention:
    # A model checks `sites` against its own. None stands for all of a site's heads.
    sites: dict[str, list[int] | None]
    values: Mapping[str, ArrayLike]
    tokens: Tokens

    def __call__(self, site: str, value: Array) -> Array:
        if site not in self.sites:
            return value
        axes = 3 if hooks.has_heads(site) else 2
        rows, new = self._rows(value.shape[-axes]), jnp.asarray(self.values[site], value.dtype)
        index = (..., rows, *[slice(None)] * (axes - 1))
        if new.ndim >= axes:
            new = jnp.take(new, self._rows(new.shape[-axes]), axis=-axes)
        old = value[index]
        if new.shape != old.shape[old.ndim - new.ndim :]:
            raise InputError(
                f"at {site!r} the donor has shape {new.shape} where {old.shape} is to be replaced"
            )
        new = jnp.broadcast_to(new, old.shape)
        if (heads := self.sites[site]) is not None:
            if not all(0 <= head < value.shape[-2] for head in heads):
                raise InputError(f"site {site!r} has no heads {heads}: it has {value.shape[-2]}")
            is_chosen = jnp.asarray(np.isin(np.arange(value.shape[-2]), heads))
            new = jnp.where(jnp.broadcast_to(is_chosen[:, None], old.shape), new, old)
        return value.at[index].set(new)

    def _rows(self, length: int) -> np.ndarray:
        tokens: Any = slice(None) if self.tokens is None else self.tokens
        tokens = tokens if isinstance(tokens, slice) else np.atleast_1d(tokens)
        checks.index("tokens", tokens, (length,))
        if not (rows := np.arange(length)[tokens]).size:
            raise InputError(f"tokens = {self.tokens} picks none of the {length} positions")
        return np.asarray(rows)


def _chosen(heads: Sequence[tuple[int, int]], sites: Sites) -> dict[str, list[int] | None]:
    if not isinstance(sites, Mapping):
        sites = dict.fromkeys([sites] if isinstance(sites, str) else sites)
    chosen = {site: None if some is None else [*map(int, some)] for site, some in sites.items()}
    for site, some in chosen.items():
        if some is not None and not hooks.has_heads(site):
            raise InputError(f"site {site!r} has no heads {some}")
    for pair in heads:
        if np.shape(pair) != (2,):
            raise InputError(f"heads must be a list of pairs (layer, head), but holds {pair!r}")
        layer, head = (checks.count("a layer or a head", number, least=0) for number in pair)
        if (some := chosen.setdefault(f"{layer}.heads", [])) is not None:
            some.append(head)
    if not chosen:
        raise InputError("give at least one head or site")
    return chosen
