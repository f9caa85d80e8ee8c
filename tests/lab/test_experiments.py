import numpy as np
import pytest

from iclab import lab
from iclab.core import experiments
from iclab.core.errors import InputError

TINY = {"points": 3, "steps": 20, "layers": 1, "width": 4, "heads": 1, "optimizer": "adamw"}


def test_a_sweep_reaches_the_prior_and_the_recipe_and_keeps_models_that_load(tmp_path):
    baselines = {"least squares": lab.least_squares}
    grid = {"noise_std": np.array([0.0, 3.0])}
    plain = lab.experiment("n", lab.LinearRegression, dim=1, grid=grid, baselines=baselines, **TINY)
    varied = experiments.vary(plain, "default", {"width": 8, "count": 500})
    result = experiments.run(varied, "default", tmp_path)

    quiet, noisy = result.values("least squares risk_by_examples")
    assert quiet[-1] < 1e-9 < 9 < noisy[-1]
    case = {"noise_std": 3.0, "seed": 0}
    model = lab.load(experiments.model_path(*tmp_path.glob("*.json"), case))
    assert model.transformer.architecture.width == 8
    key, prior = experiments.seed_key(case, "test"), lab.LinearRegression(1, 3.0)
    report = lab.evaluate(key, prior, {"model": model}, count=500, points=3)
    row = result.frame().iloc[1]
    assert row["risk"] == pytest.approx(report.average.risk["model"].mean)
    assert row["gap"] == pytest.approx(report.average.gap["model"].mean)
    assert row["validation"].tolist() == [*model.history.validation.values()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 2}, "unknown setting 'depth'; there are steps"),
        ({"grid": {"depth": [2]}}, "unknown setting 'depth'"),
        ({"grid": {"layers": 2}}, "a list of values for 'layers'"),
        ({"baselines": {"transformer": lab.least_squares}}, "another name"),
        ({"seeds": 0}, "seeds must be a whole number"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        lab.experiment("sweep", lab.LinearRegression(1), points=3, **options)
