import json

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import tiny_models
from iclab import llm
from iclab.llm import subjects

pytestmark = pytest.mark.usefixtures("optimised")

PAIRS = [
    ("Question: What do herbivores eat?\nOutput:", " plants"),
    ("Question: What do herbivores eat?\nOutput: ", "plants"),
    ("Question: What do herbivores eat?\nOutput: ", " plants"),
    ("Question: What do herbivores eat?\nOutput:  ", "green  plants "),
    ("Question: What do herbivores eat?\n\n", "Plants"),
    ("It is", " photosynthesis, in 植物"),
    ("", "the cat sat"),
    ("<s>the cat", " sat"),
]


def assert_same_log_likelihoods(source, pairs=PAIRS):
    model = llm.load(source)
    # Its cache mixes up requests that have the same tokens and are split at different places.
    peer = HFLM(str(source), device="cpu", dtype="float32", batch_size=4, logits_cache=False)
    requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(pairs)]
    ours = model.score([(context, [continuation]) for context, continuation in pairs])
    for pair, found, (expected, _) in zip(pairs, ours, peer.loglikelihood(requests), strict=True):
        assert found[0] == pytest.approx(expected, abs=1e-3), pair


@pytest.mark.download("gpt2", "smollm2")
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_real_models_score_spaces_alike(name):
    assert_same_log_likelihoods(name)


@pytest.mark.download("gpt2")
def test_we_differ_where_lm_eval_loses_a_character():
    name, signed = "openai-community/gpt2", [("3-8=", "-5"), ("3-8=", "5")]
    peer = HFLM(name, device="cpu", dtype="float32", logits_cache=False)
    requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(signed)]
    (negative, _), (positive, _) = peer.loglikelihood(requests)
    assert negative == positive

    ids = torch.tensor(peer.tok_encode("3-8=-5"))
    assert peer.tokenizer.convert_ids_to_tokens(ids) == ["3", "-", "8", "=-", "5"]
    log_probs = peer.model(ids[None]).logits[0].detach().log_softmax(-1)
    whole = float(log_probs[[2, 3], ids[3:]].sum())
    found = llm.load(name).log_likelihood("3-8=", ["-5", "5"])
    assert found == pytest.approx([whole, positive], abs=1e-3)


@pytest.mark.download("gpt2", "smollm2", "sciq")
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_real_models_score_noisy_sciq_prompts_alike(key, name):
    task = subjects.sciq_sample(6)
    assert_same_log_likelihoods(name, llm.Exam.of(key, llm.load(name), task, 6, 0.6, 2).answers)


@pytest.mark.parametrize("template", [None, "<s> $A"])
def test_the_tokenizers_own_beginning_of_text_is_followed(tmp_path, template):
    tiny_models.write(tmp_path)
    tiny_models.tokenizer(template).save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert_same_log_likelihoods(tmp_path)
