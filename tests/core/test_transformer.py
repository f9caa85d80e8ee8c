import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.core.hooks import unchanged
from iclab.core.layers import LayerNorm
from iclab.core.transformer import Architecture
from transformer_oracle import forward, scramble, scrambled

TOKENS = np.random.default_rng(1).normal(size=(6, 3)).astype(np.float32)
TAUS = np.array([[0.5, 1.0, 2.0], [3.0, 0.7, 1.2]], np.float32)


def model_with(**options):
    return scrambled(Architecture(3, 2, 8, layers=2, width=12, heads=3, hidden=10, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"pre_norm": True},
        {"causal": True, "pre_norm": True},
        {"positions": False},
        {"feed_forward": False},
        {"causal": True, "pre_norm": True, "feed_forward": False, "norm": False},
        {"attention": "linear"},
        {"attention": "linear", "causal": True, "pre_norm": True},
    ],
    ids=str,
)
def test_the_plain_pass_is_the_literal_computation_and_each_shortcut_equals_it(options):
    @jax.jit
    def every_way(model):
        plain = model.forward(TOKENS, model.scales(TAUS))
        ways = {}, {"last_only": True}, {"every": 2}
        return plain, [model(TOKENS, TAUS, **way) for way in ways]

    model = model_with(**options)
    plain, (whole, last, alternate) = every_way(model)
    np.testing.assert_allclose(plain, forward(model, TOKENS, TAUS), atol=2e-5, rtol=1e-5)
    for found, expected in ((whole, plain), (last, plain[-1:]), (alternate, plain[::2])):
        np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(("length", "every"), [(49, 1), (50, 2), (48, 47)])
def test_attention_in_blocks_has_the_plain_outputs_and_gradient(length, every):
    model = scrambled(Architecture(3, 2, 50, 2, 12, 3, 10, causal=True, pre_norm=True))
    tokens = np.random.default_rng(2).normal(size=(length, 3)).astype(np.float32)

    def outputs_and_gradient(run):
        gradient = jax.grad(lambda model: jnp.mean(run(model) ** 2))
        return jax.tree.leaves(jax.jit(lambda model: (run(model), gradient(model)))(model))

    plain = outputs_and_gradient(lambda m: m.forward(tokens, m.scales(TAUS))[::every])
    found = outputs_and_gradient(lambda m: m(tokens, TAUS, every=every))
    for ours, expected in zip(found, plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=1e-4)


def test_leading_axes_hold_separate_sequences_with_a_hook_or_without():
    model, batch = model_with(causal=True), np.stack([TOKENS, -TOKENS])[None]
    expected = [[forward(model, tokens, np.ones((2, 3)))[::2] for tokens in batch[0]]]
    for hook in (unchanged, lambda site, value: value):
        found = jax.jit(lambda m, hook=hook: m(batch, hook=hook, every=2))(model)
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_dropout_needs_a_key_and_keeps_each_arrays_mean():
    model = model_with(dropout=0.25, pre_norm=True)
    np.testing.assert_allclose(model(TOKENS), forward(model, TOKENS, np.ones((2, 3))), atol=2e-5)
    # With no attention output, what the first layer passes on is the dropped embedding.
    silent = eqx.tree_at(lambda m: m.blocks[0].output, model, replace_fn=optax.tree.zeros_like)
    seen = {}
    silent(np.tile(TOKENS, (100, 1, 1)), hook=seen.setdefault, key=jax.random.key(0))
    ratios = np.ravel(seen["0.attended"] / seen["embedding"])
    assert set(ratios.round(4).tolist()) == {0, np.float32(1.3333).item()}
    assert Estimate.of(ratios).agrees_with(1)


@pytest.mark.parametrize("tau", [1.7, [0.5, 2.0]])
def test_a_temperature_may_be_one_number_or_one_for_each_layer(tau):
    model, taus = model_with(), np.broadcast_to(np.reshape(tau, (-1, 1)), (2, 3))
    found = jax.jit(lambda m: m(TOKENS, tau))(model)
    np.testing.assert_allclose(found, forward(model, TOKENS, taus), atol=2e-5)


def test_hooks_see_every_site_and_what_they_return_is_used():
    model, other = model_with(), TOKENS[::-1].copy()
    donor = model.activations(other)
    stages = ("pattern", "heads", "attended", "output")
    assert [*donor] == ["embedding", *(f"{i}.{stage}" for i in range(2) for stage in stages)]
    np.testing.assert_allclose(donor["0.pattern"].sum(-1), 1, atol=1e-6)

    def patched(site):
        return model(TOKENS, hook=lambda at, value: donor[at] if at == site else value)

    for site in donor:
        if site.endswith(("pattern", "heads")):
            assert np.abs(patched(site) - model(TOKENS)).max() > 1e-3
        else:
            np.testing.assert_allclose(patched(site), model(other), atol=2e-5)


def test_layer_norms_own_derivative_is_that_of_its_formula():
    layer, x = scramble(LayerNorm.identity(3)), jnp.asarray(TOKENS[0])

    def literal(x):
        return (x - x.mean()) / jnp.sqrt(x.var() + 1e-5) * layer.scale + layer.shift

    for derivative in (jax.jacrev, jax.hessian):
        ours, expected = (jax.jit(derivative(f))(x) for f in (lambda x: layer(x), literal))
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_the_shortcuts_have_the_plain_gradient():
    def gradient(outputs):
        loss = jax.grad(lambda model: outputs(model)[-1].sum())
        return np.concatenate([*map(np.ravel, jax.tree.leaves(jax.jit(loss)(model_with())))])

    plain = gradient(lambda model: model.forward(TOKENS, model.scales(TAUS)))
    for way in ({"last_only": True}, {"every": 5}):
        found = gradient(lambda model, way=way: model(TOKENS, TAUS, **way))
        np.testing.assert_allclose(found, plain, atol=2e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda model: model(np.ones((9, 3))),
            r"1 to 8 rows of 3 numbers, but have shape \(9, 3\)",
        ),
        (lambda model: model(np.ones(3)), "rows of 3 numbers"),
        (lambda model: model(TOKENS * np.nan), "tokens must be finite"),
        (lambda model: model(TOKENS, hook=lambda *_: None), r"must return shape \(6, 12\)"),
        (lambda model: model(TOKENS, 0.0), "temperature must be positive"),
        (lambda model: model(TOKENS, [1.0, 1.0, 1.0]), r"shape \(2,\) or \(2, 3\)"),
        (lambda _: Architecture(3, 1, 8, width=10, heads=4), "not a multiple of the 4 heads"),
        (lambda _: Architecture(3, 1, 8, layers=0), "layers must be a whole number"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(model_with())
