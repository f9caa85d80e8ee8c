import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import tiny_models
from iclab import llm
from iclab.core.errors import CorruptFileError, InputError
from iclab.llm import export

BY_HEAD = np.random.default_rng(0).uniform(0.5, 2, (2, 4)).astype(np.float32)
IDS = np.arange(40)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("shard_bytes", [10**9, 5000])
def test_the_saved_model_is_the_original_at_these_temperatures(
    model, tmp_path, monkeypatch, shard_bytes
):
    monkeypatch.setattr(export, "_SHARD_BYTES", shard_bytes)
    out = tmp_path / "new" / "tuned"
    llm.save_folded(model, BY_HEAD, out)
    assert (len(list(out.glob("*.safetensors"))) > 1) == (shard_bytes == 5000)
    assert np.allclose(llm.load(out).logits(IDS), model.logits(IDS, BY_HEAD), atol=1e-3)
    assert not np.allclose(llm.load(out).logits(IDS), model.logits(IDS), atol=0.1)
    assert (llm.read_temperatures(out) == BY_HEAD).all()
    assert [path.name for path in out.parent.iterdir()] == ["tuned"]
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1


def test_a_model_run_in_bfloat16_is_saved_from_its_stored_weights(model, tmp_path):
    llm.save_folded(llm.load(model.name, dtype="bfloat16"), 1.0, tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    assert all((saved[name] == tensor).all() for name, tensor in tiny_models.tensors().items())


def test_only_a_tuned_folder_is_replaced_and_only_when_asked(model, tmp_path):
    out = tmp_path / "tuned"
    llm.save_folded(model, 2.0, out)
    with pytest.raises(InputError, match="--overwrite"):
        llm.save_folded(model, 3.0, out)
    assert (llm.read_temperatures(out) == 2).all()
    llm.save_folded(model, 3.0, out, overwrite=True)
    assert (llm.read_temperatures(out) == 3).all()
    with pytest.raises(InputError, match="the model that is being tuned"):
        llm.save_folded(llm.load(out), 3.0, out, overwrite=True)

    (out / "model-fp16.safetensors").write_text("mine")
    tiny_models.write(tmp_path / "other")
    before = contents(tmp_path)
    refused = {
        out: "would delete model-fp16.safetensors",
        tmp_path / "other": "iclab didn't write it",
        out / "model-fp16.safetensors": "not a folder",
        out / "model-fp16.safetensors" / "below": "not a writable folder",
    }
    for folder, message in refused.items():
        with pytest.raises(InputError, match=message):
            llm.save_folded(model, 4.0, folder, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failure_leaves_what_was_there(model, tmp_path, monkeypatch, existed, failure):
    out = tmp_path / "tuned"
    if existed:
        llm.save_folded(model, 2.0, out)
    before = contents(tmp_path)

    def fail(*_):
        raise failure

    monkeypatch.setattr(export.shutil, "copyfile", fail)
    with pytest.raises(type(failure)):
        llm.save_folded(model, 3.0, out, overwrite=True)
    assert contents(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == existed


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize("shard_bytes", [10**9, 20_000])
def test_a_kill_at_any_moment_leaves_no_mixed_model_and_the_next_save_clears_up(
    model, tmp_path, monkeypatch, existed, shard_bytes
):
    monkeypatch.setattr(export, "_SHARD_BYTES", shard_bytes)
    out, replace, moments = tmp_path / "tuned", Path.replace, []
    if existed:
        llm.save_folded(model, 2.0, out)

    def copy_and_replace(source, target):
        # A kill runs no handler, so it leaves the folder as it is at that moment.
        moments.append(shutil.copytree(out, tmp_path / f"killed-{len(moments)}"))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_replace)
        llm.save_folded(model, 3.0, out, overwrite=existed)
    assert len(moments) >= 4
    for killed in moments:
        if (killed / "config.json").exists():
            found = llm.load(killed).logits(IDS)
            assert any(np.allclose(found, model.logits(IDS, tau), atol=1e-3) for tau in (2.0, 3.0))
        else:
            assert not existed or shard_bytes < 10**9
        llm.save_folded(model, 3.0, killed, overwrite=existed)
        assert contents(killed) == contents(out)
        assert not (killed / "saving.partial").exists()


def test_the_folder_itself_is_never_renamed_as_a_mount_point_cannot_be(model, tmp_path):
    (tmp_path / "volume" / "lost+found").mkdir(parents=True)
    before = (tmp_path / "volume").stat().st_ino, tmp_path.stat().st_mtime_ns
    for tau in (2.0, 3.0):
        llm.save_folded(model, tau, tmp_path / "volume", overwrite=tau == 3)
    assert ((tmp_path / "volume").stat().st_ino, tmp_path.stat().st_mtime_ns) == before
    assert (llm.read_temperatures(tmp_path / "volume") == 3).all()


def test_only_the_weights_that_were_loaded_are_saved(tmp_path):
    loaded = llm.load(tiny_models.write(tmp_path / "source"))
    with pytest.raises(InputError, match="gains on its heads"):
        llm.save_folded(llm.Fit(BY_HEAD, BY_HEAD).with_gains(loaded), 1.0, tmp_path / "tuned")
    doubled = {name: 2 * value for name, value in tiny_models.tensors().items()}
    tiny_models.write(tmp_path / "source", doubled)
    with pytest.raises(InputError, match="have changed since the model was loaded"):
        llm.save_folded(loaded, 1.0, tmp_path / "tuned")
    assert not (tmp_path / "tuned").exists()


@pytest.mark.parametrize(
    ("record", "error", "message"),
    [
        ({"format_version": 2}, InputError, "Upgrade iclab"),
        ({"format_version": 1}, CorruptFileError, "damaged"),
        ({"temperatures": [[1]]}, CorruptFileError, "damaged"),
    ],
)
def test_an_unreadable_record_says_why(tmp_path, record, error, message):
    (tmp_path / "temperatures.json").write_text(json.dumps(record))
    with pytest.raises(error, match=message):
        llm.read_temperatures(tmp_path)
