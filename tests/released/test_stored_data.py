"""Files that a release wrote open whole, and give what they gave then."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from iclab import llm
from iclab.core import experiments, results, weights
from released import recorded, stored

RESULT = f"{stored.EXPERIMENT}.quick.json"


def test_a_result_opens_whole(release):
    path = release / "finished" / RESULT
    written, result = json.loads(path.read_bytes()), results.read(path)
    del written["format_version"]
    assert {field: getattr(result, field) for field in written} == written


@pytest.mark.parametrize("part", ["bayes", "llr", "diversity", "contextual"])
def test_a_checkpoint_predicts_as_it_did(release, part):
    expected = recorded(release, "outputs")[part]
    np.testing.assert_allclose(stored.model_output(part, release), expected, rtol=1e-4, atol=1e-6)


def test_a_tuned_folder_scores_as_it_did(release):
    expected = recorded(release, "outputs")
    np.testing.assert_allclose(stored.tuned_output(release), expected["tuned"], rtol=1e-4)
    assert llm.read_temperatures(release / "tuned").tolist() == expected["temperatures"]


def test_an_unfinished_run_goes_on_from_where_it_stopped(release, tmp_path):
    folder = shutil.copytree(release / "unfinished", tmp_path / "run")
    before = results.read((folder / RESULT).with_suffix(".partial"))
    model = experiments.model_path(folder / RESULT, {"setting": "base", "angle": 180, "seed": 0})
    # Training again from the start would replace this mark.
    partial = weights.read(model.with_suffix(".partial"))
    assert (len(before.rows), partial.arrays["step"]) == (8, 7)
    marked = partial.arrays | {"losses": np.float32([-1, *partial.arrays["losses"][1:]])}
    notes = json.dumps({"format_version": 1, **partial.notes})
    save_file(marked, partial.path, {"iclab": notes})

    after = experiments.run(stored.experiment_with(before.config), "quick", folder)
    assert after.rows[:8] == before.rows
    assert weights.read(model).arrays["losses"][0] == -1
    uninterrupted = results.read(release / "finished" / RESULT)
    np.testing.assert_allclose(after.values("bands"), uninterrupted.values("bands"), rtol=2e-3)
