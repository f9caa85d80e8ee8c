"""The posterior under a test distribution, Part I's rule for it, and a limit on any temperature."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.diversity.models import Regressor
from iclab.diversity.tasks import check_examples
from iclab.lab.priors import sphere_posterior
from iclab.synthesis.tasks import DIM, Law


class Posterior(NamedTuple):
    """The distribution of w·x for each input but the first, given the examples before it.

    Args:
        mean: Its mean.
        variance: Its variance.
    """

    mean: Float[np.ndarray, "prompts examples-1"]
    variance: Float[np.ndarray, "prompts examples-1"]


def posterior(law: Law, xs: ArrayLike, ys: ArrayLike) -> Posterior:
    """Find the posterior as `lab.SphereRegression.posterior` does, from one example on.

    It refuses noiseless labels that no task fits, and noise that is too small for the quadrature.

    Args:
        law: The distribution of the prompts.
        xs: The prompts' inputs, at least 2 in each.
        ys: Their labels.

    Returns:
        The posterior: by geometry without noise, and by quadrature with it.

    Examples:
        Two noiseless examples leave two unit vectors, (0.6, 0, ±0.8):

        >>> found = posterior(Law(), [np.eye(3)], [[0.6, 0.0, 0.8]])
        >>> float(found.mean[0, 1].round(6)), float(found.variance[0, 1].round(6))
        (0.0, 0.64)
    """
    check_examples(xs, ys)
    xs, ys = np.asarray(xs, np.float64), np.asarray(ys, np.float64)
    if xs.ndim != 3 or xs.shape[2] != DIM or xs.shape[1] < 2:
        raise InputError(f"xs must have shape (prompts, 2 or more, {DIM}), but has {xs.shape}")
    if law.noise_std:
        least = sphere_posterior.least_noise(law.radius, sphere_posterior.spread(xs))
        if law.noise_std < least:
            raise InputError(
                f"noise_std {law.noise_std:g} is too small for the quadrature: these prompts need "
                f"0, or at least {least:.2g}"
            )
        found = sphere_posterior.with_noise(law.band, law.radius, law.noise_std, xs, ys)
    else:
        found, fits = sphere_posterior.without_noise(law.band, law.radius, xs, ys)
        if not fits.all():
            raise InputError("no task of the law fits these labels, and the law has no noise")
    return Posterior(np.asarray(found.mean)[:, 1:], np.asarray(found.variance)[:, 1:])


def rule_temperature(law: Law, length: float) -> float:
    """Apply Part I's isotropic rule, over its value for unit inputs and no noise.

    The rule is a + (ad + σ²/b)/l times a factor of the weights, which cancels. The tasks' variance
    b is taken as radius²/d. The rule is blind to the means of inputs and tasks.

    Args:
        law: The distribution of the test prompts.
        length: The number l of inputs in a prompt, with the query.

    Returns:
        The temperature.

    Examples:
        >>> round(rule_temperature(Law(input_var=4.0), length=7), 6)
        4.0
    """
    return law.input_var + law.noise_std**2 * DIM / law.radius**2 / (length + DIM)


def ceiling(model: Regressor) -> float:
    """Bound the size of a model's predictions.

    The last LayerNorm hands the readout a centred vector of length at most √width.

    Args:
        model: The model.

    Returns:
        A bound that holds for every prompt and temperature.
    """
    norm, readout = model.transformer.final_norm, model.transformer.readout
    assert norm is not None
    weight = np.asarray(readout.weight[:, 0], np.float64)
    gains, offset = weight * np.asarray(norm.scale), weight @ np.asarray(norm.shift)
    bound = float(abs(offset + float(readout.bias[0])) + len(gains) * gains.std())
    return checks.model_output(model, bound)
