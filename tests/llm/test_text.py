import pytest

import tiny_models
import tokenizer_kinds
from iclab import llm
from iclab.llm.text import TextCodec

BARE = tiny_models.tokenizer()


def codec(template=None):
    return TextCodec(tiny_models.tokenizer(template), start_id=0, end_ids=[1])


@pytest.mark.parametrize(
    ("template", "prefix"), [(None, []), ("<s> $A", [0]), ("<s> $A </s>", [0]), ("$A </s>", [])]
)
def test_a_text_begins_as_the_tokenizer_says_and_is_not_ended(template, prefix):
    given, rest = codec(template).encode_pair("the cat", " sat")
    assert (given, rest) == (prefix + BARE.encode("the cat").ids, BARE.encode(" sat").ids)
    assert codec(template).encode("") == [0]
    assert codec(template).encode("<s>the cat") == [0, *BARE.encode("the cat").ids]


def test_trailing_space_moves_to_the_continuation():
    assert codec().encode_pair("the ", "cat") == codec().encode_pair("the", " cat")


@pytest.mark.parametrize("kind", tokenizer_kinds.KINDS)
def test_a_text_keeps_its_tokens_and_every_character_wherever_it_is_cut(kind):
    text = "Q: 3-8=-5, a bird.\n\nA:\n  植物 café\t(yes)"
    tokenizer = tokenizer_kinds.train(kind, [text] * 2, size=290)
    whole = tokenizer.encode(text)
    made = TextCodec(tokenizer, start_id=0, end_ids=[1])
    for cut in range(len(text)):
        given, rest = made.encode_pair(text[:cut], text[cut:])
        assert given + rest in (whole.ids, [0, *whole.ids])
        assert len(rest) >= sum(end > cut for _, end in whole.offsets)
        assert len(rest) <= sum(end > len(text[:cut].rstrip()) - 1 for _, end in whole.offsets)


@pytest.mark.parametrize("template", [None, "<s> $A"])
def test_a_special_token_is_text_in_an_example_and_itself_in_a_template(template):
    example = llm.Example("the </s> cat", "<s>")
    task = llm.Task([], [], "<s>{input}</s>{output}")
    shown = codec(template).demonstrate(task.prompt([example], example), example.output)
    assert [token for token in shown.ids if token < 2] == [0, 1, 0, 1]
    assert codec().spell(shown.ids) == "<s>the </s> cat</s><s>\n\n<s>the </s> cat</s><s>\n"


def test_a_tokenizer_saved_with_truncation_cuts_nothing():
    truncating = tiny_models.tokenizer()
    truncating.enable_truncation(3)
    assert len(TextCodec(truncating, 0, [1]).encode("z" * 20)) == 20
