import tracemalloc

import jax
import numpy as np
import pytest
from scipy import special, stats

from iclab import lab
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.lab import evaluation

KEY = jax.random.key(0)
PRIOR, CHAINS = lab.LinearRegression(2, noise_std=0.5), lab.MarkovChains(2)


def zero(xs, ys):
    return np.zeros(ys.shape)


def uniform(xs, ys):
    return np.full((*ys.shape, 2), np.log(0.5))


def evaluate(learner, prior=PRIOR, count=200, **options):
    return lab.evaluate(KEY, prior, {"it": learner}, count=count, points=6, **options)


def assert_equal(estimate, samples):
    np.testing.assert_allclose(estimate, Estimate.of(samples), rtol=1e-6)


def test_every_estimate_is_that_of_all_the_prompts_at_once(monkeypatch):
    monkeypatch.setattr(evaluation, "_POINTS_PER_BATCH", 100)
    prompts = jax.device_get(PRIOR.sample(KEY, count=101, points=4))
    report = lab.evaluate_on(prompts, {"zero": zero, "ridge": lab.ridge(1.0)}, prior=PRIOR)
    predicted, posterior = lab.ridge(1.0)(*prompts), PRIOR.posterior(*prompts)
    errors, squares = (predicted - prompts.ys) ** 2, prompts.ys.astype(float) ** 2
    assert report.count == 101
    assert_equal(report.risk["ridge"], errors)
    assert_equal(report.average.risk["ridge"], errors.mean(axis=1))
    assert_equal(report.gap["ridge"], (predicted - posterior.mean) ** 2)
    assert_equal(report.variance, posterior.variance + 0.25)
    assert_equal(report.difference("ridge", "zero").at(slice(1, 4)), (errors - squares)[:, 1:])
    assert_equal(report.average.difference("zero", "ridge"), (squares - errors).mean(axis=1))

    clean = lab.evaluate_on(prompts, {"ridge": lab.ridge(1.0)}, prior=PRIOR, clean=True)
    assert_equal(clean.risk["ridge"], (predicted - prompts.clean) ** 2)
    assert_equal(clean.variance, posterior.variance)


def test_for_classes_the_terms_are_log_loss_divergence_and_entropy():
    prompts = jax.device_get(CHAINS.sample(KEY, count=50, points=5))
    learner = lab.nearest_neighbours(1, classes=2)
    report = lab.evaluate_on(prompts, {"it": learner, "uniform": uniform}, prior=CHAINS)
    ours, best = np.exp(learner(*prompts)), np.exp(CHAINS.posterior(*prompts))
    of_label = np.where(prompts.ys, ours[..., 1], ours[..., 0])
    late = slice(1, None)
    assert_equal(report.risk["it"].at(late), -np.log(of_label)[:, late])
    assert_equal(report.accuracy["it"].at(late), (of_label > 0.5)[:, late])
    assert_equal(report.gap["it"].at(late), stats.entropy(best, ours, axis=-1)[:, late])
    assert_equal(report.variance.at(late), stats.entropy(best, axis=-1)[:, late])
    np.testing.assert_allclose(report.accuracy["uniform"].mean, 0.5)


def test_least_squares_has_its_known_risk_and_a_wrong_posterior_leaves_a_residual():
    noiseless = lab.evaluate(KEY, lab.LinearRegression(4), {"it": lab.least_squares}, points=6)
    assert noiseless.risk["it"].at(slice(4)).agrees_with([4, 3, 2, 1])
    assert noiseless.risk["it"].mean[4:].max() < 1e-6
    assert evaluate(zero, count=4000).residual["it"].agrees_with(0)
    wrong = evaluate(zero, count=4000, believed=PRIOR.replace(noise_std=1.0))
    assert not wrong.residual["it"].agrees_with(0)
    assert evaluate(zero, posterior=False).residual is None


def test_learners_see_the_same_prompts_whatever_another_does_to_them():
    def vandal(xs, ys):
        xs[:], ys[:] = 0, 0
        return ys

    beside = lab.evaluate(KEY, PRIOR, {"vandal": vandal, "it": lab.ridge(1)}, count=200, points=6)
    np.testing.assert_array_equal(beside.risk["it"], evaluate(lab.ridge(1)).risk["it"])


