import numpy as np
import pytest

from iclab import llm
from iclab.core import experiments, results
from iclab.core.errors import InputError
from iclab.llm import rival_experiments, subjects

RATE, RIVALS, TRUST = rival_experiments.EXPERIMENTS
ROWS = [llm.Example(f"word{i} is {i % 5}x", f"{i % 5}x", "decoy") for i in range(40)]


@pytest.fixture
def measure(monkeypatch, model):
    """An experiment's quick case, with a tiny model and a toy task in the place of SciQ."""
    monkeypatch.setattr(subjects, "sciq", lambda: llm.Task(ROWS[:36], ROWS[36:]))
    monkeypatch.setattr(subjects, "model", lambda config, name: model)

    def run(experiment, **case):
        config = experiments.configuration(experiment, "quick")
        return experiment.measure(config, {"model": "tiny", "seed": 0, **case})

    return run


@pytest.mark.parametrize("arm", rival_experiments.ARMS[1:])
def test_every_arm_changes_the_answers_likelihood(measure, arm):
    untuned, found = measure(RIVALS, arm="untuned"), measure(RIVALS, arm=arm)
    assert untuned["pool_noise"] == pytest.approx(7 / 12, abs=1e-3)
    assert (found["nll"] != untuned["nll"]).any()
    if arm == "in passage":
        assert found["pool_noise"] == 0


def test_an_unknown_arm_is_refused(measure):
    with pytest.raises(InputError, match="an arm must be one of"):
        measure(RIVALS, arm="gain")


def test_the_wrong_answers_are_marked_beside_their_own_lengths(measure, model):
    found = measure(TRUST)
    decoy = len(model.codec.encode_pair("Output: ", "decoy\n")[1])
    assert found["wrong"].tolist() == [tokens == decoy for tokens in found["tokens"]]


def test_the_books_lora_rate_is_the_best_on_held_out_rows():
    best = min(results.load(RATE.name).rows, key=lambda row: np.mean(row["nll"]))
    assert RIVALS.configs["book"]["lora_rate"] == best["rate"]
