import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import tiny_models
from iclab import llm
from iclab.core import hooks
from iclab.core.errors import InputError
from tiny_models import HEADS, LAYERS, VOCABULARY, WIDTH, WINDOW

IDS = np.random.default_rng(0).integers(VOCABULARY, size=WINDOW)
BY_HEAD = np.random.default_rng(1).uniform(0.7, 1.5, (LAYERS, HEADS))
SITES = hooks.site_names(LAYERS)


def literal_logits(ids, hook):
    """The tiny Llama at BY_HEAD, head by head from the stored tensors, in float64."""
    weights = {name: tensor.astype(float) for name, tensor in tiny_models.tensors().items()}
    turn = np.exp(1j * np.outer(np.arange(len(ids)), [1, 0.01]))

    def norm(name, x):
        return weights[f"{name}.weight"] * x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-6)

    def linear(name, x):
        return x @ weights[f"{name}_proj.weight"].T

    def rotated(y):
        return (y[:, :2] + 1j * y[:, 2:]) * turn

    x = hook("embedding", weights["model.embed_tokens.weight"][ids])
    for layer in range(LAYERS):
        name = f"model.layers.{layer}"
        source = norm(f"{name}.input_layernorm", x)
        q, k, v = (
            linear(f"{name}.self_attn.{kind}", source).reshape(len(ids), -1, 4) for kind in "qkv"
        )
        pattern = np.empty((len(ids), HEADS, len(ids)))
        for head in range(HEADS):
            scores = (rotated(q[:, head]) @ rotated(k[:, head // 2]).conj().T).real / 2
            scores = np.where(np.tri(len(ids)), scores / BY_HEAD[layer, head], -np.inf)
            pattern[:, head] = special.softmax(scores, axis=1)
        pattern = hook(f"{layer}.pattern", pattern)
        heads = np.stack([pattern[:, head] @ v[:, head // 2] for head in range(HEADS)], axis=1)
        heads = hook(f"{layer}.heads", heads).reshape(len(ids), WIDTH)
        x = hook(f"{layer}.attended", x + linear(f"{name}.self_attn.o", heads))
        source = norm(f"{name}.post_attention_layernorm", x)
        gate, up = (linear(f"{name}.mlp.{kind}", source) for kind in ("gate", "up"))
        x = hook(f"{layer}.output", x + linear(f"{name}.mlp.down", gate * special.expit(gate) * up))
    return norm("model.norm", x) @ weights["lm_head.weight"].T


def assert_close(found, expected, share=1e-4):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= share * np.abs(expected).max()


@pytest.mark.parametrize("length", [1, 21, 300])
def test_every_site_holds_the_literal_value(model, length):
    ids, expected = IDS[:length], {}
    logits = literal_logits(ids, expected.setdefault)
    found = model.activations(ids, BY_HEAD)
    assert list(found) == SITES
    for site in SITES:
        assert_close(found[site], expected[site])
    assert_close(model.read(found["1.output"]), logits)
    assert_close(model(ids, BY_HEAD), logits)


@pytest.mark.parametrize("site", SITES)
def test_what_a_hook_returns_is_used(model, site):
    def hook(name, value):
        # Reversed rows make a pattern look ahead, which must not reach the padding.
        return 0.5 * np.asarray(value, float)[::-1] if name == site else value

    ids = IDS[:21]
    expected = literal_logits(ids, hook)
    assert_close(model.logits(ids, BY_HEAD, hook), expected)
    assert_close(model.hidden(ids, BY_HEAD, hook) @ model.decoder.unembedding.T, expected)
    assert np.abs(model.logits(ids, BY_HEAD) - expected).max() > 0.1


def test_a_hook_has_the_gradient_of_finite_differences(model):
    def scaled(factor, logits):
        def hook(site, value):
            return factor * value if site == "0.pattern" else value

        return logits(hook)[-1, 0]

    ids = IDS[:21]
    above, below = (scaled(1 + h, lambda hook: literal_logits(ids, hook)) for h in (1e-6, -1e-6))
    found = jax.grad(scaled)(1.0, lambda hook: model.logits(ids, BY_HEAD, hook))
    assert found == pytest.approx((above - below) / 2e-6, rel=1e-3)


def test_a_hook_sees_the_same_model_in_bfloat16_and_with_gains(tmp_path):
    rounded = llm.load(tiny_models.write(tmp_path), dtype="bfloat16")
    rounded, seen = llm.Fit(np.ones_like(BY_HEAD), BY_HEAD).with_gains(rounded), {}
    assert_close(rounded(IDS[:21], hook=seen.setdefault), rounded(IDS[:21]), share=0.01)
    assert {value.dtype for value in seen.values()} == {np.dtype("float32")}


def test_a_new_length_compiles_no_stage(model, caplog):
    stages = ("_pattern_and_values", "_head_outputs", "_add_heads", "add_feed_forward", "_unembed")
    jax.clear_caches()
    with jax.log_compiles():
        for length in (20, 37):
            model.logits(IDS[:length], hook=lambda site, value: -value)
    for stage in stages:
        assert caplog.text.count(f"Finished XLA compilation of jit({stage})") == 1


def test_named_sites_alone_are_kept_and_later_layers_are_not_run(model, tmp_path):
    weights = tiny_models.tensors()
    weights["model.layers.1.mlp.up_proj.weight"][3, 5] = np.nan
    damaged = llm.load(tiny_models.write(tmp_path, weights))
    found = damaged.activations(IDS[:21], sites=["0.heads", "embedding"])
    assert list(found) == ["embedding", "0.heads"]
    assert (found["0.heads"] == model.activations(IDS[:21], sites="0.heads")["0.heads"]).all()
    with pytest.raises(InputError, match="weights hold NaN"):
        damaged.activations(IDS[:21])


def test_read_takes_any_first_axes(model):
    stream = model.activations(IDS[:21])["0.output"]
    logits = model.read(stream)
    assert_close(model.read(stream.reshape(3, 7, WIDTH)), logits.reshape(3, 7, VOCABULARY))
    assert_close(model.read(stream[4]), logits[4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.logits([1, 2], hook=lambda site, value: None), "at 'embedding' the hook"),
        (lambda m: m.logits([1, 2], hook=lambda site, value: value * jnp.nan), "the hook returned"),
        (lambda m: m.logits([1, 2], hook="0.heads"), "hook must be a function"),
        (lambda m: m.activations([1, 2], sites=["2.heads"]), "unknown site '2.heads'"),
        (lambda m: m.activations([1, VOCABULARY]), "between 0 and 299"),
        (lambda m: m.activations([1] * (WINDOW + 1)), "window of 640"),
        (lambda m: m.read(np.ones((WIDTH, 3))), "last axis of 16"),
    ],
)
def test_bad_arguments_are_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)
