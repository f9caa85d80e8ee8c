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


def sized(size, before_case=lambda case: None, **changes):
    configs = {"quick": toy().configs["quick"] | {"size": size}}
    return dataclasses.replace(toy(before_case), configs=configs, **changes)


def sizes_in(folder):
    return {path.name: results.read(path).config["size"] for path in folder.iterdir()}


def test_a_finished_result_is_reused_or_kept_and_is_replaced_only_on_request(tmp_path):
    first, measured = experiments.run(sized(3), "quick", tmp_path, "reuse"), []
    with pytest.warns(UserWarning, match=r"kept as .*toy\.quick\.1\.json"):
        experiments.run(sized(4), "quick", tmp_path, "reuse")
    assert sizes_in(tmp_path) == {"toy.quick.json": 4, "toy.quick.1.json": 3}

    with pytest.warns(UserWarning, match="kept as"):
        assert experiments.run(sized(3, measured.append), "quick", tmp_path, "reuse") == first
    assert (measured, sizes_in(tmp_path)) == ([], {"toy.quick.json": 3, "toy.quick.2.json": 4})

    experiments.run(sized(5), "quick", tmp_path, "replace")
    assert sizes_in(tmp_path) == {"toy.quick.json": 5, "toy.quick.2.json": 4}

    # A program may have changed what it measures, so by default it measures again.
    with pytest.warns(UserWarning, match="kept as"):
        experiments.run(sized(5, measured.append), "quick", tmp_path)
    assert (len(measured), sorted(sizes_in(tmp_path).values())) == (4, [4, 5, 5])


def test_a_checkpoint_knows_the_content_of_what_it_read(tmp_path):
    def stop(case):
        if case["kind"] == "b":
            raise KeyboardInterrupt

    def reading(digest, before_case=lambda case: None):
        return sized(3, before_case, content=lambda _: {"the data": digest})

    with pytest.raises(KeyboardInterrupt):
        experiments.run(sized(3, stop), "quick", tmp_path)
    with pytest.warns(UserWarning, match="no record of"), pytest.raises(KeyboardInterrupt):
        experiments.run(reading("old", stop), "quick", tmp_path)
    with pytest.raises(InputError, match="the data was 'old' and is now 'new'"):
        experiments.run(reading("new"), "quick", tmp_path)
    experiments.run(reading("old"), "quick", tmp_path)
    assert experiments.find_finished(reading("old"), "quick", tmp_path)
    assert not experiments.find_finished(reading("new"), "quick", tmp_path)


def test_a_measurement_that_is_nan_is_named_with_its_case(tmp_path):
    def measure(_, case):
        return {"error": [1.0, float("nan") if case["kind"] == "b" else 2.0]}

    with pytest.raises(InputError, match="'error' is NaN or infinite in the case kind=b, seed=0"):
        experiments.run(sized(3, measure=measure), "quick", tmp_path)
    assert len(results.read(tmp_path / "toy.quick.partial").rows) == 2


def test_the_draft_of_a_killed_write_is_cleared_by_the_next(tmp_path):
    of_another_file = ".toy.quick.partial.5.77.tmp"
    for name in (".toy.quick.partial.77.tmp", of_another_file):
        (tmp_path / name).write_text("half")
    experiments.run(toy(), "quick", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"toy.quick.json", of_another_file}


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
