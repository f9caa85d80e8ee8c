import jax
import numpy as np
from scipy.spatial import geometric_slerp

from iclab import catalog, diversity
from iclab.core import experiments, training
from iclab.diversity import evaluation
from iclab.diversity.experiments import setup
from iclab.diversity.long_experiments import FRACTIONS


def test_an_arc_is_scipys_and_stays_put_between_equal_tasks():
    first, second = np.asarray(
        diversity.sample_band(jax.random.key(0), 5, 0, 180, 12), float
    ).reshape(2, 6, 5)
    first, second = (w / np.linalg.norm(w, axis=1, keepdims=True) for w in (first, second))
    for fraction in (0, 0.3, 1):
        expected = [geometric_slerp(a, b, fraction) for a, b in zip(first, second, strict=True)]
        np.testing.assert_allclose(evaluation.arc(first, second, fraction), expected, atol=1e-9)
    np.testing.assert_allclose(evaluation.arc(first, first, 0.3), first, atol=1e-9)


def test_between_a_pool_of_two_the_lookups_error_is_the_squared_distance_to_the_nearer():
    experiment = catalog.EXPERIMENTS["diversity-pools"]
    config = experiments.configuration(experiment, "quick") | {"tested": 8000}
    config["base"]["examples"] = 30
    case = {"pool": 2, "angle": 180, "seed": 0}
    untrained = training.Trained(experiment.job(config, case).model, np.zeros(1), 0.0)
    found = experiment.measure(config, case, untrained)

    key = experiments.seed_key(case, "training")
    first, second = diversity.task_pool(key, setup(config)[0], 180, 2)
    to_the_nearer = np.minimum(FRACTIONS, 1 - FRACTIONS) * np.arccos(first @ second)
    # The mean of 1,000 squared normals has a standard error of 4.5%.
    expected = 2 - 2 * np.cos(to_the_nearer)
    np.testing.assert_allclose(found["pool_bayes_arc"], expected, rtol=0.2, atol=1e-8)
