"""Each learner, against scikit-learn or a literal loop."""

import numpy as np
import pytest
from sklearn import linear_model, neighbors, pipeline, preprocessing, svm

from iclab import lab
from iclab.core.errors import InputError

RNG = np.random.default_rng(0)
XS, YS, CLASSES = RNG.normal(size=(3, 7, 3)), RNG.normal(size=(3, 7)), RNG.integers(3, size=(3, 7))


def literal(rule, xs=XS, ys=YS):
    return [[rule(x[:k], y[:k], x[k]) for k in range(1, 7)] for x, y in zip(xs, ys, strict=True)]


def fitted(estimator):
    return lambda xs, ys, query: estimator.fit(xs, ys).predict([query])[0]


def two_steps(xs, ys, query):
    w = np.zeros(3)
    for _ in range(2):
        w = w - 0.3 * np.mean([(w @ x - y) * x for x, y in zip(xs, ys, strict=True)], axis=0)
    return w @ query


def smoother(xs, ys, query):
    return np.average(ys, weights=[np.exp(-np.sum((x - query) ** 2) / (2 * 0.8**2)) for x in xs])


def two_nearest(xs, ys, query):
    return fitted(neighbors.KNeighborsRegressor(min(2, len(ys))))(xs, ys, query)


@pytest.mark.parametrize(
    ("learner", "rule"),
    [
        (lab.least_squares, lambda xs, ys, query: np.linalg.lstsq(xs, ys)[0] @ query),
        (lab.ridge(0.7), fitted(linear_model.Ridge(0.7, fit_intercept=False))),
        (lab.gradient_descent(0.3, steps=2), two_steps),
        (lab.nearest_neighbours(2), two_nearest),
        (lab.kernel_smoother(0.8), smoother),
        (lab.from_sklearn(linear_model.Lasso(0.1)), fitted(linear_model.Lasso(0.1))),
        (lab.from_rule(smoother), smoother),
    ],
)
def test_entry_k_is_the_rule_on_the_first_k_examples(learner, rule):
    found = learner(XS, YS)
    assert (found[:, 0] == 0).all()
    np.testing.assert_allclose(found[:, 1:], literal(rule), atol=1e-10)
    np.testing.assert_allclose(learner(XS[0], YS[0]), found[0], atol=1e-12)


@pytest.mark.parametrize("repeats", [False, True])
def test_long_prompts_are_fitted_as_well_as_short_ones(repeats):
    xs, ys = RNG.normal(size=(40, 3)), RNG.normal(size=40)
    if repeats:
        xs[:-1, 2] = xs[:-1, 0] - xs[:-1, 1]
    shortest = np.linalg.lstsq(xs[:-1], ys[:-1])[0] @ xs[-1]
    assert lab.least_squares(xs, ys)[-1] == pytest.approx(shortest)
    ridge = fitted(linear_model.Ridge(0.7, fit_intercept=False))(xs[:-1], ys[:-1], xs[-1])
    assert lab.ridge(0.7)(xs, ys)[-1] == pytest.approx(ridge)


def test_least_squares_keeps_a_small_feature_and_drops_one_that_repeats_to_rounding():
    xs, w = XS * [1e6, 1, 1e-6], np.array([1e-6, 1, 1e6])
    np.testing.assert_allclose(lab.least_squares(xs, xs @ w)[:, 3:], (xs @ w)[:, 3:], atol=1e-7)
    first = XS[..., :1].astype(np.float32)
    repeated = np.concatenate([first, np.float32(0.3) * first], axis=-1)
    expected = lab.least_squares(first, YS)
    np.testing.assert_allclose(lab.least_squares(repeated, YS), expected, atol=1e-4)


def test_a_narrow_kernel_is_the_nearest_neighbour_and_does_not_underflow():
    nearest = lab.nearest_neighbours(1)(XS, YS)
    np.testing.assert_allclose(lab.kernel_smoother(1e-3)(XS, YS), nearest)


def test_neighbours_vote_with_one_more_vote_for_each_class():
    def votes(xs, ys, query):
        near = ys[np.argsort(np.linalg.norm(xs - query, axis=1))[:2]]
        return (np.bincount(near, minlength=3) + 1) / (len(near) + 3)

    found = np.exp(lab.nearest_neighbours(2, classes=3)(XS, CLASSES))
    np.testing.assert_allclose(found[:, 0], 1 / 3)
    np.testing.assert_allclose(found[:, 1:], literal(votes, ys=CLASSES))


def test_on_tokens_the_nearest_neighbour_is_an_induction_head():
    tokens = np.array([[0, 1, 0, 2, 0, 3]])
    found = lab.nearest_neighbours(1, classes=4)(tokens[:, :-1], tokens[:, 1:])
    assert found.argmax(axis=-1)[0, [2, 4]].tolist() == [1, 2]


def test_a_classifiers_probabilities_go_to_the_classes_that_it_has_seen():
    steps = pipeline.make_pipeline(
        preprocessing.StandardScaler(), linear_model.LogisticRegression()
    )
    ys = np.array([2, 2, 0, 2, 0, 1, 1])
    found = np.exp(lab.from_sklearn(steps, classes=3)(XS[0], ys))
    zero, two = steps.fit(XS[0, :5], ys[:5]).predict_proba(XS[0, 5:6])[0]
    np.testing.assert_allclose(found[5], (5 * np.array([zero, 0, two]) + 1) / 8)
    np.testing.assert_allclose(found[2], [1 / 5, 1 / 5, 3 / 5])


def test_an_estimator_that_needs_more_examples_says_so_and_then_starts_from_the_mean():
    estimator = neighbors.KNeighborsRegressor(3)
    with pytest.raises(InputError, match=r"failed on 1 examples.*raise `min_examples`"):
        lab.from_sklearn(estimator)(XS, YS)
    found = lab.from_sklearn(estimator, min_examples=3)(XS, YS)
    np.testing.assert_allclose(found[:, 2], YS[:, :2].mean(axis=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.ridge(0), "penalty must be positive"),
        (lambda: lab.ridge([1, 2])(XS, YS), "there are 3 features"),
        (lambda: lab.least_squares(XS, YS[:, :-1]), r"they have \(3, 6\) and \(3, 7, 3\)"),
        (lambda: lab.least_squares(YS, YS), "need a last axis of size 1"),
        (lambda: lab.least_squares(CLASSES, CLASSES), "and not tokens"),
        (lambda: lab.least_squares(XS * np.nan, YS), "xs must be finite"),
        (lambda: lab.least_squares([["a"]], [1.0]), "xs must be an array of numbers"),
        (lambda: lab.nearest_neighbours(classes=2)(XS, CLASSES), "between 0 and 1, but hold 2"),
        (lambda: lab.kernel_smoother(classes=2)(XS, YS), "must be integers"),
        (lambda: lab.from_rule(lambda xs, ys, query: query)(XS, YS), r"must return shape \(\)"),
        (lambda: lab.from_sklearn(linear_model.Ridge), "must be one of scikit-learn's"),
        (lambda: lab.from_sklearn(svm.SVC()), "give `classes` for a classifier"),
        (lambda: lab.from_sklearn(svm.LinearSVC(), classes=2), "has no predict_proba"),
        (lambda: lab.bayes_predictor(lab.SparseRegression(3)), "doesn't know its posterior"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
