"""Grades against transformers' `generate`, over templates, answers and kinds of tokenizer.

Each model is taught for too few steps to be always right, and writes two of its words letter by
letter. The oracle finds a demonstration's parts by their offsets, which iclab never uses.
"""

import collections
import itertools
import random
import re

import pytest
import torch
from tokenizers import Tokenizer
from transformers import LlamaConfig, LlamaForCausalLM

import tokenizer_kinds
from iclab import llm
from iclab.llm import fitting

TEMPLATES = [
    "Q: {input}\nA: {output}",
    "Q: {input}\nA:\n{output}",
    "{input}={output}",
    "{input}\n\n{output}",
    "{input}\t{output}",
    "<|eot|>{input} ->  {output}",
]
ANSWERS = ["A bird.", "A bird", "-5", "5", "(yes)", "no!", "植物", "café", "two\nlines", "1.5", "?"]
EXAMPLES = [llm.Example(word, answer) for word, answer in zip("bcdfghjklmn", ANSWERS, strict=True)]
ENDS = [1, 2]
SPELT_OUT = re.compile("no|yes")


def document(rng, template, count):
    *shown, last = rng.sample(EXAMPLES, count)
    return llm.Task([], [], template).prompt(shown, last) + last.output


def teach(folder, kind, rng):
    texts = [document(rng, template, 3) for template in TEMPLATES * 20]
    tokenizer = tokenizer_kinds.train(kind, texts)
    tokenizer.save(str(folder / "tokenizer.json"))

    def encode(text):
        tokens = tokenizer.encode(text).tokens
        pieces = (token if SPELT_OUT.search(token) else [token] for token in tokens)
        return [*map(tokenizer.token_to_id, itertools.chain(*pieces))]

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2}
    config = LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(), num_attention_heads=4, bos_token_id=0, **sizes
    )
    config.eos_token_id = ENDS[0]
    peer = LlamaForCausalLM(config)
    optimiser = torch.optim.Adam(peer.parameters(), 6e-3)
    for _ in range(130):
        rows = []
        for template in TEMPLATES * 2:
            ending = rng.choice(["\n\n", "\n", " \n", "</s>", "<|eot|>"])
            rows.append(encode(document(rng, template, 3) + ending))
        labels = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], True, -100)
        peer(labels.clamp(min=0), labels=labels).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    peer.generation_config.eos_token_id = ENDS
    peer.save_pretrained(folder)
    return peer.eval()


@pytest.fixture(scope="module", params=tokenizer_kinds.KINDS)
def taught(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    peer = teach(folder, request.param, random.Random(0))
    return llm.load(folder), peer, Tokenizer.from_file(str(folder / "tokenizer.json"))


def demonstration(tokenizer, prompt, answer):
    """The tokens, and how many lie in the prompt, reach the answer's end, and reach the line's."""
    encoding = tokenizer.encode(f"{prompt}{answer}\n\n{prompt}")
    starts, ends = zip(*encoding.offsets, strict=True)
    given = sum(end <= len(prompt.rstrip(" ")) for end in ends)
    answered, ended = (sum(start < len(prompt + answer) + n for start in starts) for n in (0, 1))
    return encoding.ids, given, answered, ended


def written_by(peer, tokenizer, ids):
    row = torch.tensor([ids])
    out = peer.generate(row, max_new_tokens=24, do_sample=False, pad_token_id=1)[0].tolist()
    ended = out[-1] in ENDS
    whole, before = (tokenizer.decode(each, False) for each in (out[: len(out) - ended], ids))
    return out[len(ids) :], whole[len(before) :] + "\n" * ended


def test_exact_match_and_likelihood_are_those_of_transformers(taught):
    model, peer, tokenizer = taught
    rng, asked = random.Random(1), []
    for template, question in itertools.product(TEMPLATES, EXAMPLES):
        others = [example for example in EXAMPLES if example != question]
        prompt = llm.Task([], [], template).prompt(rng.sample(others, rng.randrange(3)), question)
        asked += [(prompt, question.output), (prompt, rng.choice(ANSWERS))]
    grades, seen = model.grade(asked), collections.Counter()

    for (prompt, answer), found, exact in zip(asked, *grades, strict=True):
        ids, given, answered, ended = demonstration(tokenizer, prompt, answer)
        new, text = written_by(peer, tokenizer, ids[:given])
        start = len(tokenizer.decode(ids[:given], False))
        wanted = tokenizer.decode(ids[:ended], False)[start:].strip(" \t").rstrip()
        *lines, _ = text.split("\n")
        count = wanted.count("\n") + 1
        expected = len(lines) >= count and "\n".join(lines[:count]).strip(" \t") == wanted
        assert exact == expected, (prompt, answer, text)
        usual = new[: answered - given] == ids[given:answered]
        seen["wrong" if not expected else "right" if usual else "right in other tokens"] += 1

        if prompt.rstrip() == prompt.rstrip(" "):
            with torch.no_grad():
                log_probs = peer(torch.tensor([ids])).logits[0].log_softmax(-1)
            total = sum(log_probs[place - 1, ids[place]] for place in range(given, answered))
            assert found == pytest.approx(float(total), abs=1e-3), (prompt, answer)
    assert min(seen["right"], seen["wrong"]) >= 5, seen
    assert seen["right in other tokens"] >= 1, seen


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_fit_reads_and_predicts_the_tokens_of_the_demonstrations(taught, template):
    model, _, tokenizer = taught
    task = llm.Task([], [], template)
    whole = tokenizer.encode(task.prompt(EXAMPLES, EXAMPLES[0])).ids
    for index, (given, targets) in enumerate(fitting._targets(model, task, EXAMPLES), start=1):
        prompt = task.prompt(EXAMPLES[:index], EXAMPLES[index])
        _, in_prompt, _, ended = demonstration(tokenizer, prompt, EXAMPLES[index].output)
        assert given + targets == whole[:ended]
        assert len(given) <= in_prompt
        assert not tokenizer.decode(whole[len(given) : in_prompt]).strip()
