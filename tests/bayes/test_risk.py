import equinox as eqx
import jax
import numpy as np
import pytest

from iclab import bayes, lab
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate

KEY = jax.random.key(0)
CURVES = bayes.curves()


def zero(xs, ys):
    return np.zeros_like(ys)


def split(predictor, **options):
    return bayes.decompose(KEY, CURVES, predictor, 8, 12_000, **options)


def test_each_term_has_its_closed_form_for_the_sample_mean_of_a_constant():
    constants, k = bayes.Mixture([bayes.polynomial(0)], 2.0), np.arange(1, 9)
    found = bayes.decompose(KEY, constants, lambda _, ys: ys.cumsum(axis=1) / k, 8, 12_000)
    assert found.risk.agrees_with(4 / k)
    assert found.gap.agrees_with(4 / k - 4 / (4 + k))
    np.testing.assert_allclose(found.variance.mean, 4 / (4 + k), rtol=1e-5)
    assert found.average.risk.agrees_with(np.mean(4 / k))


def test_batches_add_up_to_the_plain_estimate_over_the_same_prompts():
    prompts = jax.device_get(CURVES.sample(KEY, 8, 8003))
    found = bayes.decompose(KEY, CURVES, zero, 8, 8003, shortest=3)
    squares = prompts.values[:, 3:] ** 2
    assert found.lengths.tolist() == [3, 4, 5, 6, 7, 8]
    np.testing.assert_allclose(found.risk, Estimate.of(squares), rtol=1e-5)
    np.testing.assert_allclose(found.average.risk, Estimate.of(squares.mean(axis=1)), rtol=1e-5)


@pytest.mark.parametrize(
    ("predictor", "shortest"),
    [
        (zero, 1),
        (CURVES.predict, 1),
        (bayes.classical_predictors()["ridge"], 1),
        (bayes.classical_predictors()["least squares"], 6),
        (lambda _, ys: ys[:, -1:], 8),
    ],
)
def test_the_identity_holds_for_any_predictor(predictor, shortest):
    found = split(predictor, shortest=shortest)
    assert found.residual.agrees_with(0)
    assert found.average.residual.agrees_with(0)


@pytest.mark.parametrize(
    "believed",
    [
        bayes.curves(noise_std=0.4),
        CURVES.replace(weights=[1, 1, 20]),
        CURVES.replace(families=CURVES.families[:2], weights=None),
    ],
)
def test_the_identity_fails_with_a_wrong_posterior(believed):
    found = split(bayes.classical_predictors()["ridge"], believed=believed)
    assert not found.average.residual.agrees_with(0)


def test_the_identity_fails_for_a_predictor_that_looks_ahead():
    assert split(lambda _, ys: np.roll(ys, -1, axis=1)).average.residual.z_score(0) < -4


def test_a_predictor_that_overwrites_its_arguments_spoils_nothing():
    def careless(xs, ys):
        xs[:], ys[:] = 0, 0
        return ys

    np.testing.assert_array_equal(split(careless).gap, split(zero).gap)


@pytest.mark.parametrize("penalty", [0, 0.3, [0.1, 1.0, 5.0]])
def test_the_linear_predictors_agree_with_one_fit_at_a_time(penalty):
    def literal(xs, ys, query):
        design = np.vstack([np.vander(xs[:, 0], 3, True), np.sqrt(penalty) * np.eye(3)])
        return np.vander(query, 3, True) @ np.linalg.lstsq(design, np.append(ys, [0, 0, 0]))[0]

    features = bayes.polynomial(2).features
    predictor = bayes.ridge(features, penalty) if penalty else bayes.least_squares(features)
    shown = jax.device_get(CURVES.sample(KEY, 6, 10).shown)
    expected = bayes.each_prefix(literal)(*shown)
    np.testing.assert_allclose(predictor(*shown), expected, rtol=2e-3, atol=1e-4)


def test_a_rule_that_needs_two_examples_is_never_given_one():
    second = bayes.each_prefix(lambda xs, ys, query: ys[1] + query, shortest=2)
    assert second([[0.0], [0.0], [1.0], [2.0]], [5.0, 7.0, 9.0]).tolist() == [8, 9]
    assert bayes.decompose(KEY, CURVES, second, 3, 50, shortest=2).lengths.tolist() == [2, 3]


