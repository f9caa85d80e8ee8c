"""The layer's error in closed form, and the temperature that minimises it.

Theorem numbers are those of Demir and Dogan, arXiv 2511.01292.
"""

import itertools
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.formulas import formula
from iclab.core.gaussian import Quadratic, expected_product
from iclab.core.precision import full_precision
from iclab.temperature.models import Weights
from iclab.temperature.tasks import LinearPrior, check_length, check_prior

# Each term is a coefficient, and the quadratic functions whose product's mean it multiplies.
_Terms = list[tuple[ArrayLike, list[Array]]]


class ErrorCurve(NamedTuple):
    """The error as a function of temperature: quadratic / τ² − linear / τ + constant.

    Args:
        quadratic: The coefficient of 1/τ².
        linear: The coefficient of −1/τ.
        constant: The error at an infinite temperature.
    """

    quadratic: Float[Array, ""]
    linear: Float[Array, ""]
    constant: Float[Array, ""]

    def __call__(self, tau: ArrayLike) -> Float[Array, "*tau"]:
        """Evaluate the curve.

        Args:
            tau: The temperature, or an array of them.

        Returns:
            The error at each temperature.
        """
        return _error_at(self, checks.positive_array("tau", tau))

    def minimiser(self) -> Float[Array, ""]:
        """2 · quadratic / linear. If no positive τ is best, it raises, or under jit gives NaN."""
        exists, tau = _minimiser(self)
        if (known := checks.known(exists)) is not None and not known.all():
            raise InputError(
                "no positive temperature is optimal for these weights and this prior: the error "
                f"a/τ² − b/τ + c needs a > 0 and b > 0, but a = {self.quadratic} and "
                f"b = {self.linear}. Attention doesn't correlate positively with the label here."
            )
        return tau


@formula
def _minimiser(xp: ModuleType, curve: ErrorCurve) -> tuple[Array, Array]:
    exists = (curve.quadratic > 0) & (curve.linear > 0)
    return exists, 2 * curve.quadratic / xp.where(exists, curve.linear, xp.nan)


@formula
def _error_at(_: ModuleType, curve: ErrorCurve, tau: Array) -> Array:
    return curve.quadratic / tau**2 - curve.linear / tau + curve.constant


@full_precision
def error_curve(weights: Weights, law: LinearPrior, length: int, exact: bool = False) -> ErrorCurve:
    """The error as a function of temperature, by Theorem 4.2 or exactly.

    Args:
        weights: The layer's weights.
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        exact: Use the formula that holds at any size. Under ``jit`` it must be static.

    Returns:
        The three coefficients.
    """
    check_prior(law)
    weights.check_dim(law.dim)
    return (_exact_curve if exact else _asymptotic_curve)(weights, law, check_length(length))


def error(
    weights: Weights, law: LinearPrior, length: int, tau: ArrayLike, exact: bool = False
) -> Float[Array, "*tau"]:
    """The mean squared error of approximate-softmax attention against the query's noisy label.

    By default this is Theorem 4.2, which holds for large `law.dim` and `length` and small means.

    Args:
        weights: The layer's weights.
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        tau: The temperature, or an array of them.
        exact: Use the formula that holds at any size. Under ``jit`` it must be static.

    Returns:
        The error at each temperature.

    Examples:
        >>> from iclab import lab, temperature
        >>> prior = lab.LinearRegression(50, noise_std=0.1)
        >>> weights = temperature.pretrained_weights(prior, 250)
        >>> [f"{error(weights, prior, 250, 1.2, exact):.2f}" for exact in (False, True)]
        ['8.34', '8.54']
    """
    return error_curve(weights, law, length, exact)(tau)


def optimal_temperature(
    weights: Weights, law: LinearPrior, length: int, exact: bool = False
) -> Float[Array, ""]:
    """The τ that minimises `error`: Theorem 4.3, or with `exact` the minimiser at this size.

    Args:
        weights: The layer's weights.
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.
        exact: Use the formula that holds at any size. Under ``jit`` it must be static.

    Returns:
        The temperature. If no positive one is best, it raises, or under ``jit`` gives NaN.

    Examples:
        >>> from iclab import lab, temperature
        >>> prior = lab.LinearRegression(50, noise_std=0.1)
        >>> weights = temperature.pretrained_weights(prior, 250)
        >>> f"{optimal_temperature(weights, prior.replace(cov_x=2.0), 250):.2f}"
        '2.40'
    """
    return error_curve(weights, law, length, exact).minimiser()


