import dataclasses
import json
import multiprocessing
import os
import runpy
import signal

import jax
import pytest

from iclab.core import experiments, results
from iclab.core.errors import CorruptFileError, InputError


def toy(before_case=lambda case: None):
    def measure(config, case):
        before_case(case)
        return {"draws": jax.random.normal(experiments.case_key(case, "test"), (config["size"],))}

    config = {"grid": {"kind": ["a", "b"], "seed": [0, 1]}, "size": 3}
    return experiments.Experiment("toy", "A toy", {"quick": config}, measure)


def die_at_third_case(case):
    if case["kind"] == "b":
        os.kill(os.getpid(), signal.SIGKILL)


def run_killed(folder):
    arguments = {"init_globals": {"FOLDER": folder}, "run_name": "killed"}
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=runpy.run_path, args=(__file__,), kwargs=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


if __name__ == "killed":
    experiments.run(toy(die_at_third_case), "quick", globals()["FOLDER"])


def test_a_result_holds_every_seed_and_how_it_was_made(tmp_path):
    result = experiments.run(toy(), "quick", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["toy.quick.json"]
    assert results.read(tmp_path / "toy.quick.json") == result
    assert result.values("draws", kind="b").shape == (2, 3)
    assert (result.seeds, result.versions["jax"]) == ([0, 1], jax.__version__)
    assert result.wall_seconds > 0
    with pytest.raises(InputError, match="no row"):
        result.values("draws", kind="c")


def test_a_run_goes_on_after_an_upgrade_and_records_both_versions(tmp_path):
    run_killed(tmp_path)
    partial = results.read(tmp_path / "toy.quick.partial")
    older = dataclasses.replace(partial, versions=partial.versions | {"jax": "0.1, then 0.2"})
    older.save(tmp_path / "toy.quick.partial")
    with pytest.warns(UserWarning, match=f"jax was '0.2' and is now '{jax.__version__}'"):
        resumed = experiments.run(toy(), "quick", tmp_path)
    assert resumed.versions == partial.versions | {"jax": f"0.1, then 0.2, then {jax.__version__}"}
    assert resumed.rows == experiments.run(toy(), "quick", tmp_path / "whole").rows


def test_a_killed_run_resumes_to_the_same_result(tmp_path):
    run_killed(tmp_path)
    assert not (tmp_path / "toy.quick.json").exists()

    changed = dataclasses.replace(toy(), configs={"quick": toy().configs["quick"] | {"size": 4}})
    with pytest.raises(InputError, match="other settings: size was 3 and is now 4"):
        experiments.run(changed, "quick", tmp_path)

    measured = []
    resumed = experiments.run(toy(measured.append), "quick", tmp_path)
    assert [case["kind"] for case in measured] == ["b", "b"]
    assert resumed.rows == experiments.run(toy(), "quick", tmp_path / "whole").rows


def test_no_two_cases_or_purposes_share_a_key_or_its_children():
    cases = [{"length": length, "seed": seed} for length in (10, 20) for seed in range(3)]
    keys = [experiments.case_key(case, use) for case in cases for use in ("pretraining", "test")]
    keys += [child for key in keys for child in jax.random.split(key, 8)]
    assert len({tuple(jax.random.key_data(key).tolist()) for key in keys}) == len(keys)


def test_a_failed_write_keeps_the_old_result(tmp_path, monkeypatch):
    result, path = experiments.run(toy(), "quick", tmp_path), tmp_path / "toy.quick.json"

    def disk_full(_):
        raise OSError("disk full")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="disk full"):
        dataclasses.replace(result, rows=[]).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert results.read(path) == result


def test_format_version_1_opens(tmp_path):
    path = tmp_path / "old.json"
    path.write_text(
        '{"format_version": 1, "experiment": "toy", "scale": "book", "config": {}, "seeds": [0],'
        ' "versions": {"iclab": "0.1.0"}, "device": "2 CPU cores", "wall_seconds": 90.0,'
        ' "rows": [{"seed": 0, "error": 1.5}]}'
    )
    result = results.read(path)
    assert result.values("error").tolist() == [1.5]
    assert result.provenance() == "toy at book scale: 1 seed, 1.5 minutes on 2 CPU cores"


def test_unreadable_results_name_the_cause(tmp_path):
    path = tmp_path / "result.json"
    path.write_text('{"format_version": 1, "exper')
    with pytest.raises(CorruptFileError, match="damaged"):
        results.read(path)
    path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        results.read(path)
    with pytest.raises(InputError, match="temperature-shifts"):
        results.load("nothing")
    with pytest.raises(InputError, match="unknown scale 'huge'"):
        experiments.run(toy(), "huge", tmp_path)
