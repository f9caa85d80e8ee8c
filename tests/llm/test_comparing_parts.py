"""The statistics under `compare`, each against a literal computation or a known truth."""

import numpy as np
import pytest
from scipy import optimize, sparse, special, stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from iclab import llm
from iclab.llm.comparing import (
    demonstrations,
    linear,
    methods,
    metrics,
    noise,
    rows,
    stack,
    trusted,
    work,
)
from iclab.llm.comparing.asking import Asker
from iclab.llm.comparing.features import Features
from iclab.llm.comparing.tfidf import Tfidf
from iclab.llm.comparing.trials import HELD_OUT, Trial
from iclab.llm.comparing.voters import PromptVoter
from iclab.llm.tasks import DEFAULT_TEMPLATE


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("width", [5, 50])
def test_ridge_is_scikit_learns_on_standardised_features(rng, width):
    x, labels = rng.normal(3, rng.uniform(0.5, 9, width), (30, width)), rng.integers(3, size=30)
    z = (x - x.mean(0)) / x.std(0) / np.sqrt(width)
    for penalty, (weight, bias) in zip(
        (0.1, 3), linear.ridge_path(x, labels, 3, (0.1, 3)), strict=True
    ):
        expected = Ridge(penalty).fit(z, np.eye(3)[labels]).predict(z)
        np.testing.assert_allclose(x @ weight + bias, expected, atol=1e-8)


@pytest.mark.parametrize("width", [5, 50])
def test_leaving_one_out_is_fitting_without_it(rng, width):
    x, targets = rng.normal(3, 2, (30, width)), rng.random((30, 3))
    z = (x - x.mean(0)) / x.std(0) / np.sqrt(width)
    expected = cross_val_predict(Ridge(0.3), z, targets, cv=LeaveOneOut())
    np.testing.assert_allclose(linear.Ridge(x).leave_one_out(targets, 0.3), expected, atol=1e-8)


@pytest.mark.parametrize(("share", "least_gain"), [(0.0, -0.005), (0.3, 0.02)])
def test_denoising_beats_ridge_at_any_penalty_if_labels_are_wrong_and_else_does_no_harm(
    rng, share, least_gain
):
    gains = []
    for _ in range(5):
        true = rng.integers(4, size=2200)
        x = 0.5 * rng.normal(size=(4, 40))[true] + rng.normal(size=(2200, 40))
        labels, _ = noisy_labels(rng, 100 * np.eye(4)[true[:200]], share)
        fits = [
            *linear.ridge_path(x[:200], labels, 4),
            *linear.denoised_ridge_path(x[:200], labels, 4, [3.0]),
        ]
        *plain, denoised = [np.mean((x[200:] @ w + b).argmax(1) == true[200:]) for w, b in fits]
        gains.append(denoised - max(plain))
    assert np.mean(gains) > least_gain


@pytest.mark.parametrize("present", [[0, 3], [0, 1, 3]])
def test_logistic_scores_give_scikit_learns_probabilities_and_little_to_an_absent_class(
    rng, present
):
    x, labels = sparse.csr_matrix(rng.normal(size=(40, 4))), rng.choice(present, 40)
    *_, (weight, bias) = linear.logistic_path(x, labels, 4, (1, 0.5))
    p = special.softmax(x @ weight + bias, axis=1)
    expected = LogisticRegression(C=2).fit(x, labels).predict_proba(x)
    np.testing.assert_allclose(p[:, present], expected, atol=0.01)


def noisy_labels(rng, logits, share):
    count, classes = logits.shape
    true = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    wrong = rng.random(count) < share
    return np.where(wrong, (true + rng.integers(1, classes, count)) % classes, true), wrong


def test_the_vote_recovers_its_weights_and_noise_and_its_suspicion_is_calibrated(rng):
    scores = rng.normal(size=(3, 6000, 4))
    labels, wrong = noisy_labels(rng, 3 * scores[0] + scores[1], 0.25)
    share = noise.estimate(scores, labels)
    vote, (low, high) = noise.fit(scores, labels, share.mean), share.interval
    np.testing.assert_allclose(vote.weights, [3, 1, 0], atol=0.3)
    assert vote.noise == pytest.approx(0.25, abs=0.02)
    assert low < 0.25 < high < low + 0.06
    suspicion = noise.probability_wrong(
        noise.probabilities(vote.weights, scores), labels, vote.noise
    )
    for band in (suspicion < 0.2, (suspicion > 0.2) & (suspicion < 0.8), suspicion > 0.8):
        assert wrong[band].mean() == pytest.approx(suspicion[band].mean(), abs=0.05)


