import dataclasses

import jax
import numpy as np
import pytest

import tiny_models
from iclab import llm
from iclab.core.errors import InputError
from iclab.llm import decoder
from iclab.llm.text import TextCodec
from tiny_models import HEADS, LAYERS, WINDOW

PREFIX = "Input: 0123456789 zyx\nOutput: qjk\n\n" * 14
REQUESTS = [
    (f"{PREFIX}Input: {question}\nOutput:", [" the cat", " the mat", " no"])
    for question in ("a", "a longer one", "zzz " * 40)
] + [("Nothing shared", [" at all"]), ("", ["the cat"]), ("none", [])]


def literal_log_likelihood(model, context, continuation, temperature):
    given, rest = model.codec.encode_pair(context, continuation)
    log_probs = np.asarray(jax.nn.log_softmax(model.logits(given + rest, temperature)))
    return sum(log_probs[len(given) + i - 1, token] for i, token in enumerate(rest))


def test_a_score_is_the_same_alone_and_in_any_batch(model):
    together = model.score(REQUESTS, 0.8)
    backwards = model.score(REQUESTS[::-1] + REQUESTS, 0.8)[: len(REQUESTS)][::-1]
    for (context, continuations), first, second in zip(REQUESTS, together, backwards, strict=True):
        expected = [literal_log_likelihood(model, context, each, 0.8) for each in continuations]
        for found in (first, second, model.log_likelihood(context, continuations, 0.8)):
            np.testing.assert_allclose(found, expected, atol=1e-3)
    assert model.score([]) == []


def test_large_requests_skip_work_and_score_the_same(model, monkeypatch):
    # Long prompts leave few rows of a chunk to be read, and short ones many.
    requests = [(f"{number}{'#' * 530}", [" a", " cat"]) for number in range(3)]
    requests += [(f"{PREFIX}{number}", [" sat on the mat"]) for number in range(60)]
    expected = np.concatenate(model.score(requests))
    shapes, run_block = set(), decoder.run_block

    def watched(block, x, chunk, cache, temperature, rows):
        shapes.add((chunk.visible.shape[1] - len(x), rows is None))
        return run_block(block, x, chunk, cache, temperature, rows)

    monkeypatch.setattr(decoder, "run_block", watched)
    monkeypatch.setattr("iclab.llm.reader._MANY_NODES", 0)
    np.testing.assert_allclose(np.concatenate(model.score(requests)), expected, atol=1e-4)
    assert {(0, True), (0, False), (384, True), (384, False)} <= shapes


def test_a_shared_prefix_is_computed_once(model, monkeypatch):
    sizes, run_block = [], decoder.run_block

    def counted(block, x, *rest):
        sizes.append(len(x))
        return run_block(block, x, *rest)

    monkeypatch.setattr(decoder, "run_block", counted)
    model.score([(f"{PREFIX}{number}", [" a", " b"]) for number in range(40)])
    assert 0 < sum(sizes) / LAYERS < 2 * len(model.codec.encode(PREFIX))


def test_new_temperatures_compile_nothing(model, caplog):
    model.score(REQUESTS, 1.0)
    with jax.log_compiles():
        model.score(REQUESTS, 1.7)
    assert "Compiling" not in caplog.text


def test_prompts_of_many_lengths_compile_a_handful_of_times(model, caplog):
    jax.clear_caches()
    with jax.log_compiles():
        for length in range(3, 600, 13):
            model.score([("#" * length, [" a"])])
    assert 1 <= caplog.text.count("Finished XLA compilation of jit(run_block)") <= 10


@pytest.mark.parametrize("shape", [(), (LAYERS,), (LAYERS, HEADS)])
def test_a_temperature_is_a_rescaling_of_the_queries(model, tmp_path, shape):
    temperature = np.random.default_rng(0).uniform(0.5, 2, shape)
    weights = tiny_models.tensors()
    for layer, by_head in enumerate(np.broadcast_to(np.transpose(temperature), (HEADS, LAYERS)).T):
        weights[f"model.layers.{layer}.self_attn.q_proj.weight"] /= by_head.repeat(4)[:, None]
    ids, rescaled = np.arange(40), llm.load(tiny_models.write(tmp_path, weights))
    np.testing.assert_allclose(model.logits(ids, temperature), rescaled.logits(ids), atol=1e-4)
    assert not np.allclose(model.logits(ids), rescaled.logits(ids), atol=1e-2)


@pytest.mark.parametrize("prompt", ["the cat", PREFIX, "z" * 256, "z" * 125])
def test_generate_is_greedy_decoding(model, prompt):
    ids, new = model.codec.encode(prompt), []
    while len(new) < 6 and (token := int(model.logits(ids + new, 0.7)[-1].argmax())) != 1:
        new.append(token)
    assert model.generate(prompt, 6, 0.7) == model.codec.decode(new)
    assert model.generate(prompt, 0) == ""