@pytest.mark.parametrize("shortest", [1, 3])
def test_the_laboratory_finds_the_same_terms_for_a_predictor_made_a_learner(shortest):
    predictor = bayes.each_prefix(lambda xs, ys, query: ys.mean(), shortest)
    expected = bayes.decompose(KEY, CURVES, predictor, 8, 50, shortest)
    prompts = CURVES.as_prior().sample(KEY, count=50, points=9)
    learners = {"mean": bayes.as_learner(predictor)}
    report = lab.evaluate_on(prompts, learners, prior=CURVES, clean=True, average_from=shortest)
    for term in ("risk", "gap", "residual"):
        by_length, overall = (getattr(found, term)["mean"] for found in (report, report.average))
        wanted = getattr(expected, term), getattr(expected.average, term)
        np.testing.assert_allclose(by_length.at(slice(shortest, None)), wanted[0], atol=1e-5)
        np.testing.assert_allclose(overall, wanted[1], atol=1e-5)
    assert f"averaged over k ≥ {shortest}" in repr(report)
    assert not learners["mean"](*prompts)[:, :shortest].any()
    with pytest.raises(InputError, match="average_from must be below points = 9"):
        lab.evaluate_on(prompts, learners, average_from=9)


def test_a_learner_made_from_a_predictor_takes_one_point_and_can_be_differentiated():
    learner = bayes.as_learner(lambda xs, ys: xs[..., 1:, 0] * ys)
    assert learner([[[2.0]]], [[3.0]]).tolist() == [[0]]
    gradient = jax.grad(lambda ys: learner(np.array([[2.0], [5.0]]), ys).sum())(np.ones(2))
    assert gradient.tolist() == [5, 0]


def test_no_multiple_of_the_ridge_penalty_does_better():
    gaps = [
        split(bayes.classical_predictors(s)["ridge"]).average.gap.mean for s in (0.2, 0.3, 0.45)
    ]
    assert np.argmin(gaps) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: split(lambda _, ys: ys[:, 0]), r"must return shape \(4000, 8\)"),
        (lambda: split(lambda _, ys: ys * [np.nan, *[1] * 7]), r"context lengths \[1\]"),
        (lambda: bayes.as_learner(lambda xs, _: xs[..., 0])([[[1], [2]]], [[1, 2]]), r"\(1, 1\)"),
        (lambda: split(zero, shortest=9), "length must be a whole number, at least 9"),
        (lambda: bayes.decompose(KEY, CURVES, zero, 8, 1), "prompts"),
        (lambda: split(bayes.ridge(lambda x: x, [1, 2])), "1 features, but penalty"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("name", ["ridge", "least squares"])
@pytest.mark.parametrize(("by", "message"), [(1, "k − 1"), (-1, r"k \+ 1")])
@pytest.mark.parametrize("shortest", [1, 7])
def test_a_predictor_that_is_off_by_one_position_is_refused(name, by, message, shortest):
    def misaligned(xs, ys):
        padded = np.pad(bayes.classical_predictors()[name](xs, ys), ((0, 0), (1, 1)))
        return padded[:, 1 - by : 9 - by]

    with pytest.raises(InputError, match=f"off by one position.*{message}"):
        split(misaligned, shortest=shortest)


@pytest.mark.parametrize(
    "predictor",
    [
        lambda _, ys: ys,
        lambda xs, ys: ys + 0.01 * (xs[:, 1:, 0] - xs[:, :-1, 0]),
        lambda _, ys: ys + 0.1 * np.random.default_rng(0).normal(size=ys.shape),
    ],
)
def test_a_predictor_may_lean_on_the_last_example(predictor):
    assert split(predictor).average.residual.agrees_with(0)


def test_features_may_differ_in_scale_by_a_million():
    units = np.array([1e4, 1e-2, 1e-3])
    cov = np.array([[1, 0.5, 0.5], [0.5, 1, 1], [0.5, 1, 1]])
    plain = bayes.polynomial(2).features
    families = (
        bayes.Gaussian(plain, cov),
        bayes.Gaussian(lambda x: plain(x) * units, cov / np.outer(units, units)),
    )
    shown = CURVES.sample(KEY, 8, 10).shown
    expected, found = (bayes.Mixture([family], 0.3).predict(*shown) for family in families)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    expected, found = (bayes.least_squares(family.features)(*shown) for family in families)
    np.testing.assert_allclose(found[:, 4:], expected[:, 4:], atol=1e-3)


def test_a_result_that_would_be_nan_names_its_cause():
    with pytest.raises(InputError, match="the statistic is NaN"):
        bayes.average(KEY, CURVES, lambda batch: np.nan * batch.ys, 8, 12_000)
    with pytest.raises(InputError, match="the posterior is NaN"):
        split(zero, believed=bayes.Mixture([bayes.Gaussian(jax.numpy.log, [[1.0]])], 0.3))
    model = bayes.UniformAttention(KEY, 1, 2, 2)
    with pytest.raises(InputError, match=r"model\.decoder\[3\]\.bias holds NaN"):
        split(eqx.tree_at(lambda m: m.decoder[3].bias, model, replace_fn=lambda b: np.nan * b))
