import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import loopback_hub
import tiny_models
from iclab import llm
from iclab.core.errors import InputError
from iclab.llm import subjects
from iclab.llm.hub import PINNED

# Each argument is NAME or NAME@REVISION.
LOAD = """
import sys
from iclab import llm
for wanted in sys.argv[1:]:
    name, _, revision = wanted.partition("@")
    try:
        model = llm.load(name, revision=revision or None)
        print("commit", model.revision, "window", model.window)
    except Exception as error:
        print(type(error).__name__, error)
"""


def python(hub, script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    run = subprocess.run(command, env=hub.environment(**variables), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run


def assert_loads(hub, expected, **variables):
    run = python(hub, LOAD, *expected, **variables)
    for line, message in zip(run.stdout.splitlines(), expected.values(), strict=True):
        assert message in line
    return run.stderr


def test_each_answer_from_the_hub_gets_its_own_message(hub, tmp_path):
    whole, cut, bare = (tiny_models.write(tmp_path / name) for name in ("whole", "cut", "bare"))
    (cut / "model.safetensors").write_bytes((cut / "model.safetensors").read_bytes()[:-20])
    (bare / "tokenizer.json").unlink()
    hub.add("test/whole", whole)
    hub.add("test/cut", cut)
    hub.add("test/gated", whole, kind="gated")
    hub.add("test/forbidden", whole, kind="forbidden")
    hub.add("test/mirrored", bare, kind="mirror")
    hub.add(
        "test/whole",
        tiny_models.write(tmp_path / "old", max_position_embeddings=64),
        "b" * 40,
        "v1",
    )
    expected = {
        "test/whole": f"commit {'a' * 40} window 640",
        "test/whole@v1": f"commit {'b' * 40} window 64",
        f"test/whole@{'b' * 40}": f"commit {'b' * 40} window 64",
        "test/whole@v2": "test/whole has no revision 'v2'",
        "test/absent": "InputError unknown model 'test/absent'",
        "test/gated": "DownloadError test/gated is gated",
        "test/forbidden": "DownloadError could not download config.json of the model "
        "'test/forbidden'. If it is gated or private, set HF_TOKEN",
        "test/mirrored": "InputError the model test/mirrored has no tokenizer.json",
        "test/cut": "model.safetensors is damaged",
    }
    assert_loads(hub, expected)
    assert_loads(hub, {"test/gated": "window 640"}, HF_TOKEN=loopback_hub.TOKEN)


def test_the_books_models_stay_at_their_pins_and_then_ask_the_hub_nothing(hub, tmp_path):
    pinned = tiny_models.write(tmp_path / "pinned")
    moved = tiny_models.write(tmp_path / "moved", max_position_embeddings=64)
    hub.add(subjects.GPT2, pinned, PINNED[subjects.GPT2], branch="old")
    hub.add(subjects.GPT2, moved, "c" * 40)
    hub.add(subjects.SMOL, moved, "d" * 40, kind="mirror")
    at_the_pin = {subjects.GPT2: f"commit {PINNED[subjects.GPT2]} window 640"}
    others = {f"{subjects.GPT2}@main": "c window 64", subjects.SMOL: "d window 64"}
    said = assert_loads(hub, at_the_pin | others)
    assert "unauthenticated requests" in said
    assert said.count("is not to be had") == 1
    assert f"revision of {subjects.SMOL}" in said

    hub.requests.clear()
    assert assert_loads(hub, at_the_pin) == ""
    assert hub.requests == []


def test_a_model_that_changes_while_it_is_in_use_is_refused(hub, tmp_path):
    hub.add("test/moving", tiny_models.write(tmp_path / "model"))
    # main moves on once the settings have been read.
    answer = hub._file

    def moving(path, token):
        if "tokenizer.json" in path:
            hub.add("test/moving", tmp_path / "model", "b" * 40)
        return answer(path, token)

    hub._file = moving
    assert_loads(hub, {"test/moving": "DownloadError test/moving changed on the hub"})


def test_what_was_fetched_works_offline(hub, model, tmp_path):
    sharded = tiny_models.write_shards(tmp_path / "sharded")
    (sharded / "generation_config.json").write_text("{}")
    for name in ("test/known", "test/unknown"):
        hub.add(name, sharded, "b" * 40, branch="v1")
    fetch = """
from iclab.llm import checkpoint, export
for name in ("test/known", "test/unknown"):
    source = checkpoint.Checkpoint(name, "v1")
    source.weight_files(), export.companions(source)
"""
    python(hub, fetch)
    # Other programs fill the cache without noting which files a model lacks.
    (absent,) = tmp_path.glob("**/models--test--unknown/.no_exist")
    shutil.rmtree(absent)

    hub.requests.clear()
    tune = """
import sys
from iclab.cli import app
for name in ("known", "unknown"):
    options = "--revision v1 --sample --steps 1 --shots 1 --held-out 4".split()
    options += ["--model", f"test/{name}", "--out", f"{sys.argv[1]}/{name}"]
    app(["tune", *options], standalone_mode=False)
"""
    said = python(hub, tune, tmp_path, HF_HUB_OFFLINE="1").stderr
    assert hub.requests == []
    assert "if test/unknown has any of these files" in said
    assert "if test/known has" not in said
    for tuned in (tmp_path / "known", tmp_path / "unknown"):
        assert (tuned / "generation_config.json").is_file()
        assert json.loads((tuned / "temperatures.json").read_text())["revision"] == "b" * 40
        expected = model.logits([3, 4, 5], llm.read_temperatures(tuned))
        np.testing.assert_allclose(llm.load(tuned).logits([3, 4, 5]), expected, atol=1e-3)


def test_a_folder_has_no_revision(model):
    assert model.revision is None
    with pytest.raises(InputError, match="is a folder"):
        llm.load(model.name, revision="main")
