import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

from iclab.core import gaussian
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate

ROOT = np.array([[1.0, 0.0, 0.0], [0.6, 0.8, 0.0], [-0.5, 0.3, 0.7]])
COV = jnp.asarray(ROOT @ ROOT.T)


def quadrature(function):
    """Gauss-Hermite with five nodes an axis, which is exact up to degree nine."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    grid = itertools.product(range(5), repeat=3)
    total = sum(weights[[*i]].prod() * function(ROOT @ nodes[[*i]]) for i in grid)
    return total / weights.sum() ** 3


@pytest.mark.parametrize(("items", "count"), [(0, 1), (2, 1), (3, 0), (4, 3), (6, 15), (8, 105)])
def test_pairings_are_distinct_and_complete(items, count):
    found = list(gaussian.pairings(range(items)))
    assert len(found) == len(set(found)) == count
    assert all(sorted(itertools.chain(*pairs)) == list(range(items)) for pairs in found)


@pytest.mark.parametrize("indices", [[0, 1], [0, 1, 2], [0, 1, 2, 2], [0, 0, 1, 1, 1, 2]])
def test_isserlis_matches_quadrature(indices):
    expected = quadrature(lambda z: z[indices].prod())
    assert gaussian.isserlis(COV, indices) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("factors", [1, 2, 3])
def test_products_of_quadratics_match_quadrature(factors):
    forms = np.random.default_rng(factors).normal(size=(factors, 4, 4))
    expected = quadrature(lambda z: np.prod([np.r_[1, z] @ form @ np.r_[1, z] for form in forms]))
    quadratics = [gaussian.Quadratic.from_homogeneous(jnp.asarray(form)) for form in forms]
    assert gaussian.expected_product(COV, *quadratics) == pytest.approx(float(expected), rel=1e-4)


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="1, 2 or 3 factors"):
        gaussian.expected_product(COV)
    with pytest.raises(InputError, match="between 0 and 2"):
        gaussian.isserlis(COV, [0, 3])


def test_a_singular_covariance_can_be_sampled(key):
    direction = np.array([1.0, -2.0, 0.5])
    root = gaussian.square_root(jnp.outer(direction, direction))
    draws = np.asarray(gaussian.sample(key, jnp.ones(3), root, (20_000,))) - 1
    np.testing.assert_allclose(draws, np.outer(draws[:, 0], direction), atol=1e-4)
    assert Estimate.of(draws**2).agrees_with(direction**2)


@pytest.mark.parametrize("degrees", [1, 2, 3, 48, 10**6])
def test_chi_square_draws_have_scipys_distribution(key, degrees):
    normals = gaussian.standard_normal(key, (200_000, gaussian.NORMALS_PER_CHI_SQUARE))
    draws = jax.jit(gaussian.chi_square)(normals, float(degrees))
    assert stats.kstest(np.float64(draws), stats.chi2(degrees).cdf).pvalue > 1e-4
    assert not gaussian.chi_square(normals[:9], 0).any()


def scaled_covariance(dim, rank, stds):
    factor = np.random.default_rng(dim + rank).normal(size=(dim, rank))
    factor *= (stds / np.linalg.norm(factor, axis=1))[:, None]
    return factor @ factor.T


@pytest.mark.parametrize("root_of", [gaussian.square_root, jax.jit(gaussian.square_root)])
@pytest.mark.parametrize(("dim", "rank"), [(4, 8), (4, 2), (4, 1), (40, 80), (40, 20)])
def test_the_root_keeps_every_feature_when_scales_differ_by_a_million(root_of, dim, rank):
    stds = np.resize([1e-3, 1e3, 1.0, 1e-3], dim)
    cov = scaled_covariance(dim, rank, stds)
    root, units = np.float64(root_of(jnp.asarray(cov))), np.outer(stds, stds)
    for square in (root @ root, root.T @ root, root @ root.T):
        np.testing.assert_allclose(square / units, cov / units, atol=3e-5)


@pytest.mark.parametrize("stds", [[1.0, 2.0, 0.5], [1.0, 30.0, 0.5], [1e3, 0.0, 1e-3]])
def test_the_root_is_the_symmetric_one_at_any_scales(stds):
    cov = scaled_covariance(3, 6, np.array(stds))
    varies = np.ix_(*[np.flatnonzero(stds)] * 2)
    expected = np.zeros((3, 3))
    expected[varies] = linalg.sqrtm(cov[varies])
    np.testing.assert_allclose(gaussian.square_root(jnp.asarray(cov)), expected, rtol=1e-3)


@pytest.mark.parametrize("stds", [[1.0, 1.0, 1.0], [1e3, 1.0, 1e-3]])
@pytest.mark.parametrize("correlation", [np.eye(3), ROOT @ ROOT.T])
def test_the_derivative_of_the_roots_square_is_one(stds, correlation):
    units = np.outer(stds, stds)

    def total(correlation):
        root = gaussian.square_root(correlation * units)
        return (root @ root / units).sum()

    np.testing.assert_allclose(jax.grad(total)(jnp.asarray(correlation)), 1, atol=1e-4)
