"""A tiny random Llama checkpoint and tokenizers, written without the peers."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

VOCABULARY, WIDTH, LAYERS, HEADS, WINDOW = 300, 16, 2, 4, 640
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 24,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "max_position_embeddings": WINDOW,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
_TEXT = "Input: the cat sat on the mat\nOutput: there is another answer to that question " * 9


def tokenizer(template=None):
    """Byte-level BPE. `template` adds special tokens, as in "<s> $A"."""
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator([_TEXT], trainer)
    if template:
        specials = [("<s>", 0), ("</s>", 1)]
        made.post_processor = processors.TemplateProcessing(template, special_tokens=specials)
    return made


def tensors():
    shapes = {
        "model.embed_tokens": (VOCABULARY, WIDTH),
        "model.norm": (WIDTH,),
        "lm_head": (VOCABULARY, WIDTH),
    }
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        **{f"self_attn.{kind}_proj": (WIDTH, WIDTH) for kind in "qo"},
        **{f"self_attn.{kind}_proj": (WIDTH // 2, WIDTH) for kind in "kv"},
        **{f"mlp.{kind}_proj": (24, WIDTH) for kind in ("up", "gate")},
        "mlp.down_proj": (WIDTH, 24),
    }
    shapes |= {f"model.layers.{i}.{name}": s for i in range(LAYERS) for name, s in layer.items()}
    rng = np.random.default_rng(0)
    return {f"{name}.weight": np.float32(rng.normal(0, 0.6, s)) for name, s in shapes.items()}


def write(folder, weights=None, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    save_file(weights or tensors(), folder / "model.safetensors")
    tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def write_shards(folder):
    (write(folder) / "model.safetensors").unlink()
    weights = tensors()
    files = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: weights[name] for name in weights if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder
