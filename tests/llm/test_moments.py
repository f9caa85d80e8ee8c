import numpy as np
import pytest

import tiny_models
from iclab import llm
from iclab.core.errors import InputError

PROMPT = "Input: the cat sat on the mat\nOutput: there"


def first_layer_scores(ids, head):
    """Straight from the stored tensors, with the rotation as a complex product."""
    weights = tiny_models.tensors()
    x = weights["model.embed_tokens.weight"][ids].astype(float)
    x *= weights["model.layers.0.input_layernorm.weight"] / np.sqrt((x**2).mean(1, keepdims=True))
    turn = np.exp(1j * np.outer(np.arange(len(ids)), [1, 0.01]))

    def rotated(kind, index):
        y = x @ weights[f"model.layers.0.self_attn.{kind}_proj.weight"][4 * index :][:4].T
        return (y[:, :2] + 1j * y[:, 2:]) * turn

    return (rotated("q", head) @ rotated("k", head // 2).conj().T).real / 2


@pytest.mark.parametrize("head", range(4))
def test_the_ratios_are_those_of_the_literal_scores(model, head):
    scores = first_layer_scores(model.codec.encode(PROMPT), head)
    rows = [(row[:i], row[i]) for i, row in enumerate(scores) if i >= 2]
    mean, square, own, spread, lead = np.mean(
        [(r.mean(), (r**2).mean(), s, r.var(), s - r.mean()) for r, s in rows], axis=0
    )
    expected = (square - mean**2) / mean, square / own, spread / lead
    found = llm.score_moments(model, PROMPT).ratios()
    assert [ratio[0, head] for ratio in found.values()] == pytest.approx(expected, rel=2e-3)


def test_a_prompt_needs_three_tokens(model):
    with pytest.raises(InputError, match="3 to 640 tokens"):
        llm.score_moments(model, "a")
