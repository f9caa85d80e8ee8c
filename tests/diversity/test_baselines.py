"""The estimators against sums over a fine lattice on the sphere in three dimensions."""

import jax
import numpy as np
import pytest
from scipy import special

from iclab import diversity
from iclab.core.errors import InputError
from iclab.lab.priors import sphere

KEY = jax.random.key(0)


def lattice(half_angle_deg, points=1_000_000):
    """Equal areas, by Archimedes' theorem: even in height, and a golden angle apart in turn."""
    index = np.arange(points) + 0.5
    height = 1 - index / points * (1 - np.cos(np.radians(half_angle_deg)))
    turn, across = index * np.pi * (3 - 5**0.5), np.sqrt(1 - height**2)
    return np.column_stack([height, across * np.cos(turn), across * np.sin(turn)])


def brute_force(xs, ys, tasks, noise_std):
    return special.softmax(-((tasks @ xs.T - ys) ** 2).sum(axis=1) / (2 * noise_std**2)) @ tasks


def prompt(seed, examples, angle_deg, noise_std=0.0):
    rng, angle = np.random.default_rng(seed), np.radians(angle_deg)
    xs = rng.normal(size=(examples, 3))
    w = np.array([np.cos(angle), 0.6 * np.sin(angle), 0.8 * np.sin(angle)])
    return xs, xs @ w + noise_std * rng.normal(size=examples), w


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    ("half_angle", "task_angle"), [(60, 30), (60, 170), (135, 100), (180, 120)]
)
@pytest.mark.parametrize("examples", [0, 1, 2, 6])
def test_the_caps_posterior_mean_agrees_with_brute_force(half_angle, task_angle, examples):
    tasks = lattice(half_angle)
    for noise_std, stand_in in [(0.5, 0.5), (0, 0.005)]:
        xs, ys, _ = prompt(half_angle + examples, examples, task_angle, noise_std)
        found = diversity.posterior_mean(KEY, xs, ys, half_angle, noise_std)
        np.testing.assert_allclose(found, brute_force(xs, ys, tasks, stand_in), atol=0.012)


def test_without_noise_no_task_of_the_cap_fits_better():
    tasks = lattice(120, 50_000)
    xs, ys, _ = map(np.array, zip(*(prompt(seed, 4, 177) for seed in range(40)), strict=True))
    found = diversity.posterior_mean(KEY, xs, ys, 120, 0.0)
    assert (diversity.angle_from_pole(found) < 120 + 1e-6).all()
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1)
    best = ((xs @ tasks.T - ys[..., None]) ** 2).sum(axis=1).min(axis=1)
    assert (((xs @ found[..., None] - ys[..., None]) ** 2).sum(axis=(1, 2)) <= best).all()


def test_without_noise_it_is_calibrated_in_ten_dimensions():
    # A conditional mean is uncorrelated with its own error.
    w = np.asarray(diversity.sample_band(KEY, 10, 0, 75, 1500), np.float64)
    xs = np.random.default_rng(0).normal(size=(1500, 4, 10))
    found = diversity.posterior_mean(KEY, xs, np.einsum("pkd,pd->pk", xs, w), 75, 0.0)
    checks = np.column_stack([((w - found) * found).sum(axis=1), (w - found)[:, 0]])
    assert (abs(checks.mean(axis=0)) < 4 * checks.std(axis=0) / np.sqrt(1500)).all()


@pytest.mark.filterwarnings("error")
def test_it_warns_just_when_few_samples_fit():
    xs, ys, _ = prompt(0, 6, 30)
    diversity.posterior_mean(KEY, xs, ys, 60, 0.5)
    with pytest.warns(diversity.FewSamplesWarning, match="100,000 samples are worth only"):
        diversity.posterior_mean(KEY, xs, ys, 60, 0.002)


def test_it_warns_when_the_whole_rim_fits_best():
    with pytest.warns(diversity.FewSamplesWarning, match="equally well"):
        found = diversity.posterior_mean(KEY, np.eye(3), [-1.0, 0, 0], 120, 0)
    assert found[0] == pytest.approx(-0.5)
    assert np.linalg.norm(found[1:]) < 0.7


