import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest

from iclab import diversity, lab
from iclab.core import microbatches, training
from iclab.core.errors import InputError

KEY = jax.random.key(0)
PROBLEM = diversity.Problem(dim=2, examples=4)
RECIPE = diversity.Recipe(300, 32, "adamw", 0.01, layers=1, width=16, heads=2, hidden=32)
XS, YS, _ = diversity.band_prompts(KEY, PROBLEM, (0, 180), 300)


def test_a_prediction_is_the_transformers_output_at_its_input_and_sees_no_later_token():
    model = RECIPE.regressor(KEY, PROBLEM)
    found = model.predict(XS, YS)
    tokens = [row for x, y in zip(XS[-1], YS[-1], strict=True) for row in (x, [y, 0])][:-1]
    np.testing.assert_allclose(found[-1], model.transformer(np.array(tokens))[::2, 0], atol=1e-5)
    changed = abs(model.predict(XS, YS + np.array([0, 1, 1, 1])) - found).max(axis=0) > 1e-6
    assert changed.tolist() == [False, False, True, True]


def test_a_stored_model_is_a_network_of_the_laboratory():
    model, problem = diversity.load(120), diversity.Problem(dim=3, examples=12)
    prompts, network = diversity.band_prompts(KEY, problem, (0, 180), 50), model.network
    report = lab.evaluate_on(prompts, {"model": network}, prior=problem, clean=True)
    np.testing.assert_allclose(report.risk["model"], diversity.errors(model, prompts), rtol=1e-6)
    assert lab.record(network, *prompts[:2])["1.pattern"].shape == (50, 23, 4, 23)
    ablated = network(*prompts[:2], hook=lab.ablate(sites=["0.heads"]))
    assert np.mean((ablated - prompts.ys)[:, -1] ** 2) > 10 * report.risk["model"].mean[-1]
    job = lab.job(KEY, problem, points=12, start=network)
    assert eqx.tree_equal(job.model.transformer, model.transformer)


@pytest.mark.parametrize("pool", [None, 4])
def test_jobs_of_different_angles_share_a_compilation(pool):
    traces = []

    @eqx.filter_jit
    def compiled(loss, optimizer):
        traces.append(loss)

    for angle in (30, 112.5):
        job = RECIPE.job(KEY, PROBLEM, angle, pool)
        compiled(job.loss, job.optimizer)
    assert len(traces) == 1


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_a_batch_in_microbatches_has_the_loss_and_gradient_of_the_whole(monkeypatch, dropout):
    job = dataclasses.replace(RECIPE, dropout=dropout).job(KEY, PROBLEM, 90)

    def loss_and_gradient():
        def tripled(model):
            return 3 * job.loss(model, KEY)

        return jax.tree.leaves(eqx.filter_jit(eqx.filter_value_and_grad(tripled))(job.model))

    whole, cuts, mean_loss = loss_and_gradient(), [], microbatches.mean_loss
    monkeypatch.setattr(microbatches, "_NUMBERS", 1200)
    monkeypatch.setattr(
        microbatches, "mean_loss", lambda *a: cuts.append(a[3].shape) or mean_loss(*a)
    )
    for found, expected in zip(loss_and_gradient(), whole, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    assert cuts == [(4, 8, 4)]


def test_dropout_acts_in_training_alone_and_leaves_the_prompts_as_they_were(tmp_path):
    plain, dropped = (
        dataclasses.replace(RECIPE, steps=20, dropout=rate).job(KEY, PROBLEM, 90)
        for rate in (0.0, 0.3)
    )
    xs, ys, keys = dropped.loss.draw(dropped.model, KEY)
    np.testing.assert_array_equal(ys, plain.loss.draw(plain.model, KEY)[1])
    assert len(np.unique(keys, axis=0)) == RECIPE.batch
    without = float(np.mean((dropped.model.predict(xs, ys) - ys) ** 2))
    assert float(eqx.filter_jit(plain.loss)(plain.model, KEY)) == pytest.approx(without, rel=1e-5)
    assert float(eqx.filter_jit(dropped.loss)(dropped.model, KEY)) != pytest.approx(
        without, rel=1e-3
    )

    training.train(dropped, tmp_path / "model", progress=False)
    assert diversity.load(tmp_path / "model").transformer.architecture.dropout == 0.3


@pytest.mark.parametrize("norm", [True, False])
def test_only_a_model_without_layer_norm_follows_a_huge_prompts_scale(tmp_path, norm):
    job = dataclasses.replace(RECIPE, steps=20, norm=norm).job(KEY, PROBLEM, 90)
    training.train(job, tmp_path / "model", progress=False)
    model, (xs, ys) = diversity.load(tmp_path / "model"), job.loss.draw(job.model, KEY)
    large, larger = (model.predict(scale * xs, scale * ys).std() for scale in (1e3, 1e4))
    assert larger / large == pytest.approx(1 if norm else 10, rel=0.05)


def test_constant_muon_takes_steps_of_one_size_where_muons_shrink():
    def last_over_first(optimizer):
        job = dataclasses.replace(RECIPE, steps=20, optimizer=optimizer).job(KEY, PROBLEM, 90)
        weights, sizes, update = np.eye(2, dtype=np.float32), [], jax.jit(job.optimizer.update)
        state = job.optimizer.init(weights)
        for _ in range(job.steps):
            step, state = update(weights, state, weights)
            sizes.append(np.linalg.norm(step))
        return sizes[-1] / sizes[1]

    assert last_over_first("constant muon") == pytest.approx(1, rel=0.01)
    assert last_over_first("muon") < 0.05


def test_a_pool_of_one_task_is_learned_in_the_weights(tmp_path):
    job = RECIPE.job(KEY, PROBLEM, 180, pool=1)
    trained = training.train(job, tmp_path / "one", progress=False).model
    task = np.asarray(diversity.task_pool(KEY, PROBLEM, 180, 1))[0]
    w, explained = diversity.implied_task(KEY, trained, XS[0, :0], YS[0, :0])
    np.testing.assert_allclose(w, task, atol=0.15)
    assert 0.95 < explained <= 1
    loaded = diversity.load(tmp_path / "one")
    np.testing.assert_array_equal(loaded.predict(XS, YS), trained.predict(XS, YS))


def test_the_papers_model_has_its_size_and_a_gradient():
    job = diversity.Recipe(batch=2).job(KEY, diversity.Problem(), 120)
    weights = sum(leaf.size for leaf in jax.tree.leaves(job.model))
    assert weights == pytest.approx(10 * 12 * 128**2, rel=0.02)
    gradient = jax.eval_shape(jax.grad(job.loss), job.model, KEY)
    assert jax.tree.structure(gradient) == jax.tree.structure(job.model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RECIPE.job(KEY, PROBLEM, 190), "between 0° and 180°"),
        (lambda: RECIPE.job(KEY, PROBLEM, 90, pool=0), "pool"),
        (lambda: diversity.Recipe(optimizer="sgd"), "'adamw', 'muon', 'constant muon'.* 'sgd'"),
        (lambda: diversity.Recipe(dropout=1.0).job(KEY, PROBLEM, 90), "dropout must be"),
        (lambda: diversity.load(100), "nor one of 15, 30"),
        (lambda: RECIPE.regressor(KEY, PROBLEM).predict(np.ones((5, 2)), np.ones(5)), "up to 4"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
