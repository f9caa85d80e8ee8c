import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from iclab import bayes
from iclab.core.errors import InputError

XS = np.linspace(-1, 1, 201)[1::2, None]


def constants(*values):
    return bayes.Finite(lambda x: jnp.array(values), np.ones(len(values)))


def test_two_constants_have_the_textbook_constants_and_obey_both_bounds():
    mixture = bayes.Mixture([constants(0.0), constants(2.0)], 2.0, weights=[1, 3])
    found, k = bayes.identification(mixture, 0, XS), np.arange(1, 400)
    np.testing.assert_allclose(np.ravel(found), [3, 0.5, 1.25, np.exp(-1 / 8)], rtol=1e-6)
    assert found.tail_rate == pytest.approx(0.25 / 12)
    assert found.bound(8) == pytest.approx(3 * np.exp(-2) + np.exp(-1 / 6))

    # The log-likelihood ratio is N(−k/2, k), so the mean doubt is an integral.
    z = np.linspace(-25, 25, 5001)[:, None]
    odds = 3 * np.exp(-k / 2 + np.sqrt(k) * z)
    doubt = (stats.norm.pdf(z) * odds / (1 + odds)).sum(axis=0) * 0.01
    assert (doubt < found.sharper_bound(k)).all()
    assert (found.sharper_bound(k) < found.bound(k)).all()
    assert (doubt > found.sharper_bound(k) / 10).sum() > 100


@pytest.mark.parametrize("true", range(3))
def test_the_constants_bound_the_moments_after_any_history(true):
    mixture, rng = bayes.separated(), np.random.default_rng(true)
    found, ys = bayes.identification(mixture, true, XS), np.linspace(-5, 5, 501)
    densities = [
        stats.norm.pdf(ys[:, None, None], np.asarray(family.values(XS)), 0.5)
        for family in mixture.families
    ]
    own = densities.pop(true)
    # A history only reweights the members. The first pair of weights is the hardest.
    histories = [np.eye(3)[[0, 0]], *rng.dirichlet(np.full(3, 0.3), (10, 2))]
    for wrong, other in enumerate(densities):
        drift, spread = found.drift[wrong], found.spread[wrong]
        for weights in histories:
            p, q = own @ weights[0], other @ weights[1]
            moments = {t: 0.02 * (p ** (1 - t) * q**t).sum(axis=0).mean() for t in (0.05, 0.5, 1)}
            assert moments[0.5] <= found.affinity[wrong] + 1e-6
            for t, moment in moments.items():
                assert np.log(moment) + t * drift <= t**2 * spread / 2


@pytest.mark.parametrize(
    ("mixture", "true", "xs", "message"),
    [
        (bayes.curves(), 0, XS, "Finite"),
        (bayes.separated(), 3, XS, "below 3"),
        (bayes.separated(), 0, XS[:, 0], "shape"),
        (bayes.Mixture([constants(0.0, 2.0), constants(1.0)], 1.0), 0, XS, "0 and 1 overlap"),
    ],
)
def test_bad_input_names_its_cause(mixture, true, xs, message):
    with pytest.raises(InputError, match=message):
        bayes.identification(mixture, true, xs)
