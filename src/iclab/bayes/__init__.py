"""Part II: risk = Bayes gap + posterior variance."""

from iclab.bayes.baselines import as_learner, each_prefix, least_squares, ridge
from iclab.bayes.families import Family, Finite, Forecast, Gaussian, fourier, polynomial
from iclab.bayes.mixtures import classical_predictors, curves, nested, separated, shifted
from iclab.bayes.models import SoftmaxAttention, UniformAttention
from iclab.bayes.pooling import pooling_floor, soft_histogram
from iclab.bayes.pretraining import Recipe, load
from iclab.bayes.risk import Decomposition, Terms, average, decompose
from iclab.bayes.tasks import Mixture, Posterior, Prompts, Uniform
from iclab.bayes.theory import Identification, identification

__all__ = [
    "Decomposition",
    "Family",
    "Finite",
    "Forecast",
    "Gaussian",
    "Identification",
    "Mixture",
    "Posterior",
    "Prompts",
    "Recipe",
    "SoftmaxAttention",
    "Terms",
    "Uniform",
    "UniformAttention",
    "as_learner",
    "average",
    "classical_predictors",
    "curves",
    "decompose",
    "each_prefix",
    "fourier",
    "identification",
    "least_squares",
    "load",
    "nested",
    "polynomial",
    "pooling_floor",
    "ridge",
    "separated",
    "shifted",
    "soft_histogram",
]
