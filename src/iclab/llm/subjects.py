"""The models and the questions that Part V's experiments share."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from iclab.core import devices
from iclab.core.experiments import Config
from iclab.llm import loading, tasks
from iclab.llm.models import LanguageModel

GPT2, SMOL, LLAMA = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "meta-llama/Llama-2-7b-hf",
)
NAMES = {GPT2: "GPT-2", SMOL: "SmolLM2-135M", LLAMA: "Llama-2-7B"}

sciq = functools.cache(tasks.sciq)


@functools.cache
def _loader(_: jax.Device) -> Callable[..., LanguageModel]:
    # Cases are ordered by model, so holding one at a time on each device loads each once.
    return functools.lru_cache(maxsize=1)(loading.load)


def model(config: Config, name: str) -> LanguageModel:
    """A model in the configuration's floating-point type, and at its revision if it has one."""
    load = _loader(devices.available()[0])
    return load(name, dtype=config.get("dtype", "float32"), revision=config.get("revision"))


def sciq_sample(questions: int, share: slice = slice(None)) -> tasks.Task:
    """SciQ with some of its questions, taken evenly, since the file is sorted by length."""
    task = sciq()
    spread = np.linspace(0, len(task.questions) - 1, questions).astype(int)
    return dataclasses.replace(task, questions=[task.questions[i] for i in spread[share]])
