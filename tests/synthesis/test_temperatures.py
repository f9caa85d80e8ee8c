import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import special

from iclab import diversity, synthesis
from iclab.core.errors import InputError
from iclab.synthesis import Law

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def model():
    return diversity.load(180)


def test_the_scores_make_the_patterns_that_the_model_uses(model):
    xs, ys, _ = (part[0] for part in Law().sample(KEY, 1))
    seen = model.transformer.activations(model.tokens(xs, ys))
    masked = np.where(np.tri(23, dtype=bool), np.asarray(synthesis.scores(model, xs, ys)), -np.inf)
    for layer, pattern in enumerate(special.softmax(masked, axis=-1)):
        assert np.allclose(seen[f"{layer}.pattern"].swapaxes(0, 1), pattern, atol=1e-4)


def test_the_moments_are_those_of_a_loop_over_the_scores(model):
    prompts, rows = Law().sample(KEY, 2), []
    for xs, ys in zip(prompts.xs, prompts.ys, strict=True):
        table = np.asarray(synthesis.scores(model, xs, ys))[1, 2]
        for i in range(2, 23, 2):
            row = table[i, :i]
            rows.append([row.mean(), np.mean(row**2), table[i, i], row.var()])
    found = [moment[1, 2] for moment in synthesis.score_moments(model, prompts)]
    assert np.allclose(found, np.mean(rows, axis=0), rtol=1e-3, atol=1e-4)


def test_a_planted_temperature_is_found(model):
    """Dividing the keys by 2 is undone by halving the temperature, and by nothing else."""

    def weakened(path, leaf):
        return leaf / 2 if jax.tree_util.keystr(path).endswith(".key") else leaf

    spoiled, prompts = jax.tree.map_with_path(weakened, model), Law().sample(KEY, 1000)
    assert synthesis.best_temperature(spoiled, prompts) == 0.5
    fitted = synthesis.fit_heads(KEY, spoiled, prompts, steps=100)
    assert np.median(fitted) == pytest.approx(0.5, rel=0.1)


def test_a_result_that_would_be_nan_names_its_cause(model):
    exam = synthesis.Exam.of(KEY, Law(), 2)
    broken = eqx.tree_at(lambda m: m.transformer.embedding, model, replace_fn=lambda e: np.nan * e)
    for measure in (synthesis.best_temperature, synthesis.score_moments, diversity.errors):
        with pytest.raises(InputError, match=r"model\.transformer\.embedding holds NaN"):
            measure(broken, exam.prompts)
    with pytest.raises(InputError, match="a temperature too small"):
        model.predict(exam.prompts.xs, exam.prompts.ys, 1e-38)
    with pytest.raises(InputError, match="predictions must be finite"):
        exam.split(np.nan * exam.prompts.ys)
