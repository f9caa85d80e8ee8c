import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iclab import diversity, lab
from iclab.core import training
from iclab.core.errors import InputError, OtherSettingsError
from iclab.core.experiments import shipped_model

KEY = jax.random.key(0)
PRIOR = lab.LinearRegression(2, noise_std=0.1)
TINY = {"points": 4, "steps": 40, "layers": 1, "width": 8, "heads": 2, "batch": 8}
pretrain = functools.partial(lab.pretrain, KEY, progress=False, **TINY)
job = functools.partial(lab.job, KEY, **TINY)


def assert_same_weights(first, second):
    jax.tree.map(np.testing.assert_array_equal, first.transformer, second.transformer)


@pytest.mark.usefixtures("optimised")
def test_a_model_learns_in_context_whatever_the_units():
    prior = lab.LinearRegression(1, noise_std=1e4, cov_x=1e4, cov_w=1e6)
    model = lab.pretrain(KEY, prior, points=6, steps=500, layers=2, width=16, progress=False)
    report = lab.evaluate(KEY, prior, {"model": model}, points=6)
    assert report.risk["model"].mean[-1] < 0.1 * report.risk["model"].mean[0]
    # The validation loss is the same average risk, on half as many prompts.
    assert report.average.risk["model"].agrees_with(model.history.validation[500], within=7)


def test_a_checkpoint_holds_the_model_and_its_history(tmp_path):
    model = pretrain(PRIOR, checkpoint=tmp_path / "model")
    loaded = lab.load(tmp_path / "model")
    assert_same_weights(model, loaded)
    assert loaded.encoding == model.encoding
    assert [*loaded.history.validation] == [*range(2, 41, 2)]
    table = loaded.history.frame()
    assert table.equals(model.history.frame())
    assert table.set_index("step")["validation"].dropna().to_dict() == model.history.validation
    curve = loaded.history.plot().axes[0].lines[1]
    assert curve.get_ydata() == pytest.approx([*model.history.validation.values()])


def test_the_bar_shows_the_validation_loss(capsys):
    model = pretrain(PRIOR, progress=True)
    assert f"validation={model.history.validation[40]:.4g}" in capsys.readouterr().err


def interrupt_at(monkeypatch, step):
    advance = training._Run.advance

    def until(run, sharing=1):
        if run.step >= step:
            raise KeyboardInterrupt
        return advance(run, sharing)

    monkeypatch.setattr(training._Run, "advance", until)


def test_more_steps_go_on_from_a_finished_run_and_survive_interruptions(tmp_path, monkeypatch):
    first = pretrain(PRIOR, checkpoint=tmp_path / "whole")
    more = pretrain(PRIOR, checkpoint=tmp_path / "whole", steps=80)
    np.testing.assert_array_equal(more.history.losses[:40], first.history.losses)
    assert [*more.history.validation] == [*range(2, 81, 2)]
    assert more.history.validation[42] == pytest.approx(first.history.validation[40], rel=0.1)
    assert more.history.validation[80] != first.history.validation[40]

    for steps, stop in ((40, 10), (80, 60)):
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            interrupt_at(patched, stop)
            pretrain(PRIOR, checkpoint=tmp_path / "broken", steps=steps)
        with pytest.warns(UserWarning, match=f"unfinished: step {stop} of {steps}"):
            assert len(lab.load(tmp_path / "broken").history.losses) == stop
        resumed = pretrain(PRIOR, checkpoint=tmp_path / "broken", steps=steps)
    assert_same_weights(resumed, more)
    assert resumed.history.validation == more.history.validation
    assert_same_weights(pretrain(PRIOR, checkpoint=tmp_path / "whole", steps=80), more)


