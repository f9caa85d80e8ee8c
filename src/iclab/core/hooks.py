"""The sites at which a transformer can be read or changed, small and pretrained ones alike.

==============  ===============================  ==============================================
Site            Last axes                        Holds
==============  ===============================  ==============================================
``embedding``   (tokens, width)                  The residual stream before the first layer
``0.pattern``   (tokens, heads, keys)            Layer 0's attention weights
``0.heads``     (tokens, heads, head width)      Each head's output, before the output matrix
``0.attended``  (tokens, width)                  The residual stream after attention
``0.output``    (tokens, width)                  The residual stream after the whole layer
==============  ===============================  ==============================================

A hook is called as ``hook(site, value)``, and returns what the model uses in place of `value`.
"""

from collections.abc import Callable, Collection, Iterable

import jax.numpy as jnp
from jaxtyping import Array

from iclab.core.errors import InputError

Hook = Callable[[str, Array], Array]
_STAGES_BY_HEAD = ("pattern", "heads")
_STAGES = (*_STAGES_BY_HEAD, "attended", "output")


def unchanged(site: str, value: Array) -> Array:
    """The hook that reads nothing, so that attention may skip forming its pattern."""
    return value


def site_names(layers: int) -> list[str]:
    """The sites of a model with this many layers, in the order in which it visits them."""
    return ["embedding", *(f"{layer}.{stage}" for layer in range(layers) for stage in _STAGES)]


def has_heads(site: str) -> bool:
    """Whether the site has an axis of heads. The others hold the residual stream."""
    return site.endswith(_STAGES_BY_HEAD)


def check_sites(wanted: Iterable[str], known: Collection[str]) -> None:
    """Raise if one of the `wanted` sites is not among the `known` ones."""
    for site in wanted:
        if site not in known:
            raise InputError(f"unknown site {site!r}; there are {', '.join(known)}")


def checked(hook: Hook, layers: int) -> Hook:
    """The hook, made to raise if it returns another shape.

    A hook may list the `sites` that it acts on. One that the model lacks is then an error, where
    it would otherwise change nothing.
    """
    if hook is unchanged:
        return hook
    check_sites(getattr(hook, "sites", ()), site_names(layers))

    def visit(site: str, value: Array) -> Array:
        replaced = hook(site, value)
        if (shape := getattr(replaced, "shape", None)) != value.shape:
            raise InputError(
                f"at {site!r} the hook must return shape {value.shape}, but gave {shape}"
            )
        return jnp.asarray(replaced)

    return visit


def at_layer(hook: Hook, layer: int) -> Hook:
    """The hook as one layer calls it, with "heads" for "3.heads"."""
    if hook is unchanged:
        return hook
    return lambda stage, value: hook(f"{layer}.{stage}", value)