def test_generate_stops_at_the_end_of_text(model):
    first = int(model.logits(model.codec.encode("the cat"))[-1].argmax())
    stopping = dataclasses.replace(model, codec=TextCodec(tiny_models.tokenizer(), 0, [first]))
    assert model.generate("the cat", 5)
    assert stopping.generate("the cat", 5) == ""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.logits([1], 0.0), "temperature must be positive"),
        (lambda m: m.score([], [1.0, -1.0]), "temperature must be positive"),
        (lambda m: m.generate("a", 1, np.ones(HEADS)), r"\(layers, heads\) = \(2, 4\)"),
        (lambda m: m.logits([[1, 2]]), "row of integers"),
        (lambda m: m.logits([]), "non-empty"),
        (lambda m: m.logits([1, 300]), "between 0 and 299"),
        (lambda m: m.logits([-1]), "between 0 and 299"),
        (lambda m: m.logits([1] * (WINDOW + 1)), "641 tokens don't fit in .* window of 640"),
        (lambda m: m.log_likelihood("z" * WINDOW, ["zz"]), "window of 640"),
        (lambda m: m.generate("z" * 630, 20), "window of 640"),
        (lambda m: m.log_likelihood("a", "bc"), "list of strings"),
        (lambda m: m.log_likelihood("a", [""]), "continuation is empty"),
    ],
)
def test_bad_arguments_are_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)


CALLS = [
    lambda model, tau: model.logits([3, 4, 5], tau),
    lambda model, tau: model.hidden([3, 4, 5], tau),
    lambda model, tau: model.activations([3, 4, 5], tau),
    lambda model, tau: model.hidden_states(["the cat"], temperature=tau, progress=False),
    lambda model, tau: model.log_likelihood("the cat", [" sat"], tau),
    lambda model, tau: model.grade([("the cat", " sat")], tau),
    lambda model, tau: model.generate("the cat", 2, tau),
]


@pytest.mark.parametrize("call", CALLS)
def test_nan_is_an_error_that_names_its_cause(model, tmp_path, call):
    with pytest.raises(InputError, match="temperatures as low as 1e-38"):
        call(model, 1e-38)
    weights = tiny_models.tensors()
    weights["model.layers.1.mlp.up_proj.weight"][3, 5] = np.nan
    with pytest.raises(InputError, match=r"weights hold NaN .* in blocks\[1\]\.feed_forward\.up"):
        call(llm.load(tiny_models.write(tmp_path, weights)), 1.0)


def test_logits_can_be_compiled_and_differentiated(model):
    def first(tau):
        return model.logits([3, 4, 5], tau)[-1, 0]

    expected = (first(1.01) - first(0.99)) / 0.02
    assert jax.jit(jax.grad(first))(1.0) == pytest.approx(float(expected), rel=0.02)


def test_a_token_past_the_embedding_is_named_when_a_text_has_it(tmp_path):
    tokenizer = tiny_models.tokenizer()
    tokenizer.add_tokens([f"<extra {number}>" for number in range(40)])
    tokenizer.save(str(tiny_models.write(tmp_path) / "tokenizer.json"))
    loaded = llm.load(tmp_path)
    assert np.isfinite(loaded.log_likelihood("the", [" cat"]))
    with pytest.raises(InputError, match=r"'<extra 39>' the id .* embeddings for 300 tokens"):
        loaded.log_likelihood("the", ["<extra 39>"])


@pytest.mark.download("smollm2", "sciq")
def test_exact_match_is_that_of_greedy_decoding(key):
    model, task = llm.load("HuggingFaceTB/SmolLM2-135M"), llm.sciq()
    task = dataclasses.replace(task, questions=task.questions[:10])
    prompts = task.prompts(key, shots=2)
    decoded = [model.generate(p.rstrip(), 10, 1.1).partition("\n")[0].strip() for p in prompts]
    answers = [question.output for question in task.questions]
    expected = [text == answer for text, answer in zip(decoded, answers, strict=True)]
    assert 0 < sum(expected) < len(expected)
    grades = model.grade(zip(prompts, answers, strict=True), 1.1)
    assert grades.exact_match.tolist() == expected
    scores = model.score([(p, [answer]) for p, answer in zip(prompts, answers, strict=True)], 1.1)
    np.testing.assert_allclose(grades.log_likelihood, np.ravel(scores), atol=1e-3)

    # The start of the model's own answer is not a match.
    starts = [(p, text.split()[0]) for p, text in zip(prompts, decoded, strict=True) if " " in text]
    assert starts
    assert not model.grade(starts, 1.1).exact_match.any()
