"""The models and the questions that Part V's experiments share."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np

from iclab.core import devices, digests
from iclab.core.errors import InputError
from iclab.core.experiments import Config
from iclab.llm import loading, tasks
from iclab.llm.checkpoint import Checkpoint
from iclab.llm.models import LanguageModel

GPT2, SMOL, LLAMA = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "meta-llama/Llama-2-7b-hf",
)
SMOL_360M = "HuggingFaceTB/SmolLM2-360M"
NAMES = {GPT2: "GPT-2", SMOL: "SmolLM2-135M", SMOL_360M: "SmolLM2-360M", LLAMA: "Llama-2-7B"}

sciq = functools.cache(tasks.sciq)


@functools.cache
def _loader(_: jax.Device) -> Any:
    # Cases are ordered by model, so holding one at a time on each device loads each once.
    return functools.lru_cache(maxsize=1)(loading.load)


def model(config: Config, name: str) -> LanguageModel:
    """A model in the configuration's floating-point type, and at its revision if it has one."""
    load = _loader(devices.available()[0])
    options = {"dtype": config.get("dtype", "float32"), "revision": config.get("revision")}
    wanted = config.get(digests.ENTRY, {}).get(name)
    if wanted and load(name, **options).digest != wanted:
        # The model in memory may be one that the folder held before the run began.
        load.cache_clear()
        if load(name, **options).digest != wanted:
            raise InputError(f"the files of {name} have changed since the run began")
    loaded: LanguageModel = load(name, **options)
    return loaded


def content(config: Config) -> dict[str, str]:
    """The digest of each model in the configuration's grid."""
    grid = config["grid"]
    names = grid.get("model") or [name for name, _, _ in grid["problem"]]
    return {name: Checkpoint(name, config.get("revision")).digest for name in dict.fromkeys(names)}


def short_sciq(pool: float, test: float) -> tasks.Task:
    """SciQ, keeping inputs of at most `pool` characters in its pool and `test` in its questions."""
    task = sciq()
    return dataclasses.replace(
        task,
        pool=[each for each in task.pool if len(each.input) <= pool],
        questions=[each for each in task.questions if len(each.input) <= test],
    )


def sciq_sample(
    questions: int, share: slice = slice(None), characters: float = math.inf
) -> tasks.Task:
    """SciQ with some of its questions, taken evenly, since the file is sorted by length."""
    task = short_sciq(characters, characters)
    spread = np.linspace(0, len(task.questions) - 1, questions).astype(int)
    return dataclasses.replace(task, questions=[task.questions[i] for i in spread[share]])