def test_a_pools_posterior_mean():
    pool, (xs, ys, _) = lattice(90, 20), prompt(0, 3, 40)
    for noise_std, stand_in in [(0.7, 0.7), (0, 1e-4)]:
        found = diversity.pool_posterior_mean(xs, ys, pool, noise_std)
        np.testing.assert_allclose(found, brute_force(xs, ys, pool, stand_in), atol=1e-6)
    unseen = diversity.pool_posterior_mean(xs[:0], ys[:0], pool, 0)
    np.testing.assert_allclose(unseen, pool.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("examples", [2, 7])
def test_least_squares_and_ridge_agree_with_numpy(examples):
    xs, ys, _ = prompt(0, examples, 40, 0.5)
    np.testing.assert_allclose(diversity.least_squares(xs, ys), np.linalg.lstsq(xs, ys)[0])
    padded = np.linalg.lstsq(np.vstack([xs, 2 * np.eye(3)]), np.append(ys, [0, 0, 0]))[0]
    np.testing.assert_allclose(diversity.ridge(xs, ys, 4.0), padded)


@pytest.mark.parametrize("angle", [20, 100, 179])
def test_the_nearest_point_is_the_nearest(angle):
    w, tasks = 1.5 * prompt(0, 0, angle)[2], lattice(70, 200_000)
    found = diversity.nearest_in_cap(w, 70)
    assert diversity.angle_from_pole(found) == pytest.approx(min(angle, 70))
    assert 0 <= found @ w - (tasks @ w).max() < 0.005
    assert diversity.angle_from_pole(diversity.nearest_in_cap([-1, 0], 70)) == pytest.approx(70)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda xs, ys: diversity.posterior_mean(KEY, xs, ys, 200, 0.5), "between 0° and 180°"),
        (lambda xs, ys: diversity.posterior_mean(KEY, xs, ys, 90, -1), "noise_std"),
        (lambda xs, ys: diversity.posterior_mean(KEY, xs, ys[1:], 90, 0), "shape"),
        (lambda xs, ys: diversity.pool_posterior_mean(xs, ys, np.eye(2), 0), r"\(tasks, 3\)"),
        (lambda xs, ys: diversity.least_squares(xs, ys * np.nan), "ys must be finite"),
        (lambda xs, ys: diversity.nearest_in_cap(xs, -5), "between 0° and 180°"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call(*prompt(0, 4, 30)[:2])


@pytest.mark.filterwarnings("error")
def test_many_samples_are_weighted_a_batch_at_a_time(monkeypatch):
    batches, sample_band = [], sphere.sample_band

    def recorded(*arguments):
        batches.append(sample_band(*arguments))
        return batches[-1]

    monkeypatch.setattr(sphere, "sample_band", recorded)
    xs, ys, _ = prompt(0, 6, 30, 0.5)
    found = diversity.posterior_mean(KEY, xs, ys, 60, 0.5, samples=250_000)
    assert [len(batch) for batch in batches] == [100_000] * 3
    np.testing.assert_array_equal(batches[0], sample_band(KEY, 3, 0, 60, 100_000))
    assert len({float(batch[0, 0]) for batch in batches}) == 3
    tasks = np.float64(np.concatenate(batches))[:250_000]
    np.testing.assert_allclose(found, brute_force(xs, ys, tasks, 0.5), rtol=1e-9)


@pytest.mark.parametrize("examples", [4, 50, -5])
def test_there_is_no_error_at_a_position_past_the_end(examples):
    prompts = diversity.Problem(dim=3, examples=4).prompts(KEY, np.eye(3))
    np.testing.assert_allclose(diversity.estimate_errors(np.eye(3), prompts, 3), 0, atol=1e-10)
    with pytest.raises(InputError, match=f"examples .* {examples} is out of bounds"):
        diversity.estimate_errors(np.eye(3), prompts, examples)
