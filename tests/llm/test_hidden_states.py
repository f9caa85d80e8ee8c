import tracemalloc

import numpy as np
import pandas as pd
import pytest

from iclab.core.errors import InputError
from iclab.llm import hidden_states
from tiny_models import WIDTH, WINDOW

SHORT = [f"{7919 * number % 1000} the cat {number:05}" for number in range(60)]
# Duplicates, a text that starts another, and texts that cross chunks with and without a prefix.
TEXTS = [*SHORT, "z" * 300, SHORT[3], "a", "z" * 300 + "q", "y" * 290, "a b", "z" * 300, "q" * 40]
LAYERS, SITES = (
    [-1, "embedding", "1.attended", 0],
    ["1.output", "embedding", "1.attended", "0.output"],
)


@pytest.fixture(scope="module")
def one_by_one(model):
    seen = [model.activations(model.codec.encode(text), 0.8) for text in TEXTS]
    return [np.stack([each[site] for site in SITES], axis=1) for each in seen]


@pytest.fixture
def blocks_run(monkeypatch):
    """The number of rows and the size of the cache in each call of a layer."""
    calls, run_block = [], hidden_states.run_block

    def counted(block, x, chunk, cache, temperature, rows):
        calls.append((len(x), cache[0].shape[1]))
        return run_block(block, x, chunk, cache, temperature, rows)

    monkeypatch.setattr(hidden_states, "run_block", counted)
    return calls


@pytest.mark.parametrize(
    ("pool", "literal"),
    [("last", lambda x: x[-1]), ("mean", lambda x: x.mean(0)), (None, lambda x: x)],
)
@pytest.mark.parametrize("tree_nodes", [0, 8192])
def test_states_are_those_of_each_text_alone(
    model, one_by_one, monkeypatch, pool, literal, tree_nodes
):
    monkeypatch.setattr(hidden_states, "_TREE_NODES", tree_nodes)
    found = model.hidden_states(TEXTS, LAYERS, pool, 0.8, progress=False)
    last = model.hidden_states(pd.Series(TEXTS), pool=pool, temperature=0.8, progress=False)
    for states, of_last, alone in zip(found, last, one_by_one, strict=True):
        np.testing.assert_allclose(states, literal(alone), atol=2e-3, strict=True)
        np.testing.assert_allclose(of_last, literal(alone[:, 0]), atol=2e-3, strict=True)


def test_shapes(model):
    assert model.hidden_states([], progress=False).shape == (0, WIDTH)
    assert model.hidden_states(iter("ab"), np.int64(0), progress=False).shape == (2, WIDTH)
    assert model.hidden_states(["a"], np.arange(1), progress=False).shape == (1, 1, WIDTH)


def test_short_texts_fill_chunks_with_no_cache_and_no_later_layer(model, blocks_run, capsys):
    model.hidden_states(SHORT * 3, layers=0)
    tokens = sum(len(model.codec.encode(text)) for text in SHORT)
    assert 2 <= len(blocks_run) <= 1 + tokens / 224
    assert {capacity for _, capacity in blocks_run} == {0}
    assert "180/180" in capsys.readouterr().err


def test_a_long_shared_prefix_is_computed_once(model, blocks_run):
    model.hidden_states([f"{'z' * 300}{number}" for number in range(40)], 0, progress=False)
    assert sum(rows for rows, _ in blocks_run) <= 512


def test_pooling_does_not_hold_every_tokens_state(model):
    texts = [f"{number}{'z' * 120}" for number in range(400)]
    model.hidden_states(texts, progress=False)
    tracemalloc.start()
    model.hidden_states(texts, [0, 1] * 4, "mean", progress=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.2 * (400 * 120 * 8 * WIDTH * 4)


def test_a_special_tokens_name_is_text(model):
    (states,) = model.hidden_states(["</s>"], "embedding", None, progress=False)
    ids = [token for character in "</s>" for token in model.codec.encode(character)]
    assert (states == np.asarray(model.decoder.embedding)[ids]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["the cat"], "not one string"),
        ([pd.DataFrame({"text": ["a"]})], "not DataFrame"),
        ([None], "not NoneType"),
        ([["a", ""]], r"texts\[1\]: the text is empty"),
        ([["a", "b", np.nan]], r"texts\[2\]: a string is needed, not the float nan"),
        ([["a", "\ud83d"]], r"texts\[1\]: .* half of a character"),
        ([["a", "z" * (WINDOW + 1)]], r"texts\[1\]: 641 tokens .* window of 640"),
        ([["a"], 2], "from -2 to 1"),
        ([["a"], [0, 0.5]], "got 0.5"),
        ([["a"], []], "number of layers"),
        ([["a"], "0.heads"], "not a residual stream"),
        ([["a"], "last"], "unknown site 'last'"),
        ([["a"], 0, "max"], "pool must be"),
    ],
)
def test_bad_arguments_are_named_before_any_work(model, blocks_run, arguments, message):
    with pytest.raises(InputError, match=message):
        model.hidden_states(*arguments)
    assert not blocks_run
