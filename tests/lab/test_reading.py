"""The same functions on a small transformer and on pretrained ones."""

import equinox as eqx
import jax
import numpy as np
import pytest
from sklearn import linear_model

import tiny_models
from iclab import lab, llm
from iclab.core import hooks
from iclab.core.errors import InputError
from transformer_oracle import scramble

KEY = jax.random.key(0)


@pytest.fixture(scope="module", params=["paired", "interleaved", "llama"])
def subject(request, tmp_path_factory):
    """A model of two layers, and two sets of arguments of one shape."""
    if request.param == "llama":
        model = llm.load(tiny_models.write(tmp_path_factory.mktemp("model")))
        return model, ([3, 1, 4, 1, 5],), ([9, 2, 6, 5, 3],)
    prior = lab.LinearRegression(2)
    sizes = {"layers": 2, "width": 8, "heads": 2, "encoding": request.param}
    model = scramble(lab.job(KEY, prior, points=4, **sizes).model)
    return model, *(prior.sample(jax.random.key(i), count=3, points=4) for i in (0, 1))


def without_head(model, head, head_width):
    """The model with zeros in the rows of layer 1's output matrix that read this head."""

    def cut(weight):
        return weight.at[head * head_width : (head + 1) * head_width].set(0)

    if isinstance(model, lab.Network):
        return eqx.tree_at(lambda m: m.transformer.blocks[1].output.weight, model, replace_fn=cut)
    decoder = eqx.tree_at(
        lambda whole: whole.blocks[1].attention.output.weight, model.decoder, replace_fn=cut
    )
    return llm.LanguageModel("cut", decoder, model.codec)


def test_every_site_is_recorded_and_the_last_lens_is_the_output(subject):
    model, inputs, _ = subject
    seen = lab.record(model, *inputs)
    assert [*seen] == hooks.site_names(2)
    assert [*lab.record(model, *inputs, sites="1.heads")] == ["1.heads"]
    read = lab.lens(model, seen)
    assert [*read] == ["embedding", "0.attended", "0.output", "1.attended", "1.output"]
    np.testing.assert_allclose(read["1.output"], model(*inputs), atol=1e-4)


def test_ablating_a_head_or_its_pattern_is_removing_its_weights(subject):
    model, inputs, _ = subject
    expected = without_head(model, 1, lab.record(model, *inputs)["1.heads"].shape[-1])(*inputs)
    assert np.abs(expected - model(*inputs)).max() > 1e-3
    for hook in (lab.ablate(heads=[(1, 1)]), lab.ablate(sites={"1.pattern": [1]})):
        np.testing.assert_allclose(model(*inputs, hook=hook), expected, atol=1e-4)


def test_a_patch_changes_what_it_names_and_nothing_else(subject):
    model, inputs, others = subject
    own, donor = lab.record(model, *inputs), lab.record(model, *others)
    whole = model(*inputs, hook=lab.patch(donor, sites=["0.output"]))
    np.testing.assert_allclose(whole, model(*others), atol=1e-4)

    hook = lab.patch(donor, heads=[(0, 1)], tokens=[1, -1])
    expected = np.array(own["0.heads"])
    for token in (1, -1):
        expected[..., token, 1, :] = donor["0.heads"][..., token, 1, :]
    np.testing.assert_array_equal(lab.record(model, *inputs, hook=hook)["0.heads"], expected)


def test_a_patch_takes_a_mean_or_the_last_token_of_a_shorter_prompt(subject):
    model, inputs, _ = subject
    stream = np.asarray(lab.record(model, *inputs)["0.output"])
    mean = stream.reshape(-1, stream.shape[-1]).mean(axis=0)
    for donor, last in ((mean, mean), (stream[..., :2, :], stream[..., 1, :])):
        hook, expected = lab.patch({"0.output": donor}, sites="0.output", tokens=-1), stream.copy()
        expected[..., -1, :] = last
        np.testing.assert_array_equal(lab.record(model, *inputs, hook=hook)["0.output"], expected)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda: lab.ablate(heads=[(2, 0)]), "unknown site '2.heads'; there are embedding"),
        (lambda: lab.ablate(heads=[(0, 9)]), r"'0.heads' has no heads \[9\]"),
        (lambda: lab.ablate(heads=(0, 1)), "list of pairs"),
        (lambda: lab.ablate(sites={"0.output": [0]}), "has no heads"),
        (lambda: lab.ablate(sites="0.output", tokens=50), "tokens is not a valid index"),
        (lambda: lab.ablate(sites="0.output", tokens=slice(50, 60)), "picks none"),
        (lambda: lab.ablate(), "at least one head or site"),
        (lambda: lab.patch({"0.heads": 0}, sites="1.heads"), "unknown site '1.heads'"),
        (lambda: lab.patch({"0.output": np.ones(3)}, sites="0.output"), r"has shape \(3,\)"),
    ],
)
def test_an_intervention_that_would_miss_is_an_error(subject, hook, message):
    model, inputs, _ = subject
    with pytest.raises(InputError, match=message):
        model(*inputs, hook=hook())
    with pytest.raises(InputError, match=message):
        lab.record(model, *inputs, hook=hook())


RNG = np.random.default_rng(0)
STATES = RNG.normal(size=(200, 6)) + 3
TARGET = STATES[:, 0] - STATES[:, 1] + RNG.normal(size=200)


@pytest.mark.parametrize("penalty", [0.0, 30.0])
def test_a_probe_is_scikit_learns_fit_scored_on_the_second_half(penalty):
    alpha = penalty * STATES[:100].var(axis=0).mean() + 1e-12
    predicted = linear_model.Ridge(alpha).fit(STATES[:100], TARGET[:100]).predict(STATES[100:])
    errors = [np.sum((TARGET[100:] - guess) ** 2) for guess in (predicted, TARGET[:100].mean())]
    assert lab.probe(STATES, TARGET, penalty=penalty) == pytest.approx(1 - errors[0] / errors[1])

    classes = np.digitize(TARGET, [-1, 1])
    classifier = linear_model.RidgeClassifier(alpha).fit(STATES[:100], classes[:100])
    accuracy = classifier.score(STATES[100:], classes[100:])
    assert lab.probe(STATES, classes, penalty=penalty) == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("states", "target", "message"),
    [
        (STATES[:20], TARGET[:20], "or else a penalty"),
        (STATES, TARGET[1:], "a target for each"),
        (STATES, np.ones(200), "nothing to read"),
        (STATES, TARGET * np.nan, "must be finite"),
    ],
)
def test_a_probe_that_would_mean_nothing_is_refused(states, target, message):
    with pytest.raises(InputError, match=message):
        lab.probe(states, target)
