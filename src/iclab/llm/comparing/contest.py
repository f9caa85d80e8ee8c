"""Running the methods in turn, until all are done or the time is up."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from iclab.llm.comparing import demonstrations, methods, stack
from iclab.llm.comparing.trials import Found, Setting, Trial
from iclab.llm.comparing.voters import Voter
from iclab.llm.comparing.work import OutOfTimeError, Work

T = TypeVar("T")


class Entry(NamedTuple):
    """A method's answer to each row while it was held out. `refit` gives voters and weights."""

    name: str
    answers: list[str]
    seconds: float
    uses_model: bool
    refit: Callable[[], tuple[Sequence[Voter], np.ndarray]]


class Contest(NamedTuple):
    """The methods that finished, those that had no time, and what is known of wrong labels."""

    entries: list[Entry]
    unfinished: list[str]
    doubts: stack.Doubts | None = None


def of_labels(names: Sequence[str], setting: Setting) -> Contest:
    """Each method, and then the stacks of whichever finished."""
    rows, work = setting.rows, setting.work

    def entry(name: str, trials: list[Trial], seconds: float) -> Entry:
        start = work.clock()
        answers = [rows.classes[index] for index in stack.held_out_predictions(trials, rows)]

        def refit() -> tuple[Sequence[Voter], np.ndarray]:
            # Frequencies are probabilities already.
            if name == "majority":
                return [trials[0].refit()], np.ones(1)
            return stack.refit(trials, rows)

        uses_model = any(trial.uses_model for trial in trials)
        return Entry(name, answers, seconds + work.clock() - start, uses_model, refit)

    earlier: list[Trial] = []

    def run(name: str) -> Found:
        found = methods.run_on_labels(name, setting, earlier)
        earlier.extend(found.for_stack)
        return found

    parts = [name for name in names if name != methods.STACK]
    done, unfinished = _in_turn(methods.by_cost(parts, len(rows.classes), setting.shots), run, work)
    entries = [
        entry(name, trials, seconds)
        for found, seconds in done.values()
        for name, trials in found.methods.items()
    ]

    def together(members: list[str]) -> tuple[list[Trial], float]:
        trials = [trial for name in members for trial in done[name][0].for_stack]
        return trials, sum(done[name][1] for name in members)

    members = [name for name, (found, _) in done.items() if found.for_stack]
    light = [name for name in members if name not in methods.NEED_MODEL]
    if methods.STACK in names and 1 < len(light) < len(members):
        entries.append(entry(methods.STACK_WITHOUT_MODEL, *together(light)))
    if methods.STACK in names and len(members) > 1:
        entries.append(entry(methods.STACK, *together(members)))
    doubts = stack.doubts(earlier, rows) if earlier else None
    return Contest(entries, unfinished, doubts)


def of_free_answers(names: Sequence[str], setting: Setting) -> Contest:
    """Each way of prompting."""
    run = functools.partial(demonstrations.for_free_answers, setting=setting)
    done, unfinished = _in_turn(names, run, setting.work)

    def refit(voter: Callable[[], Voter]) -> tuple[Sequence[Voter], np.ndarray]:
        return [voter()], np.ones(1)

    entries = [
        Entry(name, answers, seconds, True, functools.partial(refit, voter))
        for name, ((answers, voter), seconds) in done.items()
    ]
    return Contest(entries, unfinished)


def _in_turn(
    names: Sequence[str], run: Callable[[str], T], work: Work
) -> tuple[dict[str, tuple[T, float]], list[str]]:
    """Each finished method's result and seconds, and the names of the others."""
    done = {}
    for name in names:
        start = work.clock()
        try:
            done[name] = run(name), work.clock() - start
        except OutOfTimeError:
            break
        # One method that learns always finishes, so that there is something to save.
        work.may_stop = name != "majority"
    return done, [name for name in names if name not in done]