@full_precision
def moment_ratio(weights: Weights, law: LinearPrior, length: int) -> Float[Array, ""]:
    """The heuristic temperature v22 · E[(xᵀM x′)²] / E[xᵀM x] + (σ²/b + a d) / l.

    Here x and x′ are independent inputs, and a and b are the mean variances of the input's and
    the task's coordinates. The heuristic is derived for centred isotropic priors.

    Args:
        weights: The layer's weights.
        law: The distribution of the prompts: a `lab.LinearRegression` or a `Regression`.
        length: The number of points in a prompt, the query included.

    Returns:
        The temperature.
    """
    check_prior(law)
    weights.check_dim(law.dim)
    m, second = weights.m11, law.second_moment_x
    ratio = weights.v22 * jnp.trace(m.T @ second @ m @ second) / jnp.trace(m @ second)
    correction = law.noise_std**2 * law.dim / jnp.trace(law.cov_w) + jnp.trace(law.cov_x)
    return checks.finite_result(
        ratio + correction / check_length(length),
        "the moment ratio is not defined here, since E[xᵀM x] or the tasks' variance is zero",
    )


@formula
def _asymptotic_curve(
    xp: ModuleType, weights: Weights, law: LinearPrior, length: Array
) -> ErrorCurve:
    m, v21, v22, cov = weights.m11, weights.v21, weights.v22, law.cov_x
    a, b = law.second_moment_x, law.second_moment_w
    cross = xp.outer(law.mean_w, v21)
    # The paper drops v21 v21ᵀ. That is harmless for its own weights, and wrong for trained ones.
    b_hat = v22 * (cross + cross.T) + v22**2 * b + xp.outer(v21, v21)
    value_variance = (v22 * law.noise_std) ** 2 + xp.trace(b_hat @ cov)
    f1 = cov @ b_hat @ cov + value_variance * cov / length
    f2 = (cross + v22 * b) @ cov
    return ErrorCurve(xp.trace(a @ m.T @ f1 @ m), 2 * xp.trace(a @ f2 @ m), law.null_error)


@formula
def _exact_curve(xp: ModuleType, weights: Weights, law: LinearPrior, length: Array) -> ErrorCurve:
    """The error given the task w and the query q, averaged over both by Isserlis' theorem.

    The book's chapter "The exact error" derives each line, under the same names.
    """
    dim, m, cov = law.dim, weights.m11, law.cov_x
    n, r = length - 1, (length - 1) / length
    kappa = n - 1 + 1 / length

    # An affine function of (w, q) is a row, or rows, that multiply (1, w − μ_w, q − μ_x).
    basis = xp.eye(1 + 2 * dim)
    one = basis[0]
    w = xp.outer(law.mean_w, one) + basis[1 : 1 + dim]
    q = xp.outer(law.mean_x, one) + basis[1 + dim :]
    value_direction = xp.outer(weights.v21, one) + weights.v22 * w
    score_direction = m @ q
    mean_value, query_value = law.mean_x @ value_direction, weights.v21 @ q
    alpha = mean_value - query_value

    # A quadratic function is a matrix between two such vectors.
    beta = -basis[1 + dim :].T @ score_direction
    noise = (weights.v22 * law.noise_std) ** 2 * xp.outer(one, one)
    var_u = value_direction.T @ cov @ value_direction + noise
    var_s = score_direction.T @ cov @ score_direction
    c = value_direction.T @ cov @ score_direction
    rho = xp.outer(r * mean_value + query_value / length, one) - w.T @ q
    alpha, alpha_squared = xp.outer(alpha, one), xp.outer(alpha, alpha)

    second_moment: _Terms = [
        (kappa**2 + n - 1 + r**2 / n**2, [c, c]),
        (n - 1 + r**2 / n**2, [var_u, var_s]),
        (2 * (kappa * r + r**2 / n), [alpha, beta, c]),
        (r**2, [alpha_squared, beta, beta]),
        (r**2 / n, [alpha_squared, var_s]),
        (r**2 / n, [beta, beta, var_u]),
    ]
    cross_moment: _Terms = [
        (kappa, [rho, c]),
        (r, [rho, alpha, beta]),
        (r**2 / n, [alpha, c]),
        (r**2 / n, [beta, var_u]),
    ]
    constant: _Terms = [(1.0, [rho, rho]), (r**2 / n, [var_u])]
    zeros = xp.zeros((dim, dim))
    joint_cov = xp.block([[law.cov_w, zeros], [zeros, law.cov_x]])
    second, cross, rest = _expected_sums(xp, joint_cov, second_moment, cross_moment, constant)
    return ErrorCurve(second / length**2, -2 * cross / length, rest + law.noise_std**2)


def _expected_sums(xp: ModuleType, cov: Array, *sums: _Terms) -> list[Array]:
    """The mean of each sum of terms. They form one batch, which compiles far sooner than each."""
    terms = [term for each in sums for term in each]
    unit = xp.diag(xp.eye(len(cov) + 1)[0])
    triples = xp.array([[*forms, unit, unit][:3] for _, forms in terms])

    def mean(triple: Array) -> Array:
        return expected_product(cov, *map(Quadratic.from_homogeneous, triple))

    means = xp.vectorize(mean, signature="(factors,n,n)->()")(triples)
    values = xp.array([coefficient for coefficient, _ in terms]) * means
    ends = list(itertools.accumulate(map(len, sums)))
    return [part.sum() for part in xp.split(values, ends[:-1])]
