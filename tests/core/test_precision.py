"""The numbers that TF32, bfloat16 and the fused kernel give. tests/cuda compiles them for a GPU."""

import equinox as eqx
import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from jax.extend.core.primitives import dot_general_p

import tiny_models
from iclab import bayes, contextual, diversity, llm, llr, temperature
from iclab.contextual import corpora, pretraining
from iclab.core import fused, precision, training
from iclab.core.errors import InputError

KEY = jax.random.key(0)
SIZES = {"steps": 40, "batch": 16, "layers": 2, "width": 16, "heads": 2, "hidden": 16}
TEXT = np.random.default_rng(0).integers(5, size=400).astype(np.int32)
JOBS = {
    "llr": lambda: llr.Recipe(**SIZES).job(KEY, llr.ShiftedMean()),
    "diversity": lambda: diversity.Recipe(**SIZES).job(KEY, diversity.Problem("linear", 2, 4), 90),
    "contextual": lambda: pretraining.job(
        KEY,
        contextual.Recipe(features=8, widths=(8,), batch=4, length=4, epochs=1),
        corpora.Corpus([*"abcde"], TEXT, TEXT, TEXT),
    ),
}


def precisions(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation.params["precision"]
        for inner in jaxprs_in_params(equation.params):
            yield from precisions(inner)


LAW = temperature.Regression.isotropic(3)


def weights():
    return temperature.pretrained_weights(LAW, 9)


@pytest.mark.parametrize(
    "closed_form",
    [
        lambda: temperature.error(weights(), LAW, 9, 1.5),
        lambda: temperature.optimal_temperature(weights(), LAW, 9, exact=True),
        lambda: temperature.moment_ratio(weights(), LAW, 9),
        lambda: temperature.simulate(KEY, weights(), LAW, 9, 1.5, 100),
        lambda: bayes.curves().posterior(*bayes.curves().sample(KEY, 4, 2).shown),
    ],
)
def test_closed_forms_ask_for_full_precision_under_tf32(closed_form):
    with jax.default_matmul_precision("tensorfloat32"):
        asked = set(precisions(jax.make_jaxpr(closed_form)().jaxpr))
    assert asked == {(jax.lax.Precision.HIGHEST,) * 2}


@pytest.fixture
def round_as_a_gpu_would(monkeypatch):
    """XLA on a CPU ignores a product's request for bfloat16, so its factors are rounded here."""
    bind = dot_general_p.bind

    def rounding_bind(*factors, **parameters):
        if parameters["precision"] == jax.lax.DotAlgorithmPreset.BF16_BF16_F32:
            factors = [jax.lax.reduce_precision(factor, 8, 7) for factor in factors]
        return bind(*factors, **parameters)

    monkeypatch.setattr(dot_general_p, "bind", rounding_bind)
    monkeypatch.setattr(precision, "has_bfloat16", lambda: True)
    yield
    jax.clear_caches()


@pytest.mark.usefixtures("round_as_a_gpu_would")
@pytest.mark.parametrize("part", JOBS)
def test_training_in_bfloat16_rounds_a_little_and_keeps_float32_weights(part):
    job = JOBS[part]()
    full, half = (training.train(job._replace(dtype=d), progress=False) for d in precision.DTYPES)
    assert 1e-6 < abs(full.losses - half.losses).max() < 0.02
    arrays = jax.tree.leaves(eqx.filter(half.model, eqx.is_inexact_array))
    assert {array.dtype.name for array in arrays} == {"float32"}


def test_a_checkpoint_of_another_type_and_an_unknown_type_are_refused(tmp_path):
    job = JOBS["diversity"]()
    training.train(job, tmp_path / "model", progress=False)
    with pytest.raises(InputError, match="other settings"):
        training.train(job._replace(dtype="bfloat16"), tmp_path / "model")
    with pytest.raises(InputError, match="float32 or bfloat16"):
        training.train(job._replace(dtype="float16"))


@pytest.fixture
def switch_on_the_kernel(monkeypatch):
    """XLA's implementation stands in for cuDNN's, behind the same call. Returns the calls made."""

    def switch_on():
        calls, attend = [], fused.attend
        monkeypatch.setattr(fused, "kernel", lambda: "xla")
        monkeypatch.setattr(precision, "has_bfloat16", lambda: True)
        monkeypatch.setattr(fused, "attend", lambda *a, **k: calls.append(1) or attend(*a, **k))
        jax.clear_caches()
        return calls

    yield switch_on
    jax.clear_caches()


def test_the_fused_path_of_the_transformer_agrees_and_yields_to_a_hook(switch_on_the_kernel):
    model, taus = diversity.load(180), np.linspace(0.7, 1.4, 8).reshape(2, 4)
    xs, ys, _ = (
        part[0]
        for part in diversity.band_prompts(KEY, diversity.Problem(dim=3, examples=12), (0, 180), 1)
    )
    expected, calls = model(xs, ys, taus), switch_on_the_kernel()
    model(xs, ys, taus)
    with precision.products_in("bfloat16"):
        assert "0.pattern" in model.transformer.activations(model.tokens(xs, ys))
        assert not calls
        assert np.allclose(model(xs, ys, taus), expected, atol=0.05)
    assert calls


def test_the_fused_path_of_a_language_model_agrees(switch_on_the_kernel, tmp_path):
    mild = {name: tensor / 2 for name, tensor in tiny_models.tensors().items()}
    folder = tiny_models.write(tmp_path, mild, num_attention_heads=2, num_key_value_heads=1)
    model, requests = llm.load(folder, dtype="bfloat16"), [("the cat sat", [" on", " there"])] * 2
    expected, calls = model.score(requests, 0.1), switch_on_the_kernel()
    assert np.allclose(model.score(requests, 0.1), expected, atol=2e-3)
    assert not np.allclose(model.score(requests, 1.0), expected, atol=2e-3)
    assert calls