@pytest.mark.parametrize("with_offsets", [False, True])
def test_the_vote_is_the_maximum_of_the_stated_posterior(rng, with_offsets):
    scores = 5 * rng.normal(size=(1, 200, 3))
    labels, _ = noisy_labels(rng, scores[0] + [2, 0, -2], 0.3)

    def loss(parameters):
        weight, share, offsets = parameters[0], parameters[1], parameters[2:]
        logits = weight * scores[0] + with_offsets * offsets
        p = special.softmax(logits, axis=1)[np.arange(200), labels]
        prior = stats.norm.logpdf(weight * noise.spreads(scores)[0], scale=noise.WEIGHT_PRIOR)
        prior += stats.norm.logpdf(offsets, scale=noise.OFFSET_PRIOR).sum()
        return -np.log((1 - share) * p + share * (1 - p) / 2).sum() - prior

    vote = noise.fit(scores, labels, with_offsets=with_offsets)
    expected = optimize.minimize(loss, [1, 0.3, 0.1, 0.1, 0.1], method="Nelder-Mead").x
    np.testing.assert_allclose([*vote.weights, vote.noise, *vote.offsets], expected, atol=2e-3)


def test_the_posterior_of_the_true_label_is_its_frequency_among_rows_with_that_given_label(rng):
    p, true = np.array([0.6, 0.3, 0.1]), rng.choice(3, 100_000, p=[0.6, 0.3, 0.1])
    labels, _ = noisy_labels(rng, 100 * np.eye(3)[true], 0.3)
    counted = [np.bincount(true[labels == k]) / np.sum(labels == k) for k in range(3)]
    found = noise.posterior(np.tile(p, (3, 1)), np.arange(3), 0.3)
    np.testing.assert_allclose(found, counted, atol=0.01)


def voting(rng, *scales, optional=False):
    """Rows, and voters who see their labels through noise and all lean to the first class."""
    prepared = rows.prepare(rng, [llm.Example(f"{n}", "abc"[n % 3]) for n in range(300)], None)
    trials = []
    for scale in scales:
        scores = scale * np.eye(3)[prepared.labels] + rng.normal(size=(300, 3)) + [3, 0, 0]
        trials.append(Trial(dict.fromkeys(HELD_OUT, scores), scores.copy, optional=optional))
    return prepared, trials


def test_a_vote_corrects_its_voters_lean_on_the_folds_and_when_refitted(rng):
    prepared, trials = voting(rng, 2, 2)
    assert np.mean(stack.held_out_predictions(trials[:1], prepared) == prepared.labels) < 0.6
    assert np.mean(stack.held_out_predictions(trials, prepared) == prepared.labels) > 0.85
    (*scores, offsets), weights = stack.refit(trials, prepared)
    p = noise.probabilities(weights, np.array([*scores, offsets.scores(np.zeros((300, 0)))]))
    assert np.mean(p.argmax(1) == prepared.labels) > 0.85


def test_a_vote_of_prompts_alone_leaves_out_a_useless_first_one(rng):
    prepared, trials = voting(rng, 0.2, 3, optional=True)
    (kept, _), _ = stack.refit(trials, prepared)
    np.testing.assert_array_equal(kept, trials[1].scores[None])


@pytest.mark.parametrize("classes", [2, 4])
def test_the_mean_share_is_that_of_the_posterior_summed_over_a_grid(rng, classes):
    scores = rng.normal(size=(1, 200, classes))
    labels, _ = noisy_labels(rng, 1.5 * scores[0], 0.2)
    found = noise.estimate(scores, labels)

    weights, shares = np.linspace(0, 8, 200), np.linspace(*found.interval, 100)
    logits = weights[:, None, None] * scores / noise.spreads(scores)
    p = special.softmax(logits, axis=2)[:, np.arange(200), labels]
    eps = shares[:, None, None]
    likelihood = np.log((1 - eps) * p + eps * (1 - p) / (classes - 1)).sum(axis=2)
    posterior = special.softmax(likelihood + stats.norm.logpdf(weights, scale=noise.WEIGHT_PRIOR))
    summed = shares @ posterior.sum(axis=1)
    assert found.mean == pytest.approx(summed, abs=0.005)
    assert found.profile_mean < summed - 0.01


def test_the_best_of_many_coins_is_brought_back_to_a_half_and_a_true_winner_is_not(rng):
    groups, coins = np.arange(100), rng.random((30, 30, 100)) < 0.5
    assert coins.mean(2).max(1).mean() > 0.58
    corrected = [metrics.accuracy_without_luck(rng, each, groups, np.zeros(30)) for each in coins]
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.025)
    with_skill = np.vstack([coins[0], groups < 90])
    found = metrics.accuracy_without_luck(rng, with_skill, groups, np.zeros(31))
    assert found == pytest.approx(0.9, abs=0.01)


