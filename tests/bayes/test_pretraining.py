import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iclab import bayes, lab
from iclab.core import training
from iclab.core.errors import InputError

KEY = jax.random.key(0)
MIXTURE = bayes.separated()
XS, YS = jax.device_get(MIXTURE.sample(KEY, 6, 4).shown)


def network(model):
    return bayes.Recipe(model, width=8, length=12).network(KEY, dim=1)


def relu_network(layers, x):
    for layer in layers:
        before = x @ np.asarray(layer.weight) + np.asarray(layer.bias)
        x = np.maximum(before, 0)
    return before


def test_uniform_attention_decodes_the_mean_of_points_on_the_simplex():
    model = network("uniform")
    features = np.asarray(model.encode(XS[0, :-1], YS[0]))
    assert (features > 0).all()
    np.testing.assert_allclose(features.sum(axis=1), 1, rtol=1e-6)
    expected = [
        relu_network(model.decoder, np.append(8 * features[:k].mean(0) - 1, 2 * XS[0, k]))[0]
        for k in range(1, 7)
    ]
    np.testing.assert_allclose(model(XS[0], YS[0]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["uniform", "counting", "softmax"])
def test_no_model_looks_ahead(name):
    model, xs, ys = network(name), XS.copy(), YS.copy()
    xs[:, 4:], ys[:, 3:] = 0.123, 5.0
    changed = abs(np.asarray(model(xs, ys) - model(XS, YS))) > 1e-6
    assert (changed == (np.arange(6) >= 3)).all()


@pytest.mark.parametrize(
    ("name", "sees_order", "sees_count"),
    [("uniform", False, False), ("counting", False, True), ("softmax", True, True)],
)
def test_what_each_model_can_see(name, sees_order, sees_count):
    def moves(order):
        after = network(name)(XS[:, [*order, 6]], YS[:, order])[:, -1]
        return abs(after - network(name)(XS, YS)[:, -1]).max() > 1e-5

    assert moves([3, 1, 5, 0, 2, 4]) == sees_order
    assert moves([*range(6)] * 2) == sees_count


def test_the_laboratory_can_train_its_own_network_on_a_mixture():
    job = lab.job(KEY, MIXTURE, points=7, encoding="interleaved", layers=1, width=8)
    assert jax.eval_shape(lambda key: job.loss(job.model, key), KEY).shape == ()


def test_a_small_fixed_set_is_memorised_and_a_large_one_is_not(tmp_path):
    few = bayes.Recipe(width=8, prompts=4, length=4, steps=400, batch_examples=64)
    many = dataclasses.replace(few, prompts=5000)
    trained = training.train(few.job(KEY, MIXTURE), tmp_path / "few", progress=False).model
    general = training.train(many.job(KEY, MIXTURE), progress=False).model

    def loss(model, prompts):
        return ((model(*prompts.shown) - prompts.ys[:, 1:]) ** 2).mean()

    assert loss(trained, few.training_set(KEY, MIXTURE)) < 0.01
    assert loss(general, many.training_set(KEY, MIXTURE)) > 0.5**2
    gaps = [bayes.decompose(KEY, MIXTURE, m, 4, 2000).average.gap.mean for m in (trained, general)]
    assert gaps[1] < 0.04 < gaps[0]

    np.testing.assert_array_equal(bayes.load(tmp_path / "few")(XS, YS), trained(XS, YS))
    sines, cosines = (bayes.Mixture([bayes.Finite(f, [1])], 1.0) for f in (jnp.sin, jnp.cos))
    assert str(few.job(KEY, sines).settings) != str(few.job(KEY, cosines).settings)
    with pytest.raises(InputError, match="other settings"):
        training.train(few.job(KEY, bayes.separated(0.6)), tmp_path / "few", progress=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bayes.Recipe("linear"), "unknown model 'linear'"),
        (lambda: bayes.Recipe(width=1), "width"),
        (lambda: bayes.load("nothing"), "neither a file, nor one of uniform, softmax"),
        (lambda: network("uniform")(np.ones((3, 2)), np.ones(2)), "dimension 1, but got 2"),
        (lambda: network("softmax")(np.ones((14, 1)), np.ones(13)), "1 to 12 rows"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