@pytest.mark.parametrize(
    ("prior", "changes", "message"),
    [
        (PRIOR, {"steps": 20}, "steps was 40 and is now 20"),
        (PRIOR, {"steps": 80, "width": 4}, "width was 8 and is now 4"),
        (PRIOR.replace(noise_std=0.11), {}, "prior was"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, prior, changes, message):
    pretrain(PRIOR, checkpoint=tmp_path / "model")
    before = (tmp_path / "model").read_bytes()
    with pytest.raises(OtherSettingsError, match=message):
        pretrain(prior, checkpoint=tmp_path / "model", **changes)
    assert (tmp_path / "model").read_bytes() == before


def test_a_run_can_start_from_any_network():
    start, prior = diversity.load(60).network, lab.LinearRegression(3)
    work = lab.job(KEY, prior, points=12, start=start, steps=5)
    assert_same_weights(work.model, start)
    with pytest.raises(InputError, match="leave out layers"):
        lab.job(KEY, prior, points=12, start=start, layers=1)
    with pytest.raises(InputError, match="up to 12 points, but got 13"):
        lab.job(KEY, prior, points=13, start=start)


@dataclasses.dataclass
class Level:
    """Label k is `level` + k, whatever the input."""

    level: float
    dim: int = 2

    def sample(self, key, *, count, points):
        ys = jnp.tile(self.level + jnp.arange(points), (count, 1))
        return lab.Prompts(jax.random.normal(key, (count, points, self.dim)), ys)


def losses_of_predicting_zero(prior, **options):
    work = job(prior, standardise=False, learning_rate=1e-30, optimizer="adamw", steps=6, **options)
    zeros = jax.tree.map(jnp.zeros_like, work.model)
    return training.train(work._replace(model=zeros), progress=False)


def test_a_curriculum_changes_the_prior_and_the_points_at_the_stated_steps():
    stages = [lab.Stage(2, Level(10.0, dim=1), points=1), lab.Stage(1, points=2)]
    trained = losses_of_predicting_zero(Level(1.0), curriculum=stages)
    assert trained.losses.tolist() == [100, 100, 2.5, 7.5, 7.5, 7.5]
    assert set(trained.validation.values()) == {7.5}


def test_a_prior_that_was_changed_in_place_is_not_taken_for_its_old_self():
    prior = Level(0.0)
    assert losses_of_predicting_zero(prior).losses[0] == 3.5
    prior.level = 1.0
    assert losses_of_predicting_zero(prior).losses[0] == 7.5


def test_dropout_acts_in_training_only():
    plain, dropped = job(PRIOR), job(PRIOR, dropout=0.5)
    losses = [eqx.filter_jit(work.loss)(work.model, KEY) for work in (plain, dropped)]
    assert abs(losses[0] - losses[1]) > 1e-3
    assert dropped.loss.validate(dropped.model) == pytest.approx(plain.loss.validate(plain.model))


def test_the_tokens_are_those_that_the_encodings_describe():
    xs, ys = jnp.array([[1.0, 2.0], [3.0, 4.0]]), jnp.array([5.0, 6.0])
    assert lab.Encoding("paired", 2).tokens(xs, ys).tolist() == [[0, 0, 0, 1, 2], [1, 2, 5, 3, 4]]
    assert lab.Encoding("interleaved", 2).tokens(xs, ys).tolist() == [[1, 2], [5, 0], [3, 4]]
    classes = lab.Encoding("interleaved", 2, classes=3).tokens(xs, jnp.array([2, 0]))
    assert classes.tolist() == [[1, 2, 0], [0, 0, 1], [3, 4, 0]]
    sequence = lab.Encoding("discrete", 2, 2, has_tokens=True)
    assert sequence.tokens(jnp.array([1, 0]), jnp.array([0, 0])).tolist() == [[0, 1], [1, 0]]
    assert job(lab.MarkovChains(2)).model.encoding == sequence
    assert job(lab.LinearRegression(1)).model.encoding.input_scale == (1,)


def test_a_network_is_the_same_function_in_batches_alone_traced_and_on_longer_prompts():
    model, (xs, ys) = job(PRIOR).model, PRIOR.sample(KEY, count=251, points=9)
    found = model(xs, ys)
    np.testing.assert_allclose(model(xs[-1], ys[-1]), found[-1], atol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.vmap(model))(xs, ys), found, atol=1e-5)
    slopes = jax.jit(jax.jacobian(lambda labels: model(xs[0], labels)))(ys[0])
    assert (np.asarray(slopes) != 0).tolist() == np.tri(9, k=-1, dtype=bool).tolist()


class Drawing:
    def __init__(self, draw):
        self.draw = draw

    def sample(self, key, *, count, points):
        xs = self.draw(key, (count, points, 1))
        return lab.Prompts(xs, xs[..., 0])


def from_numpy(key, shape):
    return np.random.default_rng(np.asarray(jax.random.key_data(key))).normal(size=shape)


def partly_from_numpy(key, shape):
    return jax.random.normal(key, shape) * np.random.default_rng().normal()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: job(Drawing(from_numpy)), "with jax.random.* It failed with"),
        (lambda: job(Drawing(partly_from_numpy)), "other prompts each time for the same key"),
        (lambda: job(Drawing(lambda _, shape: jnp.ones(shape))), "same prompts for every key"),
        (lambda: job(Drawing(lambda k, s: jnp.log(jax.random.normal(k, s)))), "xs must be finite"),
        (lambda: job(PRIOR, depth=2), "unknown setting 'depth'; there are steps, batch"),
        (lambda: job(PRIOR, encoding="discrete"), "needs tokens whose labels are the next"),
        (lambda: job(PRIOR, encoding="zipped"), "there are paired, interleaved, discrete"),
        (lambda: job(PRIOR, attention="sparse"), "'softmax' or 'linear'"),
        (lambda: job(PRIOR, optimizer="sgd"), "'muon' or 'adamw'"),
        (lambda: job(PRIOR, dropout=1.0), "below 1"),
        (lambda: job(PRIOR, curriculum=[lab.Stage(40)]), "leaves none of the run's 40"),
        (lambda: job(PRIOR, curriculum=[lab.Stage(1, points=5)]), "more than the run's 4"),
        (lambda: job(PRIOR, curriculum=[lab.Stage(1, Level(0.0, dim=3))]), "dimension 2"),
        (lambda: job(PRIOR, curriculum=[lab.Stage(1, lab.MarkovChains(2))]), "same kind of label"),
        (lambda: job(PRIOR).model(np.ones((1, 2, 3)), np.ones((1, 2))), "inputs of dimension 2"),
        (lambda: job(lab.MarkovChains(2)).model([[0, 2]], [[0, 0]]), "xs must lie between 0 and 1"),
        (lambda: lab.load("nowhere"), "there is no file 'nowhere'"),
        (lambda: lab.load(shipped_model("llr-tasks", task="variance")), "that part's `load`"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_fault_in_a_prior_is_not_blamed_on_compiling():
    with pytest.raises(TypeError, match="incompatible shapes"):
        job(Drawing(lambda key, shape: jnp.ones(2) * jnp.ones(3)))
