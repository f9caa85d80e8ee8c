import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from iclab import cli
from iclab.core import results, weights

SQUARES = """
from __future__ import annotations
import dataclasses, os, signal
from iclab.core.experiments import Experiment

@dataclasses.dataclass
class Shift:
    by: float

def measure(config, case):
    from constants import POWER
    if os.environ.get("DIE_AT") == str(case["size"]):
        os.kill(os.getpid(), signal.SIGKILL)
    with open("measured", "a") as log:
        print(case["size"], file=log)
    value = case["size"] ** POWER + case["seed"] + Shift(case.get("by", config["by"])).by
    return {"value": value, "tag": "007", "curve": [1, 2]}

config = {"grid": {"size": [2, 3], "seed": [0, 2]}, "by": 0.5}
mine = Experiment("squares", "Squares", {"only": config}, measure, sweepable=["by"])
alias = mine

if __name__ == "__main__":
    raise RuntimeError
"""
FITS = """
import equinox as eqx, jax, jax.numpy as jnp, optax
from iclab.core import experiments, training

class Model(eqx.Module):
    weight: jax.Array

def loss(model, key):
    return (model.weight - 3) ** 2

def job(config, case):
    key, settings = experiments.case_key(case, "training"), {"rate": config["rate"]}
    optimizer = optax.sgd(config["rate"])
    return training.Job(Model(jnp.zeros(())), loss, optimizer, key, config["steps"], settings)

def measure(config, case, trained):
    return {"weight": trained.model.weight, "process": jax.process_index()}

config = {"grid": {"seed": [0, 1]}, "rate": 0.25, "steps": 2}
fits = experiments.TrainingExperiment("fits", "Fits", {"default": config}, job, measure)
# This is too early for a process that has yet to join the others.
jnp.zeros(1)
"""
COMMAND = [sys.executable, "-c", "from iclab.cli import main; main()", "run"]


