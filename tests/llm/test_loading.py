import numpy as np
import pytest

import tiny_models
from iclab import llm
from iclab.core.errors import CorruptFileError, InputError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "bert"}, "model_type = 'bert'"),
        ({"hidden_act": "mish"}, "hidden_act = 'mish'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_type = 'dynamic'"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "rope_type = 'yarn'"),
        ({"rope_parameters": {"rope_type": "linear"}}, "gives no factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"sliding_window": 8}, "sliding_window = 8"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention"),
        ({"attention_bias": True}, "q_proj.bias, which the weights lack"),
        ({"intermediate_size": 32}, r"has shape \(24, 16\), but config.json calls for \(32, 16\)"),
        ({"num_hidden_layers": 1}, "no use for: layers.1"),
    ],
)
def test_a_setting_is_implemented_or_refused_by_name(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        llm.load(tiny_models.write(tmp_path, **settings))


def test_a_setting_can_be_ignored_by_name(model, tmp_path):
    loaded = llm.load(tiny_models.write(tmp_path, our_notes="x"), ignore_settings=["our_notes"])
    np.testing.assert_array_equal(loaded.logits([1, 2]), model.logits([1, 2]))


def test_an_untied_model_with_no_output_layer_is_refused(tmp_path):
    weights = tiny_models.tensors()
    del weights["lm_head.weight"]
    with pytest.raises(InputError, match="lm_head"):
        llm.load(tiny_models.write(tmp_path, weights))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_named(tmp_path, name):
    path = tiny_models.write(tmp_path) / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(CorruptFileError, match=f"{name} is damaged"):
        llm.load(tmp_path)
    path.unlink()
    with pytest.raises(InputError, match=f"has no {name}"):
        llm.load(tmp_path)


def test_a_missing_folder_is_an_unknown_model(tmp_path):
    with pytest.raises(InputError, match="unknown model"):
        llm.load(tmp_path / "absent")
