"""Loading a language model from the hub or from a folder."""

from collections.abc import Collection
from pathlib import Path

from tokenizers import Tokenizer

from iclab.core import precision
from iclab.llm import gpt2, llama
from iclab.llm.checkpoint import Checkpoint, Tensors, damaged
from iclab.llm.models import LanguageModel
from iclab.llm.settings import Settings
from iclab.llm.text import TextCodec

ARCHITECTURES = {"gpt2": gpt2, "llama": llama}


def load(
    source: str | Path,
    ignore_settings: Collection[str] = (),
    dtype: str = "float32",
    revision: str | None = None,
) -> LanguageModel:
    """Load a GPT-2 or Llama model from a folder, or by its name on the hub.

    It needs ``config.json``, ``tokenizer.json`` and safetensors weights. A setting that iclab
    doesn't know is refused by name, unless it is listed in `ignore_settings`.

    With ``dtype="bfloat16"`` the layers' matrices are held and multiplied in that type, which
    halves their memory. Embeddings and sums stay in float32, as does attention, except on a GPU
    that has the fused kernel.

    `revision` is a branch, tag or commit on the hub. By default GPT-2 and SmolLM2-135M are those
    that made the book's numbers, and any other model is at ``main``.
    """
    if precision.check_dtype(dtype) == "bfloat16":
        precision.report_slow_bfloat16()
    checkpoint = Checkpoint(source, revision)
    settings = Settings(checkpoint.json("config.json"))
    architecture = ARCHITECTURES[settings.choice("model_type", None, ARCHITECTURES)]
    build = architecture.builder(settings)
    start_id, end_ids = settings.take("bos_token_id", None), settings.take("eos_token_id", [])
    settings.refuse_unread(ignore_settings)

    path = checkpoint.path("tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises no narrower class
        raise damaged(path, error) from error
    codec = TextCodec(tokenizer, start_id, end_ids if isinstance(end_ids, list) else [end_ids])

    tensors = Tensors(checkpoint.weight_files(), architecture.TENSOR_PREFIX, dtype)
    decoder = build(tensors)
    tensors.refuse_unread()
    return LanguageModel(checkpoint.name, decoder, codec, checkpoint)