def test_intervals_are_scipys():
    expected = stats.binomtest(7, 20).proportion_ci(method="wilson")
    np.testing.assert_allclose(metrics.wilson(0.35, 20), expected, atol=1e-4)
    before, after = np.arange(400) % 2 == 0, np.arange(400) % 5 > 0
    expected = stats.ttest_rel(after * 1.0, before * 1.0).confidence_interval()
    np.testing.assert_allclose(
        metrics.paired_gain(before, after, np.arange(400)), [0.3, *expected], atol=1e-3
    )


def test_copies_share_a_fold_and_classes_are_spread_evenly(rng):
    pool = [llm.Example(f"text {n}", "ab"[n % 2]) for n in range(40)]
    copies = [llm.Example(f"TEXT  {n}", "a") for n in range(10)]
    with pytest.warns(UserWarning, match="repeated in 10 of the rows.*differ for 5"):
        found = rows.prepare(rng, pool + copies, None)
    assert found.folds[40:].tolist() == found.folds[:10].tolist()
    assert np.bincount(2 * found.folds[:40] + found.labels[:40]).tolist() == [4] * 10


def test_a_labels_score_is_its_likelihood_with_its_line_break(model):
    asker, labels = Asker(model, DEFAULT_TEMPLATE, 12), ["cat", "cat sat", "x"]
    prompt = asker.prompt([llm.Example("one", "x")], "two")
    assert prompt == "Input: one\nOutput: x\n\nInput: two\nOutput: "
    literal = model.log_likelihood(prompt[:-1], [f" {label}\n" for label in labels], 1.3)
    found = asker.label_scores([prompt], labels, 1.3)
    np.testing.assert_allclose(found[0], special.log_softmax(literal), atol=1e-3)


def test_the_channel_is_bayes_rule_on_the_likelihood_of_the_text(model):
    asker = Asker(model, "{input} -> {output}", 3, instruction="Sort these.")
    texts, labels = ["the cat sat", "two\nlines"], ["cat", "cat sat", "x"]
    found = asker.channel_scores([llm.Example("one", "x")], texts, labels)
    prompts = [f"Label: x\nText: one\n\nLabel: {label}\nText:" for label in labels]
    literal = [model.log_likelihood(prompt, [f" {text}" for text in texts]) for prompt in prompts]
    np.testing.assert_allclose(found, special.log_softmax(np.transpose(literal), axis=1), atol=1e-3)

    long = "the cat sat " * 500
    cut = asker.channel_scores([llm.Example(long, "x")], [f"{long}a", f"{long}b"], labels)
    np.testing.assert_allclose(cut[0], cut[1], atol=1e-3)


def test_trusted_draws_are_balanced_end_differently_and_hold_no_doubted_row(rng):
    pool = [llm.Example(f"text {n}", "ab"[n % 4 == 0]) for n in range(120)]
    prepared, doubt = rows.prepare(rng, pool, None), rng.random(120)
    draws = trusted.draw(rng, prepared, doubt, count=2, shots=6)
    assert len(np.unique(draws)) == draws.size
    for row in draws.flat:
        assert doubt[row] <= np.median(doubt[prepared.labels == prepared.labels[row]])
    shown, stand_ins = prepared.labels[draws].swapaxes(0, 1)
    assert shown.tolist() == stand_ins.tolist()
    assert (shown.sum(axis=1).tolist(), sorted(shown[:, -1])) == ([3, 3], [0, 1])


def test_a_row_is_not_shown_to_itself_or_its_copy_even_if_its_class_has_no_other(rng):
    pool = [llm.Example(f"text {n % 6}", "ab"[n % 2]) for n in range(12)]
    pool += [llm.Example(f"more {n}", "aaac"[n]) for n in range(4)]
    with pytest.warns(UserWarning, match="Copies share a fold|one fold only"):
        prepared = rows.prepare(rng, pool, None)
    ((shown, stand_ins),) = trusted.draw(rng, prepared, None, count=1, shots=9)
    for row, example in enumerate(pool):
        prompt = [pool[each] for each in trusted.without(row, shown, stand_ins, prepared)]
        assert example.input not in [each.input for each in prompt]
        assert len(prompt) == (6 if example.output == "c" else 9)


@pytest.mark.parametrize(("classes", "last"), [(7, "filtered"), (8, "channel")])
def test_the_channel_waits_if_it_is_dearer_than_retrieval(classes, last):
    first, _, found = methods.by_cost(["random", "channel", "filtered"], classes, shots=6)
    assert (first, found) == ("random", last)


