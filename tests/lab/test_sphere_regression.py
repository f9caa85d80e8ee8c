import jax
import numpy as np
import pytest
from scipy import special, stats

from iclab import lab
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.lab import SphereRegression
from iclab.lab.priors.sphere import angle_from_pole

KEY, OTHER = jax.random.split(jax.random.key(0))
LABELS = {
    "linear": lambda w, x: w @ x,
    "logistic": lambda w, x: float(w @ x > 0),
    "relu-separate": lambda w, x: w[9:] @ np.maximum(w[:9].reshape(3, 3) @ x, 0),
    "relu-joint": lambda w, x: w[9:] @ np.maximum(w[:9].reshape(3, 3) @ x, 0),
    "relu-joint-axis": lambda w, x: w[9:] @ np.maximum(w[:9].reshape(3, 3) @ x, 0),
}
CAP, NOISY_CAP = SphereRegression(3, band=(0, 60)), SphereRegression(3, 0.5, (0, 60))


def sample(prior, count, points):
    return jax.device_get(prior.sample(KEY, count=count, points=points))


@pytest.mark.parametrize("kind", LABELS)
def test_labels_are_those_of_the_task(kind):
    prior = SphereRegression(3, band=(0, 90), kind=kind)
    tasks = np.asarray(prior.sample_tasks(KEY, 4))
    found = jax.device_get(prior.sample_prompts(OTHER, tasks, 5))
    expected = [[LABELS[kind](w, x) for x in row] for w, row in zip(tasks, found.xs, strict=True)]
    np.testing.assert_allclose([found.ys, found.clean], [expected, expected], atol=1e-6)


def test_inputs_noise_and_radius():
    found = sample(NOISY_CAP.replace(radius=2.0), 4000, 5)
    for values, std in [(found.xs, 1), (found.ys - found.clean, 0.5), (found.clean[:, 0], 2)]:
        assert stats.kstest(values.ravel(), stats.norm(0, std).cdf).pvalue > 1e-4
    found = sample(CAP.replace(kind="logistic", noise_std=1.0), 4000, 5)
    assert Estimate.of(np.ravel(found.ys != found.clean)).agrees_with(1 / 4)


def test_a_networks_layers_lie_in_their_bands():
    w = np.asarray(SphereRegression(3, 0, (40, 50), "relu-separate").sample_tasks(KEY, 100))
    for layer in (w[:, :9], w[:, 9:]):
        np.testing.assert_allclose(np.linalg.norm(layer, axis=1), 1, rtol=1e-5)
        assert (abs(angle_from_pole(layer) - 45) <= 5).all()
    w = np.asarray(SphereRegression(3, 0, (40, 50), "relu-joint").sample_tasks(KEY, 100))
    np.testing.assert_allclose((w**2).sum(axis=1), 2, rtol=1e-5)
    assert (abs(np.degrees(np.arccos((w[:, 0] + w[:, 9]) / 2)) - 45) <= 5).all()


def test_about_the_first_axis_joint_networks_vanish_at_both_poles():
    w = np.asarray(SphereRegression(3, 0, (40, 50), "relu-joint-axis").sample_tasks(KEY, 100))
    np.testing.assert_allclose((w**2).sum(axis=1), 2, rtol=1e-5)
    assert (abs(np.degrees(np.arccos(w[:, 0] / 2**0.5)) - 45) <= 5).all()
    for pole in (0, 180):
        prior = SphereRegression(3, 0, (pole, pole), "relu-joint-axis")
        np.testing.assert_allclose(sample(prior, 5, 12).ys, 0, atol=1e-5)


def test_the_settings_may_be_traced():
    def labels(angle, noise_std, radius):
        prior = SphereRegression(3, noise_std, (0, angle), radius=radius)
        return prior.sample(KEY, count=6, points=5).ys

    np.testing.assert_allclose(jax.jit(labels)(60, 0.5, 2.0), labels(60, 0.5, 2.0), atol=1e-5)


def prior_draws(band, count=400_000):
    """By rejection from the whole sphere, which shares no code with the library."""
    w = np.random.default_rng(0).normal(size=(count, 3))
    w /= np.linalg.norm(w, axis=1, keepdims=True)
    angle = np.degrees(np.arccos(w[:, 0]))
    return w[(band[0] <= angle) & (angle <= band[1])]


