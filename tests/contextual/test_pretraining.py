import dataclasses

import equinox as eqx
import jax.experimental
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import word_model_oracle as oracle
from iclab import contextual
from iclab.contextual import experiments, lstm, pretraining, windows
from iclab.contextual.averaging import triggered_averaging
from iclab.core import training
from iclab.core.errors import InputError

SMALL = contextual.Recipe("contextual", 2.0, 3, 8, (12,), epochs=20, batch=4, learning_rate=0.03)


def test_the_loss_carries_its_memory_across_windows_of_any_length(key, scramble, counting):
    recipe = dataclasses.replace(SMALL, softmaxes=2)
    model, text = scramble(recipe.model(key, len(counting.vocabulary))), counting.test[:60]
    cut = windows.cut(text, batch=1, length=12, epochs=2, key=key, spread=3.0)
    nll = -np.log(oracle.probabilities(model, text)[np.arange(60), text])
    plain, scaled = (eqx.filter_jit(pretraining.WindowLoss(cut, scaled=s)) for s in (False, True))
    carry = jnp.int32(0), model.blank(1)
    for start, length in zip(cut.starts.tolist(), cut.lengths.tolist(), strict=True):
        expected = nll[start : start + length].mean()
        assert scaled(model, None, carry)[0] == pytest.approx(2 * expected, rel=1e-4)
        loss, carry = plain(model, None, carry)
        assert loss == pytest.approx(expected, rel=1e-4)


def test_the_penalties_are_the_mean_squares_of_the_output_and_its_change(key, scramble, counting):
    model = scramble(SMALL.model(key, len(counting.vocabulary)))
    cut, carry = windows.cut(counting.test, 3, 9), (0, model.blank(3))
    outputs = model.read(cut.at(0)[0], carry[1]).outputs
    plain, penalised = (
        pretraining.WindowLoss(cut, activation=a, slowness=b)(model, None, carry)[0]
        for a, b in ((0, 0), (2, 3))
    )
    expected = 2 * (outputs**2).mean() + 3 * ((outputs[1:] - outputs[:-1]) ** 2).mean()
    assert penalised - plain == pytest.approx(float(expected), rel=1e-3)


@pytest.mark.parametrize("name", lstm.Dropout._fields)
def test_each_dropout_acts_and_only_in_training(key, scramble, name):
    model = scramble(dataclasses.replace(SMALL, widths=(9, 12)).model(key, 20))
    inputs, rates = jnp.arange(18).reshape(6, 3), lstm.Dropout(**{name: 0.5})
    plain, unkeyed, dropped = (
        model.read(inputs, model.blank(3), *options)
        for options in ((), (None, rates), (key, rates))
    )
    assert (plain.latents == unkeyed.latents).all()
    assert not np.allclose(plain.latents, dropped.latents)
    if name == "outputs":
        masks = np.asarray(dropped.hidden / plain.hidden).round(4)
        assert set(masks.ravel()) == {0, 2}
        assert (masks == masks[0]).all()


def test_training_learns_to_count_and_the_checkpoint_loads(key, counting, tmp_path):
    trained = training.train(contextual.job(key, SMALL, counting), tmp_path / "m", progress=False)
    # All that can't be known is where a line ends, which costs a perplexity of 1.23.
    assert 1.15 < contextual.perplexity(trained.model, counting.test) < 1.5
    assert eqx.tree_equal(contextual.load(tmp_path / "m"), trained.model)
    assert trained.model.head.log_alpha == 0
    assert np.abs(trained.model.head.scores.up).max() > 0.1


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([9, 8, 7, 6, 5, 4], 12),
        ([9, 3, 4, 8, 8, 8], 4),
        # Epoch 3 is worse than epoch 2, which is too recent to count. Epoch 4 is the trigger.
        ([9, 5, 7, 6, 4, 3], np.mean([9, 10, 11, 12])),
        ([9, 5, 7, 6, 3, 4], np.mean([9, 10])),
    ],
)
def test_averaging_starts_at_the_trigger_and_the_best_weights_are_kept(key, scores, expected):
    epochs = iter(scores)

    def validate(_):
        return jax.experimental.io_callback(lambda: np.float32(next(epochs)), jnp.float32(0))

    optimizer = triggered_averaging(optax.sgd(1.0), validate, jnp.arange(2, 13, 2), patience=1)
    # The weight goes up by one at each step, and an epoch is two steps.
    job = training.Job(jnp.zeros(()), lambda weight, _: -weight, optimizer, key, 12)
    assert training.train(job, progress=False).model == pytest.approx(expected)


@pytest.mark.parametrize(
    ("recipe", "vocabulary", "millions"),
    [
        # A whole batch's logits would be 0.5 and 2.5 GB, and its gradient several times that.
        (dataclasses.replace(experiments.PAPER_PTB, batch=2, length=8), 10_000, 22),
        (dataclasses.replace(experiments.PAPER_WIKITEXT, batch=1, length=8), 33_278, 35),
    ],
)
def test_the_papers_model_has_its_size_and_takes_a_few_steps(key, recipe, vocabulary, millions):
    words = contextual.Vocabulary(tuple(map(str, range(vocabulary))))
    text = np.random.default_rng(0).integers(5, size=4000, dtype=np.int32)
    headed = dataclasses.replace(recipe, head="contextual", tau=2.0, epochs=1)
    job = contextual.job(key, headed, contextual.Corpus(words, text, text[:20], text), steps=2)
    head = headed.rank * (headed.widths[-1] + vocabulary)
    assert (job.model.size - head) / 1e6 == pytest.approx(millions, abs=0.6)
    trained = training.train(job, progress=False)
    assert trained.losses[0] == pytest.approx(2 * np.log(vocabulary), rel=0.01)
    assert trained.losses[1] < trained.losses[0] - 0.1
    assert (trained.model.bias[:5] > 0).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [("batch", 0), ("widths", ()), ("learning_rate", 0), ("dropout", (0, 1)), ("optimizer", "sgd")],
)
def test_a_bad_recipe_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        contextual.Recipe(**{name: value})


def test_a_checkpoint_knows_its_corpus_by_content(key, counting, tmp_path):
    training.train(contextual.job(key, SMALL, counting, 2), tmp_path / "model", progress=False)
    backwards = dataclasses.replace(counting, train=counting.train[::-1])
    with pytest.raises(InputError, match="the corpus was"):
        training.train(contextual.job(key, SMALL, backwards, 2), tmp_path / "model")
