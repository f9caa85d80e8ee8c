import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

from iclab import lab, llr
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate

KEY = jax.random.key(0)


def follows(values, distribution):
    return stats.kstest(np.ravel(values), distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize("task", [llr.ShiftedMean(dim=3, shift_std=9), llr.Variance(dim=3)])
def test_episodes_have_the_stated_distribution(task):
    xs, ys, query, label, means, stds = jax.device_get(task.sample(KEY, 2000, prior=0.3))
    points, labels = np.hstack([xs, query[:, None]]), np.c_[ys, label].astype(int)
    rows = np.arange(2000)[:, None]
    assert follows((points - means[rows, labels]) / stds[rows, labels, None], stats.norm())
    assert Estimate.of(labels).agrees_with(0.3)
    if isinstance(task, llr.Variance):
        assert follows(stds, stats.uniform(0.5, 2.5))
        assert Estimate.of(stds.prod(1)).agrees_with(1.75**2)
        assert not means.any()
    else:
        direction = (means[:, 1] - means[:, 0]) / 2
        np.testing.assert_allclose(np.linalg.norm(direction, axis=1), 1, atol=1e-5)
        # Archimedes: on the ordinary sphere a coordinate is uniform.
        assert follows(direction[:, 0], stats.uniform(-1, 2))
        assert follows(means.mean(1), stats.norm(0, 9))


def test_moving_an_episode_leaves_its_true_ratio_alone():
    episodes = llr.Variance(dim=3).sample(KEY, 2000, prior=0.3)
    moved = episodes.moved(episodes.query)
    np.testing.assert_allclose(moved.xs[:, 5] - episodes.xs[:, 5], episodes.query, atol=1e-5)
    np.testing.assert_allclose(llr.oracle_logit(moved), llr.oracle_logit(episodes), atol=1e-3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wider(llr.Variance):
    def classes(self, key, count):
        means, stds = super().classes(key, count)
        return means, 2 * stds


@pytest.mark.parametrize("kind", [llr.ShiftedMean, llr.Variance, Wider])
def test_a_tasks_prior_has_its_draws_and_only_a_posterior_that_holds(kind):
    task = kind(dim=3, examples=4)
    episodes, prior = task.sample(KEY, 8), task.as_prior()
    xs, ys = prior.sample(KEY, count=8, points=5)
    np.testing.assert_allclose(xs, np.hstack([episodes.xs, episodes.query[:, None]]), atol=1e-6)
    np.testing.assert_array_equal(ys, np.c_[episodes.ys, episodes.label])
    report = lab.evaluate(KEY, task, {"1": lab.nearest_neighbours(classes=2)}, count=8, points=5)
    assert (report.gap is None) == (kind is Wider)


class Undeclared(llr.Variance):
    def __init__(self, scale):
        self.scale = scale


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Undeclared(2).sample(KEY, 4), "dataclass fields, unlike 'scale'"),
        (lambda: llr.ShiftedMean(shift_std=-1), "shift_std must not be negative"),
        (lambda: llr.Variance(low=0), "0 < low < high"),
        (lambda: llr.Variance(examples=0), "examples must be a whole number"),
        (lambda: llr.Variance().sample(KEY, 0), "count must be a whole number"),
        (lambda: llr.Variance().sample(KEY, 4, prior=1.5), "between 0 and 1"),
        (lambda: llr.Variance().sample(KEY, 4, prior=[0.5, 0.5]), "a number or 4 numbers"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