@pytest.fixture
def iclab(monkeypatch, capsys, tmp_path):
    """Run the command beside a folder of experiments, and forget what it imported from there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("code").mkdir()
    for name, text in {"squares": SQUARES, "fits": FITS, "constants": "POWER = 2"}.items():
        Path(f"code/{name}.py").write_text(text)

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["iclab", *arguments])
            patch.setattr(sys, "path", list(sys.path))
            with pytest.raises(SystemExit) as stop:
                cli.main()
        for name in ("squares", "fits", "constants"):
            sys.modules.pop(name, None)
        return stop.value.code, *capsys.readouterr()

    return run


def edit(name, old, new):
    path = Path(f"code/{name}.py")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def values(path="results/squares.only.json", field="value"):
    return results.read(path).values(field).tolist()


def measured():
    return Path("measured").read_text().split()


def test_a_file_runs_prints_its_table_and_is_then_reused(iclab):
    code, out, _ = iclab("run", "code/squares.py")
    assert (code, values()) == (0, [4.5, 6.5, 9.5, 11.5])
    header, _, *rows = (re.split(r"\s{2,}", line) for line in out.splitlines()[:4])
    assert header == ["size", "value", "tag"]
    assert rows == [["2", "5.5 ± 1", "007"], ["3", "10.5 ± 1", "007"]]
    assert "not shown: curve" in out
    assert out.endswith("Stored in results/squares.only.json\n")
    for name in ("mine", "alias", "squares"):
        assert iclab("run", f"code/squares.py:{name}")[:2] == (0, out)
    assert len(measured()) == 4
    iclab("run", "code/squares.py", "--overwrite")
    assert (len(measured()), len(list(Path("results").iterdir()))) == (8, 1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [(("squares", '+ case["seed"]', '- case["seed"]'), 2.5), (("constants", "2", "3"), 10.5)],
)
def test_a_result_of_other_code_is_kept_and_not_reused(iclab, change, expected):
    iclab("run", "code/squares.py")
    edit(*change)
    assert iclab("run", "code/squares.py")[0] == 0
    assert (values()[1], values("results/squares.only.1.json")[1]) == (expected, 6.5)


def test_experiments_that_share_a_name_share_no_result(iclab):
    other = "others = [dataclasses.replace(mine, measure=lambda *_: {'value': 1})]"
    edit("squares", "alias = mine", other)
    assert "it has mine (squares), others[0] (squares)" in iclab("run", "code/squares.py")[0]
    iclab("run", "code/squares.py:mine")
    iclab("run", "code/squares.py:others[0]")
    assert values() == [1, 1, 1, 1]


def test_a_variation_is_stored_apart_and_reused_whatever_the_order(iclab):
    iclab("run", "code/squares.py")
    flags = ["--set", "grid.by=1,2"], ["--set", "grid.seed=0"]
    out = iclab("run", "code/squares.py", *flags[0], *flags[1])[1]
    assert values(out.split("Stored in ")[1].strip()) == [5, 6, 10, 11]
    assert values() == [4.5, 6.5, 9.5, 11.5]
    assert iclab("run", "code/squares.py", *flags[1], *flags[0])[1] == out
    assert len(measured()) == 8


def test_a_mended_measure_trains_no_model_again(iclab):
    edit("fits", "trained.model.weight,", 'config["times"] * trained.model.weight,')
    code, _, err = iclab("run", "code/fits.py")
    assert code == 1
    assert re.search(r"last\):\n  File .*fits.py.*in measure\n.*KeyError: 'times'", err, re.S)
    # Training again would replace this mark.
    model = weights.read("results/fits.default.models/seed=0.partial")
    weights.save(
        model.path, model.arrays | {"model.weight": model.arrays["losses"][0]}, model.notes
    )

    edit("fits", '"steps": 2', '"steps": 2, "times": 2')
    code, _, err = iclab("run", "code/fits.py")
    assert (code, values("results/fits.default.json", "weight")) == (0, [18, 4.5])
    assert "file has changed" in err
    assert "begun before the experiment's file last changed" in iclab("run", "code/fits.py")[2]


@pytest.mark.parametrize("settings", ['{"rate": config["rate"]}', "{}"])
def test_models_of_other_settings_are_refused_until_overwrite_discards_them(iclab, settings):
    edit("fits", '{"rate": config["rate"]}', settings)
    edit("fits", "trained.model.weight,", "trained.weight,")
    assert iclab("run", "code/fits.py")[0] == 1
    edit("fits", "trained.weight,", "trained.model.weight,")
    edit("fits", "0.25", "0.5")
    assert re.search("rate was 0.25 and is now 0.5.*--overwrite", iclab("run", "code/fits.py")[0])
    assert iclab("run", "code/fits.py", "--overwrite")[0] == 0
    assert values("results/fits.default.json", "weight") == [3, 3]


@pytest.mark.parametrize(
    ("right", "wrong"), [('"steps": 2', '"steps": 2.5'), ('"rate": 0.25', '"rate": 1e38')]
)
def test_a_run_that_failed_at_once_does_not_block_the_corrected_one(iclab, right, wrong):
    edit("fits", right, wrong)
    assert iclab("run", "code/fits.py")[0].startswith("Error: ")
    edit("fits", wrong, right)
    assert iclab("run", "code/fits.py")[0] == 0


def test_an_estimate_needs_no_stored_result_and_writes_none(iclab):
    edit("squares", "from constants import POWER", "import time; time.sleep(0.01); POWER = 2")
    out = iclab("run", "code/squares.py", "--estimate", "--set", f"grid.seed={[*range(100)]}")[1]
    assert int(re.match(r"The run will take about (\d+) s", out)[1]) >= 2
    assert len(measured()) == 2
    assert iclab("run", "code/fits.py", "--estimate")[1].startswith("Training will take about")
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("old", "new", "last_line"),
    [
        ("alias = mine", "alias = (", "SyntaxError"),
        ("alias = mine", "import absent", "ModuleNotFoundError"),
        ('open("measured", "a")', 'open("absent")', "FileNotFoundError"),
    ],
)
def test_an_exception_in_the_users_code_shows_where_it_is(iclab, old, new, last_line):
    edit("squares", old, new)
    code, _, err = iclab("run", "code/squares.py")
    assert code == 1
    assert re.search(r'squares.py", line \d+', err)
    assert err.splitlines()[-1].startswith(last_line)


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        ("absent.py:mine", None, "there is no file absent.py"),
        ("code", None, "not a Python file"),
        ("code/constants.py", None, "defines no experiment"),
        ("code/squares.py:yours", None, "no experiment 'yours'; it has mine (squares)"),
        ("code/squares.py --scale book", None, "squares has only"),
        ("code/squares.py --dtype bfloat16", None, "has no network"),
        ("code/squares.py --set by=much", None, "by takes a number"),
        ("code/squares.py --set bye=1", None, "there are grid.size, grid.seed, by, grid.by"),
        ("code/squares.py", ('"only": config', '"a": config, "b": config'), "has a, b"),
        ("code/squares.py", ('{"only": config}', "config"), "name of each scale"),
        ("code/squares.py", ('"squares"', '"../squares"'), "goes into a file name"),
        ("code/squares.py", ('"only"', '"a/b"'), "a scale's name"),
        ("code/squares.py", ('"seed": [0, 2]', '"run": [0]'), 'a list named "seed"'),
        ("code/squares.py", ("[2, 3]", "range(2)"), "JSON, which grid.size is not"),
        ("code/squares.py", ("[2, 3]", "[]"), "grid.size of squares is empty"),
        ("code/squares.py", ("[2, 3]", "2"), "must be a list"),
        ("code/squares.py", ("return {", "return value, {"), "measure must return a dict"),
        ("code/squares.py", ("[1, 2]", "[1, [2]]"), "'curve' must be a real number"),
        ("code/squares.py", ("[1, 2]", "Shift(1)"), "'curve' must be a real number"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(iclab, arguments, change, message):
    if change:
        edit("squares", *change)
    code, out, _ = iclab("run", *arguments.split())
    assert re.fullmatch(rf"Error: .*{re.escape(message)}.*", code)
    assert (out, list(Path().glob("results/*"))) == ("", [])


def test_a_killed_variation_resumes(iclab):
    arguments = ["code/squares.py", "--set", "by=1"]
    killed = subprocess.run([*COMMAND, *arguments], env=os.environ | {"DIE_AT": "3"})
    assert killed.returncode == -signal.SIGKILL
    assert "Warning" not in iclab("run", *arguments)[2]
    assert measured() == ["2", "2", "3", "3"]
    assert values(*Path("results").iterdir()) == [5, 7, 10, 12]


@pytest.mark.usefixtures("iclab")
def test_two_processes_share_a_file_and_one_of_them_reports():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    command = [*COMMAND, "code/fits.py", "--coordinator", address, "--processes", "2", "--rank"]
    options = {"env": os.environ | {"JAX_PLATFORMS": "cpu"}, "stdout": subprocess.PIPE}
    pair = [subprocess.Popen([*command, rank], **options) for rank in "01"]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in pair]
    finally:
        for process in pair:
            process.kill()
    assert [b"Stored in" in out for out in outputs] == [True, False]
    assert values("results/fits.default.json", "weight") == [2.25, 2.25]
    assert values("results/fits.default.json", "process") == [0, 1]


def test_a_variation_of_the_books_experiment_is_measured_and_not_judged(iclab):
    command = "reproduce", "softmax-expansion", "--scale", "book", "--set", "grid.tau=2", "--set"
    assert re.fullmatch("Error: .*failed with .*rows=2.5.*", iclab(*command, "rows=2.5")[0])
    code, out, err = iclab(*command, "rows=2")
    (path,) = Path("results").iterdir()
    assert (code, results.read(path).config["rows"]) == (0, 2)
    assert out.startswith("tau ")
    assert out.endswith(f"Stored in {path}\n")
    assert "without your settings" in err


def test_the_manuals_example_runs(iclab):
    manual = (Path(__file__).parents[1] / "book/manual/command-line.md").read_text()
    section = manual.partition("## `iclab run`")[2]
    Path("averages.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])
    code, out, _ = iclab(*re.findall(r"(?m)^iclab (run .*)", section)[-1].split())
    errors = [float(line.split()[1]) for line in out.splitlines()[2:5]]
    assert (code, errors) == (0, pytest.approx([4 / 4, 4 / 16, 4 / 64], rel=0.15))
