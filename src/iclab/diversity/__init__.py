"""Part IV: task diversity, and generalisation beyond the training tasks."""

from iclab.diversity.baselines import (
    FewSamplesWarning,
    least_squares,
    nearest_in_cap,
    pool_posterior_mean,
    posterior_mean,
    ridge,
)
from iclab.diversity.evaluation import band_prompts, errors, estimate_errors, implied_task
from iclab.diversity.models import Regressor
from iclab.diversity.pretraining import Recipe, load, task_pool
from iclab.diversity.sphere import Moments, angle_from_pole, moments, sample_band
from iclab.diversity.tasks import Problem, Prompts
from iclab.diversity.theory import LinearLayer, linear_layer
from iclab.diversity.transition import CriticalAngle, critical_angle, specialisation

__all__ = [
    "CriticalAngle",
    "FewSamplesWarning",
    "LinearLayer",
    "Moments",
    "Problem",
    "Prompts",
    "Recipe",
    "Regressor",
    "angle_from_pole",
    "band_prompts",
    "critical_angle",
    "errors",
    "estimate_errors",
    "implied_task",
    "least_squares",
    "linear_layer",
    "load",
    "moments",
    "nearest_in_cap",
    "pool_posterior_mean",
    "posterior_mean",
    "ridge",
    "sample_band",
    "specialisation",
    "task_pool",
]