@pytest.mark.parametrize("noise", [0.0, 0.5])
@pytest.mark.parametrize("band", [(0, 180), (0, 60), (70, 130)])
def test_the_posterior_is_that_of_weighted_draws_from_the_prior(band, noise):
    prior = lab.Shifted(SphereRegression(3, noise, band, radius=1.5), input_shift=0.3)
    xs, ys = sample(prior, 6, 5)
    found, draws = prior.posterior(xs, ys), 1.5 * prior_draws(band)
    # Too few draws come near two noiseless labels.
    for prompt, k in np.ndindex(6, 5 if noise else 2):
        values = draws @ xs[prompt, : k + 1].T
        misfits = np.sum((values[:, :k] - ys[prompt, :k]) ** 2, axis=1)
        weights = special.softmax(-misfits / (2 * (noise or 0.02) ** 2))
        mean = weights @ values[:, k]
        expected = [mean, weights @ (values[:, k] - mean) ** 2]
        assert np.allclose([part[prompt, k] for part in found[:2]], expected, atol=0.04, rtol=0.04)
        if noise:
            density = weights @ stats.norm(values[:, k], noise).pdf(ys[prompt, k])
            assert found.log_density[prompt, k] == pytest.approx(np.log(density), abs=0.04)


PRIORS = {
    "cap": CAP,
    "noisy cap": NOISY_CAP,
    "circle": CAP.replace(band=(50, 50)),
    "noisy pole": NOISY_CAP.replace(band=(0, 0)),
    "inputs in a plane": lab.Shifted(CAP, input_scale=[1, 2, 0], label_scale=-2),
    "pool": lab.Pool(OTHER, NOISY_CAP, 8),
    "logistic pool": lab.Pool(OTHER, CAP.replace(kind="logistic"), 8),
    "mixture": lab.Mixture([NOISY_CAP, NOISY_CAP.replace(band=(120, 180), noise_std=1.0)]),
}


@pytest.mark.parametrize("name", PRIORS)
def test_the_risk_is_the_gap_plus_the_variance_and_bayes_is_causal(name):
    prior = PRIORS[name]
    learners = {"other": lambda xs, _: np.tanh(xs[..., 0]), "Bayes": lab.bayes_predictor(prior)}
    report = lab.evaluate(KEY, prior, learners, count=1000, points=5)
    for mean, stderr in report.residual.values():
        assert np.all(abs(mean) <= 4 * stderr + 1e-4)


def test_rounding_never_loses_the_true_task():
    xs, ys = sample(CAP, 4000, 5)
    found = CAP.posterior(xs, ys)
    np.testing.assert_allclose(found.mean[:, 3:], ys[:, 3:], atol=0.01)
    assert not found.variance[:, 3:].any()
    # After two examples, the label is one of two equally likely values, or it is certain.
    np.testing.assert_allclose(abs(ys - found.mean)[:, 2], found.variance[:, 2] ** 0.5, atol=0.01)


def test_the_nearest_task_stands_in_where_none_fits():
    xs = np.vstack([np.eye(3), [1.0, 2.0, 0.0]])
    found = CAP.posterior(xs, xs @ [-0.6, 0.8, 0.0])
    assert found.mean[3] == pytest.approx(xs[3] @ [0.5, 0.75**0.5, 0.0])


@pytest.mark.parametrize(
    "prior",
    [
        SphereRegression(4),
        CAP.replace(kind="logistic"),
        CAP.replace(noise_std=0.01),
        lab.Pool(OTHER, NOISY_CAP.replace(kind="logistic"), 8),
        lab.Mixture([CAP, NOISY_CAP]),
    ],
)
def test_a_posterior_that_is_not_known_is_none(prior):
    assert prior.posterior(*sample(prior, 6, 5)) is None


def test_a_posterior_that_only_some_batches_have_is_refused():
    class Partial(SphereRegression):
        def posterior(self, xs, ys):
            return lab.Predictive(ys, ys) if ys[0, 0] else None

    ys = np.repeat([[0.0], [0.0], [1.0], [1.0]], 5000, axis=1)
    prompts = lab.Prompts(np.ones((4, 5000, 3)), ys)
    with pytest.raises(InputError, match="for some prompts and not others"):
        lab.evaluate_on(
            prompts, {"zero": lambda _, ys: 0 * ys}, prior=Partial(3), check_causal=False
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": 1}, "dim must be a whole number, at least 2"),
        ({"noise_std": -1}, "noise_std"),
        ({"band": 60}, "band must be two angles"),
        ({"band": (90, 45)}, "wrong order"),
        ({"kind": "quadratic"}, "unknown kind 'quadratic'"),
        ({"radius": -1}, "radius"),
    ],
)
def test_bad_input_names_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        CAP.replace(**settings)
