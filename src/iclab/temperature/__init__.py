"""Part I: the optimal attention temperature for in-context linear regression."""

from iclab.temperature.baselines import bayes_ridge, least_squares, posterior_mean
from iclab.temperature.models import Weights, predict, predict_softmax
from iclab.temperature.pretraining import (
    estimate_input_cov,
    pretrained_weights,
    train_softmax,
    trained_weights,
)
from iclab.temperature.simulation import simulate, simulate_predictor
from iclab.temperature.tasks import Prompt, Regression, as_learner, split_query
from iclab.temperature.theory import (
    ErrorCurve,
    error,
    error_curve,
    moment_ratio,
    optimal_temperature,
)

__all__ = [
    "ErrorCurve",
    "Prompt",
    "Regression",
    "Weights",
    "as_learner",
    "bayes_ridge",
    "error",
    "error_curve",
    "estimate_input_cov",
    "least_squares",
    "moment_ratio",
    "optimal_temperature",
    "posterior_mean",
    "predict",
    "predict_softmax",
    "pretrained_weights",
    "simulate",
    "simulate_predictor",
    "split_query",
    "train_softmax",
    "trained_weights",
]