def test_a_written_answer_is_the_first_line_that_greedy_decoding_gives(model):
    asker = Asker(model, DEFAULT_TEMPLATE, 3)
    prompts = [asker.prompt([], text) for text in ("one", "the cat")]
    answers, probabilities = asker.write_with_probabilities(prompts, 1.0)
    assert answers == [model.generate(p[:-1], 7).partition("\n")[0].strip() for p in prompts]
    for prompt, probability in zip(prompts, probabilities, strict=True):
        ids, expected = model.codec.encode(prompt[:-1]), 1.0
        for _ in range(7):
            p = special.softmax(np.asarray(model(ids))[-1])
            ids, expected = [*ids, int(p.argmax())], expected * p.max()
            if ids[-1] in model.codec.end_ids or "\n" in model.codec.spell(ids[-1:]):
                break
        assert probability == pytest.approx(expected, rel=1e-3)


def test_a_long_input_loses_its_end_and_its_prompt_the_first_demonstrations(model):
    asker, shown = Asker(model, DEFAULT_TEMPLATE, 4), [llm.Example(c * 250, "x") for c in "pqz"]
    with pytest.warns(UserWarning, match="first demonstrations were dropped"):
        assert asker.prompt(shown, "y") == llm.Task([], []).prompt(shown[1:], llm.Example("y", ""))
    with pytest.warns(UserWarning, match="reads only the first"):
        prompt = asker.prompt([], "y" * 5000)
    assert prompt.endswith("y\nOutput: ")
    assert model.window - 40 < len(model.codec.encode(prompt)) <= model.window - 4


def test_states_are_the_last_tokens_and_the_mean_of_all_but_the_first(model):
    found = Features(DEFAULT_TEMPLATE, model=model).of(["last:0", "mean:1"], ["a cat", "x"])
    seen = model.activations(model.codec.encode("Input: a cat\nOutput:"))
    np.testing.assert_allclose(found["last:0"][0], seen["0.output"][-1], atol=1e-3)
    np.testing.assert_allclose(found["mean:1"][0], seen["1.output"][1:].mean(0), atol=1e-3)


def test_the_nearest_demonstration_comes_last(model):
    pool = [llm.Example(text, "x") for text in ("red apple pie", "blue whale", "red wine")]
    voter = PromptVoter(pool, 2, Tfidf.fit([each.input for each in pool]))
    (prompt,) = voter.prompts(Asker(model, "{input}={output}"), ["red apple"])
    assert prompt == "red wine=x\n\nred apple pie=x\n\nred apple="


def test_calibration_divides_by_the_mean_prediction_and_multiplies_by_the_prior():
    p, prior = np.array([[0.9, 0.1], [0.7, 0.3]]), np.array([0.4, 0.6])
    offset = demonstrations.calibration(np.log(p), np.log(prior))
    np.testing.assert_allclose(np.exp(offset), [0.4 / 0.8, 0.6 / 0.2])


def test_the_filters_drop_the_odd_label_and_the_less_fluent_answers():
    clusters = np.arange(36) // 12
    labels = np.where(np.isin(np.arange(36), [3, 20]), 2, clusters)
    kept = demonstrations.agree_with_neighbours(sparse.csr_matrix(np.eye(3)[clusters]), labels, 3)
    assert np.flatnonzero(~kept).tolist() == [3, 20]
    vectors = sparse.csr_matrix(np.eye(2)[np.arange(10) // 5])
    kept = demonstrations.as_fluent_as_neighbours(vectors, np.arange(10.0))
    assert np.flatnonzero(kept).tolist() == [2, 3, 4, 7, 8, 9]


def test_steps_that_would_outlast_the_budget_stop_early_and_resume(tmp_path, monkeypatch):
    computed = []
    monkeypatch.setattr(work.time, "perf_counter", lambda: 10.0 * len(computed))

    def compute(item):
        computed.append(item)
        return np.array([item]) if item % 2 else [f"text {item}"]

    short = work.Work(tmp_path, {}, seconds=45, progress=False)
    short.may_stop = True
    with pytest.raises(work.OutOfTimeError):
        short.steps("name", range(5), compute)
    assert computed == [0, 1]
    resumed = work.Work(tmp_path, {}, seconds=45, progress=False)
    resumed.may_stop, start = True, resumed.clock()
    assert [each[0] for each in resumed.steps("name", range(5), compute)] == [
        "text 0",
        1,
        "text 2",
        3,
        "text 4",
    ]
    assert (computed, resumed.clock() - start) == ([0, 1, 2, 3, 4], 50)
