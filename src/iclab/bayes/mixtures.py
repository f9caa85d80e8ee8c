"""The three mixtures that Part II's chapters and experiments use. Inputs are uniform on [−1, 1]."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from iclab.bayes import baselines
from iclab.bayes.families import Finite, fourier, polynomial
from iclab.bayes.risk import Predictor
from iclab.bayes.tasks import Mixture


def curves(noise_std: float = 0.3) -> Mixture:
    """Lines, parabolas, and waves of frequency 4, all with standard normal coefficients."""
    return Mixture([polynomial(1), polynomial(2), fourier([4.0])], noise_std)


def nested(noise_std: float = 0.5) -> Mixture:
    """Lines and parabolas. Every line is nearly a parabola."""
    return Mixture([polynomial(1), polynomial(2)], noise_std)


def separated(noise_std: float = 0.5) -> Mixture:
    """The functions ax, −ax and a cos πx, for a = 0.6, 0.8 or 1: bounded, and disjoint."""
    sizes = jnp.array([0.6, 0.8, 1.0])
    members = [eqx.Partial(_line, sizes), eqx.Partial(_line, -sizes), eqx.Partial(_arch, sizes)]
    return Mixture([Finite(family, jnp.ones(3)) for family in members], noise_std)


def classical_predictors(noise_std: float = 0.3) -> dict[str, Predictor]:
    """For `curves`: a least-squares line, and ridge on all five features.

    Ridge's penalties are σ² over each coefficient's variance under the mixture, which makes it
    the best predictor that is linear in the labels.
    """
    parabola, wave = polynomial(2).features, fourier([4.0]).features
    penalty = noise_std**2 / (jnp.array([2, 2, 1, 1, 1]) / 3)
    return {
        "least squares": baselines.least_squares(polynomial(1).features),
        "ridge": baselines.ridge(lambda x: jnp.concatenate([parabola(x), wave(x)]), penalty),
    }


def _line(sizes: Array, x: Array) -> Array:
    return sizes * x[0]


def _arch(sizes: Array, x: Array) -> Array:
    return sizes * jnp.cos(jnp.pi * x[0])
