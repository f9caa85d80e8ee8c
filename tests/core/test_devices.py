import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import scale_out_worker
from iclab.core import devices, results, weights

WORKER = [sys.executable, scale_out_worker.__file__]


def start(command, **environment):
    env = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*map(str, command)], env=env, text=True, **pipes)


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def start_pair(first, second, **environment):
    address = free_address()
    return [start([*WORKER, at, address, i], **environment) for i, at in enumerate((first, second))]


def assert_same_results(folder, alone, places):
    for name, count in zip(("draws", "models"), places, strict=True):
        ours, theirs = (results.read(at / f"{name}.quick.json").rows for at in (folder, alone))
        for row, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(row["values"], expected["values"], rtol=1e-5)
        assert len({row["place"] for row in ours}) >= count
    assert len([*folder.glob("models.quick.models/*.safetensors")]) == 5
    assert not [*folder.rglob("*.partial")]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return folder, json.loads(finish(start([*WORKER, folder])))


def test_four_devices_give_the_result_of_one(alone, tmp_path):
    estimate, used = json.loads(finish(start([*WORKER, tmp_path], JAX_NUM_CPU_DEVICES="4")))
    np.testing.assert_allclose(estimate, alone[1][0], rtol=1e-5)
    assert (used, alone[1][1]) == ([0, 1, 2, 3], [0])
    assert_same_results(tmp_path, alone[0], places=(4, 4))


def test_two_processes_lose_no_model_to_a_kill_and_give_the_result_of_one(alone, tmp_path):
    first, second = start_pair(tmp_path, tmp_path, DIE_AT_SEED="3")
    second.communicate(timeout=240)
    first.kill()
    first.communicate()
    assert second.returncode == -signal.SIGKILL
    assert not (tmp_path / "models.quick.json").exists()
    # The second process had trained seeds 1 and 3 when it died.
    paths = [tmp_path / "models.quick.models" / f"seed={seed}.partial" for seed in (1, 3)]
    before = [weights.read(path) for path in paths]
    assert [stored.arrays["step"] for stored in before] == [20, 20]

    # Machines need not have equally many devices.
    address = free_address()
    pair = [
        start([*WORKER, tmp_path, address, rank], JAX_NUM_CPU_DEVICES=count)
        for rank, count in enumerate(["3", "2"])
    ]
    for process in pair:
        finish(process)
    assert_same_results(tmp_path, alone[0], places=(4, 2))
    # Training again would have changed the time that the checkpoints record.
    after = [weights.read(path.with_suffix(".safetensors")) for path in paths]
    assert [stored.notes for stored in after] == [stored.notes for stored in before]


def test_processes_that_share_no_folder_are_refused(tmp_path):
    for process in start_pair(tmp_path / "a", tmp_path / "b"):
        assert "choose a folder that they share" in process.communicate(timeout=240)[1]


def test_a_process_that_has_joined_ends_on_sigterm():
    script = (
        "import time; from iclab.core import devices;"
        f"devices.join({free_address()!r}, 1, 0); print(flush=True); time.sleep(30)"
    )
    process = start([sys.executable, "-c", script])
    process.stdout.readline()
    process.terminate()
    process.communicate(timeout=240)
    assert process.returncode == -signal.SIGTERM


def test_the_command_runs_as_two_processes_and_one_of_them_reports(tmp_path):
    command = [sys.executable, "-c", "from iclab.cli import main; main()", "reproduce"]
    command += ["moment-ratio", "--out", tmp_path, "--coordinator", free_address()]
    pair = [start([*command, "--processes", 2, "--rank", rank]) for rank in (0, 1)]
    first, second = map(finish, pair)
    assert "in each of 2 processes" in first
    assert "Stored in" not in second


@pytest.mark.parametrize("count", [0, 1, 3])
def test_an_item_is_handed_over_once_the_next_has_been_started(count):
    started = []
    items = (started.append(item) or item for item in range(count))
    seen = [(item, len(started)) for item in devices.prefetch(items)]
    assert seen == [(item, min(item + 2, count)) for item in range(count)]
