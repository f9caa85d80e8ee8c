"""The methods by name, from the cheapest to the dearest, and what each needs."""

from collections.abc import Callable, Iterable, Sequence

from iclab.core.errors import InputError
from iclab.llm.comparing import demonstrations, probes, trusted
from iclab.llm.comparing.trials import Found, Setting, Trial

STACK, STACK_WITHOUT_MODEL = "stack", "stack-without-lm"
_PROBES: dict[str, Callable[[Setting], Found]] = {
    "majority": probes.majority,
    "tfidf": probes.tfidf,
    "encoder": probes.encoder,
    "hidden-states": probes.hidden_states,
}
_PROMPTING = ("random", "trusted", "channel", "nearest", "filtered", "temperatures")
NAMES = (*_PROBES, *_PROMPTING, STACK)
NEED_MODEL = ("hidden-states", *_PROMPTING)


def chosen(asked: Iterable[str] | None, labels: bool) -> list[str]:
    """The methods to run, in order. By default they are all that apply but the temperatures."""
    applicable = NAMES if labels else demonstrations.METHODS
    if asked is None:
        return [name for name in applicable if name != "temperatures"]
    asked = asked.split(",") if isinstance(asked, str) else asked
    # A calibrated method comes with the one that it calibrates.
    names = {name.strip().lower().removesuffix("-calibrated") for name in asked}
    if not names or not names <= set(NAMES):
        unknown = ", ".join(map(repr, sorted(names - set(NAMES)))) or "none"
        raise InputError(f"--methods takes some of {', '.join(NAMES)}, but got {unknown}")
    if for_labels := sorted(names - set(applicable)):
        raise InputError(
            f"only labels suit {', '.join(for_labels)}, and these answers count as free. Give "
            f"--answers labels, or choose among {', '.join(applicable)}."
        )
    if STACK in names and len(names - {STACK, "majority"}) < 2:
        raise InputError(
            "the stack combines other methods, so name two or more with it, "
            "as in --methods tfidf,encoder,stack"
        )
    return [name for name in NAMES if name in names]


def by_cost(names: Iterable[str], classes: int, shots: int) -> list[str]:
    """`names`, with the channel last if it reads more texts for a row than retrieval does."""
    return sorted(names, key=lambda name: name == "channel" and classes > shots + 1)


def run_on_labels(name: str, setting: Setting, earlier: Sequence[Trial]) -> Found:
    """Cross-validate any method but the stack, after the `earlier` members of the stack."""
    if name in _PROBES:
        return _PROBES[name](setting)
    if name in trusted.METHODS:
        return trusted.for_labels(name, setting, earlier)
    return demonstrations.for_labels(name, setting)
