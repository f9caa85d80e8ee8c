"""A program that was written against a release still runs. `test_site` checks the addresses."""

from typing import NamedTuple

import pytest

from released import RELEASES, interface, recorded
from tooling.layout import Book


def test_the_releases_are_recorded():
    assert [release.name for release in RELEASES] == ["8039f7d"]


def test_every_name_is_there_and_takes_what_it_took(release):
    problems = []
    for name, old in recorded(release, "names").items():
        try:
            new = interface.describe(interface.find(name))
        except (AttributeError, ImportError):
            problems.append(f"{name} is gone")
        else:
            problems.extend(f"{name} {problem}" for problem in interface.breaks(old, new))
    assert problems == []


def test_every_command_takes_the_flags_that_it_took(release):
    commands = interface.commands()
    for name, old in recorded(release, "commands").items():
        assert [*interface.breaks(old, commands[name])] == [], name


def test_every_experiment_scale_and_make_target_is_there(release):
    lists = recorded(release, "lists")
    assert set(lists["experiments"]) <= set(interface.experiments())
    assert set(lists["make targets"]) <= set(interface.make_targets(Book().root))


class Pair(NamedTuple):
    a: int
    b: int = 1


class Triple(NamedTuple):
    a: int
    b: int = 1
    c: int = 2


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (lambda a, b=1: 0, lambda a, b=1, c=2, **more: 0, None),
        (lambda a, *, b: 0, lambda a, c=1, b=2: 0, None),
        (lambda a, b=1: 0, lambda a, c=1: 0, "lost the argument b"),
        (lambda a, b=1: 0, lambda a, c=1, b=1: 0, "moved the argument b"),
        (lambda a, b=1: 0, lambda a, *, b=1: 0, "takes b in another way"),
        (lambda a, b=1: 0, lambda a, b=2: 0, "changed the default of b"),
        (lambda a, b=1: 0, lambda a, b: 0, "changed the default of b"),
        (lambda a: 0, lambda a, b: 0, "now requires b"),
        (lambda a: 0, 3, "can no longer be called"),
        (Pair, Triple, "no longer unpacks to ['a', 'b']"),
        (KeyError, ValueError, "is no longer a LookupError"),
    ],
)
def test_each_kind_of_break_is_noticed(old, new, problem):
    found = [*interface.breaks(interface.describe(old), interface.describe(new))]
    assert found == ([problem] if problem else [])
