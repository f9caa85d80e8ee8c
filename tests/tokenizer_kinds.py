"""Small tokenizers that split text as GPT-2's, SentencePiece's and Llama 3's do."""

import tokenizers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

KINDS = ("gpt2", "sentencepiece", "llama3")
SPECIAL = ["<s>", "</s>", "<|eot|>"]
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def train(kind, texts, size=400):
    """A tokenizer of at most `size` tokens. All but GPT-2's begin a text with <s>."""
    tokenizer = (
        _sentencepiece(texts, size) if kind == "sentencepiece" else _bytes(kind, texts, size)
    )
    if kind != "gpt2":
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 0)]
        )
    return tokenizer


def _bytes(kind, texts, size):
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind == "gpt2")]
    if kind == "llama3":
        steps.insert(0, pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated"))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence(steps),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": SPECIAL, "initial_alphabet": alphabet, "show_progress": False}
    tokenizer.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=size, **options))
    return tokenizer


def _sentencepiece(texts, size):
    """As Llama 2's: a text gains a first space, and line breaks and rare letters become bytes."""
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    lines = [line for text in texts for line in text.encode("ascii", "ignore").decode().split("\n")]
    reserved = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, special_tokens=reserved, show_progress=False
    )
    pieces.train_from_iterator(lines, trainer)

    tokenizer = Tokenizer(pieces.model)
    tokenizer.model.byte_fallback = True
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer
