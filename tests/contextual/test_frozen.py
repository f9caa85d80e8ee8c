import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import tiny_models
import word_model_oracle as oracle
from iclab import contextual, llm
from iclab.contextual.evaluation import Reliability
from iclab.core.errors import DivergedError, InputError

TEXT = np.random.default_rng(0).integers(20, size=1500)
SHAPE = tiny_models.WIDTH, tiny_models.VOCABULARY


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    model = llm.load(tiny_models.write(tmp_path_factory.mktemp("model")))
    return contextual.Frozen.of(model, TEXT, window=100)


def test_neutral_heads_give_the_models_own_loss_on_every_token_but_the_first(key, frozen):
    text, expected = TEXT[:231], []
    for start in (0, 100, 200):
        ids = text[start : start + 101]
        log_probs = log_softmax(frozen.model.logits(ids[:-1]), axis=1)
        expected.append(-log_probs[np.arange(len(ids) - 1), ids[1:]].sum())
    heads = [contextual.head(key, kind, *SHAPE) for kind in contextual.KINDS]
    for scores in frozen.score(heads, text, progress=False):
        np.testing.assert_allclose(scores.nll, expected, rtol=1e-5)
        assert scores.tokens.tolist() == [100, 100, 30]
        assert scores.reliability.sums[0].sum() == 230
        assert scores.by_target.sum() == pytest.approx(sum(expected), rel=1e-5)
        assert scores.perplexity == pytest.approx(np.exp(sum(expected) / 230), rel=1e-4)


def test_a_head_sees_centred_logits_and_states_of_unit_size(key, scramble, frozen):
    head = scramble(contextual.head(key, "log-linear", *SHAPE))
    decoder = frozen.model.decoder
    offset = dataclasses.replace(decoder, unembedding=decoder.unembedding + 3)
    shifted = contextual.Frozen.of(dataclasses.replace(frozen.model, decoder=offset), TEXT, 100)

    logits, hidden = np.array(frozen.model.logits(TEXT[:100])), frozen.model.hidden(TEXT[:100])
    hidden = np.array(hidden) / np.sqrt(np.mean(np.square(hidden), axis=0))
    rows = [oracle.tempered(head, z - z.mean(), h, 0) for z, h in zip(logits, hidden, strict=True)]
    expected = -log_softmax(rows, axis=1)[np.arange(100), TEXT[1:101]].sum()
    for each in (frozen, shifted):
        assert each.score([head], TEXT[:101], False)[0].nll[0] == pytest.approx(expected, rel=1e-4)


def test_a_fit_finds_the_best_constant_and_is_the_same_alone(key, frozen):
    heads = [contextual.head(key, kind, *SHAPE) for kind in ("constant", "additive")]
    fitted = frozen.fit(key, heads, [0.3, 0.05], TEXT, progress=False)
    scores = frozen.score([heads[0], *fitted], TEXT, progress=False)
    untouched, constant, additive = (each.perplexity for each in scores)
    # The text is noise: the best constant is very hot, and only a word-wise head can do better.
    assert untouched > 2 * 300
    assert constant == pytest.approx(300, rel=0.1)
    assert additive < 200
    (alone,) = frozen.fit(key, heads[:1], [0.3], TEXT, progress=False)
    assert alone.log_tau == fitted[0].log_tau


def test_the_next_window_starts_before_the_last_is_read(key, frozen, monkeypatch):
    read, read_at_start = [], []
    rows = contextual.Frozen.rows
    monkeypatch.setattr(Reliability, "add", lambda _, found: read.append(len(found.nll)))
    monkeypatch.setattr(
        contextual.Frozen, "rows", lambda *args: read_at_start.append(sum(read)) or rows(*args)
    )
    frozen.score([contextual.head(key, "constant", *SHAPE)], TEXT[:231], progress=False)
    assert read_at_start == [0, 64, 164]


def test_a_fits_states_stay_on_the_device(key, frozen, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "iclab.contextual.frozen._apply", lambda output, h: seen.append(h) or output(h)
    )
    frozen.fit(key, [contextual.head(key, "constant", *SHAPE)], [0.1], TEXT, progress=False)
    assert len(seen) == (len(TEXT) - 1) // 64
    assert all(isinstance(hidden, jax.Array) for hidden in seen)


def test_bad_input_is_refused(key, frozen):
    head = contextual.head(key, "log-linear", *SHAPE)
    with pytest.raises(InputError, match="as many rates"):
        frozen.fit(key, [head], [], TEXT)
    with pytest.raises(InputError, match="rates must be positive"):
        frozen.fit(key, [head], [-0.1], TEXT)
    with pytest.raises(InputError, match="more than 64 tokens"):
        frozen.fit(key, [head], [0.1], TEXT[:64])
    with pytest.raises(InputError, match="at least 2 tokens"):
        frozen.score([head], TEXT[:1])
    with pytest.raises(InputError, match="between 0 and 299"):
        frozen.score([head], np.array([1, 300]))
    with pytest.raises(DivergedError, match="LogLinear diverged"):
        frozen.fit(key, [head], [1e4], TEXT[:300], progress=False)
