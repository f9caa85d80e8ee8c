import equinox as eqx
import jax
import numpy as np
import pytest

from iclab import diversity, synthesis, temperature
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.synthesis import SHIFTS, Exam, Law

KEY = jax.random.key(0)


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_the_posterior_is_the_priors_from_one_example_on(noise):
    shifted = Law((70, 130), radius=1.5, input_var=2.0, input_mean=0.3, noise_std=noise)
    xs, ys, _ = shifted.sample(KEY, 6, examples=5)
    expected = np.array(shifted.as_prior().posterior(xs, ys)[:2])[..., 1:]
    np.testing.assert_allclose(synthesis.posterior(shifted, xs, ys), expected, atol=1e-9)


def test_without_noise_the_mean_is_part_fours_and_three_examples_leave_no_doubt():
    law = Law((0, 75))
    xs, ys, clean = law.sample(KEY, 20, examples=5)
    found = synthesis.posterior(law, xs, ys)
    for k in (1, 2):
        w = diversity.posterior_mean(KEY, xs[:, :k], ys[:, :k], 75, 0.0)
        assert np.allclose(found.mean[:, k - 1], np.sum(w * xs[:, k], axis=1), atol=1e-6)
    assert np.allclose(found.mean[:, 2:], clean[:, 3:])
    assert not found.variance[:, 2:].any()


@pytest.mark.parametrize("shift", SHIFTS)
def test_the_risk_is_the_gap_plus_the_variance_at_every_length(shift):
    exam = Exam.of(KEY, Law((0, 100)).replace(**SHIFTS[shift]), 1500, examples=4)
    predictions = np.tanh(exam.prompts.xs[..., 1])
    terms = exam.split(predictions, by_length=True)
    assert np.all(abs(terms.residual.mean) <= 4 * terms.residual.stderr + 1e-9)
    literal = np.mean((predictions - exam.prompts.clean)[:, 1:] ** 2)
    assert exam.split(predictions).risk.mean == pytest.approx(literal)


def test_the_posterior_of_another_distribution_breaks_the_identity():
    prompts = Law(noise_std=1.0).sample(KEY, 1500, examples=4)
    exam = Exam(prompts, synthesis.posterior(Law(noise_std=0.4), prompts.xs, prompts.ys))
    assert not exam.split(np.pad(exam.posterior.mean, ((0, 0), (1, 0)))).residual.agrees_with(0)


@pytest.mark.parametrize("as_prior", [False, True])
def test_a_sample_has_the_moments_of_its_distribution(as_prior):
    shifted = Law(radius=2.0, input_var=4.0, input_mean=1.0, noise_std=0.5)
    if as_prior:
        drawn = shifted.as_prior().sample(KEY, count=4000, points=12)
    else:
        drawn = shifted.sample(KEY, 4000)
    xs, ys, clean = map(np.asarray, jax.tree.leaves(drawn))
    measured = [xs.mean((1, 2)), np.mean((xs - 1) ** 2, (1, 2)), np.mean((ys - clean) ** 2, 1)]
    assert Estimate.of(np.stack([*measured, np.mean(clean**2, 1)], 1)).agrees_with([1, 4, 0.25, 20])


def test_the_rule_is_part_ones_optimum_over_its_value_without_a_shift():
    home = temperature.Regression.isotropic(3, task_var=1 / 3, noise_std=0.0)
    shifted = temperature.Regression.isotropic(3, 2.0, task_var=1.5**2 / 3, noise_std=0.7)
    weights = temperature.pretrained_weights(home, 9)
    best, usual = (temperature.optimal_temperature(weights, law, 9) for law in (shifted, home))
    law = Law(radius=1.5, input_var=2.0, noise_std=0.7)
    assert synthesis.rule_temperature(law, 9) == pytest.approx(float(best / usual), rel=1e-4)


def test_some_stream_reaches_the_ceiling_and_none_passes_it():
    model = diversity.load(180)
    body = model.transformer
    slope = np.asarray(body.readout.weight[:, 0] * body.final_norm.scale)
    streams = 1e3 * np.vstack([slope, -slope, np.random.default_rng(0).normal(size=(99, 32))])
    reached = abs(eqx.filter_jit(body.read)(streams)).max()
    assert reached == pytest.approx(synthesis.ceiling(model), rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Law(radius=0), "radius must be positive"),
        (lambda: Law((30, 30)), "width must be positive"),
        (lambda: synthesis.posterior(Law(), np.ones((1, 3, 4)), np.ones((1, 3))), "shape"),
        (lambda: synthesis.posterior(Law(), [np.eye(3)], [[2, 0, 0]]), "no task of the law"),
        (lambda: Exam.of(KEY, Law(noise_std=1e-3), 4), "too small for the quadrature"),
        (lambda: Exam.of(KEY, Law(), 4).split(np.zeros((4, 11))), "must have shape"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
