"""Part II's names for the families of `iclab.lab`."""

from iclab.lab.learners.linear import Features
from iclab.lab.priors import families
from iclab.lab.priors.conditioning import mixed_moments
from iclab.lab.priors.families import Family, Forecast, Pair
from iclab.lab.priors.mixture import choose, probabilities

Gaussian = families.GaussianFamily
Finite = families.FiniteFamily
polynomial = families.polynomial_family
fourier = families.fourier_family
chances = probabilities

__all__ = [
    "Family",
    "Features",
    "Finite",
    "Forecast",
    "Gaussian",
    "Pair",
    "chances",
    "choose",
    "fourier",
    "mixed_moments",
    "polynomial",
]
