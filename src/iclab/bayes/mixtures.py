"""The three mixtures that Part II's chapters and experiments use. Inputs are uniform on [−1, 1]."""

from typing import TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from iclab.bayes import baselines
from iclab.bayes.families import Finite, fourier, polynomial
from iclab.bayes.risk import Predictor
from iclab.bayes.tasks import Mixture, Uniform
from iclab.core.errors import InputError
from iclab.lab import FamilyMixture

AnyMixture = TypeVar("AnyMixture", Mixture, FamilyMixture)


def curves(noise_std: float = 0.3) -> Mixture:
    """Lines, parabolas, and waves of frequency 4, all with standard normal coefficients.

    Args:
        noise_std: The standard deviation of a label's noise.

    Returns:
        The mixture of the three families, which are equally likely.
    """
    return Mixture([polynomial(1), polynomial(2), fourier([4.0])], noise_std)


def nested(noise_std: float = 0.5) -> Mixture:
    """Lines and parabolas. Every line is nearly a parabola.

    Args:
        noise_std: The standard deviation of a label's noise.

    Returns:
        The mixture of the two families, which are equally likely.
    """
    return Mixture([polynomial(1), polynomial(2)], noise_std)


def separated(noise_std: float = 0.5) -> Mixture:
    """The functions ax, −ax and a cos πx, for a = 0.6, 0.8 or 1: bounded, and disjoint.

    Args:
        noise_std: The standard deviation of a label's noise.

    Returns:
        The mixture of the three families, which are equally likely.
    """
    sizes = jnp.array([0.6, 0.8, 1.0])
    members = [eqx.Partial(_line, sizes), eqx.Partial(_line, -sizes), eqx.Partial(_arch, sizes)]
    return Mixture([Finite(family, jnp.ones(3)) for family in members], noise_std)


def shifted(mixture: AnyMixture, kind: str, distance: float) -> AnyMixture:
    """Shift uniform inputs by a given distance. `lab.Shifted` moves any inputs by a given map.

    Args:
        mixture: A `Mixture` or a `lab.FamilyMixture`, with uniform inputs.
        kind: "mean" moves the inputs, and "scale" stretches them.
        distance: The Wasserstein distance W₁ by which each coordinate's distribution moves. A
            negative distance moves it left, or narrows it.

    Returns:
        The mixture with the new inputs. A key gives it the same tasks and noise as before.
    """
    if not isinstance(old := mixture.inputs, Uniform):
        raise InputError("only a mixture with `Uniform` inputs can be shifted")
    if kind == "mean":
        return mixture.replace(inputs=Uniform(old.centre + distance, old.radius, old.dim))
    if kind != "scale":
        raise InputError(f"kind must be 'mean' or 'scale', but got {kind!r}")
    if old.radius + 2 * distance < 0:
        raise InputError(
            f"these inputs can be narrowed by a distance of {old.radius / 2:g} at most"
        )
    return mixture.replace(inputs=Uniform(old.centre, old.radius + 2 * distance, old.dim))


def classical_predictors(noise_std: float = 0.3) -> dict[str, Predictor]:
    """Make two baselines for `curves`.

    Ridge's penalties are σ² over each coefficient's variance under the mixture, which makes it
    the best predictor that is linear in the labels.

    Args:
        noise_std: The σ of those penalties.

    Returns:
        The predictors "least squares", which fits a line, and "ridge", on all five features.
    """
    parabola, wave = polynomial(2).features, fourier([4.0]).features
    penalty = noise_std**2 / (jnp.array([2, 2, 1, 1, 1]) / 3)
    return {
        "least squares": baselines.least_squares(polynomial(1).features),
        "ridge": baselines.ridge(lambda x: jnp.concatenate([parabola(x), wave(x)]), penalty),
    }


def _line(sizes: Array, x: Array) -> Array:
    return jnp.outer(x, sizes).ravel()


def _arch(sizes: Array, x: Array) -> Array:
    return _line(sizes, jnp.cos(jnp.pi * x))
