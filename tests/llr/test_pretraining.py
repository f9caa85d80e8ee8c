import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

from iclab import llr
from iclab.core import results, training
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.llr import experiments

KEY, TASK = jax.random.key(0), llr.Variance(dim=2, examples=6)
TINY = llr.Recipe(steps=30, batch=8, learning_rate=1e-2, width=8, heads=2, hidden=8)


def test_label_ablations_change_only_the_examples_labels():
    clean, shuffled, noisy = (
        jax.device_get(llr.Recipe(**changes).episodes(KEY, TASK, 2000))
        for changes in ({}, {"shuffle_labels": True}, {"label_noise": 0.2})
    )
    for spoiled in (shuffled, noisy):
        np.testing.assert_array_equal(spoiled.xs, clean.xs)
        np.testing.assert_array_equal(spoiled.label, clean.label)
    np.testing.assert_array_equal(shuffled.ys.sum(1), clean.ys.sum(1))
    assert Estimate.of((shuffled.ys != clean.ys).mean(1)).agrees_with(0.5 * 5 / 6)
    assert Estimate.of((noisy.ys != clean.ys).mean(1)).agrees_with(0.2)


def test_a_random_prior_makes_every_count_of_ones_equally_likely():
    ones = np.asarray(llr.Recipe(random_prior=True).episodes(KEY, TASK, 2000).ys).sum(1)
    assert stats.chisquare(np.bincount(ones.astype(int), minlength=7)).pvalue > 1e-4


def test_frozen_maps_stay_exactly_as_drawn_and_the_checkpoint_loads(tmp_path):
    job = dataclasses.replace(TINY, frozen_qk=True, interleaved=True, positions=False).job(
        KEY, TASK
    )
    model = training.train(job, tmp_path / "model", progress=False).model
    pairs = zip(jax.tree.leaves_with_path(job.model), jax.tree.leaves(model), strict=True)
    for (path, before), after in pairs:
        name = jax.tree_util.keystr(path)
        assert np.array_equal(before, after) == (".query" in name or ".key" in name), name
    episodes = TASK.sample(KEY, 8)
    np.testing.assert_array_equal(
        llr.load(tmp_path / "model").logits(episodes), model.logits(episodes)
    )


def test_tokens_bind_or_interleave_an_input_and_its_label():
    seen = [[5.0], [6.0]], [1, 0], [7.0]
    joined, apart = (
        eqx.filter_eval_shape(llr.Classifier, KEY, 1, 2, interleaved).tokens(*seen).tolist()
        for interleaved in (False, True)
    )
    assert joined == [[5, 1, 1, 0, 0], [6, 0, 1, 0, 0], [0, 0, 0, 7, 1]]
    assert apart == [[5, 0, 0, 0, 0], [0, 1, 1, 0, 0], [6, 0, 0, 0, 0], [0, 0, 1, 0, 0], joined[2]]


@pytest.mark.parametrize("name", experiments.TASKS)
def test_the_shipped_model_is_the_one_that_the_result_reports(name):
    task, stored = experiments.TASKS[name], results.load("llr-tasks")
    episodes = task.sample(KEY, 2000)
    losses = Estimate.of(llr.log_loss(llr.load(name).logits(episodes), episodes.label))
    assert losses.agrees_with(stored.values("model_loss", task=name, seed=0)[0])


def test_the_default_recipe_is_the_papers():
    assert llr.Recipe() == llr.Recipe(**experiments.PAPER)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: llr.load("task-c"), "neither a file, nor one of shifted-mean, variance"),
        (lambda: llr.Recipe(label_noise=2), "label_noise must lie between 0 and 1"),
        (lambda: llr.Recipe(steps=0), "steps must be a whole number"),
        (lambda: llr.load("variance")(np.ones((32, 3)), np.ones(32), np.ones(3)), r"shape \(16,\)"),
        (lambda: llr.load("variance")(np.ones((40, 16)), np.ones(40), np.ones(16)), "at most 32"),
        (lambda: llr.load("variance")(np.ones((2, 16)), [1, -1], np.ones(16)), "labels 0 and 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
