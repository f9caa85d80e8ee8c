import json
import re

import numpy as np
import pytest

from iclab import catalog
from iclab.core import experiments, overrides
from iclab.core.errors import InputError

CONFIG = {
    "grid": {
        "layers": [1, 2],
        "seed": [0],
        "tau": [0.5, 1],
        "arm": ["none", "1,500 steps"],
        "pair": [["a", 0.6]],
    },
    "base": {"dim": 2, "rate": 0.1, "kind": "linear", "tied": False, "widths": [8]},
    "settings": {"d = 0.5": {"dim": 5}},
    "width": 32,
    "hidden": None,
}
TOY = experiments.Experiment(
    "toy", "A toy", {"quick": CONFIG}, dict, sweepable=("layers", "width", "hidden")
)


def varied(*assignments):
    return experiments.vary(TOY, "quick", overrides.parse(assignments, CONFIG, TOY.sweepable))


@pytest.mark.parametrize(
    ("typed", "path", "expected"),
    [
        ("base.dim=5", "base/dim", 5),
        ("base.dim = 1e3", "base/dim", 1000),
        ("base.dim=2.5", "base/dim", 2.5),
        ("base.dim=None", "base/dim", None),
        ("base.rate=1e-3", "base/rate", 0.001),
        ("base.rate=1", "base/rate", 1.0),
        ("base.rate=.5", "base/rate", 0.5),
        ("base.tied=True", "base/tied", True),
        ("base.kind=a=b, c", "base/kind", "a=b, c"),
        ("base.kind=12", "base/kind", "12"),
        ('base.kind="null"', "base/kind", "null"),
        ("base.widths=[]", "base/widths", []),
        ("base.widths=(4, 4)", "base/widths", [4, 4]),
        ('base={"dim": 3}', "base", CONFIG["base"] | {"dim": 3}),
        ("settings.d = 0.5.dim=7", "settings/d = 0.5/dim", 7),
        ("grid.seed=[0,1]", "grid/seed", [0, 1]),
        ("grid.seed=0, 1,", "grid/seed", [0, 1]),
        ("grid.seed=3", "grid/seed", [3]),
        ("grid.tau=1.0,2", "grid/tau", [1, 2]),
        ("grid.arm=none", "grid/arm", ["none"]),
        ("grid.arm=1,500 steps", "grid/arm", ["1,500 steps"]),
        ("grid.arm=[none,7]", "grid/arm", ["none", "7"]),
        ('grid.arm=["a,b", "c"]', "grid/arm", ["a,b", "c"]),
        ("grid.pair=b,0.3", "grid/pair", [["b", 0.3]]),
        ("grid.pair=[a,0.1],[b,1]", "grid/pair", [["a", 0.1], ["b", 1.0]]),
        ("layers=3", "grid/layers", [3]),
        ("width=8", "width", 8),
        ("hidden=64", "hidden", 64),
        ("grid.hidden=null,64", "grid/hidden", [None, 64]),
    ],
)
def test_a_setting_is_read_as_people_type_it_and_changes_nothing_else(typed, path, expected):
    wanted = place = json.loads(json.dumps(CONFIG))
    *parents, last = path.split("/")
    for name in parents:
        place = place[name]
    place[last] = expected
    found = varied(typed).configs["quick"]
    # JSON tells 1 from 1.0 and from true.
    assert json.dumps(found, sort_keys=True) == json.dumps(wanted, sort_keys=True)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("base.dims=5", "unknown setting 'base.dims' (did you mean base.dim?); there are grid.l"),
        ("seed=1", "did you mean grid.seed"),
        ("grid.dim=1,2", "base.dim, base.rate, base.kind"),
        ("base.dim", "KEY=VALUE"),
        ("base.dim=", "no value"),
        ("base.dim=five", "base.dim takes a number, but got 'five'"),
        ("base.dim=true", "takes a number"),
        ("base.rate=nan", "must be finite"),
        ("base.tied=1", "takes true or false"),
        ("base=3", "takes a JSON object"),
        ("grid=null", "takes a JSON object"),
        ('base={"depth":3}', "unknown setting 'base.depth'"),
        ("grid.seed=[0,1", "takes a number"),
        ("grid.seed=0.5", "whole numbers"),
        ("grid.seed=[]", "is empty"),
        ("grid.seed=1,1", "must not repeat"),
        ("grid.width=wide", "takes a number"),
        ("width=8,16", "set grid.width"),
        ("width=8 grid.width=4", "not both"),
        ("base.dim=3 base.dim=4", "set twice"),
        ("layers=3 grid.layers=4", "set twice"),
    ],
)
def test_a_bad_setting_is_refused(typed, message):
    with pytest.raises(InputError, match=re.escape(message)):
        varied(*typed.split())


def test_a_variation_depends_on_the_changes_and_not_on_how_they_are_written():
    first = varied("grid.width=4,8", "grid.hidden=2", "layers=3", "base.rate=1")
    settings = {"base": {"rate": 1.0}, "grid.layers": [3], "grid.hidden": range(2, 3)}
    second = experiments.vary(TOY, "quick", settings | {"grid.width": np.array([4, 8])})
    assert first == second
    for variation in (first, second):
        order = list(variation.configs["quick"]["grid"])
        assert order == ["layers", "tau", "arm", "pair", "hidden", "width", "seed"]


def test_every_variation_has_a_short_safe_name_of_its_own():
    kinds = ["linear", "a/b", "a b", "A b", "../..", "茶", "x" * 300, "x" * 301]
    names = [varied(f"base.kind={kind}").name for kind in kinds]
    assert len({name.lower() for name in [*names, TOY.name]}) == len(kinds) + 1
    assert all(re.fullmatch(r"toy\+base\.kind=[\w.-]{1,70}", name, re.ASCII) for name in names)


@pytest.mark.parametrize("name", catalog.EXPERIMENTS)
def test_each_of_the_books_settings_can_be_typed_as_json(name):
    experiment = catalog.EXPERIMENTS[name]
    for scale in experiment.configs:
        config = experiments.configuration(experiment, scale)
        typed = [f"{key}={json.dumps(value)}" for key, value in config.items()]
        typed += [f"grid.{key}={json.dumps(value)}" for key, value in config["grid"].items()]
        same = experiments.vary(experiment, scale, overrides.parse(typed, config))
        assert json.dumps(same.configs[scale]) == json.dumps(config)