def test_memory_does_not_grow_with_the_number_of_prompts():
    def peak(batches):
        tracemalloc.start()
        evaluate(zero, count=batches * (evaluation._POINTS_PER_BATCH // 6))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(40) < 1.5 * peak(4)


def only_the_last(xs, ys):
    return np.where(np.arange(6) == 5, ys, 0.0)


def one_class_at_one_place(xs, ys):
    return np.where(np.arange(6)[:, None] == 3, np.log(0.4 + 0.2 * np.eye(2)[ys]), np.log(0.5))


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize(
    ("learner", "prior"),
    [
        (lambda xs, ys: ys, PRIOR),
        (lambda xs, ys: 1e6 + 1e3 * ys, PRIOR),
        (lambda xs, ys: 1e-9 * ys, PRIOR),
        (lambda xs, ys: lab.ridge(1)(xs, ys) + 0.01 * ys, PRIOR),
        (lambda xs, ys: lab.ridge(1)(xs / xs.std(axis=1, keepdims=True), ys), PRIOR),
        (lambda xs, ys: np.roll(xs[..., 0], -1, axis=1), PRIOR),
        (lambda xs, ys: ys + np.random.default_rng().normal(0, 0.01, ys.shape), PRIOR),
        (only_the_last, PRIOR),
        (lambda xs, ys: special.log_softmax(np.eye(2)[np.roll(xs, -1, axis=1)], axis=-1), CHAINS),
        (one_class_at_one_place, CHAINS),
    ],
)
def test_a_learner_that_looks_ahead_is_refused(learner, prior, count):
    with pytest.raises(InputError, match="'it' looks ahead"):
        evaluate(learner, prior, count)
    assert evaluate(learner, prior, count, check_causal=False).count == count


def test_an_honest_learner_may_draw_random_numbers():
    rng = np.random.default_rng(0)
    report = evaluate(lambda xs, ys: rng.normal(size=ys.shape), count=2000)
    assert report.risk["it"].agrees_with(1 + 2.25)


def test_a_prior_may_be_written_in_numpy_and_return_a_tuple():
    class Counting:
        def sample(self, key, *, count, points):
            rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
            return rng.normal(size=(count, points, 1)), np.tile(np.arange(6.0), (count, 1))

    report = evaluate(zero, Counting())
    assert report.risk["it"].mean.tolist() == [0, 1, 4, 9, 16, 25]
    assert report.gap is report.variance is None
    assert [*report.frame()] == ["learner", "examples", "risk", "risk_stderr"]


def test_the_table_the_frame_and_the_figure_hold_the_estimates():
    learners = {"_$1 and $2": zero, "007": lab.least_squares}
    report = lab.evaluate(KEY, PRIOR, learners, count=200, points=6)
    rows = report.frame().query("learner == '007'")
    assert rows["examples"].tolist() == [*range(6)]
    np.testing.assert_array_equal(rows[["gap", "gap_stderr"]].T, report.gap["007"])
    assert report.average.frame()["risk"].tolist() == [r.mean for r in report.average.risk.values()]
    assert f"007         {report.average.risk['007']}" in str(report)

    figure = report.plot()
    (axes,) = figure.axes
    expected = [*(risk.mean for risk in report.risk.values()), report.variance.mean]
    np.testing.assert_array_equal([line.get_ydata() for line in axes.lines], expected)
    assert len(axes.get_legend().texts) == 3
    assert axes.get_ylim() == (0, 2 * report.risk["007"].mean[0])
    assert figure._repr_png_().startswith(b"\x89PNG")


class Returns:
    def __init__(self, value):
        self.sample = lambda key, *, count, points: value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate(lambda xs, ys: ys[:, 1:]), r"shape \(count, points\) = \(200, 6\)"),
        (lambda: evaluate(lambda xs, ys: None), r"but returned \(\)"),
        (lambda: evaluate(lambda xs, ys: {}), "must return an array"),
        (lambda: evaluate(lambda xs, ys: np.where(np.arange(6), 0 * ys, np.nan)), r"k = \[0\]"),
        (lambda: evaluate(zero, CHAINS), "must return log-probabilities of shape"),
        (lambda: evaluate(lambda *a: np.exp(uniform(*a)), CHAINS), "Apply log_softmax"),
        (lambda: evaluate(lab.nearest_neighbours(classes=3), CHAINS), "there are 2 classes"),
        (lambda: evaluate(lambda *a: 0 * uniform(*a) + [0, -np.inf], CHAINS), "no probability"),
        (lambda: evaluate(uniform, CHAINS, clean=True), "clean=True needs numerical labels"),
        (lambda: evaluate(3), "not a function"),
        (lambda: evaluate(zero, count=1), "count must be a whole number, at least 2"),
        (lambda: evaluate(zero, lab.LinearRegression), r"write LinearRegression\(...\)"),
        (lambda: evaluate(zero, object()), "needs a method sample"),
        (lambda: evaluate(zero, Returns(None)), r"must return lab.Prompts\(xs, ys\)"),
        (lambda: evaluate(zero, Returns((0, np.ones((6, 200))))), r"but has \(6, 200\)"),
        (lambda: lab.evaluate(KEY, PRIOR, [zero], points=3), "must be a dictionary"),
        (lambda: evaluate(zero).difference("it", "that"), r"of \['it'\]"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
