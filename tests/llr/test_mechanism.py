import equinox as eqx
import jax
import numpy as np
import pytest

from iclab import lab, llr
from iclab.core.errors import InputError
from iclab.llr import Patch, evaluation
from transformer_oracle import scramble

KEY = jax.random.key(0)
MODEL = scramble(eqx.filter_eval_shape(llr.Classifier, KEY, 2, 5, width=8, heads=2, hidden=8))
# More than one batch, and not a whole number of them.
EPISODES = jax.device_get(llr.Variance(dim=2, examples=5).sample(KEY, 260))
DONORS = EPISODES._replace(ys=1 - EPISODES.ys)
PATCHES = [Patch("0.heads", "query", [1]), Patch("0.output", "examples"), Patch("1.heads")]
PLACES = [np.s_[-1, 1], np.s_[:-1], np.s_[-1]]


@jax.jit
def activations(episodes):
    tokens = jax.vmap(MODEL.tokens)(*episodes[:3])
    return jax.vmap(MODEL.transformer.activations)(tokens)


def by_hand(site, place, donated):
    """The whole model, without its shortcut, with one slice of one activation overwritten."""

    def logit(xs, ys, query, donor):
        def hook(at, value):
            return value.at[place].set(donor[place]) if at == site else value

        return MODEL.transformer(MODEL.tokens(xs, ys, query), hook=hook)[-1, 0]

    return jax.jit(jax.vmap(logit))(*EPISODES[:3], donated)


def test_patching_and_ablation_equal_hooks_written_by_hand():
    patched = llr.patched_logits(MODEL, EPISODES, DONORS, PATCHES)
    ablated = llr.ablated_logits(MODEL, EPISODES, PATCHES)
    own, donated = activations(EPISODES), activations(DONORS)
    for index, ((site, *_), place) in enumerate(zip(PATCHES, PLACES, strict=True)):
        mean = np.broadcast_to(own[site].mean(0), own[site].shape)
        np.testing.assert_allclose(patched[index], by_hand(site, place, donated[site]), atol=1e-5)
        np.testing.assert_allclose(ablated[index], by_hand(site, place, mean), atol=1e-5)
    assert np.abs(patched - MODEL.logits(EPISODES)).max(1).min() > 1e-3


def test_recorded_activations_are_the_whole_models():
    recorded, whole = llr.record(MODEL, EPISODES, ["0.pattern", "1.heads"]), activations(EPISODES)
    np.testing.assert_allclose(recorded["0.pattern"], whole["0.pattern"], atol=1e-5)
    np.testing.assert_allclose(recorded["1.heads"], whole["1.heads"][:, -1:], atol=1e-5)


def test_the_lens_ends_at_the_models_logit():
    lens = llr.logit_lens(MODEL, llr.query_streams(MODEL, EPISODES))
    assert len(lens) == len(llr.stream_sites(MODEL)) == 5
    np.testing.assert_allclose(lens[-1], MODEL.logits(EPISODES), atol=1e-5)
    by_site = jax.jit(lambda *seen: lab.lens(MODEL, lab.record(MODEL, *seen)))(*EPISODES.at(0)[:3])
    found = [by_site[site] for site in llr.stream_sites(MODEL)]
    np.testing.assert_allclose(found, lens[:, 0], atol=1e-5)


def test_an_ov_score_is_the_cosine_of_what_a_label_makes_a_head_write():
    body = jax.device_get(MODEL.transformer)
    tokens = np.asarray(MODEL.tokens(np.zeros((5, 2)), [1, 0, 0, 0, 0], np.zeros(2)))
    label, readout = (tokens[0] - tokens[1]) @ body.embedding, body.readout.weight[:, 0]
    block = body.blocks[1]
    written = label @ block.value.weight[:, 4:] @ block.output.weight[4:]
    cosine = written @ readout / np.sqrt((written @ written) * (readout @ readout))
    assert llr.ov_scores(MODEL)[1, 1] == pytest.approx(cosine, abs=1e-5)


def test_a_probe_finds_what_is_linear_and_nothing_else():
    states = np.random.default_rng(0).normal(size=(2, 2000, 5))
    found, absent = llr.probe(states, 3 + states[0] @ np.ones((5, 2)))
    assert found == pytest.approx(1)
    assert absent < 0.01
    assert llr.probe(states, states[0, :, 0] ** 2)[0] < 0.01
    assert llr.probe(states, states[0, :, 0] + states[1, :, 0])[0] == pytest.approx(0.5, abs=0.1)


def test_a_probe_regresses_on_integers():
    states = np.random.default_rng(0).normal(size=(1, 200, 2))
    target = np.int32(states[0, :, 0] > 0)
    assert llr.probe(states, target) == llr.probe(states, np.float64(target)) < 0.8


def test_shares_and_threshold_slopes_recover_known_mixtures():
    clean, donor = np.random.default_rng(0).normal(size=(2, 260))
    assert llr.share_of_effect(0.7 * clean + 0.3 * donor, clean, donor) == pytest.approx(0.3)
    logits = 0.9 * clean + 0.4 * llr.prior_logit(EPISODES.ys) + 5
    np.testing.assert_allclose(evaluation.threshold_shift(logits, clean, EPISODES.ys), [0.9, 0.4])


def test_bad_episodes_are_named_though_the_model_is_compiled():
    with pytest.raises(InputError, match="only the labels 0 and 1, but holds -1"):
        MODEL.logits(EPISODES._replace(ys=2 * EPISODES.ys - 1))
    with pytest.raises(InputError, match=r"shape \(episodes, examples, dim\)"):
        MODEL.logits(EPISODES.at(0))
    with pytest.warns(UserWarning, match="under 5 examples"):
        MODEL.tokens(np.zeros((2, 2)), [0, 1], np.zeros(2))


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (Patch("2.heads"), "unknown site '2.heads'; there are"),
        (Patch("0.heads", "keys"), "'query' or 'examples'"),
        (Patch("0.heads", "query", [2]), r"has no heads \[2\]"),
        (Patch("0.output", "query", [0]), r"has no heads \[0\]"),
        (Patch("1.heads", "examples"), "only the query's row"),
    ],
)
def test_bad_patches_are_named(patch, message):
    with pytest.raises(InputError, match=message):
        llr.patched_logits(MODEL, EPISODES, DONORS, [patch])


def test_a_result_that_would_be_nan_names_its_cause():
    broken = eqx.tree_at(lambda m: m.transformer.embedding, MODEL, replace_fn=lambda e: np.nan * e)
    for measure in (
        lambda: broken.logits(EPISODES),
        lambda: llr.query_streams(broken, EPISODES),
        lambda: llr.patched_logits(broken, EPISODES, DONORS, PATCHES),
        lambda: llr.ablated_logits(broken, EPISODES, PATCHES),
        lambda: llr.ov_scores(broken),
    ):
        with pytest.raises(InputError, match=r"model\.transformer\.embedding holds NaN"):
            measure()
    with pytest.raises(InputError, match="no effect to share"):
        llr.share_of_effect([1.0, 2.0], [0.0, 1.0], [0.0, 1.0])
    with pytest.raises(InputError, match="the same for every prompt"):
        llr.probe(EPISODES.query[None], np.ones(260))


def test_a_probe_reads_a_coordinate_that_is_a_millionth_of_another():
    states = np.random.default_rng(0).normal(size=(1, 100, 2))
    assert llr.probe(np.float32(states * [1e3, 1e-3]), states[0, :, 1]) == pytest.approx(1)


def test_an_episode_past_the_end_is_refused():
    with pytest.raises(InputError, match="260 is out of bounds"):
        jax.device_put(EPISODES).at(260)
