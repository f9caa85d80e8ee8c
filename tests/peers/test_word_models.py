import equinox as eqx
import jax
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from iclab import contextual, llm
from iclab.contextual import frozen_experiments
from iclab.core import datasets, results

pytestmark = pytest.mark.usefixtures("optimised")

GPT2 = "openai-community/gpt2"


def test_the_lstm_and_its_gradients_are_pytorchs():
    model = contextual.WordModel.random(jax.random.key(0), 20, 6, [9, 9])
    inputs = np.random.default_rng(0).integers(20, size=(11, 3))
    peer = torch.nn.LSTM(6, 9, num_layers=2)

    def named(layers):
        return {
            f"{name}_l{index}": np.array(value.T)
            for index, layer in enumerate(layers)
            for name, value in (
                ("weight_ih", layer.drive.weight),
                ("weight_hh", layer.recurrent),
                ("bias_ih", layer.drive.bias),
            )
        }

    zeros = {f"bias_hh_l{index}": np.zeros(36) for index in (0, 1)}
    peer.load_state_dict({k: torch.tensor(v) for k, v in (named(model.layers) | zeros).items()})
    theirs = (peer(torch.tensor(np.array(model.embedding)[inputs]))[0] ** 2).sum()
    theirs.backward()

    ours, gradient = eqx.filter_value_and_grad(
        lambda model: (model.read(inputs, model.blank(3)).outputs ** 2).sum()
    )(model)
    assert ours == pytest.approx(theirs.item(), rel=1e-4)
    for name, value in named(gradient.layers).items():
        np.testing.assert_allclose(value, getattr(peer, name).grad, rtol=1e-3, atol=1e-7)


@pytest.mark.download("gpt2", "wikitext-2")
@torch.no_grad()
def test_gpt2s_loss_under_a_neutral_head_is_transformers():
    model = llm.load(GPT2)
    text = frozen_experiments.wikitext_tokens(model, "test")
    raw = datasets.fetch("wikitext-2/test.txt").read_text("utf-8")
    assert text.tolist() == AutoTokenizer.from_pretrained(GPT2)(raw, verbose=False).input_ids

    peer, theirs = AutoModelForCausalLM.from_pretrained(GPT2).eval(), []
    for ids in (torch.tensor(text[start : start + 1025]).long() for start in (0, 1024)):
        logits = peer(ids[None, :-1]).logits[0]
        theirs.append(torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum").item())
    neutral = contextual.head(jax.random.key(0), "contextual", 768, 50257)
    (ours,) = contextual.Frozen.of(model, text).score([neutral], text[:2049], progress=False)
    np.testing.assert_allclose(ours.nll, theirs, rtol=1e-5)
    stored = results.load("frozen-heads").values("window_nll")[0, 0, :2]
    np.testing.assert_allclose(stored, theirs, rtol=1e-5)
