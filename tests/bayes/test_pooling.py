import collections
import itertools
import tracemalloc
from fractions import Fraction

import jax
import numpy as np
import pytest

from iclab import bayes
from iclab.core.errors import InputError

KEY = jax.random.key(0)


def test_a_soft_histogram_keeps_the_mass_and_the_means_of_x_y_and_xy():
    xs, ys = jax.device_get(bayes.separated().sample(KEY, 7, 5).shown)
    x, y = np.meshgrid([-1, -0.2, 1], np.linspace(-4, 4, 6), indexing="ij")
    masses = bayes.soft_histogram(xs, ys, x[:, 0], y[0])
    assert (masses >= 0).all()
    for f in (lambda x, y: x**0, lambda x, y: x, lambda x, y: y, lambda x, y: x * y):
        expected = f(xs[:, :-1, 0], ys).mean(axis=1)
        np.testing.assert_allclose((masses * f(x, y)).sum(axis=(1, 2)), expected, atol=1e-6)
    with pytest.raises(InputError, match="increasing"):
        bayes.soft_histogram(xs, ys, [1, 0], [0, 1])


@pytest.mark.parametrize("cells", [1, 2])
def test_the_floor_agrees_with_a_list_of_every_prompt(cells):
    length, noise = 4, collections.defaultdict(float, {-2: 0.25, 0: 0.5, 2: 0.25})
    examples, groups = [*itertools.product(range(cells), (-3, -1, 1, 3))], {}
    for k in range(1, length + 1):
        for prompt in itertools.product(examples, repeat=k):
            down, up = (np.prod([noise[y - f] / cells for _, y in prompt]) for f in (-1, 1))
            if up + down:
                histogram = tuple(Fraction(prompt.count(example), k) for example in examples)
                entry = (up + down) / 2 / length, (up - down) / (up + down)
                groups.setdefault(histogram, []).append(entry)
    floor = 0
    for group in groups.values():
        chances, means = np.array(group).T
        floor += chances @ (means - np.average(means, weights=chances)) ** 2
    found = bayes.pooling_floor(KEY, cells, length, 50_000)
    assert found.agrees_with(floor)
    assert found.stderr < floor / 50


def test_the_floor_holds_only_a_batch_of_histograms():
    def peak(prompts):
        tracemalloc.start()
        try:
            bayes.pooling_floor(KEY, 256, 1, prompts)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 2 * peak(2000)
